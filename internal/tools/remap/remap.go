// Package remap measures what a change of nodes does to a pool's keys under
// each distribution: how many move, and how evenly they then lie. It places
// keys with the proxy's own code, in one pass and constant memory.
package remap

import (
	"errors"
	"fmt"
	"slices"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/ring"
	"ringproxy/router"
)

// Measure reports on giving a pool other nodes. The pool's own distribution
// keeps its settings and comes first; the others have their defaults, and are
// left out if the pool's weights are too large for them. Each result has a Path
// for each key in follow. Drained nodes are left out.
func Measure(pool *router.Pool, nodes []router.Node, keys Keys, follow ...[]byte) (*api.Remapping, error) {
	had, nodes := router.Undrained(pool.Nodes), router.Undrained(nodes)
	var trials []*trial
	if slices.Contains(ring.KeyedDistributions(), string(pool.Distribution)) {
		t, err := newTrial(pool.Placement, nodes)
		if err != nil {
			return nil, fmt.Errorf("pool %q after the change: %w", pool.Name, err)
		}
		trials = append(trials, t)
	}
	// The distributions that imitate clients are no choice for a pool that lacks them.
	for _, d := range []ring.Distribution{ring.VirtualNodes, ring.Ketama, ring.Slots, ring.Modulo} {
		if d == pool.Distribution {
			continue
		}
		if t, err := newTrial(config.WithDistribution(pool.Placement, d, ""), nodes); err == nil {
			trials = append(trials, t)
		}
	}

	report := &api.Remapping{Pool: pool.Name, NodesBefore: len(had), NodesAfter: len(nodes), Least: least(had, nodes)}
	for key, err := range keys {
		if err != nil {
			return nil, err
		}
		report.Keys++
		key = pool.StoredKey(key)
		for _, t := range trials {
			t.count(key)
		}
	}
	if report.Keys == 0 {
		return nil, errors.New("there are no keys to measure with; give one a line")
	}
	for _, t := range trials {
		result := t.result(report.Keys)
		result.Current = result.Distribution == pool.Distribution
		for _, key := range follow {
			key = pool.StoredKey(key)
			result.Paths = append(result.Paths, api.KeyPath{From: t.from.Nodes[t.before.Owner(key)].Name, To: t.to.Nodes[t.after.Owner(key)].Name})
		}
		report.Distributions = append(report.Distributions, result)
	}
	return report, nil
}

// trial counts keys under one distribution.
type trial struct {
	from, to      router.Placement
	before, after *router.Locator
	moved         int
	held          []int // by node of to
}

func newTrial(from router.Placement, nodes []router.Node) (t *trial, err error) {
	t = &trial{from: from, to: config.WithNodes(from, nodes), held: make([]int, len(nodes))}
	if t.before, err = router.NewLocator(t.from); err != nil {
		return nil, err
	}
	if t.after, err = router.NewLocator(t.to); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *trial) count(key []byte) {
	owner := t.after.Owner(key)
	t.held[owner]++
	if t.to.Nodes[owner].Name != t.from.Nodes[t.before.Owner(key)].Name {
		t.moved++
	}
}

func (t *trial) result(keys int) api.RemapResult {
	r := api.RemapResult{Distribution: t.to.Distribution, Hash: t.to.Hash, Moved: float64(t.moved) / float64(keys)}
	fair := fairShares(t.to.Nodes)
	for i, n := range t.to.Nodes {
		share := float64(t.held[i]) / float64(keys)
		r.Nodes = append(r.Nodes, api.NodeShare{Name: n.Name, Share: share, Load: share / fair[n.Name]})
		r.Busiest = max(r.Busiest, share/fair[n.Name])
	}
	return r
}

func fairShares(nodes []router.Node) map[string]float64 {
	total := 0
	for _, n := range nodes {
		total += max(n.Weight, 1)
	}
	shares := make(map[string]float64, len(nodes))
	for _, n := range nodes {
		shares[n.Name] = float64(max(n.Weight, 1)) / float64(total)
	}
	return shares
}

// least adds up what the nodes whose fair share grows must gain.
func least(before, after []router.Node) (gained float64) {
	was, is := fairShares(before), fairShares(after)
	for _, n := range after {
		gained += max(is[n.Name]-was[n.Name], 0)
	}
	return gained
}
