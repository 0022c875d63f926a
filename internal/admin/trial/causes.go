package trial

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

// turnedDown reports whether a failure is an answer to the settings, and no outage.
func turnedDown(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	op, _ := errors.AsType[*net.OpError](err)
	alerted := op != nil && op.Op == "remote error"
	return untrusted || notTLS || alerted || backend.Refused(err) && !errors.Is(err, backend.ErrFull)
}

// explain adds the likely cause where a server took the connection and then said nothing that made sense.
func explain(err error, pool *router.Pool) error {
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil || backend.Refused(err) || op != nil && op.Op == "dial":
		return err
	case pool.BackendTLS == nil:
		return fmt.Errorf("%w; if it speaks TLS, set backend_tls", err)
	}
	return fmt.Errorf("%w; check backend_tls, and that the server speaks TLS at that address", err)
}
