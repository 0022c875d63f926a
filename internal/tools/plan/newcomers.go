package plan

import (
	"slices"

	"ringproxy/router"
)

// Role is what a server is to be in a pool.
type Role int

// The roles.
const (
	// Founder is a primary of a new pool, which serves the keys that it has.
	Founder Role = iota
	// Receiver is a primary that a move is to fill, and so must be empty.
	Receiver
	// Replica loses its own keys when it is attached.
	Replica
)

// Newcomer is a server that a change gives a role which it does not have yet.
type Newcomer struct {
	Addr string
	Role Role
	// Pool and Node are as the change leaves them.
	Pool *router.Pool
	Node router.Node
}

// findNewcomers lists those of one pool. old is nil if the pool is new.
func (p *Plan) findNewcomers(old, want *router.Pool) {
	if want.Protocol == router.RedisCluster || old != nil && old.LastMove.Running() {
		return // its servers place themselves, or were checked when its move began
	}
	for _, node := range want.Nodes {
		role, had := Founder, []string(nil)
		if old != nil {
			role = Receiver
			if i := slices.IndexFunc(old.Nodes, func(n router.Node) bool { return n.Addr == node.Addr }); i >= 0 {
				had = servers(old.Nodes[i])
			}
		}
		for _, addr := range servers(node) {
			if !slices.Contains(had, addr) {
				p.Newcomers = append(p.Newcomers, Newcomer{Addr: addr, Role: role, Pool: want, Node: node})
			}
			role = Replica
		}
	}
}

// forgetLeavers has an edit drop what is on record about the servers that it takes
// away, and about any earlier servers at the addresses that it adds.
func forgetLeavers(live router.Topology, edit *router.Topology) error {
	live.Records = edit.Records
	for _, t := range []*router.Topology{&live, edit} {
		for _, pool := range slices.Concat(live.Pools, edit.Pools) {
			if err := t.ForgetLeavers(pool.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
