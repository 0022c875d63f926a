package cluster

import (
	"maps"
	"slices"

	"ringproxy/router"
)

// state is what the proxies agree on. It never changes once built.
type state struct {
	// Serial rises with every change, even one that leaves Topology as it is.
	Serial   uint64          `json:"serial"`
	Topology router.Topology `json:"topology"`
	// TopEpoch is the highest epoch that any pool has had. A new pool starts
	// above it, and so above the markers of an earlier one of the same name.
	TopEpoch uint64 `json:"top_epoch"`
	// Former lists each pool's earlier servers, for as long as a proxy that
	// missed the change might still get a lease from their markers.
	Former map[string][]serverSet `json:"former,omitempty"`
	// Access came with router.FormatStamps.
	Access Access `json:"access,omitzero"`
}

// serverSet is where the proxies look for a pool's markers under one topology.
type serverSet struct {
	Database int      `json:"database,omitempty"`
	Addrs    []string `json:"addrs"`
}

// serversOf leaves out drained nodes, so that taking them down costs no lease.
func serversOf(pool *router.Pool) serverSet {
	var addrs []string
	for _, node := range router.Undrained(pool.Nodes) {
		addrs = append(append(addrs, node.Addr), node.Replicas...)
	}
	slices.Sort(addrs)
	return serverSet{pool.Database, slices.Compact(addrs)}
}

func (s serverSet) equal(o serverSet) bool {
	return s.Database == o.Database && slices.Equal(s.Addrs, o.Addrs)
}

// fenced reports whether markers guard the pool. A Redis Cluster places its
// keys itself, so a proxy that missed a change cannot misplace one.
func fenced(pool *router.Pool) bool { return pool.Protocol != router.RedisCluster }

// founding returns the first state of a new cluster.
func founding(t router.Topology, format router.Format) *state {
	empty := state{Topology: router.Topology{Cluster: nonce()}}
	if format > firstFormat {
		empty.Topology.Format = format
	}
	t = t.Clone()
	t.HoldUnjudged()
	return empty.followedBy(t)
}

// serial returns Serial, or 0 for no state.
func (s *state) serial() uint64 {
	if s == nil {
		return 0
	}
	return s.Serial
}

// format returns the format that the state is stored in.
func (s *state) format() router.Format {
	if s == nil {
		return firstFormat
	}
	return max(s.Topology.Format, firstFormat)
}

// inFormat returns the next state, which has a newer format.
func (s *state) inFormat(format router.Format) *state {
	next := s.followedBy(s.Topology)
	next.Topology.Format = format
	return next
}

// changed returns the state that a change to a copy of the topology leads to.
func (s *state) changed(change func(*router.Topology) error) (*state, error) {
	t := s.Topology.Clone()
	if err := change(&t); err != nil {
		return nil, err
	}
	return s.followedBy(t), nil
}

// followedBy returns the next state. It has the same format, no pool's epoch or
// round of locks falls in it, and a pool whose servers differ has a new one.
func (s *state) followedBy(t router.Topology) *state {
	next := &state{Serial: s.Serial + 1, Topology: t.Clone(), TopEpoch: s.TopEpoch, Former: make(map[string][]serverSet)}
	next.Topology.Cluster, next.Topology.Version = s.Topology.Cluster, s.Topology.Version+1
	next.Topology.Format, next.Access = s.Topology.Format, s.Access
	for i := range next.Topology.Pools {
		pool := &next.Topology.Pools[i]
		least, former := s.TopEpoch+1, s.Former[pool.Name]
		if old := s.Topology.Pool(pool.Name); old != nil {
			least, pool.LockRound = old.Epoch, max(pool.LockRound, old.LockRound)
			if servers := serversOf(old); !servers.equal(serversOf(pool)) {
				least++
				former = append(slices.Clip(former), servers)
			}
		}
		pool.Epoch = max(pool.Epoch, least)
		next.TopEpoch = max(next.TopEpoch, pool.Epoch)
		if former != nil {
			next.Former[pool.Name] = former
		}
	}
	return next
}

// withoutFormer returns the next state, in which a pool's earlier servers are
// forgotten.
func (s *state) withoutFormer(pool string) *state {
	next := *s
	next.Serial++
	next.Former = maps.Clone(s.Former)
	delete(next.Former, pool)
	return &next
}
