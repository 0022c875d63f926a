// Package backend is the one way to reach a pool's servers: over TCP or a Unix
// socket, under TLS if the pool asks for it, with the host name resolved anew
// each time, and logged in with whichever of the pool's passwords the server
// takes. A Refusal tells a server that says no from one that says nothing, and
// never repeats a password or a value:
//
//	conn, err := backend.Open(ctx, pool, addr)
//	defer conn.Close()
//	reply, err := conn.Do(ctx, "DBSIZE")
//
// Links and the copier, which pace their own sockets, use Dial and Login.
package backend

import (
	"context"
	"net"

	"ringproxy/router"
)

// Dial connects to the server at addr. It does not log in.
func Dial(ctx context.Context, settings *router.Settings, addr string) (net.Conn, error) {
	if settings.BackendTLS == nil {
		return dialPlain(ctx, addr)
	}
	return dialTLS(ctx, settings.BackendTLS, addr)
}

func dialPlain(ctx context.Context, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, router.Network(addr), addr)
}
