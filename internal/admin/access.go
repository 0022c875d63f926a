package admin

import (
	"net"
	"net/http"
	"net/url"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/secret"
)

// accessPolicy decides who may use the API: anyone with the secret, and on a loopback
// listener any program of the host, but never a web page of another site.
type accessPolicy struct {
	loopback   bool
	secretFile string
	origins    *http.CrossOriginProtection
}

func newAccessPolicy(listener net.Addr, secretFile string) accessPolicy {
	tcp, ok := listener.(*net.TCPAddr)
	return accessPolicy{ok && tcp.IP.IsLoopback(), secretFile, http.NewCrossOriginProtection()}
}

func (p accessPolicy) check(r *http.Request) error {
	switch {
	case p.knowsSecret(r):
		return nil
	case !p.loopback && p.secretFile == "":
		return refuse(api.Forbidden, "the admin address is not loopback and the proxy has no secret, so it serves only /ready; start it with --secret-file")
	case !p.loopback:
		return refuse(api.Unauthorized, "the cluster's secret is missing or wrong; pass it with --secret-file, or as a bearer token")
	case !isLoopbackName(r.Host):
		// A page whose own name has been pointed at 127.0.0.1 has the same origin.
		return refuse(api.Unauthorized, "a request for host %q needs the cluster's secret; use localhost or a loopback address, or pass --secret-file", r.Host)
	case p.origins.Check(r) != nil:
		return refuse(api.Forbidden, "a web page of another origin cannot change anything")
	case strings.HasPrefix(r.URL.Path, profilesPath) && p.mayBeFromAnotherOrigin(r):
		return refuse(api.Forbidden, "a web page of another origin cannot start a profile; use go tool pprof or curl")
	}
	return nil
}

// mayBeFromAnotherOrigin judges a GET that does work. Such a request has no Origin, so a
// browser that does not say where it comes from, as for some spellings of loopback, is doubted.
func (p accessPolicy) mayBeFromAnotherOrigin(r *http.Request) bool {
	asChange := *r
	asChange.Method = http.MethodPost
	return p.origins.Check(&asChange) != nil || r.Header.Get("Sec-Fetch-Site") == "" && strings.HasPrefix(r.UserAgent(), "Mozilla/")
}

func (p accessPolicy) knowsSecret(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return p.secretFile != "" && strings.EqualFold(scheme, "Bearer") && secret.Matches("${file:"+p.secretFile+"}", []byte(token))
}

func isLoopbackName(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
