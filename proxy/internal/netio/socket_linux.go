package netio

import (
	"io"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// fdSocket is a non-blocking descriptor under epoll. It calls recvfrom and
// sendto, which skip the file layer that read and write go through.
type fdSocket struct {
	epoll    *epoll
	handler  Handler
	fd       int    // -1 once closed
	interest uint32 // 0 while out of the epoll set, which would report hang-ups regardless
}

func (s *fdSocket) watch(interest uint32) error {
	if interest == s.interest || s.fd < 0 {
		return nil
	}
	op := unix.EPOLL_CTL_MOD
	switch {
	case s.interest == 0:
		op = unix.EPOLL_CTL_ADD
	case interest == 0:
		op = unix.EPOLL_CTL_DEL
	}
	err := unix.EpollCtl(s.epoll.fd, op, s.fd, &unix.EpollEvent{Events: interest, Fd: int32(s.fd)})
	if err == nil {
		s.interest = interest
	}
	return err
}

func (s *fdSocket) Read(p []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return 0, nil
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	return int(n), nil
}

func (s *fdSocket) Write(pieces [][]byte) (int, error) {
	if s.fd < 0 {
		return 0, net.ErrClosed
	}
	n, errno := s.send(pieces[:min(len(pieces), MaxPieces)])
	if errno == unix.EAGAIN || errno == unix.EINTR {
		n = 0
	} else if errno != 0 {
		return 0, errno
	}
	left := -int(n)
	for _, p := range pieces[:min(len(pieces), MaxPieces+1)] {
		left += len(p)
	}
	if left > 0 {
		return int(n), s.watch(s.interest | unix.EPOLLOUT)
	}
	return int(n), s.watch(s.interest &^ unix.EPOLLOUT)
}

func (s *fdSocket) send(pieces [][]byte) (n uintptr, errno syscall.Errno) {
	if len(pieces) == 1 {
		p := pieces[0]
		n, _, errno = syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd),
			uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
		return n, errno
	}
	vector := s.epoll.vector[:len(pieces)]
	for i, p := range pieces {
		vector[i].Base = unsafe.SliceData(p)
		vector[i].SetLen(len(p))
	}
	message := unix.Msghdr{Iov: unsafe.SliceData(vector)}
	message.SetIovlen(len(vector))
	n, _, errno = syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
	clear(vector)
	return n, errno
}

func (s *fdSocket) Pause(paused bool) {
	interest := s.interest | unix.EPOLLIN
	if paused {
		interest &^= unix.EPOLLIN
	}
	if s.watch(interest) != nil {
		// The kernel is out of memory. The other side must not wait in vain.
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR)
	}
}

func (s *fdSocket) CloseWrite() { _ = unix.Shutdown(s.fd, unix.SHUT_WR) }

func (s *fdSocket) Close() {
	if s.fd < 0 {
		return
	}
	// A child between fork and exec keeps the socket in the set for a moment
	// longer, which causes spurious calls at worst.
	_ = unix.Close(s.fd)
	s.epoll.sockets[s.fd] = nil
	s.fd, s.interest = -1, 0
}

func (s *fdSocket) Reset() {
	_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	s.Close()
}
