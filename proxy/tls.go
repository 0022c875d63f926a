package proxy

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"

	"ringproxy/proxy/internal/netio"
)

func (p *Proxy) newHandshaker() *netio.Handshaker {
	return netio.NewHandshaker(netio.DefaultHandshakeLimits(), func(client net.Addr, err error) {
		// Port checks just hang up.
		if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
			p.admission.handshakeFailed(p.log, client, err)
		}
	})
}

// adopt makes a socket of an accepted connection, under TLS if config is set.
func (w *worker) adopt(in netio.Incoming, config *tls.Config, c *client) (netio.Socket, error) {
	if config == nil {
		return w.loop.Adopt(in, c)
	}
	return w.loop.AdoptTLS(in, w.proxy.handshaker, config, c), nil
}
