// Package analyze sums up a sample of a pool's keys by prefix. It does no I/O,
// and keeps no value.
package analyze

import (
	"cmp"
	"math"
	"slices"

	"ringproxy/internal/admin/api"
)

// biggestKeys is how many are named for each prefix.
const biggestKeys = 3

// Sample gathers what a pool's nodes have sent.
type Sample struct {
	keys  []*key
	nodes map[string]*api.Progress
}

type key struct {
	name      string
	node      *api.Progress
	size      int64
	permanent bool
	// json and compact are the value's two sizes, if it is JSON.
	json, compact int
}

// weight is how many of its node's keys a sampled one stands for.
func (k *key) weight() float64 { return max(float64(k.node.Total)/float64(max(k.node.Listed, 1)), 1) }

// Add takes the next part.
func (s *Sample) Add(part api.Items) {
	if s.nodes == nil {
		s.nodes = map[string]*api.Progress{}
	}
	node := cmp.Or(s.nodes[part.Node], new(api.Progress))
	s.nodes[part.Node], *node = node, part.Progress
	for _, item := range part.Items {
		k := &key{name: string(item.Key), node: node, size: item.Size, permanent: item.TTL == 0}
		if size, ok := compactSize(item.Value); ok {
			k.json, k.compact = len(item.Value), size
		}
		s.keys = append(s.keys, k)
	}
}

// Report has estimates for the whole pool, unless it is Exact.
type Report struct {
	Sampled int  `json:"sampled"`
	Exact   bool `json:"exact"`
	// Prefixes are the largest first. Each key is under its longest one.
	Prefixes []Group `json:"prefixes"`
	Total    Group   `json:"total"`
}

// Group is the keys under one prefix.
type Group struct {
	Prefix  string `json:"prefix"`
	Sampled int    `json:"sampled"`
	Keys    int64  `json:"keys"`
	Bytes   int64  `json:"bytes"`
	// NoTTL is the share of the keys that never expire.
	NoTTL float64 `json:"no_ttl"`
	// JSONBytes are in values that are JSON, and the compact form saves Saving of them.
	JSONBytes int64 `json:"json_bytes"`
	Saving    int64 `json:"compact_saving"`
	// Biggest are those of the sample.
	Biggest []BigKey `json:"biggest"`
}

// BigKey is a key and its size.
type BigKey struct {
	Key   string `json:"key"`
	Bytes int64  `json:"bytes"`
}

// Report groups the keys, all of which start with prefix.
func (s *Sample) Report(prefix string) Report {
	r := Report{Sampled: len(s.keys), Exact: true, Prefixes: []Group{}, Total: sum(prefix, s.keys)}
	for _, node := range s.nodes {
		r.Exact = r.Exact && node.Listed >= node.Total
	}
	split(prefix, s.keys, true, func(prefix string, keys []*key) { r.Prefixes = append(r.Prefixes, sum(prefix, keys)) })
	slices.SortFunc(r.Prefixes, func(a, b Group) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Prefix, b.Prefix)) })
	return r
}

func sum(prefix string, keys []*key) Group {
	var count, bytes, permanent, json, saving float64
	for _, k := range keys {
		w := k.weight()
		count, bytes = count+w, bytes+w*float64(k.size)
		json, saving = json+w*float64(k.json), saving+w*float64(k.json-k.compact)
		if k.permanent {
			permanent += w
		}
	}
	whole := func(x float64) int64 { return int64(math.Round(x)) }
	g := Group{
		Prefix: prefix, Sampled: len(keys), Keys: whole(count), Bytes: whole(bytes), NoTTL: permanent / max(count, 1),
		JSONBytes: whole(json), Saving: whole(saving), Biggest: []BigKey{},
	}
	slices.SortFunc(keys, func(a, b *key) int { return cmp.Or(cmp.Compare(b.size, a.size), cmp.Compare(a.name, b.name)) })
	for _, k := range keys[:min(len(keys), biggestKeys)] {
		g.Biggest = append(g.Biggest, BigKey{k.name, k.size})
	}
	return g
}
