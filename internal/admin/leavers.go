package admin

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ringproxy/internal/erase"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

// leaverCountWait bounds counting the keys of a server, which may well be dead.
const leaverCountWait = 2 * time.Second

// describeLeavers says what a pool has on each server that a move would take out of
// it, and what becomes of that.
func (s *Server) describeLeavers(ctx context.Context, live router.Topology, p *plan.Plan, cold bool) (notes []string) {
	fate := "moved, and then erased there"
	if cold {
		fate = "erased without a copy"
	}
	ctx, cancel := context.WithTimeout(ctx, leaverCountWait)
	defer cancel()
	var mu sync.Mutex
	var counts sync.WaitGroup
	for _, m := range p.Moves {
		pool := live.Pool(m.Pool)
		if pool == nil || m.Running {
			continue
		}
		// A move touches only the databases that its pool claims once the edit is made.
		moved := *pool
		if moved.Databases = pool.Claims(); p.Edit != nil {
			moved.Databases = p.Edit.Pool(m.Pool).Claims()
		}
		for _, node := range pool.Nodes {
			if slices.ContainsFunc(m.To.Nodes, func(n router.Node) bool { return n.Addr == node.Addr }) {
				continue
			}
			counts.Go(func() {
				has := "its keys could not be counted"
				if found, err := (erase.Empty{Pool: &moved, Addr: node.Addr, OnlyListed: true}).Survey(ctx); err == nil {
					has = "the pool has " + found.Keys.String() + " on it"
				}
				mu.Lock()
				defer mu.Unlock()
				notes = append(notes, fmt.Sprintf("pool %s: server %s leaves, and the pool's keys on it are %s; %s", m.Pool, node.Addr, fate, has))
				for _, addr := range s.Failover.Report(pool, &node).SetAside {
					notes = append(notes, fmt.Sprintf("pool %s: server %s, which is set aside, leaves too; its keys are neither moved nor erased", m.Pool, addr))
				}
			})
		}
	}
	counts.Wait()
	slices.Sort(notes)
	return notes
}
