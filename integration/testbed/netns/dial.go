package netns

import (
	"context"
	"fmt"
	"net"
)

// Beside returns a dialer that reaches each address from within the host that
// has it, as an app next to its proxy would, whatever is cut.
func Beside(hosts []*Host) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		ip, _, _ := net.SplitHostPort(addr)
		for _, h := range hosts {
			if h.IP == ip {
				return h.DialContext(ctx, network, addr)
			}
		}
		return nil, fmt.Errorf("no host has the address %s", addr)
	}
}
