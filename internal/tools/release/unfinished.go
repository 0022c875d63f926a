package release

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"ringproxy/internal/txn"
	"ringproxy/router"
)

// ErrUnfinished means that the servers hold work which only the proxies can finish.
var ErrUnfinished = errors.New("the proxies were stopped with work unfinished")

// vetFinished fails if a pool was moving keys, or if its journals have a request that is neither whole nor void.
func (j *Job) vetFinished() error {
	for _, s := range j.servers {
		for _, r := range s.owners() {
			for _, pool := range r.Pools {
				if pool.Moving && !s.isReplica() { // whose record may be an old one
					return fmt.Errorf("%w: pool %.100q was moving keys, so the servers may have two copies of some", ErrUnfinished, pool.Name)
				}
			}
		}
	}
	for i := range j.topology.Pools {
		if pool := &j.topology.Pools[i]; pool.Protocol == router.Redis {
			if err := j.vetJournals(pool); err != nil {
				return fmt.Errorf("%w: pool %q %w", ErrUnfinished, pool.Name, err)
			}
		}
	}
	return nil
}

func (j *Job) vetJournals(pool *router.Pool) error {
	var names []string
	journals := map[string]txn.Journal{}
	for _, n := range pool.Nodes {
		names = append(names, n.Name)
		for _, s := range j.primariesOf(n) {
			var fields []txn.Field
			for pair := range slices.Chunk(s.journals[pool.Database].Items, 2) {
				fields = append(fields, txn.Field{Name: string(pair[0].Text), Value: pair[len(pair)-1].Text})
			}
			journal, err := txn.ReadJournal(fields)
			if err != nil {
				return fmt.Errorf("has a journal on %s that this release does not understand: %w", s.addr, err)
			}
			if earlier, twice := journals[n.Name]; twice && (!earlier.Empty() || !journal.Empty()) {
				return fmt.Errorf("has requests in the journal of node %s, and two of that node's servers are primaries", n.Name)
			}
			journals[n.Name] = journal
		}
	}
	for _, c := range txn.Judge(names, journals, nil) {
		if c.Verdict != txn.Forget || len(c.Broken) > 0 {
			return errors.New("has a request that spans nodes, and that may have taken effect on only some of them")
		}
	}
	return nil
}

// primariesOf returns the servers of a node that were read, and replicate no other.
func (j *Job) primariesOf(n router.Node) (primaries []*server) {
	for _, addr := range addrsOf(n) {
		if s := j.server(addr); s.failure == nil && !s.isReplica() {
			primaries = append(primaries, s)
		}
	}
	return primaries
}

// fileWarnings name the pools and servers that the owner records have and the topology lacks.
func (j *Job) fileWarnings() (warnings []string) {
	for _, s := range j.servers {
		for _, r := range s.owners() {
			for _, pool := range r.Pools {
				if j.topology.Pool(pool.Name) == nil {
					warnings = append(warnings, fmt.Sprintf("the proxies also had a pool %.100q in the same database, whose keys of ours go too", pool.Name))
				} else if slices.ContainsFunc(recordedAddrs(pool.Nodes), func(addr string) bool { return j.server(addr) == nil }) {
					warnings = append(warnings, fmt.Sprintf("pool %s last had servers that the file lacks, so the file may be out of date, and they are not released; its nodes were %q", pool.Name, pool.Nodes))
				}
			}
		}
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}

// recordedAddrs picks the addresses from a text such as "a at h:1 with replicas h:2, b at h:3 of weight 2".
func recordedAddrs(nodes string) (addrs []string) {
	for node := range strings.SplitSeq(nodes, ", ") {
		_, servers, _ := strings.Cut(node, " at ")
		for word := range strings.FieldsSeq(servers) {
			if strings.ContainsAny(word, ":/") {
				addrs = append(addrs, word)
			}
		}
	}
	return addrs
}

// roleWarnings name the nodes whose primary is not the one that the topology lists. Whatever takes the proxies' place must know.
func (j *Job) roleWarnings() (warnings []string) {
	for _, pool := range j.topology.Pools {
		for _, n := range pool.Nodes {
			if len(n.Replicas) == 0 {
				continue
			}
			switch primaries := j.primariesOf(n); {
			case len(primaries) > 1:
				warnings = append(warnings, fmt.Sprintf("pool %s: node %s: both %s and %s are primaries, and may have different data; each stays as it is",
					pool.Name, n.Name, primaries[0].addr, primaries[1].addr))
			case len(primaries) == 1 && primaries[0].addr != n.Addr:
				warnings = append(warnings, fmt.Sprintf("pool %s: node %s: the primary is %s, and not %s as in the file; send writes there from now on",
					pool.Name, n.Name, primaries[0].addr, n.Addr))
			}
		}
	}
	return warnings
}
