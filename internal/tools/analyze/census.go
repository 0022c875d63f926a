package analyze

import (
	"slices"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// Census measures every key of a pool, under the prefixes that a sample has found. It keeps
// only a few figures for each of those.
type Census struct {
	sample Report
	groups map[string]*tally
	total  tally
}

type tally struct {
	Group
	permanent int64
}

// NewCensus returns a census that takes its prefixes, and its figures for JSON, from a sample.
func NewCensus(sample Report) *Census {
	root := sample.Total.Prefix
	c := &Census{sample: sample, total: newTally(sample.Total), groups: map[string]*tally{root: new(newTally(Group{Prefix: root}))}}
	for _, g := range sample.Prefixes {
		c.groups[g.Prefix] = new(newTally(g))
	}
	return c
}

func newTally(sampled Group) tally {
	return tally{Group: Group{Prefix: sampled.Prefix, JSONBytes: sampled.JSONBytes, Saving: sampled.Saving, Biggest: []BigKey{}}}
}

// Add takes the next part, which needs no values.
func (c *Census) Add(part api.Items) {
	for _, item := range part.Items {
		c.groupOf(item.Key).add(item)
		c.total.add(item)
	}
}

// groupOf returns the group with a key's longest prefix.
func (c *Census) groupOf(key []byte) *tally {
	root := c.total.Prefix
	for end := min(len(key), longestPrefix); end > len(root); end-- {
		if strings.IndexByte(separators, key[end-1]) >= 0 {
			if t := c.groups[string(key[:end])]; t != nil {
				return t
			}
		}
	}
	return c.groups[root]
}

func (t *tally) add(item router.Item) {
	t.Sampled, t.Keys, t.Bytes = t.Sampled+1, t.Keys+1, t.Bytes+item.Size
	if item.TTL == 0 {
		t.permanent++
	}
	place := len(t.Biggest)
	for place > 0 && t.Biggest[place-1].Bytes < item.Size {
		place--
	}
	// A listing may have a key twice.
	if place < biggestKeys && !slices.ContainsFunc(t.Biggest, func(big BigKey) bool { return big.Key == string(item.Key) }) {
		t.Biggest = slices.Insert(t.Biggest, place, BigKey{string(item.Key), item.Size})
		t.Biggest = t.Biggest[:min(len(t.Biggest), biggestKeys)]
	}
}

func (t *tally) group() Group {
	g := t.Group
	g.NoTTL = float64(t.permanent) / float64(max(g.Keys, 1))
	return g
}

// Report is exact if the census was given every key.
func (c *Census) Report() Report {
	r := Report{
		Sampled: c.total.Sampled, Exact: true, ValuesRead: c.sample.ValuesRead, Servers: c.sample.Servers,
		Prefixes: []Group{}, Total: c.total.group(),
	}
	for _, t := range c.groups {
		if t.Keys > 0 {
			r.Prefixes = append(r.Prefixes, t.group())
		}
	}
	r.finish()
	return r
}
