package intake

import (
	"context"
	"fmt"
	"slices"

	"ringproxy/internal/erase"
	"ringproxy/internal/shell"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

// seat is a server's place in a pool: one that it has, or that the change gives it.
type seat struct {
	erase.Member
	node router.Node
	// planned means that the change gives it.
	planned bool
	// recorded is the run_id on record, which stands in when it does not answer.
	recorded string
}

func (s seat) String() string {
	role := "a replica"
	if s.Addr == s.node.Addr {
		role = "the primary"
	}
	return fmt.Sprintf("%s of node %q in pool %q", role, s.node.Name, s.Pool.Name)
}

// census is every seat that a newcomer could turn out to have.
type census []seat

func takeCensus(ctx context.Context, live router.Topology, newcomers []plan.Newcomer) (c census) {
	for i := range live.Pools {
		pool := &live.Pools[i]
		if !slices.ContainsFunc(newcomers, func(n plan.Newcomer) bool { return n.Pool.Protocol == pool.Protocol }) {
			continue
		}
		nodes, runIDs := pool.Nodes, live.Primaries(pool.Name).RunIDs
		if pool.Move != nil {
			nodes = slices.Concat(nodes, pool.Move.To.Nodes)
		} else if pool.LastMove.Running() && pool.LastMove.Leftovers != nil {
			nodes = slices.Concat(nodes, pool.LastMove.Leftovers.Nodes)
		}
		for _, node := range nodes {
			for _, addr := range servers(node) {
				c = append(c, seat{Member: erase.Member{Pool: pool, Addr: addr}, node: node, recorded: runIDs[addr]})
			}
		}
	}
	for _, n := range newcomers {
		c = append(c, seat{Member: erase.Member{Pool: n.Pool, Addr: n.Addr}, node: n.Node, planned: true})
	}
	members := make([]erase.Member, len(c))
	for i := range c {
		members[i] = c[i].Member
	}
	erase.Identify(ctx, members)
	for i := range c {
		c[i].Member = members[i]
	}
	return c
}

func servers(n router.Node) []string { return append([]string{n.Addr}, n.Replicas...) }

// identity returns a newcomer's, or "" if it did not answer.
func (c census) identity(n plan.Newcomer) string {
	return c[slices.IndexFunc(c, func(s seat) bool { return s.planned && s.Pool == n.Pool && s.Addr == n.Addr })].Identity
}

// vetAliases fails if the process at a newcomer's address has a seat under another.
func (c census) vetAliases(n plan.Newcomer, identity string) error {
	for _, s := range c {
		if identity == "" || s.Addr == n.Addr || s.Identity != identity && s.recorded != identity {
			continue
		}
		remedy := "use a server of its own, or the same address for pools that share one"
		respelt := s.Pool.Name == n.Pool.Name && s.node.Name == n.Node.Name && !slices.Contains(servers(n.Node), s.Addr)
		if respelt && s.Addr == s.node.Addr {
			remedy = fmt.Sprintf("to spell its address otherwise, move the node to a spare server and back: proxyctl replace-node %[1]s SPARE --pool %[2]s, "+
				"and then proxyctl replace-node %[1]s %[3]s --pool %[2]s", shell.Word(n.Node.Name), shell.Word(n.Pool.Name), shell.Word(n.Addr))
		} else if respelt {
			remedy = "to spell its address otherwise, take the replica out in one change, and add it in the next"
		}
		return fmt.Errorf("%s is the same server as %s, %v; %s", n.Addr, s.Addr, s, remedy)
	}
	return nil
}

// sharing looks at the other seats that have a newcomer's very address. It returns
// the databases that they use, and whether the newcomer is already a server of the
// same node in another pool. It fails if the seats do not go together.
func (c census) sharing(n plan.Newcomer) (databases []int, seated bool, err error) {
	for _, s := range c {
		if s.Addr != n.Addr || s.planned && s.Pool == n.Pool {
			continue
		}
		together := slices.Contains(servers(s.node), n.Node.Addr) && (s.node.Addr == n.Node.Addr || slices.Contains(n.Node.Replicas, s.node.Addr))
		_, sharesDatabase := s.Pool.SharedDatabase(&n.Pool.Settings)
		switch {
		case s.Pool.Name == n.Pool.Name || !together:
			return nil, false, fmt.Errorf("%s is %v; take it out of that node first, in a change of its own", n.Addr, s)
		case n.Role == plan.Receiver && sharesDatabase:
			return nil, false, fmt.Errorf("pools %q and %q would share a database on server %s, so their keys could not be told apart; give each its own database or server",
				n.Pool.Name, s.Pool.Name, n.Addr)
		}
		databases, seated = append(databases, s.Pool.Claims()...), seated || !s.planned
	}
	return databases, seated, nil
}

// silentOwner returns a seat that does not answer, in a pool whose marker is given.
func (c census) silentOwner(cluster, marker string) (seat, bool) {
	for _, s := range c {
		if !s.planned && s.Identity == "" && marker == router.MarkerKey(cluster, s.Pool.Name) {
			return s, true
		}
	}
	return seat{}, false
}
