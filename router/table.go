package router

import (
	"fmt"
	"slices"
)

// Table is a compiled Topology. Nobody may change it or what it points to.
type Table struct {
	Topology Topology
	// Pools has one entry for each of Topology.Pools.
	Pools []*Routes
	// Built counts the points of the rings that Options.Previous could not lend.
	Built int
}

// Options describe the proxy that a Table is compiled for.
type Options struct {
	// Participant is the proxy's name in Move.Participants.
	Participant string
	// Leased makes the proxy serve each pool only under a lease on its epoch.
	Leased bool
	// Previous lends its rings to pools whose placement has not changed.
	Previous *Table
}

// Routes answers for the keys of one pool.
type Routes struct {
	Pool *Pool
	// Marker is the reserved key that carries the pool's epoch on its servers,
	// in the pool's database. It is empty outside a cluster.
	Marker string
	// Leased is Options.Leased.
	Leased bool
	// Jitters reports that some rule has a TTLJitter.
	Jitters bool
	// Sync goes by a primary's address.
	Sync map[string]Sync
	// RunIDs has the process that each primary with replicas must be, by address.
	RunIDs map[string]string
	// Promotable has the process of each replica that is in sync, and no longer joining.
	Promotable map[string]string
	// Accounts are all that a client can be. Anonymous is the one that it is before it
	// logs in, or nil if it must log in first.
	Accounts  []*Account
	Anonymous *Account

	accountByName map[string]*Account

	from, to *Locator // to is nil unless keys are moving
	standIns *Locator // nil unless a node is ejected
	live     []int    // the node index of each stand-in
	outsider bool     // this proxy takes no part in the move
	stable   bool
	spread   bool
	built    int // its share of Table.Built
}

// Compile builds the table for a topology, which it copies.
func Compile(t Topology, opts Options) (*Table, error) {
	table := &Table{Topology: t.Clone()}
	for i, foreign := range table.Topology.foreignDatabases() {
		pool := &table.Topology.Pools[i]
		pool.foreign = foreign
		r, err := compilePool(pool, opts)
		if err != nil {
			return nil, fmt.Errorf("pool %q: %w", pool.Name, err)
		}
		if t.Cluster != "" {
			r.Marker = MarkerKey(t.Cluster, pool.Name)
		}
		recorded := table.Topology.Primaries(pool.Name)
		r.Sync, r.RunIDs, r.Promotable = recorded.syncDemands(pool), recorded.ofServing(pool), recorded.ofPromotable(pool)
		table.Built += r.built
		table.Pools = append(table.Pools, r)
	}
	return table, nil
}

func compilePool(p *Pool, opts Options) (r *Routes, err error) {
	previous := opts.Previous.Pool(p.Name)
	r = &Routes{Pool: p, Leased: opts.Leased}
	if r.from, err = r.locator(previous, &p.Placement); err != nil {
		return nil, err
	}
	if p.Move != nil {
		if r.to, err = r.locator(previous, &p.Move.To); err != nil {
			return nil, fmt.Errorf("new placement: %w", err)
		}
		r.outsider = !slices.Contains(p.Move.Participants, opts.Participant)
	}
	if err := r.compileAccounts(previous); err != nil {
		return nil, err
	}
	r.Jitters = slices.ContainsFunc(p.Rules, func(rule Rule) bool { return rule.TTLJitter > 0 })
	if err := r.chooseStandIns(); err != nil {
		return nil, err
	}
	r.spread = p.Move != nil || len(Undrained(p.Nodes)) > 1
	r.stable = p.Move == nil && !slices.ContainsFunc(p.Nodes, func(n Node) bool { return !n.Drained && (n.Ejected || n.Held) })
	return r, nil
}

// locator returns a Locator for p: one of previous's if it has the same places.
func (r *Routes) locator(previous *Routes, p *Placement) (*Locator, error) {
	switch {
	case previous != nil && samePlaces(&previous.Pool.Placement, p):
		return previous.from, nil
	case previous != nil && previous.to != nil && samePlaces(&previous.Pool.Move.To, p):
		return previous.to, nil
	}
	l, err := NewLocator(*p)
	if err == nil {
		r.built += l.ring.Points()
	}
	return l, err
}

// Pool returns the routes of the pool of that name, or nil.
func (t *Table) Pool(name string) *Routes {
	if t == nil {
		return nil
	}
	for _, r := range t.Pools {
		if r.Pool.Name == name {
			return r
		}
	}
	return nil
}

// SamePlaces reports whether p gives every key the server that r does.
func (r *Routes) SamePlaces(p *Pool) bool {
	return samePlaces(&r.Pool.Placement, &p.Placement) && r.Pool.Database == p.Database &&
		slices.EqualFunc(r.Pool.Nodes, p.Nodes, func(a, b Node) bool { return a.Addr == b.Addr && a.Ejected == b.Ejected })
}

// Stable reports that no key of the pool is held, moving or on a stand-in, so
// that Owner is all that a request needs.
func (r *Routes) Stable() bool { return r.stable }

// Home returns the index in Pool.Nodes of the node that the placement gives
// the key, even if that node is ejected.
func (r *Routes) Home(key []byte) int { return r.from.Owner(key) }

// Owner returns the index in Pool.Nodes of the node that serves the key now.
func (r *Routes) Owner(key []byte) int {
	node := r.from.Owner(key)
	if r.standIns != nil && r.Pool.Nodes[node].Ejected {
		return r.standIn(key)
	}
	return node
}

// AppendOwners appends the Owner of each key to owners, faster than a call for each.
func (r *Routes) AppendOwners(owners []int32, keys [][]byte) []int32 {
	if r.standIns == nil && r.from.together == nil && r.from.listed == nil {
		return r.from.ring.AppendOwners(owners, keys)
	}
	for _, key := range keys {
		owners = append(owners, int32(r.Owner(key)))
	}
	return owners
}

// Moving reports whether the move under way gives the key another server.
func (r *Routes) Moving(key []byte) bool {
	return r.to != nil && r.Pool.Nodes[r.Home(key)].Addr != r.Pool.Move.To.Nodes[r.to.Owner(key)].Addr
}

// Held reports whether a request for the key must wait for a later table.
func (r *Routes) Held(key []byte, write bool) bool {
	if r.stable {
		return false
	}
	nodes := r.Pool.Nodes
	return nodes[r.Home(key)].Held || nodes[r.Owner(key)].Held || r.holdsMoving(write) && r.Moving(key)
}

// HeldAny reports whether Held is true of some key, so that a request which
// may touch any key must wait.
func (r *Routes) HeldAny(write bool) bool {
	return r.holdsMoving(write) || slices.ContainsFunc(r.Pool.Nodes, func(n Node) bool { return n.Held && !n.Drained })
}

func (r *Routes) holdsMoving(write bool) bool {
	return r.to != nil && (r.Pool.Move.Hold || write && r.outsider)
}
