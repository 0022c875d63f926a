package admin

import (
	"net"
	"net/http"
	"net/url"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/secret"
)

// guard decides who may use the API: anyone with the secret, and on a loopback
// listener any program of the host, but never a web page of another site.
type guard struct {
	loopback   bool
	secretFile string
	origins    *http.CrossOriginProtection
}

func newGuard(listener net.Addr, secretFile string) guard {
	tcp, ok := listener.(*net.TCPAddr)
	return guard{ok && tcp.IP.IsLoopback(), secretFile, http.NewCrossOriginProtection()}
}

func (g guard) check(r *http.Request) error {
	switch {
	case g.knowsSecret(r):
		return nil
	case !g.loopback && g.secretFile == "":
		return refuse(api.Forbidden, "the admin address is not loopback and the proxy has no secret, so it serves only /ready; start it with --secret-file")
	case !g.loopback:
		return refuse(api.Unauthorized, "the cluster's secret is missing or wrong; pass it with --secret-file, or as a bearer token")
	case !isLoopbackName(r.Host):
		// A page whose own name has been pointed at 127.0.0.1 has the same origin.
		return refuse(api.Unauthorized, "a request for host %q needs the cluster's secret; use localhost or a loopback address, or pass --secret-file", r.Host)
	case g.origins.Check(r) != nil:
		return refuse(api.Forbidden, "a web page of another origin cannot change anything")
	}
	return nil
}

func (g guard) knowsSecret(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return g.secretFile != "" && strings.EqualFold(scheme, "Bearer") && secret.Matches("${file:"+g.secretFile+"}", []byte(token))
}

func isLoopbackName(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
