package netio

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// acceptPause is how long a listener rests after a failure, such as a lack of
// descriptors, that would otherwise repeat at once.
const acceptPause = 50 * time.Millisecond

// rawConn is a connection that is nothing more than its descriptor.
type rawConn interface {
	net.Conn
	syscall.Conn
}

// Incoming is an accepted connection that belongs to no loop yet. One call of
// Loop.Adopt, Loop.AdoptTLS or Refuse uses it up.
type Incoming struct {
	// Addr is the client's address. It is not valid for a Unix socket.
	Addr netip.AddrPort
	fd   int
	conn net.Conn // nil if fd is set
}

// IncomingConn returns a connection that came from no listener. Any loop can
// adopt it.
func IncomingConn(conn net.Conn) Incoming { return Incoming{conn: conn} }

// Listen passes each of a listener's connections to accept, inside Dispatch.
// stop, also for the loop's goroutine, closes the listener.
func (l *Loop) Listen(ln net.Listener, accept func(Incoming)) (stop func(), err error) {
	if l.epoll != nil {
		return l.epoll.listen(l, ln, accept)
	}
	go func() {
		for {
			conn, err := ln.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(acceptPause)
				continue
			}
			in := Incoming{conn: conn}
			if addr, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
				in.Addr = netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), addr.AddrPort().Port())
			}
			// Waiting for the loop keeps a flood in the kernel's backlog, where
			// it takes no descriptors.
			taken := make(chan struct{})
			if !l.Post(func() { accept(in); close(taken) }) {
				in.Refuse(nil)
				return
			}
			<-taken
		}
	}()
	return func() { _ = ln.Close() }, nil
}

// Adopt takes over an accepted connection, which it closes on failure. The
// connection must come from a loop of the same transport.
func (l *Loop) Adopt(in Incoming, h Handler) (Socket, error) {
	if in.conn != nil {
		return l.Attach(in.conn, h)
	}
	return l.epoll.adopt(in.fd, h)
}

// open returns the connection as an ordinary one, to wrap in TLS.
func (in Incoming) open() (net.Conn, error) {
	if in.conn != nil {
		return in.conn, nil
	}
	file := os.NewFile(uintptr(in.fd), "client")
	defer func() { _ = file.Close() }()
	return net.FileConn(file)
}

// client returns the client's address, which behind a balancer is not the other end's.
func (in Incoming) client(conn net.Conn) net.Addr {
	if in.Addr.IsValid() {
		return net.TCPAddrFromAddrPort(in.Addr)
	}
	return conn.RemoteAddr()
}

// Refuse sends a few last words, which fit any socket's buffer, and closes the
// connection.
func (in Incoming) Refuse(words []byte) {
	if in.conn != nil {
		if len(words) > 0 { // a pipe would wait for its reader even so
			_, _ = in.conn.Write(words)
		}
		_ = in.conn.Close()
		return
	}
	_, _ = syscall.Write(in.fd, words)
	_ = syscall.Close(in.fd)
}
