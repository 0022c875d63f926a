package netio

import (
	"net"
	"net/netip"
	"syscall"
)

// Local returns the address that the client connected to, which is not valid for a Unix
// socket, and the connection's descriptor, or -1 if it is not a bare one.
func (in Incoming) Local() (addr netip.AddrPort, descriptor int) {
	if in.conn != nil {
		if tcp, ok := in.conn.LocalAddr().(*net.TCPAddr); ok {
			addr = netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
		}
		return addr, -1
	}
	switch local, _ := syscall.Getsockname(in.fd); local := local.(type) {
	case *syscall.SockaddrInet4:
		addr = netip.AddrPortFrom(netip.AddrFrom4(local.Addr), uint16(local.Port))
	case *syscall.SockaddrInet6:
		addr = netip.AddrPortFrom(netip.AddrFrom16(local.Addr).Unmap(), uint16(local.Port))
	}
	return addr, in.fd
}
