package router

import (
	"slices"
	"strconv"
)

const (
	// departedRecord is the key in Topology.Records of the names that have been taken away, oldest first.
	departedRecord = "departed"
	// MostDeparted is how many of them are kept, and mostDepartedBytes how much room they may take.
	MostDeparted      = 256
	mostDepartedBytes = 32 << 10
)

// Name is something that a command can ask to have taken away. Having the names of those
// that have gone tells a command that is repeated from one that is misspelt.
type Name string

// NodeName returns the Name of a pool's node.
func NodeName(pool, node string) Name { return poolName("node", pool, node) }

// PrefixName returns the Name of a pool's `together` rule.
func PrefixName(pool, prefix string) Name { return poolName("prefix", pool, prefix) }

// ProxyName returns the Name of a member of the cluster.
func ProxyName(id string) Name { return Name("proxy " + id) }

func poolName(kind, pool, name string) Name {
	return Name(kind + " " + strconv.Quote(pool) + " " + name)
}

// MayHaveHad reports whether a name has lately been taken away. A cluster that still has a
// proxy of the first release keeps no record, so there any name may have been.
func (t *Topology) MayHaveHad(name Name) bool {
	return t.Cluster != "" && t.Format < FormatStamps || slices.Contains(t.departed(), name)
}

// departed is empty if the record cannot be read, which at worst fails a repeated command.
func (t *Topology) departed() (names []Name) {
	_, _ = t.Record(departedRecord, &names)
	return names
}

// NoteDeparted puts names on record, in place of the oldest if there is no room.
func (t *Topology) NoteDeparted(names ...Name) {
	if len(names) == 0 || t.Format < FormatStamps {
		return
	}
	all := append(slices.DeleteFunc(t.departed(), func(n Name) bool { return slices.Contains(names, n) }), names...)
	first := len(all)
	for size := 0; first > 0 && len(all)-first < MostDeparted; first-- {
		if size += len(all[first-1]); size > mostDepartedBytes {
			break
		}
	}
	_ = t.SetRecord(departedRecord, all[first:]) // a list of strings always encodes
}

// NoteDepartures puts on record the nodes and `together` rules that a pool had before, and no longer has.
func (t *Topology) NoteDepartures(pool *Pool, before *Placement) {
	var names []Name
	for _, n := range before.Nodes {
		if pool.Node(n.Name) == nil {
			names = append(names, NodeName(pool.Name, n.Name))
		}
	}
	for _, prefix := range before.Together {
		if !slices.Contains(pool.Together, prefix) {
			names = append(names, PrefixName(pool.Name, prefix))
		}
	}
	t.NoteDeparted(names...)
}
