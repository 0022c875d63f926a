package move

import (
	"slices"
	"strconv"
	"sync"

	"ringproxy/internal/keyspace"
)

// defaultQuickKeys is the most keys on a move's servers that are all looked at
// before it starts. A larger move makes the same checks as its first steps.
const defaultQuickKeys = 20_000

// vetQuickly refuses a small move that would fail for room or over databases.
func (p *proposal) vetQuickly(f *fleet, fc *forecast) error {
	var keys int64
	for _, memory := range fc.memory {
		keys += memory.Keys
	}
	if keys > p.quickKeys {
		return nil
	}
	if err := f.vetDatabases(); err != nil || !fc.needed() || len(p.Strays) > 0 { // which take room until they go
		return err
	}
	if err := fc.weighEveryKey().finish(); err != nil {
		return err
	}
	return fc.verdict()
}

// oneWayWarning has a line if a receiver could never give its keys to a later move.
func (f *fleet) oneWayWarning() []string {
	for _, addr := range f.reached(f.joiners()) {
		if keyspace.CheckGiver(f.servers[addr]) != nil {
			return []string{"server " + addr + " is too old a memcached to give keys away, so a later move from it will need --cold"}
		}
	}
	return nil
}

// count fills in a plan from a listing of every key.
func (p *proposal) count(f *fleet, plan *Plan) error {
	index := map[string]int{}
	for _, node := range slices.Concat(p.pool.Nodes, p.To.Nodes) {
		// A drained node has none of the pool's keys, and may be down.
		if _, listed := index[node.Addr]; !listed && (!node.Drained || f.servers[node.Addr] != nil) {
			index[node.Addr] = len(plan.Servers)
			plan.Servers = append(plan.Servers, ServerPlan{Node: node.Name, Addr: node.Addr, Unreachable: f.servers[node.Addr] == nil})
		}
	}
	if err := f.vetDatabases(); err != nil {
		return err
	}
	plan.Warnings = append(p.warnings(), f.ceded...)
	fc, err := f.newForecast(union(addrs(&p.pool.Placement), addrs(&p.To)))
	if err != nil {
		return err
	}
	for addr, bytes := range p.Promised {
		if memory, read := fc.memory[addr]; read {
			memory.Used += bytes
			fc.memory[addr] = memory
		}
	}
	strays, err := newStrayFinder(f, owedSweeps(&p.topology, p.pool), false)
	if err != nil {
		return err
	}
	// unmatched has the new `together` prefixes with which no key has started so far.
	unmatched := slices.DeleteFunc(slices.Clone(p.To.Together), func(prefix string) bool { return slices.Contains(p.pool.Together, prefix) })
	var mu sync.Mutex
	err = f.walk(f.reached(addrs(&p.pool.Placement)), func(server keyspace.Server, batch keyspace.Batch) error {
		mu.Lock()
		giver := &plan.Servers[index[server.Addr()]]
		giver.Keys += int64(len(batch.Keys))
		plan.Keys += int64(len(batch.Keys))
		for _, key := range batch.Keys {
			unmatched = slices.DeleteFunc(unmatched, func(prefix string) bool { return len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix })
			if to := f.away(key).Addr; to != giver.Addr && f.server(key) == giver.Addr {
				giver.Gives++
				plan.Servers[index[to]].Receives++
				plan.Moving++
			}
		}
		mu.Unlock()
		if !f.concerns(server.Addr()) {
			return nil
		}
		found := strays.sort(server.Addr(), batch)[unexplained]
		strays.count(server.Addr(), batch.Database, found)
		if err := fc.weighStrays(server, batch.Database, found); err != nil {
			return err
		}
		if err := f.vetMarkers(server, batch); err != nil {
			return err
		}
		return fc.weigh(server, batch, 1)
	}).finish()
	if err != nil {
		return err
	}
	plan.Strays, plan.Warnings = strays.all(), slices.Concat(plan.Warnings, strays.keptWarning(), fc.warnings(), f.oneWayWarning())
	for _, prefix := range unmatched {
		plan.Warnings = append(plan.Warnings, "no key was found that starts with "+strconv.Quote(prefix))
	}
	for i := range plan.Servers {
		plan.Servers[i].Memory = fc.outlook(plan.Servers[i].Addr)
	}
	if err := fc.verdict(); err != nil {
		plan.NoRoom = err.Error()
	}
	return nil
}
