package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/access"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/certs"
	"ringproxy/internal/config"
)

var errNoTokens = errors.New("this proxy has no --data-dir, so it cannot keep tokens; " +
	"add that, or to let Prometheus and other viewers in, start it with --viewer-token-file")

// routeTokens adds the routes that tell who is calling, and that make and revoke tokens.
func (s *Server) routeTokens() {
	s.route("GET /api/v1/whoami", func(r *http.Request) (any, error) { return s.gate.Describe(callerOf(r)), nil })
	s.route("GET /api/v1/tokens", s.listTokens)
	s.route("DELETE /api/v1/tokens/{name}", forward(s, "admin.revoke-token", s.readTokenName, s.revokeToken))

	store := onLeader(s, "admin.store-token", s.storeToken)
	s.route("POST /api/v1/tokens", func(r *http.Request) (any, error) {
		asked, err := body[api.NewToken](r)
		if err == nil {
			err = asked.Vet()
		}
		if err == nil {
			err = s.canKeepTokens()
		}
		if err == nil {
			err = s.awaitLeader(r.Context())
		}
		if err != nil {
			return nil, err
		}
		// The token goes to the caller alone. The leader gets only its digests.
		token, now := api.TokenPrefix+rand.Text(), time.Now().UTC()
		kept := cluster.Token{
			Name: asked.Name, Role: string(asked.Role), Verifier: certs.FromToken(token).Verifier, Created: now, CreatedBy: callerOf(r).Name,
		}
		if asked.ExpiresSeconds > 0 {
			kept.Expires = now.Add(time.Duration(asked.ExpiresSeconds * float64(time.Second)))
		}
		behind, err := store(r.Context(), kept)
		issued := api.IssuedToken{Caller: holderOf(kept), Token: token}
		for _, id := range behind {
			issued.Warnings = append(issued.Warnings, "proxy "+id+" is out of touch, and accepts the token once it is back")
		}
		return issued, err
	})
}

func holderOf(t cluster.Token) api.Caller {
	return api.Caller{Name: t.Name, Role: api.Role(t.Role), Expires: t.Expires}
}

// canKeepTokens is asked before a leader is, since one of the first release could not say why not.
func (s *Server) canKeepTokens() error {
	if s.ReadOnly {
		return errNoTokens
	} else if s.Cluster.Upgrading() {
		return fmt.Errorf("the cluster cannot keep tokens yet: %w; %s", cluster.ErrOldFormat, cluster.FormatAwaits(s.Cluster.Leader(), s.Cluster.Status().Proxies))
	}
	return nil
}

func (s *Server) listTokens(*http.Request) (any, error) {
	if _, err := s.served(); err != nil {
		return nil, err
	} else if s.ReadOnly {
		return nil, errNoTokens
	}
	tokens, exposures := []api.Token{}, s.exposures()
	for _, t := range s.Cluster.Access().Tokens {
		_, exposed := exposures[t.Verifier.Name()]
		tokens = append(tokens, api.Token{Caller: holderOf(t), Created: t.Created, CreatedBy: t.CreatedBy, Expired: access.Expired(t.Expires), Exposed: exposed})
	}
	slices.SortFunc(tokens, func(a, b api.Token) int { return strings.Compare(a.Name, b.Name) })
	return tokens, nil
}

// storeToken takes the place of an expired token of the same name.
func (s *Server) storeToken(ctx context.Context, _ ha.Leader, t cluster.Token) (behind []string, err error) {
	return s.Cluster.ChangeAccess(ctx, func(a *cluster.Access) error {
		if old, existed := removeToken(a, t.Name); existed && !access.Expired(old.Expires) {
			return refuse(api.Refused, "there is a token named %s already, and it cannot be shown again; choose another name, or first run: proxyctl token --revoke %s", t.Name, t.Name)
		} else if len(a.Tokens) >= api.MaxTokens {
			return refuse(api.Refused, "the cluster has %d tokens, which is the limit; revoke one, such as any that has expired", api.MaxTokens)
		}
		a.Tokens = append(a.Tokens, t)
		return nil
	})
}

func removeToken(a *cluster.Access, name string) (removed cluster.Token, existed bool) {
	i := slices.IndexFunc(a.Tokens, func(t cluster.Token) bool { return t.Name == name })
	if i < 0 {
		return removed, false
	}
	removed = a.Tokens[i]
	a.Tokens = slices.Delete(a.Tokens, i, i+1)
	a.Exposures = slices.DeleteFunc(a.Exposures, func(e cluster.Exposure) bool { return e.Credential == removed.Verifier.Name() })
	return removed, true
}

func (s *Server) readTokenName(r *http.Request) (string, error) {
	name := r.PathValue("name")
	if err := api.VetTokenName(name); err != nil {
		return "", err
	}
	return name, s.canKeepTokens()
}

// revokeToken fails for a name that was never revoked, since a slip would otherwise
// leave the token valid while seeming to succeed.
func (s *Server) revokeToken(ctx context.Context, _ ha.Leader, name string) (api.Outcome, error) {
	advice := "the cluster has none"
	var names []string
	for _, t := range s.Cluster.Access().Tokens {
		names = append(names, t.Name)
	}
	if names != nil {
		advice = config.Suggest(name, names)
	}
	unknown := refuse(api.NotFound, "there is no token named %s; %s", name, advice)
	behind, err := s.Cluster.ChangeAccess(ctx, func(a *cluster.Access) error {
		if _, existed := removeToken(a, name); !existed {
			return unknown
		}
		return nil
	})
	if errors.Is(err, unknown) && s.wasRevoked(name) {
		return api.Outcome{Message: "nothing to do: token " + name + " has been revoked already"}, nil
	}
	message := "revoked token " + name
	for _, id := range behind {
		message += fmt.Sprintf("\nproxy %s is out of touch, and learns of this once it is back; until then it lets the token in as a viewer, "+
			"and for up to %v in its own role", id, access.Grace)
	}
	return api.Outcome{Changed: true, Message: message}, err
}
