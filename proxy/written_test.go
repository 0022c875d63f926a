package proxy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

// nextTable is as much of pool.advance as terms need.
func nextTable(previous *poolTable, pool *router.Pool) *poolTable {
	t := &poolTable{routes: &router.Routes{Pool: pool}, servers: map[string]*server{}}
	for _, n := range pool.Nodes {
		t.servers[n.Addr] = new(server)
	}
	t.beginTerms(previous)
	return t
}

func TestWritesAreFollowedOrReportedLost(t *testing.T) {
	const nodes, used = 2 * fewTraces, fewTraces + 4
	swap := func(p *router.Pool) { n := &p.Nodes[0]; n.Addr, n.Replicas = n.Replicas[0], []string{n.Addr} }
	begin := func(cold bool) func(*router.Pool) {
		return func(p *router.Pool) {
			p.Move, p.LastMove = new(router.Move), &router.MoveRecord{Options: router.MoveOptions{Cold: cold}}
		}
	}
	replace := func(p *router.Pool) { p.Move, p.Nodes[0].Addr = nil, "new" }
	for _, tt := range []struct {
		name            string
		sync, confirmed bool
		changes         []func(*router.Pool)
		primaries       int
		lost            bool
	}{
		{"no change", false, false, nil, used, false},
		{"a failover", false, false, []func(*router.Pool){swap}, used - 1, true},
		{"there and back", false, false, []func(*router.Pool){swap, swap}, used - 1, true},
		{"a failover under sync", true, true, []func(*router.Pool){swap}, used, false},
		{"to a replica that was not in sync", true, false, []func(*router.Pool){swap}, used - 1, true},
		{"a move", false, false, []func(*router.Pool){begin(false), replace}, nodes, false},
		{"a cold move", false, false, []func(*router.Pool){begin(true), replace}, nodes, true},
		{"a move and a failover", false, false, []func(*router.Pool){begin(false), replace, swap}, nodes, true},
	} {
		pool := &router.Pool{Settings: router.Settings{SyncReplication: tt.sync}}
		for i := range nodes {
			pool.Nodes = append(pool.Nodes, router.Node{Name: fmt.Sprint(i), Addr: fmt.Sprint("p", i), Replicas: []string{fmt.Sprint("r", i)}})
		}
		table, w := nextTable(nil, pool), new(written)
		for i := range 3 * used {
			w.note(table, table.terms[pool.Nodes[i%used].Addr], "1 addr run", tt.confirmed)
		}
		for _, change := range tt.changes {
			next := *pool
			next.Placement = pool.Placement.Clone()
			change(&next)
			pool, table = &next, nextTable(table, &next)
		}
		if w.settle(table); len(w.traces) != tt.primaries || w.lost != tt.lost {
			t.Errorf("%s: %d primaries and lost=%t, want %d and %t", tt.name, len(w.traces), w.lost, tt.primaries, tt.lost)
		}
	}
}

// clusterOf reads a layout such as "aab+c": a has two thirds of the slots, b the rest, and c none.
func clusterOf(layout string) *router.Pool {
	pool := &router.Pool{Protocol: router.RedisCluster}
	owners, empty, _ := strings.Cut(layout, "+")
	for i, owner := range strings.Split(owners, "") {
		first, end := i*ring.SlotCount/len(owners), (i+1)*ring.SlotCount/len(owners)
		pool.Slots = append(pool.Slots, ring.SlotRange{First: first, Last: end - 1, Node: owner})
	}
	for _, addr := range slices.Compact(slices.Sorted(slices.Values(strings.Split(owners+empty, "")))) {
		pool.Nodes = append(pool.Nodes, router.Node{Name: addr, Addr: addr})
	}
	return pool
}

func TestWritesInARedisClusterAreLostOnlyWithAPrimaryThatMayHaveThem(t *testing.T) {
	for _, tt := range []struct {
		name, layouts string
		// asked is the primaries that a client must ask after a write to m, or "lost".
		asked string
	}{
		{"an empty primary joins", "mmn mmn+a", "m"},
		{"an empty primary leaves", "mmn+a mmn", "m"},
		{"another fails over", "mmn mma", "m"},
		{"another fails over, and is listed for a while", "mmn mma+n mma", "m"},
		{"its own fails over", "mmn aan", "lost"},
		{"its own fails over, and is still listed", "mmn aan+m", "lost"},
		{"slots move", "mmn mnn", "mn"},
		{"slots move to a new primary", "mmn man", "amn"},
		{"a primary is emptied and leaves", "mna mnn+a mnn", "mn"},
		{"slots move, and their receiver fails over", "mmn mnn maa", "lost"},
		{"the same, and it is listed for a while", "mmn mnn maa+n maa", "lost"},
	} {
		var table *poolTable
		w := new(written)
		for i, layout := range strings.Fields(tt.layouts) {
			if table = nextTable(table, clusterOf(layout)); i == 0 {
				w.note(table, table.terms["m"], "1 addr run", false)
			}
		}
		w.settle(table)
		var addrs []string
		for _, trace := range w.traces {
			addrs = append(addrs, trace.term.addr)
		}
		asked := strings.Join(slices.Sorted(slices.Values(addrs)), "")
		if w.lost {
			asked = "lost"
		}
		if asked != tt.asked {
			t.Errorf("%s: got %q, want %q", tt.name, asked, tt.asked)
		}
	}
}
