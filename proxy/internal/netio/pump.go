package netio

import (
	"net"
	"sync"
)

const (
	// idleRead is the buffer that a pump keeps. It borrows a block only while
	// input comes faster than that.
	idleRead  = 512
	blockSize = 64 << 10
)

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// pump makes a Socket of a blocking connection. One goroutine reads ahead by
// one buffer, and another lives for each write. The fields below conn belong
// to the loop.
type pump struct {
	loop    *Loop
	handler Handler
	taken   chan struct{} // lets the reader go on; closed with the socket
	conn    net.Conn

	input   []byte
	readErr error

	writing  bool
	written  int // bytes that are gone, which Write has yet to report
	writeErr error

	paused, closed bool
}

func newPump(l *Loop, conn net.Conn, h Handler) *pump {
	p := &pump{loop: l, handler: h, conn: conn, taken: make(chan struct{}, 1)}
	go p.readAhead()
	return p
}

func (p *pump) readAhead() {
	small := make([]byte, idleRead)
	for n, ok := 0, true; ok; {
		// After a short read the socket is empty, and more may be long in coming.
		if n != idleRead && n < blockSize/4 {
			n, ok = p.readOnce(small)
			continue
		}
		block := blocks.Get().(*[blockSize]byte)
		if n, ok = p.readOnce(block[:]); ok {
			blocks.Put(block)
		}
	}
}

// readOnce returns when the loop has taken what was read.
func (p *pump) readOnce(buffer []byte) (n int, ok bool) {
	n, err := p.conn.Read(buffer)
	if n == 0 && err == nil {
		return 0, true
	}
	posted := p.loop.Post(func() {
		p.input, p.readErr = buffer[:n], err
		p.announce()
	})
	if !posted || err != nil {
		return n, false
	}
	_, ok = <-p.taken
	return n, ok
}

func (p *pump) announce() {
	for !p.paused && !p.closed && (len(p.input) > 0 || p.readErr != nil) {
		p.handler.Readable()
	}
}

func (p *pump) Read(into []byte) (int, error) {
	if p.closed {
		return 0, net.ErrClosed
	}
	if len(p.input) == 0 {
		return 0, p.readErr
	}
	n := copy(into, p.input)
	if p.input = p.input[n:]; len(p.input) == 0 {
		p.input = nil
		p.taken <- struct{}{}
	}
	return n, nil
}

// Write reports bytes as gone only when the kernel has them, one call after it
// started on them, so that closing the socket loses none.
func (p *pump) Write(pieces [][]byte) (int, error) {
	if p.writing || p.writeErr != nil {
		return 0, p.writeErr
	}
	gone := p.written
	p.written = 0
	block := blocks.Get().(*[blockSize]byte)
	size, skip := 0, gone
	for _, piece := range pieces {
		skipped := min(skip, len(piece))
		skip -= skipped
		if size += copy(block[size:], piece[skipped:]); size == blockSize {
			break
		}
	}
	if size == 0 {
		blocks.Put(block)
		return gone, nil
	}
	p.writing = true
	go func() {
		n, err := p.conn.Write(block[:size])
		blocks.Put(block)
		p.loop.Post(func() {
			p.writing, p.written, p.writeErr = false, n, err
			if !p.closed {
				p.handler.Writable()
			}
		})
	}()
	return gone, nil
}

func (p *pump) Pause(paused bool) {
	if p.paused && !paused {
		p.loop.Post(p.announce)
	}
	p.paused = paused
}

func (p *pump) CloseWrite() {
	if conn, ok := p.conn.(interface{ CloseWrite() error }); ok {
		go func() { _ = conn.CloseWrite() }() // TLS writes a last record, which may block
	}
}

func (p *pump) Close() {
	if p.closed {
		return
	}
	p.closed, p.writeErr = true, net.ErrClosed
	close(p.taken)
	go func() { _ = p.conn.Close() }()
}

func (p *pump) Reset() {
	conn := socketUnder(p.conn)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
	p.Close()
}
