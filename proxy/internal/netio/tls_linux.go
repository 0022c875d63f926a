package netio

import (
	"crypto/tls"
	"errors"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"ringproxy/internal/carrier"
)

const (
	// recordSize is the most plaintext in one TLS record.
	recordSize = 16 << 10
	// readMargin is how much more ciphertext a read takes than the caller has
	// room for, so that the last record that it needs is whole.
	readMargin = recordSize + 1<<10
	// largestRead is the most ciphertext that one read takes.
	largestRead = 256<<10 + readMargin
	// batchSize is the most plaintext in one send. Its records fit in a block.
	batchSize = blockSize - 1<<10
	// largestWrite is how much plaintext one Write encrypts before other sockets get a turn.
	largestWrite = 1 << 20
	// largestBacklog leaves room behind a batch for answers to key updates.
	largestBacklog = blockSize + 4<<10
)

var errBacklog = errors.New("tls: the other side asks for key updates and does not read them")

// tlsScratch is the memory that a loop's TLS sockets share. Nothing stays in it between calls.
type tlsScratch struct {
	received [largestRead]byte
	record   [recordSize]byte
}

// outputState is how far a tlsSocket's output is from its end.
type outputState uint8

const (
	outputOpen outputState = iota
	// outputEnding means that close_notify waits in the backlog.
	outputEnding
	outputEnded
)

// tlsSocket runs an established TLS connection on the loop's goroutine. It is
// the handler of the descriptor below it. It holds a block only while input is
// left over from a read or output from a send.
type tlsSocket struct {
	raw     *fdSocket
	handler Handler
	secure  *tls.Conn
	// under.In is ciphertext that is not decrypted yet. under.Out is the
	// backlog: ciphertext that the kernel has yet to take.
	under             *carrier.Conn
	inBlock, outBlock *[blockSize]byte

	readErr, writeErr error
	// sealed is how many of the caller's bytes are encrypted but not reported as gone.
	sealed int
	output outputState

	filled   bool // the last Read ran out of room, so crypto/tls may hold plaintext
	cutShort bool // the last Write stopped at largestWrite
	listed   bool // in epoll.revisits
	paused   bool
}

// attachTLS takes over a connection whose handshake is complete.
func (e *epoll) attachTLS(secure *tls.Conn, h Handler) (Socket, error) {
	under := secure.NetConn().(*carrier.Conn)
	if e.scratch == nil {
		e.scratch = new(tlsScratch)
	}
	s := &tlsSocket{handler: h, secure: secure, under: under}
	raw, err := e.attach(under.Detach().(rawConn), s)
	if err != nil {
		return nil, err
	}
	s.raw = raw.(*fdSocket)
	s.scheduleRevisit()
	return s, nil
}

func (s *tlsSocket) closed() bool { return s.raw.fd < 0 }

// holdsInput reports whether Read may have something to return that epoll cannot see.
func (s *tlsSocket) holdsInput() bool { return s.filled || s.under.Pending() || s.readErr != nil }

// scheduleRevisit has the next Dispatch make the calls that no event would cause.
func (s *tlsSocket) scheduleRevisit() {
	if !s.listed && (s.cutShort || !s.paused && s.holdsInput()) {
		s.listed = true
		s.raw.epoll.revisits = append(s.raw.epoll.revisits, s)
	}
}

func (s *tlsSocket) revisit() {
	if !s.closed() && !s.paused && s.holdsInput() {
		s.handler.Readable()
	}
	if !s.closed() && s.cutShort {
		s.cutShort = false
		s.handler.Writable()
	}
	s.listed = false
	if !s.closed() {
		s.scheduleRevisit()
	}
}

func (s *tlsSocket) Readable() { s.handler.Readable() }

func (s *tlsSocket) Writable() {
	// A backlog with the caller's bytes in it goes with the caller's next Write.
	if s.sealed == 0 {
		s.flush()
	}
	s.handler.Writable()
}

func (s *tlsSocket) Read(p []byte) (int, error) {
	if s.closed() {
		return 0, net.ErrClosed
	}
	backlog := len(s.under.Out)
	n := s.decrypt(p)
	if !s.holdsInput() {
		s.receive(len(p) - n)
		n += s.decrypt(p[n:])
	}
	s.keepLeftover()
	// Reading can produce output: an alert, or the answer to a key update.
	if len(s.under.Out) > largestBacklog {
		s.readErr = errBacklog
	} else if backlog == 0 {
		s.flush()
	}
	s.scheduleRevisit()
	if n > 0 {
		return n, nil
	}
	return 0, s.readErr
}

// receive reads the descriptor once, for a caller with room for that much plaintext.
func (s *tlsSocket) receive(room int) {
	release(&s.inBlock)
	into := s.raw.epoll.scratch.received[:min(room+readMargin, largestRead)]
	n, err := s.raw.Read(into)
	if errors.Is(err, io.EOF) && s.under.MidRecord() {
		err = io.ErrUnexpectedEOF
	}
	s.under.In, s.readErr = into[:n], err
}

// decrypt fills p from the input at hand, as far as that goes.
func (s *tlsSocket) decrypt(p []byte) (n int) {
	for s.readErr == nil && n < len(p) && s.holdsInput() {
		more, err := s.secure.Read(p[n:])
		n += more
		s.filled = n == len(p)
		if err != nil && !errors.Is(err, carrier.ErrEmpty) {
			s.under.In, s.readErr = nil, err
		}
	}
	return n
}

// keepLeftover moves the ciphertext that a Read had no room for out of the
// loop's scratch. It is less than readMargin and a record, and so fits a block.
func (s *tlsSocket) keepLeftover() {
	switch {
	case len(s.under.In) == 0:
		s.under.In = nil
		release(&s.inBlock)
	case s.inBlock == nil:
		s.inBlock = blocks.Get().(*[blockSize]byte)
		s.under.In = append(s.inBlock[:0], s.under.In...)
	}
}

// Write reports bytes as gone only when the kernel has all of their batch, so
// that closing the socket loses none.
func (s *tlsSocket) Write(pieces [][]byte) (gone int, err error) {
	if s.closed() {
		return 0, net.ErrClosed
	}
	rest := unsent{pieces: pieces}
	rest.skip(s.sealed)
	for s.flush() {
		gone, s.sealed = gone+s.sealed, 0
		if len(rest.pieces) == 0 {
			break
		}
		if gone >= largestWrite {
			s.cutShort = true
			s.scheduleRevisit()
			break
		}
		s.seal(&rest)
	}
	return gone, s.writeErr
}

// seal encrypts the next batch into the backlog, which must be empty.
func (s *tlsSocket) seal(rest *unsent) {
	s.outBlock = blocks.Get().(*[blockSize]byte)
	s.under.Out = s.outBlock[:0]
	for len(rest.pieces) > 0 && s.sealed < batchSize && s.writeErr == nil {
		record := rest.take(s.raw.epoll.scratch.record[:min(recordSize, batchSize-s.sealed)])
		_, s.writeErr = s.secure.Write(record)
		s.sealed += len(record)
	}
}

// flush sends the backlog once, and reports whether the kernel has all of it.
func (s *tlsSocket) flush() bool {
	if len(s.under.Out) > 0 && s.writeErr == nil {
		var n int
		n, s.writeErr = s.raw.Write([][]byte{s.under.Out})
		if s.under.Out = s.under.Out[n:]; len(s.under.Out) > 0 && s.writeErr == nil {
			return false
		}
	}
	s.under.Out = nil
	release(&s.outBlock)
	if s.writeErr != nil {
		// The caller may have nothing to write, and so never hear of the error.
		_ = s.raw.watch(s.raw.interest &^ unix.EPOLLOUT)
		return false
	}
	if s.output == outputEnding {
		s.output = outputEnded
		s.raw.CloseWrite()
	}
	return true
}

func (s *tlsSocket) Pause(paused bool) {
	s.paused = paused
	s.raw.Pause(paused)
	s.scheduleRevisit()
}

func (s *tlsSocket) CloseWrite() {
	if !s.closed() && s.output == outputOpen {
		s.output = outputEnding
		_ = s.secure.CloseWrite()
		s.flush()
	}
}

// Close sends close_notify first, unless the output is cut off or the socket is full.
func (s *tlsSocket) Close() {
	if !s.closed() && s.output == outputOpen && len(s.under.Out) == 0 {
		_ = s.secure.CloseWrite()
		s.flush()
	}
	s.raw.Close()
	s.dropBuffers()
}

func (s *tlsSocket) Reset() {
	s.raw.Reset()
	s.dropBuffers()
}

func (s *tlsSocket) dropBuffers() {
	s.under.In, s.under.Out = nil, nil
	release(&s.inBlock)
	release(&s.outBlock)
}

// release returns a block to the pool, if there is one.
func release(block **[blockSize]byte) {
	if *block != nil {
		blocks.Put(*block)
		*block = nil
	}
}

// unsent is the part of a Write's pieces that is not encrypted yet.
type unsent struct {
	pieces [][]byte
	// offset is how many bytes of the first piece are not part of it.
	offset int
}

func (u *unsent) skip(n int) {
	for u.offset += n; len(u.pieces) > 0 && u.offset >= len(u.pieces[0]); u.pieces = u.pieces[1:] {
		u.offset -= len(u.pieces[0])
	}
}

// take removes as many bytes as fit in space, and returns them. It copies them
// there only to spare short pieces a record each.
func (u *unsent) take(space []byte) []byte {
	if first := u.pieces[0][u.offset:]; len(first) >= len(space) || len(u.pieces) == 1 {
		n := min(len(first), len(space))
		u.skip(n)
		return first[:n]
	}
	size := 0
	for size < len(space) && len(u.pieces) > 0 {
		n := copy(space[size:], u.pieces[0][u.offset:])
		u.skip(n)
		size += n
	}
	return space[:size]
}
