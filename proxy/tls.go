package proxy

import (
	"crypto/tls"
	"errors"
	"net"

	"ringproxy/proxy/internal/netio"
)

func (p *Proxy) newHandshaker() *netio.Handshaker {
	return netio.NewHandshaker(netio.DefaultHandshakeLimits(), func(client net.Addr, err error) {
		if record, ok := errors.AsType[tls.RecordHeaderError](err); ok && netio.MayBeProxyHeader(record.RecordHeader[:]) {
			p.complainOfHeader("from", client)
		} else if !hungUp(err) {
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
