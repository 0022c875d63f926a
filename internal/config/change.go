package config

import (
	"cmp"
	"fmt"
	"slices"

	"ringproxy/internal/secret"
	"ringproxy/ring"
	"ringproxy/router"
)

// NewPool returns a pool as a file with nothing optional in it would give it.
func NewPool(name string, protocol router.Protocol, listen string, nodes ...router.Node) router.Pool {
	p := router.Pool{Name: name, Protocol: protocol, Listen: listen}
	p.Nodes, p.Distribution, p.HashTag = nodes, defaultDistribution(protocol), defaultHashTag(protocol)
	p.UseDefaultTimeout()
	fillDefaults(&p.Placement)
	defaultReplication(&p)
	defaultCrossNode(&p)
	return p
}

// defaultReplication is for a pool that does not state its replication.
func defaultReplication(p *router.Pool) {
	p.SyncReplication, p.ReplicationUnstated = p.Protocol == router.Redis, p.Protocol == router.Redis
}

func defaultDistribution(protocol router.Protocol) ring.Distribution {
	if protocol == router.RedisCluster {
		return ring.Slots
	}
	return ring.VirtualNodes
}

func defaultHashTag(protocol router.Protocol) string {
	if protocol == router.Memcached {
		return ""
	}
	return "{}"
}

// fillDefaults states what a placement's distribution implies, so that equal
// placements compare equal.
func fillDefaults(p *router.Placement) {
	p.Hash = cmp.Or(p.Hash, ring.DefaultHash(p.Distribution))
	if p.Distribution == ring.VirtualNodes {
		p.VNodes = cmp.Or(p.VNodes, ring.DefaultVNodes)
	}
}

// WithDistribution returns p under another distribution, with that one's
// default hash unless hash is given.
func WithDistribution(p router.Placement, d ring.Distribution, hash string) router.Placement {
	p = p.Clone()
	if d != p.Distribution {
		p.VNodes, p.Slots = 0, nil
	}
	if d.SlotCount() > 0 && p.HashTag != "" {
		p.HashTag = "{}"
	}
	p.Distribution, p.Hash = d, hash
	fillDefaults(&p)
	return p
}

// WithNodes returns p with other nodes. Under slots, as few slots as possible
// change hands, and none if the names and weights stay the same.
func WithNodes(p router.Placement, nodes []router.Node) router.Placement {
	before, after := ringNodes(p.Nodes), ringNodes(nodes)
	if p.Distribution.SlotCount() > 0 && !slices.Equal(before, after) {
		if len(p.Slots) == 0 {
			p.Slots = p.Distribution.AssignSlots(nil, before)
		}
		p.Slots = p.Distribution.AssignSlots(p.Slots, after)
	}
	p.Nodes = nodes
	return p.Clone()
}

// ringNodes returns what placement sees of nodes, in order of name.
func ringNodes(nodes []router.Node) []ring.Node {
	seen := router.RingNodes(nodes)
	slices.SortFunc(seen, func(a, b ring.Node) int { return cmp.Compare(a.Name, b.Name) })
	return seen
}

// Masked returns a copy of t that holds no literal password.
func Masked(t router.Topology) router.Topology {
	t = t.Clone()
	for i := range t.Pools {
		p := &t.Pools[i]
		p.Password, p.BackendPassword = secret.Masked(p.Password), secret.Masked(p.BackendPassword)
		for j := range p.Users {
			p.Users[j].Password = secret.Masked(p.Users[j].Password)
		}
	}
	return t
}

// Inherit completes a topology that is to replace a running one with what a
// file may leave out: the passwords that Export masked, the slot table, the
// replication and cross_node_multi. It refuses a setting that the running cluster cannot store.
func Inherit(next *router.Topology, running router.Topology) error {
	keepUnknownCrossNode(next, &running)
	InheritUnstated(next, running)
	KeepOldTimeout(next, running)
	for i := range next.Pools {
		p := &next.Pools[i]
		old := cmp.Or(running.Pool(p.Name), &router.Pool{})
		if !unmask(&p.Password, old.Password) || !unmask(&p.BackendPassword, old.BackendPassword) || !unmaskUsers(p.Users, old.Users) {
			return fmt.Errorf("pool %q: a password is the mask %s, and there is no running one to keep; write the password, or ${NAME}",
				p.Name, secret.Mask)
		}
		if p.Distribution.SlotCount() > 0 && old.Distribution == p.Distribution && len(p.Slots) == 0 {
			p.Slots = WithNodes(old.Placement, p.Nodes).Slots
		}
	}
	return CheckFormat(*next, running)
}

// CheckFormat refuses a topology with a setting that the running cluster cannot
// store, because a proxy of an earlier release would drop it.
func CheckFormat(next, running router.Topology) error {
	for _, p := range next.Pools {
		if setting, needs := p.NewestSetting(); running.Cluster != "" && needs > running.Format {
			return fmt.Errorf("pool %q: %q needs every proxy of the cluster to know it; upgrade them all first", p.Name, setting)
		}
	}
	return nil
}

// InheritUnstated gives each pool whose file does not mention `replication` or
// `cross_node_multi` that of the running pool. JSON does not show which pools those are, so call it
// before sending a file's topology to a proxy.
func InheritUnstated(next *router.Topology, running router.Topology) {
	for i := range next.Pools {
		p := &next.Pools[i]
		if old := running.Pool(p.Name); p.ReplicationUnstated && old != nil && old.Protocol == p.Protocol {
			p.SyncReplication = old.SyncReplication
		}
		p.ReplicationUnstated = false
		inheritCrossNode(p, &running)
	}
}

// KeepOldTimeout gives each pool whose file does not mention `timeout` the default of
// the earlier release, for as long as a proxy of the running cluster may be of that
// release. Call it before sending a file's topology to a proxy.
func KeepOldTimeout(next *router.Topology, running router.Topology) {
	if !mayHaveOlderProxies(&running) {
		return
	}
	for i := range next.Pools {
		if p := &next.Pools[i]; p.TimeoutUnstated {
			p.Timeout, p.TimeoutUnstated = router.DefaultTimeout, false
		}
	}
}

func mayHaveOlderProxies(running *router.Topology) bool {
	return running.Cluster != "" && running.Format < router.FormatStamps
}

func unmask(password *string, running string) (ok bool) {
	if *password != secret.Mask {
		return true
	}
	*password = running
	return running != ""
}
