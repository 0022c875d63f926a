package netio

import (
	"os"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const haveEpoll = true

// epoll is a level-triggered poller. A handler reads once for each event, so
// no read is spent on finding a socket empty, and no socket starves another.
type epoll struct {
	fd, bell int
	sockets  []*fdSocket // by descriptor
	events   [256]unix.EpollEvent
	ready    int  // events that await dispatch
	busy     bool // the last wait found something
	vector   [MaxPieces]unix.Iovec

	// revisits are the TLS sockets that have work which no event will announce.
	revisits []*tlsSocket
	scratch  *tlsScratch // made for the first TLS socket
}

func newEpoll() (*epoll, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	e := &epoll{fd: fd}
	if e.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err == nil {
		err = unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, e.bell, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(e.bell)})
	}
	if err != nil {
		e.close()
		return nil, os.NewSyscallError("eventfd", err)
	}
	return e, nil
}

func (e *epoll) close() {
	_ = unix.Close(e.bell)
	_ = unix.Close(e.fd)
}

func (e *epoll) wake() {
	one := [8]byte{1}
	_, _ = unix.Write(e.bell, one[:])
}

// wait keeps the Go scheduler out of a busy loop: told of each short sleep, it
// would hand the processor to another thread and back. Once a millisecond has
// passed in silence, the loop sleeps the ordinary way.
func (e *epoll) wait(timeout time.Duration) (ready int) {
	if len(e.revisits) > 0 {
		timeout = 0
	}
	milliseconds := int((max(timeout, 0) + time.Millisecond - 1) / time.Millisecond)
	if e.busy || milliseconds == 0 {
		n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(e.fd),
			uintptr(unsafe.Pointer(&e.events[0])), uintptr(len(e.events)), uintptr(min(milliseconds, 1)), 0, 0)
		e.ready = 0
		if errno == 0 {
			e.ready = int(n)
			e.busy = n > 0
		}
		return e.ready
	}
	n, _ := unix.EpollWait(e.fd, e.events[:], milliseconds) // fails only when interrupted
	e.ready = max(n, 0)
	e.busy = n > 0
	return e.ready
}

// Rest sleeps for about d, a fraction of a millisecond, while events pile up.
// Like a busy Wait, it keeps its processor.
func (l *Loop) Rest(d time.Duration) {
	const timerSlack = 50 * time.Microsecond // which the kernel adds
	if d > timerSlack {
		length := unix.NsecToTimespec(int64(d - timerSlack))
		_, _, _ = syscall.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0)
	}
}

func (e *epoll) dispatch() {
	const trouble = unix.EPOLLERR | unix.EPOLLHUP
	due := len(e.revisits) // Those that this turn adds wait for the next.
	for _, event := range e.events[:e.ready] {
		if int(event.Fd) == e.bell {
			var count [8]byte
			_, _ = unix.Read(e.bell, count[:])
			continue
		}
		s := e.sockets[event.Fd]
		if s == nil {
			continue
		}
		if event.Events&(unix.EPOLLIN|trouble) != 0 && s.interest&unix.EPOLLIN != 0 {
			s.handler.Readable()
		}
		if event.Events&(unix.EPOLLOUT|trouble) != 0 && s.interest&unix.EPOLLOUT != 0 {
			s.handler.Writable()
		}
	}
	e.ready = 0
	for i := range due {
		e.revisits[i].revisit()
	}
	e.revisits = slices.Delete(e.revisits, 0, due)
}

// attach moves a connection's descriptor out of the Go runtime's poller.
func (e *epoll) attach(conn rawConn, h Handler) (Socket, error) {
	defer func() { _ = conn.Close() }()
	fd, err := duplicate(conn)
	if err != nil {
		return nil, err
	}
	return e.adopt(fd, h)
}

func (e *epoll) adopt(fd int, h Handler) (Socket, error) {
	s := &fdSocket{epoll: e, fd: fd, handler: h}
	if err := s.watch(unix.EPOLLIN); err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("epoll_ctl", err)
	}
	if fd >= len(e.sockets) {
		e.sockets = append(e.sockets, make([]*fdSocket, fd+1-len(e.sockets))...)
	}
	e.sockets[fd] = s
	return s, nil
}

func duplicate(conn syscall.Conn) (fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	if failure := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) }); failure != nil {
		return 0, failure
	}
	return fd, os.NewSyscallError("dup", err)
}
