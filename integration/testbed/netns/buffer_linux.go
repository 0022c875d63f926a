package netns

import (
	"errors"
	"syscall"
)

// forceBuffer sets a socket's receive buffer beyond the host's limit, as root may.
func forceBuffer(conn syscall.Conn, size int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var refused error
	err = raw.Control(func(fd uintptr) {
		refused = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUFFORCE, size)
	})
	return errors.Join(err, refused)
}
