package netio_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"ringproxy/proxy/internal/netio"
)

// echo sends its input back, and pauses while any of it is unwritten.
type echo struct {
	socket  netio.Socket
	buffers netio.Buffers
	out     netio.Queue
	err     error
}

func (e *echo) Readable() {
	p := e.buffers.Get(50_000)
	n, err := e.socket.Read(p[:cap(p)])
	if err != nil {
		e.err = err
		e.socket.Close()
		return
	}
	e.out.Append(&e.buffers, p[:n/2])
	e.out.Adopt(&e.buffers, e.buffers.Copy(p[n/2:n]))
	e.buffers.Put(p)
	e.Writable()
}

func (e *echo) Writable() {
	if _, err := e.out.Flush(&e.buffers, e.socket); err != nil {
		e.err = err
	}
	e.socket.Pause(e.out.Len() > 0)
}

func TestBothTransportsEchoExactly(t *testing.T) {
	want := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(want)
	for name, portable := range map[string]bool{"native": false, "goroutines": true} {
		t.Run(name, func(t *testing.T) {
			loop, err := netio.NewLoop(portable)
			must(t, err)
			defer loop.Close()
			ln, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			e := new(echo)
			stop, err := loop.Listen(ln, func(in netio.Incoming) { e.socket, e.err = loop.Adopt(in, e) })
			must(t, err)
			defer stop()

			conn, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
			must(t, err)
			defer func() { _ = conn.Close() }()
			go func() {
				_, _ = conn.Write(want)
				_ = conn.CloseWrite()
			}()
			var got []byte
			done := false
			go func() {
				all, _ := io.ReadAll(conn)
				loop.Post(func() { got, done = all, true })
			}()
			for deadline := time.Now().Add(time.Minute); !done && time.Now().Before(deadline); loop.Dispatch() {
				loop.Wait(time.Second)
			}
			if !bytes.Equal(got, want) || !errors.Is(e.err, io.EOF) {
				t.Errorf("%d of %d bytes came back, and the socket ended in %v", len(got), len(want), e.err)
			}
		})
	}
}

func TestBuffersThatGoUnusedAreLetGo(t *testing.T) {
	var b netio.Buffers
	first, second := b.Get(1000), b.Get(1000)
	b.Put(first)
	b.Put(second)
	b.Trim()
	b.Put(b.Get(1000))
	if garbage := b.Trim(); garbage != 1024 {
		t.Errorf("with one of two buffers in use, Trim let go of %d bytes", garbage)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A pipe has no buffer, so even an empty write would wait for its reader.
func TestRefusingAPipeDoesNotBlock(t *testing.T) {
	ours, theirs := net.Pipe()
	go netio.IncomingConn(theirs).Refuse(nil)
	_ = ours.SetDeadline(time.Now().Add(10 * time.Second)) // fails if it is closed already
	if _, err := ours.Write([]byte("request")); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the client's write ended in %v", err)
	}
}

func TestClosedSocketsAndListenersLeaveTheLoop(t *testing.T) {
	for name, portable := range map[string]bool{"native": false, "goroutines": true} {
		t.Run(name, func(t *testing.T) {
			loop, err := netio.NewLoop(portable)
			must(t, err)
			defer loop.Close()
			ln, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			e := new(echo)
			stop, err := loop.Listen(ln, func(in netio.Incoming) { e.socket, e.err = loop.Adopt(in, e) })
			must(t, err)
			conn, err := net.Dial("tcp", ln.Addr().String())
			must(t, err)
			defer func() { _ = conn.Close() }()
			for deadline := time.Now().Add(time.Minute); e.socket == nil && time.Now().Before(deadline); loop.Dispatch() {
				loop.Wait(time.Second)
			}

			e.socket.Close()
			e.socket.Close()
			stop()
			must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
				t.Errorf("the client's read ended in %v", err)
			}
			must(t, conn.Close())
			ready := loop.Wait(0)
			if loop.Dispatch(); ready != 0 || e.err != nil {
				t.Errorf("%d descriptors are ready, and the handler saw %v", ready, e.err)
			}
			again, err := net.Listen("tcp", ln.Addr().String())
			must(t, err)
			must(t, again.Close())
		})
	}
}
