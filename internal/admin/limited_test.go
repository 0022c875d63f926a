package admin

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"ringproxy/ha"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// fixedLeader commits nothing, and only runs a change.
type fixedLeader struct {
	ha.Leader
	topology router.Topology
}

func (l fixedLeader) Commit(_ context.Context, change func(*router.Topology) error) (router.Topology, error) {
	next := l.topology.Clone()
	return next, change(&next)
}

func TestAnOperatorsCommitLeavesAccessAlone(t *testing.T) {
	live := router.Topology{Pools: []router.Pool{{Name: "cache", Settings: router.Settings{Password: "new"}}}}
	for want, change := range map[string]func(*router.Topology, *router.Pool){
		"<nil>": func(t *router.Topology, p *router.Pool) {
			t.Limits.ValueSize, p.Timeout, p.Rules, p.Nodes, p.Databases = 1, 1, []router.Rule{{}}, []router.Node{{}}, []int{}
		},
		"change password of":         func(_ *router.Topology, p *router.Pool) { p.Password = "the one before" },
		"change backend_password of": func(_ *router.Topology, p *router.Pool) { p.BackendPassword = "${file:secret}" },
		"change backend_user of":     func(_ *router.Topology, p *router.Pool) { p.BackendUser = "root" },
		"change tls of":              func(_ *router.Topology, p *router.Pool) { p.TLS = new(router.TLS) },
		"change backend_tls of":      func(_ *router.Topology, p *router.Pool) { p.BackendTLS = new(router.TLS) },
		"change users of":            func(_ *router.Topology, p *router.Pool) { p.Users = []router.User{{}} },
		"change proxy_protocol of":   func(_ *router.Topology, p *router.Pool) { p.ProxyProtocol = make([]netip.Prefix, 1) },
		"change listen of":           func(_ *router.Topology, p *router.Pool) { p.Listen = ":1" },
		"change listen_mode of":      func(_ *router.Topology, p *router.Pool) { p.ListenMode = 0o777 },
		"change databases of":        func(_ *router.Topology, p *router.Pool) { p.Databases = []int{0, 1} },
		"change vip":                 func(t *router.Topology, _ *router.Pool) { t.VIP = new(router.VIP) },
		"add pool other":             func(t *router.Topology, _ *router.Pool) { t.Pools = append(t.Pools, router.Pool{Name: "other"}) },
		"remove pool cache":          func(t *router.Topology, _ *router.Pool) { t.Pools = nil },
	} {
		_, err := operatorsLeader{fixedLeader{topology: live}}.Commit(t.Context(), func(t *router.Topology) error {
			change(t, &t.Pools[0])
			return nil
		})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestARouteWithNoRuleIsForAdminsAndRecorded(t *testing.T) {
	if read, change := ruleFor("GET /api/v1/new"), ruleFor("POST /api/v1/new"); read != (rule{least: api.Admin}) || change.least != api.Admin || change.action == "" {
		t.Errorf("got %+v and %+v", read, change)
	}
}
