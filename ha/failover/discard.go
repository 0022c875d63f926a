package failover

import (
	"context"
	"fmt"
	"slices"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/owner"
	"ringproxy/internal/erase"
	"ringproxy/router"
)

// Discarding is a server that is set aside, as an operator must see it before it is erased.
type Discarding struct {
	Pool, Node string
	// Primary is whose data it would get, and Why what it holds instead.
	Primary, Why string
	// Consent is to be sent back to agree. It is nil if the server needs none,
	// because it is a replica already or is about to be attached.
	Consent *router.Consent
}

// Discard erases a server that is set aside, and makes it a replica. Without a
// consent it only says what that would erase. pool may be "" for any.
func (s *Service) Discard(ctx context.Context, pool, addr string, consent *router.Consent) (Discarding, error) {
	supervisor := s.leading.Load()
	if supervisor == nil {
		return Discarding{}, ErrNotLeader
	}
	var lister *keeper
	for _, p := range supervisor.leader.Topology().Pools {
		for _, n := range p.Nodes {
			switch {
			case p.OwnsNodes() != nil:
			case n.Addr == addr: // in whichever pool, since every database is erased
				return Discarding{}, fmt.Errorf("%s is the primary of node %q in pool %q, and is not erased; proxyctl status lists the servers that are set aside", addr, n.Name, p.Name)
			case lister == nil && (pool == "" || p.Name == pool) && slices.Contains(n.Replicas, addr):
				lister = supervisor.keeper(p.Name, n.Name, false)
			}
		}
	}
	if lister != nil {
		return lister.discard(context.WithoutCancel(ctx), addr, consent)
	}
	return Discarding{}, fmt.Errorf("no node lists %q as a replica; proxyctl status lists the servers that are set aside", addr)
}

func (k *keeper) discard(ctx context.Context, addr string, consent *router.Consent) (Discarding, error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	s, v, err := k.lookForOrder(ctx)
	if err != nil {
		return Discarding{}, err
	}
	result := Discarding{Pool: k.pool, Node: k.node, Primary: v.Addr}
	if result.Why, err = v.discardable(addr); err != nil || result.Why == "" {
		return result, err
	}
	found, err := surveyUnowned(ctx, s, addr)
	if err != nil {
		return result, err
	}
	if result.Consent = new(found.Consent()); consent == nil {
		return result, nil
	}
	if err := erase.CheckConsent(*consent, found); err != nil {
		return result, err
	}
	// The survey of a large server takes a while, so the node is looked at again.
	if s, v, err = k.lookForOrder(ctx); err != nil {
		return result, err
	}
	if _, err := v.discardable(addr); err != nil {
		return result, err
	} else if v.Addr != result.Primary || v.Servers[addr].RunID != found.Identity {
		return result, errChanged
	}
	others := slices.DeleteFunc(decide(v).Aside, func(f finding) bool { return f.Addr == addr })
	if err := k.shelter(ctx, s, v, others); err != nil {
		return result, err
	}
	counted := v.Servers[addr]
	counted.ClientKeys = found.Keys.Total()
	v.Servers[addr] = counted
	k.protect(ctx, s, v)
	if err := k.overwrite(ctx, s, v, map[string]erase.Proof{addr: erase.Agreed(*consent)}); err != nil {
		return result, err
	}
	v = k.view(s)
	k.describe(s, v, decide(v))
	return result, nil
}

// surveyUnowned counts a server's keys, and fails if a running cluster other than this one uses it.
func surveyUnowned(ctx context.Context, s nodeVersion, addr string) (erase.Contents, error) {
	found, err := erase.Survey(ctx, s.pool, addr)
	if err != nil {
		return found, err
	}
	return found, owner.VetServer(ctx, s.topology.Cluster, s.pool, found, true)
}

// discardable says what a server that is set aside holds, or "" if it is not set aside.
func (v view) discardable(addr string) (why string, err error) {
	d, r := decide(v), v.Servers[addr]
	switch {
	case r.twin != nil:
		return "", r.twin
	case !r.usable() || r.Agreed == health.Down:
		return "", fmt.Errorf("%s does not answer or is still loading, so its keys cannot be counted", addr)
	case v.sentinelAt() != "":
		return "", errSentinel
	case d.Kind != sound && d.Kind != handOver:
		return "", fmt.Errorf("node %q has no working primary, so %s may hold its only data; see: proxyctl status", v.Name, addr)
	case v.servedElsewhere(addr):
		return "", fmt.Errorf("another proxy is writing to %s as its primary, so it is not erased; run the same proxyctl failover --force there, or stop that proxy", addr)
	case r.CannotSave:
		return "", fmt.Errorf("%s cannot save to its disk (MISCONF), and would stop as a replica; repair that first", addr)
	}
	if i := slices.Index(addrsOf(d.Aside), addr); i >= 0 {
		return d.Aside[i].Why, nil
	}
	return "", nil
}
