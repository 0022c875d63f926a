package proxy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"ringproxy/router"
)

// term is one server's unbroken time as a primary.
type term struct {
	addr string
	// end and heir are set before the first table without the term is in use.
	end  termEnd
	heir *term

	mu sync.Mutex
	// over also holds for the stand-in of a server that has not been a primary.
	over bool
	// process is the run_id that last served in it, and restarted the pool's count when that last changed.
	process   string
	restarted uint32
	// gave has the number of the latest move by which each other term got slots of this one.
	gave map[*term]uint32
}

// termEnd says what became of a primary's data.
type termEnd uint8

const (
	// abandoned: nothing is known to have it.
	abandoned termEnd = iota
	// promoted: a replica that was in sync took over.
	promoted
	// handedOver: a move copied the keys.
	handedOver
)

// upheavals counts the changes that a pool has seen on this proxy.
type upheavals struct {
	// moves gave keys to other nodes, and promotions gave a node to its replica.
	// drops left keys behind: a cold move, or a term that was abandoned.
	moves, promotions, drops uint32
}

// serve notes the process that a new connection may use, and adds a restart to the pool's count.
func (t *term) serve(runID string, restarts *atomic.Uint32) {
	if t == nil || runID == "" {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.over {
		return
	}
	if t.process != "" && t.process != runID {
		t.restarted = restarts.Add(1)
	}
	t.process = runID
}

func (t *term) served() (process string, restarted uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.process, t.restarted
}

// receivers returns the terms that have got slots of this one by the moves after since, up to until.
func (t *term) receivers(since, until uint32) (terms []*term) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for to, move := range t.gave {
		if since < move && move <= until {
			terms = append(terms, to)
		}
	}
	return terms
}

func (t *term) give(to *term, move uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.gave == nil {
		t.gave = map[*term]uint32{}
	}
	t.gave[to] = move
}

func (t *term) finish() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.over = true
}

// beginTerms carries the previous table's terms over, for the servers that are still primaries.
func (t *poolTable) beginTerms(previous *poolTable) {
	if previous == nil {
		t.fillTerms(nil)
		return
	}
	t.upheavals = previous.upheavals
	if t.routes.Pool.Protocol == router.RedisCluster {
		t.followSlots(previous)
	} else {
		t.fillTerms(previous.terms)
		t.endTerms(previous)
	}
	for addr, old := range previous.terms {
		if t.terms[addr] != old {
			old.finish()
		}
	}
}

// fillTerms gives each primary the term that it has kept, or a new one.
func (t *poolTable) fillTerms(kept map[string]*term) {
	nodes := t.routes.Pool.Nodes
	t.terms = make(map[string]*term, len(nodes))
	for _, n := range nodes {
		in := kept[n.Addr]
		if in == nil {
			in = &term{addr: n.Addr, process: t.routes.RunIDs[n.Addr]}
		}
		t.terms[n.Addr] = in
		t.servers[n.Addr].term.Store(in)
	}
	for addr, s := range t.servers {
		if s.term.Load() == nil {
			s.term.Store(&term{addr: addr, over: true})
		}
	}
}

// followSlots fills in the terms of a Redis Cluster, where each one ends as abandoned.
func (t *poolTable) followSlots(previous *poolTable) {
	changes, kept := slotChanges(previous.routes.Pool, t.routes.Pool), maps.Clone(previous.terms)
	for _, c := range changes {
		if c.deposed {
			delete(kept, c.from)
		}
	}
	t.fillTerms(kept)
	if len(changes) > 0 {
		t.upheavals.moves++
	}
	for _, c := range changes {
		if !c.deposed {
			previous.terms[c.from].give(t.terms[c.to], t.upheavals.moves)
		}
	}
}

func (t *poolTable) endTerms(previous *poolTable) {
	pool, before := t.routes.Pool, previous.routes.Pool
	moved := !sameOwners(previous.routes, pool)
	for _, n := range before.Nodes {
		if t.terms[n.Addr] != nil {
			continue
		}
		ended, heir := previous.terms[n.Addr], pool.Node(n.Name)
		replica := heir != nil && slices.Contains(n.Replicas, heir.Addr)
		switch {
		case replica && t.wasInSync(heir.Addr, previous):
			ended.end, ended.heir = promoted, t.terms[heir.Addr]
			t.upheavals.promotions++
		case !replica && before.Move != nil:
			ended.end, moved = handedOver, true
		default:
			ended.end = abandoned
			t.upheavals.drops++
		}
	}
	if moved {
		t.upheavals.moves++
		if before.Move != nil && before.LastMove != nil && before.LastMove.Options.Cold {
			t.upheavals.drops++
		}
	}
}

// wasInSync reports whether a new primary is the very process that was in sync as a replica.
func (t *poolTable) wasInSync(addr string, previous *poolTable) bool {
	process := previous.routes.Promotable[addr]
	return process != "" && cmp.Or(t.routes.RunIDs[addr], process) == process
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
