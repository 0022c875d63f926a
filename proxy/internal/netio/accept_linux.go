package netio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// acceptBatch is the most connections accepted in one turn of the loop.
const acceptBatch = 64

// acceptor is the handler of a listening descriptor.
type acceptor struct {
	loop   *Loop
	fd     int
	socket Socket
	accept func(Incoming)
}

func (e *epoll) listen(l *Loop, ln net.Listener, accept func(Incoming)) (stop func(), err error) {
	raw, ok := ln.(syscall.Conn)
	if !ok {
		return nil, fmt.Errorf("a %T has no descriptor", ln)
	}
	a := &acceptor{loop: l, accept: accept}
	if a.fd, err = duplicate(raw); err != nil {
		return nil, err
	}
	if a.socket, err = e.adopt(a.fd, a); err != nil {
		return nil, err
	}
	// The original would have each connection wake the Go runtime's poller too.
	// A Unix listener stays, since closing it removes its file.
	if _, ok := ln.(*net.TCPListener); ok {
		setInheritedOptions(a.fd)
		_ = ln.Close()
	}
	return func() {
		a.socket.Close()
		_ = ln.Close()
	}, nil
}

// ListenAhead listens on a TCP address that the host need not have yet.
func ListenAhead(addr string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		// The option serves IPv6 sockets too.
		failure := c.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) })
		return cmp.Or(failure, err)
	}}
	return config.Listen(context.Background(), "tcp", addr)
}

// setInheritedOptions gives a listener what Go's net package would set on each
// of its connections, which inherit it with no system call of their own.
func setInheritedOptions(fd int) {
	const keepAliveSeconds = 15
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepAliveSeconds)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveSeconds)
}

func (a *acceptor) Writable() {}

func (a *acceptor) Readable() {
	for range acceptBatch {
		fd, from, err := syscall.Accept4(a.fd, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		switch {
		case err == nil:
			a.accept(Incoming{Addr: addrPort(from), fd: fd})
		case errors.Is(err, unix.EAGAIN):
			return
		case !errors.Is(err, unix.ECONNABORTED) && !errors.Is(err, unix.EINTR):
			a.socket.Pause(true)
			time.AfterFunc(acceptPause, func() { a.loop.Post(func() { a.socket.Pause(false) }) })
			return
		}
	}
}

func addrPort(addr syscall.Sockaddr) netip.AddrPort {
	switch addr := addr.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(addr.Addr), uint16(addr.Port))
	case *syscall.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(addr.Addr).Unmap(), uint16(addr.Port))
	}
	return netip.AddrPort{}
}
