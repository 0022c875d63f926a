// Package backend opens connections to a pool's servers, the one way that
// links, probes and the copier share: over TCP or a Unix socket, under TLS if
// the pool asks for it, and with the host name resolved anew each time.
package backend

import (
	"context"
	"crypto/tls"
	"net"

	"ringproxy/internal/certs"
	"ringproxy/router"
)

// Dial connects to the server at addr. It does not authenticate.
func Dial(ctx context.Context, settings *router.Settings, addr string) (net.Conn, error) {
	if settings.BackendTLS == nil {
		return new(net.Dialer).DialContext(ctx, router.Network(addr), addr)
	}
	config, err := certs.Client(settings.BackendTLS)
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{Config: config}).DialContext(ctx, router.Network(addr), addr)
}
