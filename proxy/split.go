package proxy

import (
	"slices"

	"ringproxy/proxy/internal/wire"
)

// split is the state of a request whose keys go to several nodes.
type split struct {
	next      *split // among the worker's unused ones
	partOf    []int32
	replies   []reply // by part
	results   []wire.Result
	merged    wire.Merge
	remaining int
	progress  progress
	failed    bool
	unsure    bool
}

// grouping is a worker's scratch space for sorting keys by node.
type grouping struct {
	partOfNode []int32 // one more than the part, and all zero between uses
	parts      []part
	keys       []int32 // indexes of keys, part after part
	unused     *split
}

type part struct {
	node       int
	start, end int32 // in grouping.keys
}

func (w *worker) newSplit() *split {
	s := w.grouping.unused
	if s == nil {
		return new(split)
	}
	w.grouping.unused = s.next
	return s
}

func (w *worker) recycleSplit(s *split) {
	for _, r := range s.replies {
		w.drop(r)
	}
	if cap(s.partOf) > keptKeys {
		return
	}
	clear(s.replies)
	clear(s.results)
	*s = split{next: w.grouping.unused, partOf: s.partOf[:0], replies: s.replies[:0], results: s.results[:0]}
	w.grouping.unused = s
}

// sendParts sends each node one request for its keys.
func (r *request) sendParts(command *wire.Command) {
	home, s := r.table.home, r.split
	w := home.worker
	g := &w.grouping
	s.partOf = g.sort(r.table, command.Keys, r.shielded, s.partOf)
	home.counts.Fragments += uint64(len(g.parts))
	s.remaining = len(g.parts)
	s.replies = append(s.replies, make([]reply, len(g.parts))...)
	s.results = append(s.results, make([]wire.Result, len(g.parts))...)
	for i, p := range g.parts {
		frame := home.codec.AppendPart(w.text[:0], command, g.keys[p.start:p.end])
		w.text = nil // the last part may fail at once, and the failure be worded
		r.sendFrame(p.node, frame, r.command.Keys[g.keys[p.start]], &exchange{part: int32(i), lookups: p.end - p.start})
		w.keepText(frame)
	}
}

// sort fills in parts and keys, and appends each key's part to partOf. With
// shielded, a key that has a near cache or a fill guard gets a part to itself.
func (g *grouping) sort(v *workerTable, keys [][]byte, shielded bool, partOf []int32) []int32 {
	if len(g.partOfNode) < len(v.primaries) {
		g.partOfNode = make([]int32, len(v.primaries))
	}
	g.parts = g.parts[:0]
	for _, key := range keys {
		node := v.routes.Owner(key)
		if shielded && shields(v.routes.Rule(key)) {
			partOf, g.parts = append(partOf, int32(len(g.parts))), append(g.parts, part{node: node, end: 1})
			continue
		}
		if g.partOfNode[node] == 0 {
			g.parts = append(g.parts, part{node: node})
			g.partOfNode[node] = int32(len(g.parts))
		}
		i := g.partOfNode[node] - 1
		g.parts[i].end++
		partOf = append(partOf, i)
	}
	var start int32
	for i, p := range g.parts {
		g.partOfNode[p.node] = 0
		g.parts[i].start, g.parts[i].end = start, start
		start += p.end
	}
	g.keys = slices.Grow(g.keys[:0], len(keys))[:len(keys)]
	for key, i := range partOf {
		g.keys[g.parts[i].end] = int32(key)
		g.parts[i].end++
	}
	return partOf
}

// collect takes one part's reply, and reports whether it was the last.
func (s *split) collect(part int32, r reply) bool {
	s.replies[part] = r
	s.failed, s.unsure = s.failed || r.err != nil, s.unsure || r.unsure
	s.remaining--
	delete(s.progress, part)
	return s.remaining == 0
}

func (s *split) merge(keys [][]byte) *wire.Merge {
	for i, r := range s.replies {
		s.results[i].Reply, s.results[i].Err = r.bytes, r.err
	}
	s.merged = wire.Merge{Keys: keys, PartOf: s.partOf, Parts: s.results}
	return &s.merged
}
