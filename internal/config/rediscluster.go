package config

import (
	"slices"

	"ringproxy/ring"
	"ringproxy/router"
)

// redisCluster refuses the settings that a Redis Cluster decides for itself, or
// that its redirects would defeat.
func (in *inspector) redisCluster(at path, p *router.Pool) {
	const (
		places = "the cluster places its own keys"
		fails  = "the cluster handles its own failures"
	)
	for _, s := range []struct {
		key, why string
		set      bool
	}{
		{"distribution", places, p.Distribution != ring.Slots},
		{"database", "the cluster's keys are in database 0", p.Database != 0},
		{"databases", "the cluster's keys are in database 0", len(p.Databases) > 0},
		{"on_failure", fails, p.Rehash},
		{"failure_limit", fails, p.FailureLimit != 0},
		{"retry_timeout", fails, p.RetryTimeout != 0},
		{"replication", "the cluster may promote a replica that lacks a write", p.SyncReplication},
		{"promote", fails, p.PromoteAny},
		{"read_from", "the proxy reads from its primaries only", p.ReadFromReplicas},
		{"long_keys", "Redis takes keys of any length", p.HashLongKeys},
	} {
		if s.set {
			in.fail(at.key(s.key), "%s does not apply to redis-cluster, since %s; remove it", s.key, s.why)
		}
	}
	if p.HashTag == "" {
		in.fail(at.key("hash_tag"), `a Redis Cluster always uses the tag "{}"; remove hash_tag`)
	}
	if len(p.Together) > 0 {
		in.fail(at.key("rules"), "together does not apply to redis-cluster, since %s; give the keys a hash tag, as in {bull}:", places)
	}
	for i, n := range p.Nodes {
		at := at.key("nodes").item(i)
		switch {
		case n.EffectiveWeight() != 1 || len(n.Replicas) > 0 || slices.ContainsFunc(p.Slots, func(r ring.SlotRange) bool { return r.Node == n.Name }):
			in.fail(at, "node %s is only a seed, from which the proxy learns the cluster; give it no weight, replicas or slots", quote(n.Name))
		case router.Network(n.Addr) == "unix":
			in.fail(at, "node %s: a Redis Cluster is reached over TCP only; give host:port", quote(n.Name))
		}
	}
}
