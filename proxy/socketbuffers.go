package proxy

import (
	"net"

	"golang.org/x/sys/unix"
)

const (
	// socketShares is into how many parts the memory budget is divided, of which
	// the kernel may buffer one for each client and direction.
	socketShares = 2048
	// From these parts on, the kernel's own limits are left alone. A fixed receive
	// buffer also bounds the speed of a distant client, so only small hosts get one.
	ampleUnsent  = 4 << 20
	ampleReceive = 512 << 10
)

// limitSocketBuffers bounds what the kernel holds for each client of a listener.
// It would otherwise hold megabytes for each that does not read or is not being
// read, and cgroup v2 counts those against the process.
func limitSocketBuffers(l net.Listener, budget int) {
	share := budget / socketShares
	tcp, ok := l.(*net.TCPListener)
	if !ok || share == 0 || share >= ampleUnsent {
		return
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return
	}
	// Accepted sockets inherit both options. A system that refuses one still serves.
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, share)
		if share < ampleReceive {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, share)
		}
	})
}
