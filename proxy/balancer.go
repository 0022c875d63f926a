package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"ringproxy/proxy/internal/netio"
)

// A connection from a listed balancer must start with a PROXY header, and any other must not.
// So a header is never taken for a request, nor a client's word for its address.

// headerTime is how long a balancer has to send its header.
const headerTime = 5 * time.Second

var errHeaderLate = fmt.Errorf("no whole PROXY header came within %v", headerTime)

// balancers is the proxy's state for PROXY headers.
type balancers struct {
	// open ends when the proxy stops.
	open context.Context
	stop context.CancelFunc

	missingComplaint, strayComplaint rate.Sometimes
}

func (b *balancers) init() {
	b.open, b.stop = context.WithCancel(context.Background())
	b.missingComplaint.Interval, b.strayComplaint.Interval = complaintInterval, complaintInterval
}

func (e *entrance) expectsHeader(from netip.Addr) bool {
	return slices.ContainsFunc(e.balancers, func(network netip.Prefix) bool { return network.Contains(from.WithZone("")) })
}

// readHeader runs on a goroutine of its own, and then gives the client to a worker.
func (p *Proxy) readHeader(in netio.Incoming, to *entrance, w *worker) {
	ctx, cancel := context.WithTimeoutCause(p.balancers.open, headerTime, errHeaderLate)
	defer cancel()
	client, err := in.ReadProxyHeader(ctx)
	if err == nil {
		w.invite(client, to)
		return
	}
	p.admission.leave()
	if hungUp(err) || errors.Is(err, context.Canceled) {
		return
	}
	p.balancers.missingComplaint.Do(func() {
		p.log.Warn("closed a connection from an address in proxy_protocol", "pool", to.pool.name, "from", in.Addr, "error", err,
			"remedy", "have that balancer send the header, or list only balancers in proxy_protocol")
	})
}

// hungUp reports whether a connection just ended, as those of port checks do.
func hungUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

// complainOfHeader logs a header that was not expected. Any goroutine may call it.
func (p *Proxy) complainOfHeader(fields ...any) {
	p.balancers.strayComplaint.Do(func() {
		p.log.Warn("closed a connection that sent a PROXY header from an address that proxy_protocol does not list",
			append(fields, "remedy", "add that balancer to the pool's proxy_protocol, or have it send no header")...)
	})
}

// firstBytes are the start of a client's input, for as long as that could be a PROXY header.
type firstBytes struct {
	bytes   [netio.ProxyMarkSize]byte
	count   uint8
	cleared bool
}

// refuseHeader takes each read before it is parsed, and reports whether it has closed the client.
func (c *client) refuseHeader(read []byte) bool {
	f := &c.opening
	if f.cleared {
		return false
	}
	f.count += uint8(copy(f.bytes[f.count:], read))
	if f.cleared = !netio.MayBeProxyHeader(f.bytes[:f.count]); f.cleared || f.count < netio.ProxyMarkSize {
		return false
	}
	c.worker.proxy.complainOfHeader("pool", c.home.pool.name, "from", c.peer.Addr())
	c.home.counts.ClientErrors++
	c.close()
	return true
}
