// Package remap measures what a change of nodes does to a pool's keys under
// each distribution: how many move, and how evenly they then lie. It places
// keys with the proxy's own code, in one pass and constant memory.
package remap

import (
	"errors"
	"fmt"
	"slices"

	"ringproxy/internal/config"
	"ringproxy/ring"
	"ringproxy/router"
)

// Report compares the distributions for one change. Shares run from 0 to 1.
type Report struct {
	Pool        string `json:"pool"`
	NodesBefore int    `json:"nodes_before"`
	NodesAfter  int    `json:"nodes_after"`
	Keys        int    `json:"keys"`
	// Least is the share that must move if every node is to hold exactly its
	// weight's worth, before and after.
	Least         float64  `json:"least"`
	Distributions []Result `json:"distributions"`
}

// Result is what the change does under one distribution.
type Result struct {
	Distribution ring.Distribution `json:"distribution"`
	Hash         string            `json:"hash"`
	// Current marks the pool's own distribution.
	Current bool    `json:"current"`
	Moved   float64 `json:"moved"`
	// Busiest is the highest Load of any node.
	Busiest float64 `json:"busiest"`
	Nodes   []Share `json:"nodes"`
	// Paths has the keys that Measure was asked to follow.
	Paths []Path `json:"paths,omitempty"`
}

// Path is the node of a key before and after the change.
type Path struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Share is one node's part of the keys after the change.
type Share struct {
	Name  string  `json:"name"`
	Share float64 `json:"share"`
	// Load is Share over the share that the node's weight calls for.
	Load float64 `json:"load"`
}

// Measure reports on giving a pool other nodes. The pool's own distribution
// keeps its settings and comes first; the others have their defaults, and are
// left out if the pool's weights are too large for them. Each result has a Path
// for each key in follow. Drained nodes are left out.
func Measure(pool *router.Pool, nodes []router.Node, keys Keys, follow ...[]byte) (*Report, error) {
	had, nodes := router.Undrained(pool.Nodes), router.Undrained(nodes)
	var trials []*trial
	for _, d := range []ring.Distribution{ring.VirtualNodes, ring.Ketama, ring.Slots, ring.Modulo} {
		if d != pool.Distribution {
			if t, err := newTrial(config.WithDistribution(pool.Placement, d, ""), nodes); err == nil {
				trials = append(trials, t)
			}
		} else if t, err := newTrial(pool.Placement, nodes); err == nil {
			trials = slices.Insert(trials, 0, t)
		} else {
			return nil, fmt.Errorf("pool %q after the change: %w", pool.Name, err)
		}
	}

	report := &Report{Pool: pool.Name, NodesBefore: len(had), NodesAfter: len(nodes), Least: least(had, nodes)}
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
			result.Paths = append(result.Paths, Path{t.from.Nodes[t.before.Owner(key)].Name, t.to.Nodes[t.after.Owner(key)].Name})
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

func (t *trial) result(keys int) Result {
	r := Result{Distribution: t.to.Distribution, Hash: t.to.Hash, Moved: float64(t.moved) / float64(keys)}
	fair := fairShares(t.to.Nodes)
	for i, n := range t.to.Nodes {
		share := float64(t.held[i]) / float64(keys)
		r.Nodes = append(r.Nodes, Share{n.Name, share, share / fair[n.Name]})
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
