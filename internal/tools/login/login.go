// Package login connects proxyctl to an admin address. It never sends the cluster's
// secret, and sends a token only to a server whose certificate it has verified.
// Otherwise both ends prove, in TLS derived from the secret or token, that they know it.
//
//	client := api.Client{Addrs: addrs, Transport: &login.Login{Token: token}}
package login

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/certs"
	"ringproxy/router"
)

// Login is how a client gets in. It is an http.RoundTripper that ignores HTTP_PROXY.
type Login struct {
	// Secrets are the lines of a secret file, of which a proxy must have one. Token
	// takes their place.
	Secrets []string
	Token   string
	// CAFile replaces the system's roots, and makes every address one of https://.
	CAFile string
	// Dial, unless nil, replaces the usual dialer.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)

	preparing         sync.Once
	err               error
	ordinary, derived *http.Transport
	// guarded has the loopback addresses that have asked for a credential.
	guarded sync.Map
}

// Check refuses a login that could never work.
func (l *Login) Check() error {
	l.preparing.Do(func() { l.err = l.prepare() })
	return l.err
}

func (l *Login) prepare() (err error) {
	if len(l.Secrets) > certs.MaxCredentials {
		return fmt.Errorf("--secret-file has %d lines; keep at most %d secrets in it, one a line", len(l.Secrets), certs.MaxCredentials)
	}
	if l.Dial == nil {
		l.Dial = new(net.Dialer).DialContext
	}
	l.ordinary = &http.Transport{DialContext: l.Dial}
	if l.CAFile != "" {
		if l.ordinary.TLSClientConfig, err = certs.Client(&router.TLS{CA: l.CAFile}); err != nil {
			return fmt.Errorf("--ca-file: %w", err)
		}
	}
	credentials := sync.OnceValues(l.credentials)
	// The scheme of a URL only gives its port, so both kinds of dial are the same.
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		offered, err := credentials()
		if err != nil {
			return nil, err
		}
		return l.dialDerived(ctx, network, addr, offered)
	}
	l.derived = &http.Transport{DialContext: dial, DialTLSContext: dial}
	return nil
}

func (l *Login) credentials() ([]certs.Credential, error) {
	if l.Token != "" {
		return []certs.Credential{certs.FromToken(l.Token)}, nil
	}
	credentials := make([]certs.Credential, len(l.Secrets))
	for i, s := range l.Secrets {
		var err error
		if credentials[i], err = certs.FromSecret(s); err != nil {
			return nil, fmt.Errorf("derive a key from the secret: %w", err)
		}
	}
	return credentials, nil
}

// RoundTrip implements http.RoundTripper.
func (l *Login) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := l.Check(); err != nil {
		return nil, err
	}
	certified := r.URL.Scheme == "https" || l.CAFile != ""
	switch {
	case l.Token == "" && l.Secrets != nil:
		return l.withSecret(r, certified)
	case l.Token != "" && !certified:
		return l.derived.RoundTrip(r)
	case !certified:
		return l.ordinary.RoundTrip(r)
	}
	r = r.Clone(r.Context())
	r.URL.Scheme = "https"
	if l.Token != "" {
		r.Header.Set("Authorization", "Bearer "+l.Token)
	}
	response, err := l.ordinary.RoundTrip(r)
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified || isAlert(err) {
		err = fmt.Errorf("%w; name its authority with --ca-file, or if the proxy has no --admin-cert, use a token with neither that nor https://", err)
	}
	return response, err
}

// withSecret first asks a loopback address with no credential, since a listener there
// needs none, whatever its secret or release.
func (l *Login) withSecret(r *http.Request, certified bool) (*http.Response, error) {
	if _, guarded := l.guarded.Load(r.URL.Host); certified || guarded || !isLoopback(r.URL.Hostname()) {
		return l.derived.RoundTrip(r)
	}
	response, err := l.ordinary.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusUnauthorized {
		return response, err
	}
	_ = response.Body.Close()
	l.guarded.Store(r.URL.Host, true)
	if r = r.Clone(r.Context()); r.GetBody != nil {
		if r.Body, err = r.GetBody(); err != nil {
			return nil, err
		}
	}
	return l.derived.RoundTrip(r)
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func (l *Login) dialDerived(ctx context.Context, network, addr string, offered []certs.Credential) (net.Conn, error) {
	socket, err := l.Dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, api.QuickTimeout)
	defer cancel()
	stream := tls.Client(socket, certs.DerivedClient(offered))
	if err := stream.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		return nil, l.explain(err)
	}
	return stream, nil
}

func (l *Login) explain(err error) error {
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case plain:
		return api.Rebuff("it speaks no TLS, so it is a proxy of an earlier release, or no proxy; nothing was sent to it. " +
			"Ask a proxy that has been upgraded, or use that release's proxyctl on the proxy's own host")
	case !isAlert(err) && !errors.Is(err, certs.ErrStranger):
		return err
	case l.Token != "":
		return api.Rebuff("it does not know the token, which is wrong, has been revoked, or is of another cluster")
	}
	return api.Rebuff("it does not know the secret; pass the proxy's own --secret-file, or through a reverse proxy use a token")
}

// isAlert reports whether the other end has broken off a handshake.
func isAlert(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "remote error"
}
