// Package evictions replays a trace of reads against the store's own policies,
// and against the optimum, to show what hit rate each amount of memory buys. A
// trace of any length takes bounded memory: past its limit it keeps a random
// share of the keys, with all of their reads, and is replayed against that
// share of the memory.
package evictions

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"

	"ringproxy/internal/admin/api"
)

// Trace gathers the uses of keys in bounded memory.
type Trace api.KeyUses

// largestItem bounds the size of an event.
const largestItem = 512 << 20

// Add notes a use, and keeps at most limit events.
func (t *Trace) Add(key []byte, database, valueSize int, e api.KeyUse, limit int) {
	const spread = 0x9e3779b97f4a7c15
	e.Key, e.Size = xxhash.Sum64(key)+uint64(database)*spread, uint32(min(len(key)+valueSize, largestItem))
	if !e.Write {
		t.Reads++
	}
	// A third read in a row is a hit under every policy, and Reads has counted it.
	repeats := func(earlier api.KeyUse) bool {
		return earlier.Key == e.Key && earlier.Size == e.Size && earlier.Write == e.Write
	}
	if n := len(t.Events); !t.keeps(e) || n >= 2 && repeats(t.Events[n-1]) && repeats(t.Events[n-2]) {
		return
	}
	for t.Events = append(t.Events, e); len(t.Events) > limit; {
		t.thin(t.Halvings + 1)
	}
}

func (t *Trace) keeps(e api.KeyUse) bool { return bits.LeadingZeros64(e.Key) >= t.Halvings }

func (t *Trace) thin(halvings int) {
	t.Halvings = halvings
	t.Events = slices.DeleteFunc(t.Events, func(e api.KeyUse) bool { return !t.keeps(e) })
}

// Merge returns what one cache behind several proxies saw of their traces.
func Merge(traces []Trace) (merged Trace) {
	for _, t := range traces {
		merged.Events, merged.Reads = append(merged.Events, t.Events...), merged.Reads+t.Reads
		merged.Halvings = max(merged.Halvings, t.Halvings)
	}
	merged.thin(merged.Halvings)
	slices.SortStableFunc(merged.Events, func(a, b api.KeyUse) int { return cmp.Compare(a.At, b.At) })
	return merged
}
