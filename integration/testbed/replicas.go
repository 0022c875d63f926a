package testbed

import (
	"fmt"
	"slices"
	"strings"
)

// Group is the Redis servers of one node, the first primary first.
type Group []*Server

// StartGroup starts a server on each host. They know nothing of each other, and
// make a new replica's first copy without Redis's usual delay.
func StartGroup(t T, hosts ...Host) (group Group) {
	t.Helper()
	for _, h := range hosts {
		group = append(group, h.StartServer(t, Redis, "--repl-diskless-sync-delay", "0"))
	}
	return group
}

// At returns the server with an address.
func (g Group) At(addr string) *Server { return g[slices.Index(Addrs(g), addr)] }

// GroupPool is Pool for nodes with replicas.
func GroupPool(t T, name string, groups []Group, settings ...string) string {
	t.Helper()
	var primaries []*Server
	var replacements []string
	for _, g := range groups {
		primaries = append(primaries, g[0])
		replacements = append(replacements, fmt.Sprintf("%q}", g[0].Addr),
			fmt.Sprintf("%q, replicas: [%s]}", g[0].Addr, strings.Join(Addrs(g[1:]), ", ")))
	}
	return strings.NewReplacer(replacements...).Replace(Pool(t, name, primaries, settings...))
}

// AwaitWhole waits until the proxy has a leader, and finds every node up and in
// use with all of its replicas in sync.
func (p *Proxy) AwaitWhole() (status Status) {
	p.t.Helper()
	Retry(p.t, p.Name+" to find every node in order", func() (err error) {
		if status, err = p.TryStatus(); err != nil {
			return err
		}
		for _, pool := range status.Pools {
			for _, n := range pool.Nodes {
				if status.Leader == "" || !n.Up || n.Ejected || len(n.InSync) < len(n.Replicas) {
					return fmt.Errorf("the leader is %q, and pool %s has %+v", status.Leader, pool.Name, n)
				}
			}
		}
		return nil
	})
	return status
}

// KeysOn returns count keys that a pool places on a node.
func (p *Proxy) KeysOn(pool, node string, count int) (keys []string) {
	p.t.Helper()
	args := []string{"locate", "--pool", pool}
	for i := range 20*count + 100 {
		args = append(args, fmt.Sprintf("%d:key", i*7919)) // Twemproxy's hashes spread a plain series badly
	}
	for line := range strings.Lines(p.MustCtl(args...)) {
		if key, on := strings.CutPrefix(strings.TrimSpace(line), node+"\t"); on {
			keys = append(keys, key)
		}
	}
	return keys[:count]
}

// AwaitAOF waits until a Redis has written its AOF anew, as it does after a full
// copy. If it is killed before that, its disk has none of the copy.
func (s *Server) AwaitAOF() {
	s.t.Helper()
	Eventually(s.t, s.Name+" to write its AOF", func() bool {
		return s.Stat("aof_rewrite_scheduled") == "0" && s.Stat("aof_rewrite_in_progress") == "0"
	})
}
