package backend

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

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
	var alert *net.OpError
	if sessions.offered && errors.As(err, &alert) && alert.Op == "remote error" {
		// A server that checks clients' certificates and has no session cache still
		// issues tickets, and then ends any handshake that offers one.
		config = config.Clone()
		config.SessionTicketsDisabled = true
		if conn, err = shakeHands(ctx, config, addr); err == nil {
			sessions.all.Put(addr, refusesSessions)
		}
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

// refusesSessions takes the place of the session of a node that must not be offered one.
var refusesSessions = new(tls.ClientSessionState)

// nodeSessions files one connection's sessions by address. crypto/tls would file
// them by server name, which many nodes may share.
type nodeSessions struct {
	all     tls.ClientSessionCache
	addr    string
	offered bool
}

func (n *nodeSessions) Get(string) (*tls.ClientSessionState, bool) {
	session, _ := n.all.Get(n.addr)
	if session == nil || session == refusesSessions {
		return nil, false
	}
	n.offered = true
	return session, true
}

func (n *nodeSessions) Put(_ string, session *tls.ClientSessionState) {
	if last, _ := n.all.Get(n.addr); last != refusesSessions {
		n.all.Put(n.addr, session)
	}
}
