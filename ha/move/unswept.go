package move

// A move's record carries the sweeps that are still owed, from move to move,
// until a clean has made up for them.

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	"ringproxy/router"
)

// mostUnswept bounds the record. The keys of an older sweep then need consent.
const mostUnswept = 8

// sweepFailure is an error that names the nodes of the pool which it concerns.
type sweepFailure struct {
	error
	nodes []string
}

func (f sweepFailure) Unwrap() error { return f.error }

// owedSweeps returns what a new move inherits: the sweeps that earlier moves
// could not finish, and that of any ejection.
func owedSweeps(topology *router.Topology, pool *router.Pool) (owed []router.Unswept) {
	if pool.LastMove != nil {
		for _, u := range pool.LastMove.Unswept {
			owed = append(owed, u.Clone())
		}
	}
	returned := topology.StandIns(pool.Name).Returned
	outage := router.Unswept{Placement: bare(pool.Placement), Nodes: map[string]string{}}
	for i, node := range pool.Nodes {
		outage.Placement.Nodes[i].Ejected = node.Ejected || slices.Contains(returned, node.Name)
		outage.Nodes[node.Name] = ""
	}
	if !anyEjected(&outage.Placement) || slices.ContainsFunc(owed, func(u router.Unswept) bool { return reflect.DeepEqual(u, outage) }) {
		return owed
	}
	return owe(owed, outage)
}

func owe(owed []router.Unswept, u router.Unswept) []router.Unswept {
	return append(owed[max(0, len(owed)+1-mostUnswept):], u)
}

func anyEjected(p *router.Placement) bool {
	return slices.ContainsFunc(p.Nodes, func(n router.Node) bool { return n.Ejected })
}

// bare returns a placement without its servers.
func bare(p router.Placement) router.Placement {
	p = p.Clone()
	for i, n := range p.Nodes {
		p.Nodes[i] = router.Node{Name: n.Name, Weight: n.Weight, Drained: n.Drained, Ejected: n.Ejected}
	}
	return p
}

// nameAt returns the name of the node whose primary is at addr, or "".
func nameAt(p *router.Placement, addr string) string {
	if i := slices.IndexFunc(p.Nodes, func(n router.Node) bool { return n.Addr == addr }); i >= 0 {
		return p.Nodes[i].Name
	}
	return ""
}

// leftKeys reports whether a move that has its outcome can have left keys of its
// own on the servers of the pool.
func leftKeys(record *router.MoveRecord) bool {
	return record.Outcome == router.MoveSwitched || record.Copying
}

// noteUnswept puts on record the nodes on which the pool's sweep has failed.
func noteUnswept(pool *router.Pool, failure error) {
	record := pool.LastMove
	lost := rebase(*record.Leftovers, pool)
	u := router.Unswept{Placement: bare(lost), Nodes: map[string]string{}, Spared: record.Spared, Runs: []string{}}
	partial, isPartial := errors.AsType[sweepFailure](failure)
	for _, node := range pool.Nodes {
		if !isPartial || slices.Contains(partial.nodes, node.Name) {
			u.Nodes[node.Name] = nameAt(&lost, node.Addr)
			if run := record.Meters[node.Addr].Run(); run != "" {
				u.Runs = append(u.Runs, run)
			}
		}
	}
	if len(u.Nodes) > 0 && leftKeys(record) {
		record.Unswept = owe(record.Unswept, u)
	}
}

// followSwitch has the owed sweeps go by the names that their servers have in a
// pool's new placement. It forgets the servers that have left.
func followSwitch(record *router.MoveRecord, from, to *router.Placement) {
	for i, u := range record.Unswept {
		renamed := map[string]string{}
		for _, node := range from.Nodes {
			if then, owed := u.Nodes[node.Name]; owed {
				renamed[nameAt(to, node.Addr)] = then
			}
		}
		record.Unswept[i].Nodes = renamed
	}
	settleSweeps(record, []string{""})
}

// settleSweeps takes nodes out of the owed sweeps.
func settleSweeps(record *router.MoveRecord, nodes []string) {
	record.Unswept = slices.DeleteFunc(record.Unswept, func(u router.Unswept) bool {
		maps.DeleteFunc(u.Nodes, func(name, _ string) bool { return slices.Contains(nodes, name) })
		return len(u.Nodes) == 0
	})
}
