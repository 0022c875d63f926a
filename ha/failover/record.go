package failover

import (
	"maps"
	"slices"

	"ringproxy/router"
)

// record is what the cluster remembers of a pool for this package.
type record struct {
	router.Primaries
	// Strays names the nodes that are back from an ejection while stand-ins may
	// still have copies of their keys. They are not ejected again until then.
	Strays []string `json:"strays,omitempty"`
	// Databases are those besides the pool's own in which stand-ins have been
	// written, and so in which an old value may wait.
	Databases []int `json:"databases,omitempty"`
}

// recordOf takes a record that cannot be read for an empty one, from which
// the decisions are still sound.
func recordOf(t *router.Topology, pool string) (r record) {
	_, _ = t.Record(router.FailoverRecord(pool), &r)
	if r.RunIDs == nil {
		r.RunIDs = map[string]string{}
	}
	if r.Names == nil {
		r.Names = map[string]string{}
	}
	return r
}

// store writes the record, without the nodes that are gone.
func (r *record) store(t *router.Topology, pool *router.Pool) error {
	out := func(addr string) bool {
		return !slices.ContainsFunc(pool.Nodes, func(n router.Node) bool { return slices.Contains(n.InSync, addr) })
	}
	maps.DeleteFunc(r.RunIDs, func(addr, runID string) bool {
		return runID == "" || out(addr) && !slices.ContainsFunc(pool.Nodes, func(n router.Node) bool { return n.Addr == addr })
	})
	maps.DeleteFunc(r.Names, func(addr, name string) bool { return name == "" || out(addr) })
	r.Joining = slices.DeleteFunc(r.Joining, out)
	r.Strays = slices.DeleteFunc(r.Strays, func(name string) bool { return pool.Node(name) == nil })
	if len(r.RunIDs)+len(r.Names)+len(r.Joining)+len(r.Strays)+len(r.Databases) == 0 {
		delete(t.Records, router.FailoverRecord(pool.Name))
		return nil
	}
	return t.SetRecord(router.FailoverRecord(pool.Name), r)
}
