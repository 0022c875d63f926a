// Package access finds out who is calling the admin address. One port takes plain
// HTTP, TLS under the operator's certificate, and TLS derived from the secret or from a
// token. Nothing above a viewer's token is ever honoured after it has crossed a network
// unencrypted, and every such arrival is reported.
//
//	gate, err := access.New(config)
//	server := &http.Server{Handler: handler, ConnContext: access.ConnContext}
//	go server.Serve(gate.Listen(listener))
//	caller, err := gate.Admit(request) // in the handler
package access

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/certs"
	"ringproxy/router"
)

// Grace is how long a proxy that hears from no leader goes on honouring tokens above
// a viewer's. It outlasts an election, and bounds how long a revoked token can do harm.
const Grace = 10 * time.Second

// never is Cluster.Unconfirmed on a proxy that has heard from no leader since it started.
const never time.Duration = math.MaxInt64

// ProfilesPath starts the paths at which a GET does work.
const ProfilesPath = "/debug/pprof/"

// Files are the flags that say whom a proxy lets in. Each file is reread when it changes.
type Files struct {
	// Secret and ViewerTokens each have one credential a line.
	Secret, ViewerTokens string
	// Cert and Key are for browsers, Prometheus and others that cannot derive their TLS.
	Cert, Key string
}

// Cluster is what a gate needs of a cluster.Cluster.
type Cluster interface {
	Access() cluster.Access
	Unconfirmed() time.Duration
	Upgrading() bool
}

// Config describes a Gate.
type Config struct {
	Files
	// Loopback means that the listener is on a loopback address, and so trusts the host's programs.
	Loopback bool
	Cluster  Cluster
	// Exposed is told of each credential above a viewer's that arrives unencrypted.
	Exposed func(Caller)
	Logger  *slog.Logger
}

// Gate is safe for concurrent use.
type Gate struct {
	Config
	secrets  secretCache
	failures failures
	origins  *http.CrossOriginProtection
}

// Caller is who made a request.
type Caller struct {
	api.Caller
	Addr string
	// Credential is the name of its certs.Verifier. A program of the host may have none.
	Credential string
}

// New checks that the files can be read.
func New(c Config) (*Gate, error) {
	g := &Gate{Config: c, origins: http.NewCrossOriginProtection()}
	if (c.Cert == "") != (c.Key == "") {
		return nil, errors.New("--admin-cert and --admin-key go together")
	} else if c.Cert != "" {
		if _, err := certs.Server(g.pair()); err != nil {
			return nil, fmt.Errorf("--admin-cert: %w", err)
		}
	}
	return g, g.checkLines()
}

func (g *Gate) pair() *router.TLS { return &router.TLS{Cert: g.Cert, Key: g.Key} }

func refuse(code api.Code, format string, args ...any) error {
	return &api.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Observe reports an exposed credential on a request that needs none.
func (g *Gate) Observe(r *http.Request) { g.bearerOf(r) }

// bearerOf returns the holder of a request's bearer token, if it has one that is known.
func (g *Gate) bearerOf(r *http.Request) (caller Caller, presented, known bool) {
	header := r.Header.Get("Authorization")
	scheme, bearer, _ := strings.Cut(header, " ")
	if bearer = strings.TrimSpace(bearer); bearer != "" && strings.EqualFold(scheme, "Bearer") {
		caller, known = g.recognise(r, bearer)
		return caller, true, known
	}
	// A credential in any other form lets nobody in, but has crossed the network all the same.
	user, password, _ := r.BasicAuth()
	for _, text := range []string{header, bearer, user, password} {
		if text = strings.TrimSpace(text); text != "" && inTheClear(r) {
			g.recognise(r, text)
		}
	}
	return Caller{}, false, false
}

// recognise returns the holder of a credential that a request carries, and reports any exposure.
func (g *Gate) recognise(r *http.Request, credential string) (caller Caller, known bool) {
	h, known := g.holderOfBearer(credential)
	caller = h.at(r.RemoteAddr)
	if known && h.Role != api.Viewer && inTheClear(r) {
		g.Exposed(caller)
	}
	return caller, known
}

// Admit says who made a request, or why it is turned away whatever its route.
// Allow must be asked next.
func (g *Gate) Admit(r *http.Request) (Caller, error) {
	caller, presented, known := g.bearerOf(r)
	// Only for what looks like a token, so that guesses at the secret are still slowed.
	if presented && !known && g.Cluster.Unconfirmed() == never && api.TokenShape.MatchString(r.Header.Get("Authorization")) {
		return Caller{}, refuse(api.Unavailable, "this proxy does not know the token, but has heard from no leader since it started; try again, or use another proxy")
	}
	// A secret may be guessable, so an address that keeps failing cannot try one. A token is not.
	if presented && (!known || caller.Name == api.SecretHolder && g.failures.spent(r.RemoteAddr)) {
		return Caller{}, g.turnAway(r)
	}
	if inTheClear(r) {
		return g.admitInTheClear(r, caller, presented)
	} else if presented {
		return caller, nil
	} else if c := connOf(r); c != nil && c.holder != nil {
		return c.holder.at(r.RemoteAddr), nil
	}
	return g.admitLocal(r)
}

func (g *Gate) turnAway(r *http.Request) error {
	if g.failures.punish(r.Context(), r.RemoteAddr) {
		g.Logger.Warn("many wrong credentials on the admin address", "from", r.RemoteAddr)
		return refuse(api.Unauthorized, "too many wrong credentials have come from this address; wait a few seconds, and try again")
	}
	return refuse(api.Unauthorized, "the token or secret is wrong, or has been revoked; an admin makes a token with: proxyctl token NAME --role ROLE")
}

func (g *Gate) admitInTheClear(r *http.Request, caller Caller, presented bool) (Caller, error) {
	scrape := r.URL.Path == "/metrics"
	switch {
	case scrape && !presented:
		return Caller{}, refuse(api.Unauthorized, "/metrics needs a viewer's token; make one with: proxyctl token NAME --role viewer, or use --viewer-token-file")
	case scrape && caller.Role == api.Viewer:
		return caller, nil
	case scrape && caller.Name == api.SecretHolder && g.Cluster.Upgrading():
		// No token can be made yet, and an upgrade is no time to go without metrics.
		caller.Role = api.Viewer
		return caller, nil
	case caller.Name == api.SecretHolder:
		return Caller{}, refuse(api.Forbidden, "the cluster's secret has just crossed the network unencrypted, so rotate it; "+
			"use this release's proxyctl, which never sends it, and give other programs a token")
	case presented && caller.Role != api.Viewer:
		return Caller{}, refuse(api.Forbidden, "token %s has just crossed the network unencrypted, so revoke it; "+
			"plain HTTP is only for a viewer's token on /metrics", caller.Name)
	}
	advice := "use https://"
	if g.Cert == "" {
		advice = "start the proxy with --admin-cert and --admin-key and use https://"
	}
	return Caller{}, refuse(api.Forbidden, "plain HTTP from another host serves only /ready, and /metrics to a viewer; "+
		"give proxyctl --token-file or --secret-file, or for a browser %s", advice)
}

// admitLocal lets in any program of the host on a loopback listener, but never a web
// page of another site.
func (g *Gate) admitLocal(r *http.Request) (Caller, error) {
	switch {
	case !g.Loopback && g.Secret == "" && g.ViewerTokens == "" && len(g.Cluster.Access().Tokens) == 0:
		return Caller{}, refuse(api.Forbidden, "the admin address is not loopback and the proxy has no secret, so it serves only /ready; start it with --secret-file")
	case !g.Loopback:
		return Caller{}, refuse(api.Unauthorized, "this address needs a token or the cluster's secret; give proxyctl --token-file or --secret-file, or send a bearer token")
	case !isLoopbackName(r.Host):
		// A page whose own name has been pointed at 127.0.0.1 has the same origin.
		return Caller{}, refuse(api.Unauthorized, "a request for host %q needs a token or the cluster's secret; use localhost or a loopback address, or pass --token-file", r.Host)
	case g.origins.Check(r) != nil:
		return Caller{}, refuse(api.Forbidden, "a web page of another origin cannot change anything")
	case strings.HasPrefix(r.URL.Path, ProfilesPath) && g.mayBeFromAnotherOrigin(r):
		return Caller{}, refuse(api.Forbidden, "a web page of another origin cannot start a profile; use go tool pprof or curl")
	}
	return Caller{Caller: api.Caller{Name: api.LocalProgram, Role: api.Admin}, Addr: r.RemoteAddr}, nil
}

// Allow says why a caller may not, or may no longer, act in a role. Only a role that is
// too low is api.Forbidden.
func (g *Gate) Allow(caller Caller, needed api.Role) error {
	if caller.Name == api.LocalProgram {
		return nil
	}
	h, known := g.holderOf(caller)
	switch {
	case !known:
		return refuse(api.Unauthorized, "the token or secret has been revoked")
	case Expired(h.Expires):
		return refuse(api.Unauthorized, "token %s expired at %s; ask an admin for another", caller.Name, h.Expires.UTC().Format(time.RFC3339))
	case !caller.Role.Includes(needed):
		return refuse(api.Forbidden, "that needs the role %s, and %s has the role %s", needed, caller.Name, caller.Role)
	case needed != api.Viewer && g.doubts(h):
		return refuse(api.Unavailable, "this proxy hears from no leader and would miss a revocation, so it holds every token to a viewer's role; use another proxy, or --secret-file")
	}
	return nil
}

// doubts reports whether a credential may have been revoked without this proxy hearing of it.
func (g *Gate) doubts(h holder) bool { return h.issued && g.Cluster.Unconfirmed() > Grace }

// Describe says who a caller is, and the role that Allow holds it to if that is below its own.
func (g *Gate) Describe(caller Caller) api.Caller {
	if h, _ := g.holderOf(caller); caller.Role != api.Viewer && g.doubts(h) {
		caller.HeldTo = api.Viewer
	}
	return caller.Caller
}

// Expired reports whether a token's time is up. The zero time never comes.
func Expired(expires time.Time) bool { return !expires.IsZero() && !time.Now().Before(expires) }

// mayBeFromAnotherOrigin judges a GET that does work. Such a request has no Origin, so a
// browser that does not say where it comes from, as for some spellings of loopback, is doubted.
func (g *Gate) mayBeFromAnotherOrigin(r *http.Request) bool {
	asChange := *r
	asChange.Method = http.MethodPost
	return g.origins.Check(&asChange) != nil || r.Header.Get("Sec-Fetch-Site") == "" && strings.HasPrefix(r.UserAgent(), "Mozilla/")
}

// inTheClear reports whether a request may have crossed a network unencrypted.
func inTheClear(r *http.Request) bool {
	if c := connOf(r); c != nil && c.encrypted {
		return false
	}
	from, err := netip.ParseAddrPort(r.RemoteAddr)
	return err != nil || !from.Addr().IsLoopback()
}

// MaySignIn reports whether a page may ask for a credential on a request's connection.
func MaySignIn(r *http.Request) bool { return !inTheClear(r) }

func isLoopbackName(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
