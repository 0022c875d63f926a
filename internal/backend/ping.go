package backend

import (
	"bytes"
	"context"
	"net"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// Ping has gomemcache ask a memcached for its version. Any other answer is a Refusal.
func (c *Conn) Ping(ctx context.Context) error {
	return c.within(ctx, func() error {
		// The client is lent this connection. Left to dial, it would resolve a name
		// only once, and report a frozen server's login as a failure to connect.
		lent := &lentSocket{Conn: c.socket}
		client := memcache.NewFromSelector(oneServer{c.RemoteAddr()})
		client.DialContext = func(context.Context, string, string) (net.Conn, error) { return lent, nil }
		err := client.Ping()
		if line, _, answered := bytes.Cut(lent.heard, []byte("\r\n")); err != nil && answered {
			return refusal("version", line)
		}
		return err
	})
}

// oneServer is a memcache.ServerSelector that needs no name resolved.
type oneServer struct{ addr net.Addr }

func (s oneServer) PickServer(string) (net.Addr, error)   { return s.addr, nil }
func (s oneServer) Each(visit func(net.Addr) error) error { return visit(s.addr) }

// lentSocket keeps its deadline and stays open whatever the borrower does. It
// records what the server said, since gomemcache has no type for a refusal.
type lentSocket struct {
	net.Conn
	heard []byte
}

func (s *lentSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.heard = append(s.heard, p[:n]...)
	return n, err
}

func (*lentSocket) SetDeadline(time.Time) error { return nil }
func (*lentSocket) Close() error                { return nil }
