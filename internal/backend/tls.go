package backend

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"

	"ringproxy/internal/carrier"
	"ringproxy/internal/certs"
	"ringproxy/router"
)

// dialTLS returns a tls.Conn over a carrier.Conn, which a worker can take over.
// It resumes the last session with that address if it can.
func dialTLS(ctx context.Context, files *router.TLS, addr string) (net.Conn, error) {
	config, err := certs.Client(files)
	if err != nil {
		return nil, err
	}
	if config.ServerName == "" {
		if config.ServerName, _, err = net.SplitHostPort(addr); err != nil {
			config.ServerName = addr
		}
	}
	sessions := &nodeSessions{all: config.ClientSessionCache, addr: addr}
	config.ClientSessionCache = sessions
	conn, err := shakeHands(ctx, config, addr)
	if err != nil && sessions.offered.Load() && ctx.Err() == nil {
		// With some settings, OpenSSL ends a handshake that offers a ticket of its own making.
		config = config.Clone()
		config.SessionTicketsDisabled = true
		return shakeHands(ctx, config, addr)
	}
	return conn, err
}

func shakeHands(ctx context.Context, config *tls.Config, addr string) (net.Conn, error) {
	socket, err := dialPlain(ctx, addr)
	if err != nil {
		return nil, err
	}
	secure := tls.Client(&carrier.Conn{Conn: socket}, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return secure, nil
}

// nodeSessions files sessions by address. crypto/tls would file them by server
// name, which many nodes may share.
type nodeSessions struct {
	all     tls.ClientSessionCache
	addr    string
	offered atomic.Bool
}

func (n *nodeSessions) Get(string) (*tls.ClientSessionState, bool) {
	session, ok := n.all.Get(n.addr)
	n.offered.Store(session != nil)
	return session, ok
}

func (n *nodeSessions) Put(_ string, session *tls.ClientSessionState) { n.all.Put(n.addr, session) }
