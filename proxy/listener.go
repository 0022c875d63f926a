package proxy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"syscall"

	"ringproxy/internal/certs"
	"ringproxy/proxy/internal/netio"
	"ringproxy/router"
)

// listener is an open address. The first worker accepts on it, and deals the
// clients out in turn.
type listener struct {
	net.Listener
	serves atomic.Pointer[entrance]
	stop   func() // nil until the worker listens
	dealt  int
	vip    *router.VIP // as when it was opened
}

// entrance is where a listener leads.
type entrance struct {
	pool *pool
	tls  *tls.Config
	// balancers are the pool's proxy_protocol.
	balancers []netip.Prefix
	// internal is for the clients that Connect makes.
	internal bool
}

// opening is a listener as the next table wants it.
type opening struct {
	key      string
	listener *listener
	tls      *tls.Config
}

// Addr returns the address on which a pool listens, or "" if there is none.
func (p *Proxy) Addr(pool string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.listeners {
		if l.serves.Load().pool.name == pool {
			return l.Addr().String()
		}
	}
	return ""
}

// openListeners returns a listener for each of the table's pools: the one that
// is open on its address, or a new one.
func (p *Proxy) openListeners(table *router.Table) ([]opening, error) {
	var openings []opening
	displaced := p.closeDisplaced(table)
	for _, routes := range table.Pools {
		o, err := p.open(routes.Pool, table.Topology.VIP, openings)
		if err != nil {
			for _, o := range openings {
				if p.listeners[o.key] == nil {
					_ = o.listener.Close()
				}
			}
			return nil, errors.Join(fmt.Errorf("pool %q: %w", routes.Pool.Name, err), p.reopen(displaced))
		}
		openings = append(openings, o)
	}
	return openings, nil
}

func (p *Proxy) addressOf(pool *router.Pool) string {
	return cmp.Or(p.options.Listen[pool.Name], pool.Listen)
}

func (p *Proxy) open(pool *router.Pool, vip *router.VIP, earlier []opening) (o opening, err error) {
	addr := p.addressOf(pool)
	if o.key = addr; strings.HasSuffix(addr, ":0") {
		o.key += " " + pool.Name // each gets a port of its own
	}
	for _, other := range earlier {
		if other.key == o.key {
			return o, fmt.Errorf("another pool listens on %s", addr)
		}
	}
	if pool.TLS != nil {
		if _, err = certs.Server(pool.TLS); err != nil {
			return o, err
		}
		o.tls = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return certs.Server(pool.TLS) }}
	}
	if o.listener = p.listeners[o.key]; o.listener == nil {
		o.listener = &listener{vip: vip}
		if o.listener.Listener, err = listen(addr, vip); err != nil {
			return o, err
		}
		limitSocketBuffers(o.listener.Listener, p.options.Memory)
	}
	if pool.ListenMode != 0 && router.Network(addr) == "unix" {
		if err = os.Chmod(addr, fs.FileMode(pool.ListenMode)); err != nil && p.listeners[o.key] == nil {
			_ = o.listener.Close()
		}
	}
	return o, err
}

// listen opens an address, replacing a socket file that a killed process left.
// The VIP can be listened on before this host holds it.
func listen(addr string, vip *router.VIP) (net.Listener, error) {
	network := router.ListenNetwork(addr)
	if at, err := netip.ParseAddrPort(addr); err == nil && vip != nil {
		if prefix, err := netip.ParsePrefix(vip.Address); err == nil && prefix.Addr() == at.Addr() {
			return netio.ListenAhead(addr)
		}
	}
	ln, err := net.Listen(network, addr)
	if network != "unix" || !errors.Is(err, syscall.EADDRINUSE) {
		return ln, err
	}
	conn, dialErr := net.DialTimeout(network, addr, router.DefaultTimeout)
	if dialErr == nil {
		_ = conn.Close()
	}
	if info, statErr := os.Lstat(addr); statErr != nil || info.Mode().Type() != fs.ModeSocket ||
		!errors.Is(dialErr, syscall.ECONNREFUSED) || os.Remove(addr) != nil {
		return nil, err
	}
	return net.Listen(network, addr)
}

// switchListeners serves each poolTable on the opening of the same index, and
// closes every other listener.
func (p *Proxy) switchListeners(openings []opening, tables []*poolTable) error {
	before := p.listeners
	p.listeners = make(map[string]*listener, len(openings))
	changed := len(before) != len(openings)
	for i, o := range openings {
		o.listener.serves.Store(&entrance{pool: tables[i].pool, tls: o.tls, balancers: tables[i].routes.Pool.ProxyProtocol})
		p.listeners[o.key] = o.listener
		changed = changed || before[o.key] == nil
	}
	if !changed {
		return nil
	}
	return p.startListeners(before)
}

// startListeners has the first worker accept on the proxy's listeners, and no longer on the rest of before.
func (p *Proxy) startListeners(before map[string]*listener) (err error) {
	p.workers[0].call(func() {
		for key, l := range before {
			if p.listeners[key] == nil {
				l.stop()
			}
		}
		for key, l := range p.listeners {
			if l.stop != nil {
				continue
			}
			var failure error
			if l.stop, failure = p.workers[0].loop.Listen(l.Listener, func(in netio.Incoming) { p.accept(l, in) }); failure != nil {
				err = fmt.Errorf("listen on %s: %w", l.Addr(), failure)
				_ = l.Close()
				delete(p.listeners, key)
			}
		}
	})
	return err
}

func (p *Proxy) accept(l *listener, in netio.Incoming) {
	to := l.serves.Load()
	if !p.admission.enter(p.log) {
		if to.tls != nil {
			in.Refuse(nil)
			return
		}
		in.Refuse(to.pool.protocol.TooManyClients())
		return
	}
	w := p.workers[l.dealt%len(p.workers)]
	l.dealt++
	switch {
	case to.expectsHeader(in.Addr.Addr()):
		go p.readHeader(in, to, w)
	case w == p.workers[0]:
		w.welcome(in, to)
	default:
		w.invite(in, to)
	}
}
