package netio

import (
	"context"
	"crypto/tls"
	"io"
	"net"
)

// AdoptTLS takes over an accepted connection that is to speak TLS. The socket
// reads and writes nothing until the handshake, which runs off the loop, is
// complete. If that fails, Read returns the reason.
func (l *Loop) AdoptTLS(in Incoming, shaker *Handshaker, config *tls.Config, h Handler) Socket {
	ctx, cancel := context.WithCancel(context.Background())
	early := &earlySocket{loop: l, handler: h, cancel: cancel}
	s := &handover{early}
	go func() {
		defer cancel()
		secure, err := shaker.shake(ctx, in, config)
		if !l.Post(func() { s.complete(early, secure, err) }) && err == nil {
			_ = secure.NetConn().Close()
		}
	}()
	return s
}

// handover is an earlySocket at first, and then the established connection.
type handover struct{ Socket }

func (s *handover) complete(early *earlySocket, secure *tls.Conn, err error) {
	if err != nil {
		early.fail(err)
		return
	}
	if early.err != nil {
		_ = secure.NetConn().Close()
		return
	}
	established, err := early.loop.Attach(secure, early.handler)
	if err != nil {
		early.fail(err)
		return
	}
	s.Socket = established
	established.Pause(early.paused)
	if early.owesWritable {
		early.handler.Writable()
	}
}

// earlySocket stands for a connection whose handshake is under way or has failed.
type earlySocket struct {
	loop    *Loop
	handler Handler
	cancel  context.CancelFunc
	// err is why the connection will never be established.
	err error

	paused, closed bool
	owesWritable   bool
}

// fail ends the handshake. The first reason given is the one that the handler hears.
func (s *earlySocket) fail(err error) {
	if s.err == nil {
		s.err = err
		s.cancel()
		s.loop.Post(s.announce)
	}
}

func (s *earlySocket) announce() {
	if s.owesWritable && !s.closed {
		s.owesWritable = false
		s.handler.Writable()
	}
	if !s.paused && !s.closed {
		s.handler.Readable()
		s.Pause(s.paused)
	}
}

func (s *earlySocket) Read([]byte) (int, error) { return 0, s.err }

func (s *earlySocket) Write([][]byte) (int, error) {
	s.owesWritable = s.err == nil
	return 0, s.err
}

func (s *earlySocket) Pause(paused bool) {
	s.paused = paused
	if s.err != nil && !paused && !s.closed {
		s.loop.Post(s.announce)
	}
}

// CloseWrite ends the input too, since a handshake cannot go on without output.
func (s *earlySocket) CloseWrite() { s.fail(io.EOF) }

func (s *earlySocket) Close() {
	s.closed, s.err = true, net.ErrClosed
	s.cancel()
}

func (s *earlySocket) Reset() { s.Close() }
