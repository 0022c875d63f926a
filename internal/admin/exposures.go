package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/access"
	"ringproxy/internal/admin/api"
)

const (
	// mostExposures is enough for every token and several files of secrets. Past it the oldest go.
	mostExposures = api.MaxTokens + 32

	methodExposedSecrets = "admin.exposed-secrets"
	// secretsWait is how long the leader waits for a proxy to say which exposed secrets it accepts.
	secretsWait = 400 * time.Millisecond
)

// sightings are the exposures that this proxy has seen and the cluster has yet to keep, by credential.
type sightings struct {
	mu      sync.Mutex
	pending map[string]cluster.Exposure
}

// noteExposure is access.Config.Exposed.
func (s *Server) noteExposure(caller access.Caller) {
	if _, known := s.exposures()[caller.Credential]; known {
		return
	}
	s.Logger.Warn("a credential arrived unencrypted from another host; see proxyctl status", "from", caller.Addr, "holder", caller.Name)
	s.sightings.mu.Lock()
	defer s.sightings.mu.Unlock()
	s.sightings.pending[caller.Credential] = cluster.Exposure{Credential: caller.Credential, At: time.Now().UTC(), From: caller.Addr, Proxy: s.Cluster.ID()}
	s.wakeClerk()
}

// exposures returns all that this proxy knows of, by credential.
func (s *Server) exposures() map[string]cluster.Exposure {
	s.sightings.mu.Lock()
	defer s.sightings.mu.Unlock()
	all := maps.Clone(s.sightings.pending)
	for _, e := range s.Cluster.Access().Exposures {
		all[e.Credential] = e
		delete(s.sightings.pending, e.Credential)
	}
	return all
}

// sendExposures has the cluster keep this proxy's sightings, and reports whether none is left.
func (s *Server) sendExposures(ctx context.Context) (done bool) {
	s.sightings.mu.Lock()
	pending := slices.Collect(maps.Values(s.sightings.pending))
	s.sightings.mu.Unlock()
	if len(pending) == 0 {
		return true
	} else if s.Cluster.Upgrading() {
		return false
	}
	if _, err := s.keepExposures(ctx, pending); err != nil {
		return false
	}
	s.exposures() // which forgets those that have been kept
	return true
}

func (s *Server) storeExposures(ctx context.Context, _ ha.Leader, seen []cluster.Exposure) (behind []string, err error) {
	return s.Cluster.ChangeAccess(ctx, func(a *cluster.Access) error {
		for _, e := range seen {
			if !slices.ContainsFunc(a.Exposures, func(kept cluster.Exposure) bool { return kept.Credential == e.Credential }) {
				a.Exposures = append(a.Exposures, e)
			}
		}
		a.Exposures = a.Exposures[max(len(a.Exposures)-mostExposures, 0):]
		return nil
	})
}

// exposedSecrets has, by credential, the proxies whose secret file still has an exposed line.
type exposedSecrets map[string][]string

func (s *Server) ownExposedSecrets() exposedSecrets {
	own := exposedSecrets{}
	for credential := range s.exposures() {
		if s.gate.HasSecret(credential) {
			own[credential] = []string{s.Cluster.ID()}
		}
	}
	return own
}

// handleExposedSecrets lets the proxies ask each other, since each has a secret file of its own.
func (s *Server) handleExposedSecrets() {
	s.Cluster.Handle(methodExposedSecrets, func(context.Context, func(any) error) (any, error) { return s.ownExposedSecrets(), nil })
	s.gatherSecrets = onLeader(s, "admin.gather-exposed-secrets", func(ctx context.Context, leader ha.Leader, _ struct{}) ([]exposedSecrets, error) {
		return askAll[exposedSecrets](ctx, leader, methodExposedSecrets, secretsWait), nil
	})
}

// allExposedSecrets covers this proxy and, if there is a leader, those that answer it.
func (s *Server) allExposedSecrets(hasLeader bool) exposedSecrets {
	all := s.ownExposedSecrets()
	if !hasLeader {
		return all
	}
	ctx, cancel := context.WithTimeout(s.lifetime, 2*secretsWait)
	defer cancel()
	answers, _ := s.gatherSecrets(ctx, struct{}{}) // the problem names the proxies that it covers
	for _, answer := range answers {
		for credential, ids := range answer {
			all[credential] = slices.Compact(slices.Sorted(slices.Values(append(ids, all[credential]...))))
		}
	}
	return all
}

// addExposures names in a status each exposed credential that still works. During an upgrade
// that is advice, since the remedy must wait for it, and each of its steps for no problems.
func (s *Server) addExposures(status *api.Status) {
	exposures, tokens := s.exposures(), s.Cluster.Access().Tokens
	ps := problems(status.Problems)
	secrets := sync.OnceValue(func() exposedSecrets { return s.allExposedSecrets(status.Leader != "") })
	for _, credential := range slices.Sorted(maps.Keys(exposures)) {
		e := exposures[credential]
		how := fmt.Sprintf("reached proxy %s unencrypted from %s at %s UTC, so anyone on that network may have it", e.Proxy, e.From, e.At.Format(time.DateTime))
		if i := slices.IndexFunc(tokens, func(t cluster.Token) bool { return t.Verifier.Name() == credential }); i >= 0 {
			if t := tokens[i]; !access.Expired(t.Expires) {
				ps.addKind(api.TokenExposed, fmt.Sprintf("token %s, with the role %s, %s", t.Name, t.Role, how),
					"use its successor only with proxyctl or over https://, and run: proxyctl token --revoke "+t.Name)
			}
			continue
		}
		const rotate = "give the sender a token or the newest proxyctl; then rotate the secret: add a new line to every --secret-file, and then delete the old one"
		ids := secrets()[credential]
		switch problem := fmt.Sprintf("the cluster's secret %s; it is still accepted by proxy %s", how, strings.Join(ids, ", ")); {
		case len(ids) == 0:
		case s.Cluster.Upgrading():
			status.Advice = append(status.Advice, api.Advice{
				Kind: api.AdviceKind(api.SecretExposed), Advice: problem, Steps: []string{"finish the upgrade", rotate},
			})
		default:
			ps.addKind(api.SecretExposed, problem, rotate)
		}
	}
	status.Problems = ps
}
