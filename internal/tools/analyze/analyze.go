// Package analyze sums up a pool's keys by prefix, from a sample or from all of them,
// and squares the sum with what the servers report. It does no I/O, and keeps no
// value. Its memory grows with the sample, and not with the pool.
package analyze

import (
	"cmp"
	"math"
	"slices"

	"ringproxy/internal/admin/api"
)

const (
	// biggestKeys is how many are named for each prefix.
	biggestKeys = 3
	// A sampled key is an outlier if it is outlierFactor times the average of the others
	// on its node, and has outlierShare of all their bytes. It stands only for itself, since
	// scaling it up would multiply a matter of luck.
	outlierFactor, outlierShare = 100, 0.1
)

// Sample gathers what a pool's nodes have sent.
type Sample struct {
	keys  []*key
	nodes map[string]*node
}

type node struct {
	api.Progress
	// usage is nil if the node has not reported it.
	usage *api.Usage
	keys  []*key
}

type key struct {
	name      string
	size      int64
	permanent bool
	// json and compact are the value's two sizes, if it is JSON.
	json, compact int
	// count is how many of its node's keys it stands for, and weight how many of its size.
	count, weight float64
}

// Add takes the next part.
func (s *Sample) Add(part api.Items) {
	if s.nodes == nil {
		s.nodes = map[string]*node{}
	}
	n := cmp.Or(s.nodes[part.Node], new(node))
	s.nodes[part.Node], n.Progress, n.usage = n, part.Progress, cmp.Or(part.Usage, n.usage)
	for _, item := range part.Items {
		k := &key{name: string(item.Key), size: item.Size, permanent: item.TTL == 0}
		if size, ok := compactSize(item.Value); ok {
			k.json, k.compact = len(item.Value), size
		}
		s.keys, n.keys = append(s.keys, k), append(n.keys, k)
	}
}

// weigh scales the node's sampled keys up to all that it has, but not past its memory.
func (n *node) weigh() {
	var measured, guessed float64
	for _, k := range n.keys {
		measured += float64(k.size)
	}
	scale := max(float64(n.Total)/float64(max(n.Listed, 1)), 1)
	for _, k := range n.keys {
		k.count, k.weight = scale, scale
		if size := float64(k.size); size > outlierShare*measured && size*float64(len(n.keys)-1) > outlierFactor*(measured-size) {
			k.weight = 1
		}
		guessed += (k.weight - 1) * float64(k.size)
	}
	if n.usage == nil || n.usage.Bytes == 0 {
		return
	}
	if room := max(float64(n.usage.Bytes)-measured, 0); guessed > room {
		for _, k := range n.keys {
			k.weight = 1 + (k.weight-1)*room/guessed
		}
	}
}

// Report has estimates for the whole pool, unless it is Exact.
type Report struct {
	// Sampled keys were measured, and Exact says that those are all.
	Sampled int  `json:"sampled"`
	Exact   bool `json:"exact"`
	// Partial is for the caller to set if the reading failed part of the way.
	Partial bool `json:"partial,omitempty"`
	// ValuesRead is how many of them the figures for JSON come from.
	ValuesRead int `json:"values_read"`
	// Servers is the sum of their own figures, or nil if some node has given none.
	Servers *api.Usage `json:"servers,omitempty"`
	// Unaccounted is the servers' bytes that no prefix explains, which Total includes. It
	// is 0 if the report is only about some of their keys.
	Unaccounted int64 `json:"unaccounted_bytes"`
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
	// Biggest are those of the keys that were measured.
	Biggest []BigKey `json:"biggest"`
}

// BigKey is a key and its size.
type BigKey struct {
	Key   string `json:"key"`
	Bytes int64  `json:"bytes"`
}

// Report groups the keys, all of which start with prefix.
func (s *Sample) Report(prefix string) Report {
	r := Report{Sampled: len(s.keys), ValuesRead: len(s.keys), Exact: true, Prefixes: []Group{}, Servers: s.usage()}
	for _, n := range s.nodes {
		n.weigh()
		r.Exact = r.Exact && n.Listed >= n.Total
	}
	r.Total = sum(prefix, s.keys)
	split(prefix, s.keys, true, func(prefix string, keys []*key) { r.Prefixes = append(r.Prefixes, sum(prefix, keys)) })
	r.finish()
	return r
}

func (s *Sample) usage() *api.Usage {
	all := new(api.Usage)
	for _, n := range s.nodes {
		if n.usage == nil {
			return nil
		}
		all.Keys, all.OtherKeys, all.Bytes = all.Keys+n.usage.Keys, all.OtherKeys+n.usage.OtherKeys, all.Bytes+n.usage.Bytes
	}
	return all
}

// CoversServers reports whether the servers' figures are about the same keys as the report.
func (r *Report) CoversServers() bool {
	return r.Servers != nil && r.Servers.OtherKeys == 0 && r.Total.Prefix == ""
}

// finish sorts the prefixes, and brings the total up to the servers' own.
func (r *Report) finish() {
	slices.SortFunc(r.Prefixes, func(a, b Group) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Prefix, b.Prefix)) })
	if r.CoversServers() {
		r.Unaccounted = max(r.Servers.Bytes-r.Total.Bytes, 0)
		r.Total.Bytes += r.Unaccounted
	}
}

func sum(prefix string, keys []*key) Group {
	var count, bytes, permanent, json, saving float64
	for _, k := range keys {
		w := k.weight
		count, bytes = count+k.count, bytes+w*float64(k.size)
		json, saving = json+w*float64(k.json), saving+w*float64(k.json-k.compact)
		if k.permanent {
			permanent += k.count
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
