package proxy

import (
	"crypto/tls"
	"errors"
	"io"
	"syscall"
	"time"

	"ringproxy/proxy/internal/netio"
)

func (w *worker) adopt(in netio.Incoming, config *tls.Config, c *client) (netio.Socket, error) {
	if config == nil {
		return w.loop.Adopt(in, c)
	}
	conn, err := in.Conn()
	if err != nil {
		return nil, err
	}
	// A client that never finishes its handshake must not keep its place.
	const handshakeTimeout = 10 * time.Second
	secure := tls.Server(conn, config)
	go func() {
		late := time.AfterFunc(handshakeTimeout, func() { _ = conn.Close() })
		defer late.Stop()
		// The first read reports the same error. Port checks just hang up.
		if err := secure.Handshake(); err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
			w.proxy.admission.handshakeFailed(w.proxy.log, conn.RemoteAddr(), err)
		}
	}()
	return w.loop.Attach(secure, c)
}
