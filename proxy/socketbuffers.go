package proxy

import (
	"net"

	"golang.org/x/sys/unix"
)

const (
	// socketShares is into how many parts the memory budget is divided, of which
	// the kernel may buffer one for each client and direction.
	socketShares = 2048
	// leastSocketBuffer holds two segments on loopback, so that a sender does not
	// wait for delayed acknowledgements.
	leastSocketBuffer = 128 << 10
	// smallHost is the budget from which the kernel sizes the buffers itself. Fixed
	// ones also bound the speed of a distant client.
	smallHost = 1 << 30
)

// limitSocketBuffers bounds what the kernel holds for each client of a listener.
// It would otherwise hold megabytes for each that does not read or is not being
// read, and cgroup v2 counts those against the process.
func limitSocketBuffers(l net.Listener, budget int) {
	tcp, ok := l.(*net.TCPListener)
	if !ok || budget == 0 || budget >= smallHost {
		return
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return
	}
	size := max(budget/socketShares, leastSocketBuffer)
	// Accepted sockets inherit both options. A system that refuses one still serves.
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, size)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, size)
	})
}
