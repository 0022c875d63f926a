package failover

// Pools that share a server keep out of each other's databases, which takes knowing that they
// share it. Where they spell its address in two ways, only its run_id shows that.

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/internal/health"
	"ringproxy/internal/erase"
	"ringproxy/router"
)

// The leader asks the servers when the topology has others, and then after aliasPause, or
// after aliasRetry if some did not answer.
const aliasPause, aliasRetry = time.Minute, 2 * time.Second

// keepAliases maintains router.AliasRecord for the length of one leadership.
func keepAliases(ctx context.Context, cluster Cluster, leader ha.Leader, log *slog.Logger) {
	var asked []string
	var due time.Time
	for {
		_, changed := cluster.Watch()
		topology := leader.Topology()
		members := possibleNeighbours(&topology)
		if addrs := addrsOfMembers(members); !slices.Equal(addrs, asked) || !time.Now().Before(due) {
			asked, due = addrs, time.Now().Add(aliasPause)
			if !recordAliases(ctx, leader, members, log) {
				due = time.Now().Add(aliasRetry)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(time.Until(due)):
		}
	}
}

// possibleNeighbours returns the servers of the Redis pools, each address once. It returns
// none if all pools claim the same databases, since sharing a server then changes nothing.
func possibleNeighbours(t *router.Topology) (members []erase.Member) {
	seen, differ := map[string]bool{}, false
	for i := range t.Pools {
		pool := &t.Pools[i]
		if pool.Protocol != router.Redis {
			continue
		}
		differ = differ || len(members) > 0 && !slices.Equal(pool.Claims(), members[0].Pool.Claims())
		nodes := pool.Nodes
		if pool.Move != nil {
			nodes = slices.Concat(nodes, pool.Move.To.Nodes)
		}
		for _, node := range nodes {
			for _, addr := range health.Servers(&node) {
				if !seen[addr] {
					seen[addr], members = true, append(members, erase.Member{Pool: pool, Node: node.Name, Addr: addr})
				}
			}
		}
	}
	if !differ {
		return nil
	}
	return members
}

func addrsOfMembers(members []erase.Member) (addrs []string) {
	for _, m := range members {
		addrs = append(addrs, m.Addr)
	}
	slices.Sort(addrs)
	return addrs
}

// recordAliases reports whether every server answered, and all is on record. An alias stays for
// as long as its address is in use: a server that restarts between two questions is still one server.
func recordAliases(ctx context.Context, leader ha.Leader, members []erase.Member, log *slog.Logger) (complete bool) {
	erase.Identify(ctx, members)
	revise := func(t *router.Topology) (aliases router.Aliases, changed bool) {
		var old router.Aliases
		_, err := t.Record(router.AliasRecord, &old)
		aliases = router.Aliases{}
		for _, m := range members {
			if first := old[m.Addr]; first != "" {
				aliases[m.Addr] = first
			}
		}
		for _, pair := range erase.Twins(members) {
			if router.PlainAddr(pair[0].Addr) != router.PlainAddr(pair[1].Addr) {
				aliases[pair[1].Addr] = pair[0].Addr
			}
		}
		return aliases, err != nil || !maps.Equal(aliases, old)
	}
	if aliases, changed := revise(new(leader.Topology())); changed {
		_, err := leader.Commit(ctx, func(t *router.Topology) error {
			if !slices.Equal(addrsOfMembers(possibleNeighbours(t)), addrsOfMembers(members)) {
				return errChanged
			} else if len(aliases) == 0 {
				delete(t.Records, router.AliasRecord)
				return nil
			}
			return t.SetRecord(router.AliasRecord, aliases)
		})
		if err != nil {
			return false
		} else if len(aliases) > 0 {
			log.Info("some addresses lead to one server, so the pools there keep out of each other's databases", "aliases", aliases)
		}
	}
	return !slices.ContainsFunc(members, func(m erase.Member) bool { return m.Identity == "" })
}
