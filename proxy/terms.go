package proxy

import (
	"slices"
	"strings"

	"ringproxy/ring"
	"ringproxy/router"
)

// term is one server's unbroken time as a primary.
type term struct {
	addr, node string
	// end is set before the first table without the term is in use.
	end termEnd
}

// termEnd says what became of a primary's data.
type termEnd uint8

const (
	// abandoned: nothing is known to have it.
	abandoned termEnd = iota
	// promoted: a replica took over, with what it had.
	promoted
	// handedOver: a move copied the keys.
	handedOver
)

// upheavals counts the changes that a pool has seen on this proxy.
type upheavals struct {
	// moves gave keys to other nodes, and coldMoves are those that copied none.
	// replacements ended a term without a move.
	moves, coldMoves, replacements uint32
}

// beginTerms carries the previous table's terms over, for the servers that are still primaries.
func (t *poolTable) beginTerms(previous *poolTable) {
	pool := t.routes.Pool
	var deposed map[string]bool
	if previous != nil {
		t.upheavals = previous.upheavals
		if pool.Protocol == router.RedisCluster {
			deposed = t.followSlots(previous)
		}
	}
	t.terms = make(map[string]*term, len(pool.Nodes))
	for _, n := range pool.Nodes {
		if previous != nil && previous.terms[n.Addr] != nil && !deposed[n.Addr] {
			t.terms[n.Addr] = previous.terms[n.Addr]
		} else {
			t.terms[n.Addr] = &term{addr: n.Addr, node: n.Name}
		}
		t.servers[n.Addr].term.Store(t.terms[n.Addr])
	}
	for addr, s := range t.servers {
		if s.term.Load() == nil {
			s.term.Store(&term{addr: addr})
		}
	}
	if previous != nil && pool.Protocol != router.RedisCluster {
		t.endTerms(previous)
	}
}

// followSlots counts the changes in a Redis Cluster, and returns the primaries that were replaced.
// Its nodes are named by address, so only their slots tell a failover from a move. A replaced
// primary may be listed for a while longer, without slots. Each term there ends as abandoned.
func (t *poolTable) followSlots(previous *poolTable) (deposed map[string]bool) {
	pool := t.routes.Pool
	listed, owning := map[string]bool{}, map[string]bool{}
	for _, n := range pool.Nodes {
		listed[n.Name] = true
	}
	for _, r := range pool.Slots {
		owning[r.Node] = true
	}
	deposed = map[string]bool{}
	moved, now := false, slotOwners(pool)
	for slot, from := range slotOwners(previous.routes.Pool) {
		switch to := now[slot]; {
		case from == "" || from == to:
		case !listed[from] || !owning[from] && previous.terms[to] == nil:
			deposed[from] = true
		default:
			moved = true
		}
	}
	if moved {
		t.upheavals.moves++
	}
	if len(deposed) > 0 {
		t.upheavals.replacements++
	}
	return deposed
}

// slotOwners returns each slot's node, which is "" until a seed has answered.
func slotOwners(pool *router.Pool) []string {
	owners := make([]string, ring.SlotCount)
	for _, r := range pool.Slots {
		for slot := r.First; slot <= r.Last; slot++ {
			owners[slot] = r.Node
		}
	}
	return owners
}

func (t *poolTable) endTerms(previous *poolTable) {
	pool, before := t.routes.Pool, previous.routes.Pool
	moved := !sameOwners(previous.routes, pool)
	for _, n := range before.Nodes {
		if t.terms[n.Addr] != nil {
			continue
		}
		ended, heir := previous.terms[n.Addr], pool.Node(n.Name)
		switch {
		case heir != nil && slices.Contains(n.Replicas, heir.Addr):
			ended.end = promoted
			t.upheavals.replacements++
		case before.Move != nil:
			ended.end, moved = handedOver, true
		default:
			ended.end = abandoned
			t.upheavals.replacements++
		}
	}
	if moved {
		t.upheavals.moves++
		if before.Move != nil && before.LastMove != nil && before.LastMove.Options.Cold {
			t.upheavals.coldMoves++
		}
	}
}

// sameOwners reports whether a pool gives each key to the node of the same name as the routes do.
func sameOwners(routes *router.Routes, pool *router.Pool) bool {
	alike := *pool
	alike.Nodes = slices.Clone(pool.Nodes)
	for i, n := range routes.Pool.Nodes[:min(len(alike.Nodes), len(routes.Pool.Nodes))] {
		alike.Nodes[i].Addr, alike.Nodes[i].Ejected = n.Addr, n.Ejected
	}
	return routes.SamePlaces(&alike)
}

// runIDOf returns the run_id in a connection's identity, or "" if it has none.
func runIDOf(identity string) string {
	if strings.Count(identity, " ")%2 != 0 {
		return ""
	}
	return identity[strings.LastIndexByte(identity, ' ')+1:]
}

// met notes which process a new connection has reached.
func (s *server) met(identity string) { s.process.Store(new(runIDOf(identity))) }

// outlived reports whether another process has answered at the address since that one.
func (s *server) outlived(runID string) bool {
	latest := s.process.Load()
	return runID != "" && latest != nil && *latest != "" && *latest != runID
}
