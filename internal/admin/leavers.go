package admin

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ringproxy/internal/erase"
	"ringproxy/internal/plan"
	"ringproxy/router"
)

// coldCountWait bounds counting the keys of a server, which may well be dead.
const coldCountWait = 2 * time.Second

// coldLosses says what is on each server that a cold move would take out of its
// pool, and then sweep.
func coldLosses(ctx context.Context, live router.Topology, moves []plan.Move) (notes []string) {
	ctx, cancel := context.WithTimeout(ctx, coldCountWait)
	defer cancel()
	var mu sync.Mutex
	var counts sync.WaitGroup
	for _, m := range moves {
		pool := live.Pool(m.Pool)
		if pool == nil || m.Running {
			continue
		}
		for _, node := range pool.Nodes {
			if slices.ContainsFunc(m.To.Nodes, func(n router.Node) bool { return n.Addr == node.Addr }) {
				continue
			}
			counts.Go(func() {
				has := "its keys could not be counted"
				if found, err := erase.Survey(ctx, pool, node.Addr); err == nil {
					has = "it has " + found.Keys.String()
				}
				mu.Lock()
				defer mu.Unlock()
				notes = append(notes, fmt.Sprintf("pool %s: server %s leaves, and the pool's keys on it are erased without a copy; %s", m.Pool, node.Addr, has))
			})
		}
	}
	counts.Wait()
	slices.Sort(notes)
	return notes
}
