package proxy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

// nextTable is as much of pool.advance as terms need. Each server is the process "run" until it restarts.
func nextTable(previous *poolTable, config *router.Pool) *poolTable {
	t := &poolTable{pool: new(pool), routes: &router.Routes{Pool: config, Promotable: map[string]string{}}, servers: map[string]*server{}}
	if previous != nil {
		t.pool = previous.pool
	}
	for _, n := range config.Nodes {
		t.servers[n.Addr] = new(server)
		for _, addr := range n.InSync {
			t.routes.Promotable[addr] = "run"
		}
	}
	t.beginTerms(previous)
	for addr, in := range t.terms {
		if previous == nil || previous.terms[addr] != in {
			in.serve("run", &t.pool.restarts)
		}
	}
	return t
}

func TestWritesAreFollowedOrReportedLost(t *testing.T) {
	const nodes, used = 2 * fewTraces, fewTraces + 4
	begin := func(cold bool) func(*router.Pool) {
		return func(p *router.Pool) {
			p.Move, p.LastMove = new(router.Move), &router.MoveRecord{Options: router.MoveOptions{Cold: cold}}
		}
	}
	// Each is about the first node, which has writes.
	changes := map[string]func(*router.Pool){
		"failover": func(p *router.Pool) {
			n := &p.Nodes[0]
			n.Addr, n.Replicas, n.InSync = n.Replicas[0], []string{n.Addr}, []string{n.Addr}
		},
		"lag":    func(p *router.Pool) { p.Nodes[0].InSync = nil },
		"move":   begin(false),
		"cold":   begin(true),
		"switch": func(p *router.Pool) { p.Move, p.Nodes[0].Addr = nil, p.Nodes[0].Addr+"new" },
	}
	for _, tt := range []struct {
		steps           string
		sync, confirmed bool
		primaries       int
		lost            bool
	}{
		{"", false, false, used, false},
		{"failover", false, false, used - 1, true},
		{"failover failover", false, false, used - 1, true},
		{"failover", true, true, used, false},
		{"failover failover", true, true, used, false},
		{"failover", true, false, used - 1, true},
		{"lag failover", true, true, used - 1, true},
		{"failover lag failover", true, true, used - 1, true},
		{"restart failover", true, true, used - 1, true},
		{"failover restart", true, true, used - 1, true},
		{"failover restart failover", true, true, used - 1, true},
		{"failover wait restart", true, true, used - 1, true},
		{"move switch", false, false, nodes, false},
		{"cold switch", false, false, nodes, true},
		{"move switch failover", false, false, nodes, true},
		{"move switch failover", true, true, nodes, false},
		{"move switch lag failover", true, true, nodes, true},
		{"restart move switch", false, false, nodes, true},
		{"move switch restart", false, false, nodes - 1, true},
		{"move switch wait restart", false, false, nodes - 1, true},
		{"move switch restart move switch", false, false, nodes, true},
	} {
		pool := &router.Pool{Settings: router.Settings{SyncReplication: tt.sync}}
		for i := range nodes {
			replicas := []string{fmt.Sprint("r", i)}
			pool.Nodes = append(pool.Nodes, router.Node{Name: fmt.Sprint(i), Addr: fmt.Sprint("p", i), Replicas: replicas, InSync: replicas})
		}
		table, w := nextTable(nil, pool), new(written)
		for i := range 3 * used {
			w.note(table, table.terms[pool.Nodes[i%used].Addr], "1 addr run", tt.confirmed)
		}
		for step := range strings.FieldsSeq(tt.steps) {
			switch step {
			case "wait":
				w.settle(table)
			case "restart":
				table.terms[pool.Nodes[0].Addr].serve("again", &table.pool.restarts)
			default:
				next := *pool
				next.Placement = pool.Placement.Clone()
				changes[step](&next)
				pool, table = &next, nextTable(table, &next)
			}
		}
		if w.settle(table); len(w.traces) != tt.primaries || w.lost != tt.lost {
			t.Errorf("%+v: got %d primaries and lost=%t", tt, len(w.traces), w.lost)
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
		// In layouts, "!a" is a restart of a.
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
		{"slots move to a new primary", "mmn man", "am"},
		{"they move on", "mmnn mann+b mbnn+a", "abm"},
		{"others' slots move", "mnn mna", "m"},
		{"others' slots move, and their receiver fails over", "mnna mnaa mnbb", "m"},
		{"others' slots move, and their receiver restarts", "mnna mnaa !a", "m"},
		{"slots move, and their receiver restarts", "mmn mnn !n", "lost"},
		{"it restarts while they migrate", "mmn !n mnn", "lost"},
		{"a primary is emptied and leaves", "mna mnn+a mnn", "m"},
		{"slots move, and their receiver fails over", "mmn mnn maa", "lost"},
		{"the same, and it is listed for a while", "mmn mnn maa+n maa", "lost"},
	} {
		var table *poolTable
		w := new(written)
		for i, layout := range strings.Fields(tt.layouts) {
			if addr, restart := strings.CutPrefix(layout, "!"); restart {
				table.terms[addr].serve("again", &table.pool.restarts)
			} else if table = nextTable(table, clusterOf(layout)); i == 0 {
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
