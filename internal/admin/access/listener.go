package access

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"

	"ringproxy/internal/certs"
)

// tlsHandshake is the first byte of every TLS connection, and of no HTTP request.
const tlsHandshake = 0x16

var errNoCertificate = errors.New("the caller has no credential that this proxy knows, and there is no --admin-cert")

// Listen returns a listener that takes both TLS and plain connections. Its
// server must have ConnContext, and a ReadHeaderTimeout, which bounds a handshake.
func (g *Gate) Listen(inner net.Listener) net.Listener { return listener{inner, g} }

type listener struct {
	net.Listener
	gate *Gate
}

func (l listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &conn{Conn: socket, gate: l.gate}, nil
}

// conn finds out at its first use whether it is TLS, so that a silent caller
// holds up nobody else.
type conn struct {
	net.Conn
	gate *Gate

	opening   sync.Once
	stream    net.Conn
	err       error
	encrypted bool
	// holder is who has proved a credential in the handshake, if anyone has.
	holder *holder
}

type connKey struct{}

// ConnContext is for the http.Server of Listen.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

func connOf(r *http.Request) *conn {
	c, _ := r.Context().Value(connKey{}).(*conn)
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	if c.opening.Do(c.open); c.err != nil {
		return 0, c.err
	}
	return c.stream.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	if c.opening.Do(c.open); c.err != nil {
		return 0, c.err
	}
	return c.stream.Write(p)
}

// CloseWrite lets a caller that is still sending read a refusal.
func (c *conn) CloseWrite() error {
	if socket, ok := c.Conn.(*net.TCPConn); ok {
		return socket.CloseWrite()
	}
	return nil
}

func (c *conn) open() {
	plain := peekedConn{c.Conn, bufio.NewReaderSize(c.Conn, 1)}
	start, err := plain.reader.Peek(1)
	if c.stream, c.err = plain, err; err != nil || start[0] != tlsHandshake {
		return
	}
	var claimed *holder
	stream := tls.Server(plain, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (config *tls.Config, err error) {
		config, claimed, err = c.gate.configFor(hello)
		return config, err
	}})
	if c.err = stream.Handshake(); c.err != nil {
		c.gate.Logger.Debug("dropped a caller on the admin address", "from", c.RemoteAddr(), "error", c.err)
		return
	}
	c.stream, c.encrypted, c.holder = stream, true, claimed
}

// configFor picks the credential that a client names, and otherwise the certificate.
func (g *Gate) configFor(hello *tls.ClientHelloInfo) (*tls.Config, *holder, error) {
	offered := hello.SupportedProtos[:min(len(hello.SupportedProtos), certs.MaxCredentials)]
	if slices.ContainsFunc(offered, certs.IsName) {
		named := func(h holder) bool { return slices.Contains(offered, h.Verifier.Name()) }
		h, known := first(g.tokenHolders(), named)
		if !known {
			h, known = first(g.secretHolders(), named)
		}
		if known {
			config, err := h.ServerConfig()
			return config, &h, err
		}
		g.failures.punish(hello.Context(), hello.Conn.RemoteAddr().String())
	}
	if g.Cert == "" {
		return nil, nil, errNoCertificate
	}
	config, err := certs.Server(g.pair())
	return config, nil, err
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
