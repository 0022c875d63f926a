// Package recent keeps a bounded record of the keys that a proxy's clients read,
// and how often, so that a cache can be filled again with those that matter.
// When it is full, a new key takes the place of the coldest of a few.
package recent

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"ringproxy/internal/admin/api"
)

const (
	// LongestKey is the most bytes in a key that is recorded.
	LongestKey = 512
	// halfLife is the time after which a read counts half.
	halfLife = 24 * time.Hour
	// partSize is about how many keys share a lock, and travel in one message.
	partSize = 2048
	// candidates is how many keys are compared to find one to forget.
	candidates = 8
)

type name struct {
	key      string
	database int
}

type heat struct {
	reads float64
	last  int64
}

// at returns what the reads count for at a later time.
func (h heat) at(now int64) float64 {
	if now <= h.last {
		return h.reads
	}
	return h.reads * math.Exp2(float64(h.last-now)/halfLife.Seconds())
}

func (h heat) plus(other heat) heat {
	last := max(h.last, other.last)
	return heat{h.at(last) + other.at(last), last}
}

// Heat returns what the entry's reads count for now.
func Heat(e api.RecentKey, now time.Time) float64 { return heat{e.Reads, e.Last}.at(now.Unix()) }

// Record is safe for concurrent use.
type Record struct {
	size  int
	parts []part
}

type part struct {
	mu   sync.Mutex
	keys map[name]*heat
}

// Parts returns how many parts a record of that size has. A key is in the same
// part on every proxy.
func Parts(size int) int { return (size + partSize - 1) / partSize }

// New returns a record of at most size keys, which must be above 0.
func New(size int) *Record {
	r := &Record{size, make([]part, Parts(size))}
	for i := range r.parts {
		r.parts[i].keys = map[name]*heat{}
	}
	return r
}

// Add counts an entry's reads. It does not keep the key's bytes.
func (r *Record) Add(e api.RecentKey) {
	if len(e.Key) > LongestKey {
		return
	}
	p, added := &r.parts[xxhash.Sum64(e.Key)%uint64(len(r.parts))], heat{e.Reads, e.Last}
	p.mu.Lock()
	defer p.mu.Unlock()
	if h := p.keys[name{string(e.Key), e.Database}]; h != nil {
		*h = h.plus(added)
		return
	}
	if len(p.keys) >= r.size/len(r.parts) {
		p.forgetOne(e.Last)
	}
	p.keys[name{string(e.Key), e.Database}] = new(added)
}

// forgetOne drops the coldest of a few keys. A map is walked from a random place.
func (p *part) forgetOne(now int64) {
	var coldest name
	least, seen := math.Inf(1), 0
	for key, h := range p.keys {
		if reads := h.at(now); reads < least {
			coldest, least = key, reads
		}
		if seen++; seen == candidates {
			break
		}
	}
	delete(p.keys, coldest)
}

// Part returns the keys of one part that were last read at or after since.
func (r *Record) Part(i int, since int64) (entries []api.RecentKey) {
	p := &r.parts[i]
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, h := range p.keys {
		if h.last >= since {
			entries = append(entries, api.RecentKey{Key: []byte(key.key), Database: key.database, Reads: h.reads, Last: h.last})
		}
	}
	return entries
}

// Merge adds up the entries of each key, and returns them hottest first.
func Merge(entries []api.RecentKey) []api.RecentKey {
	sums, now := make(map[name]heat, len(entries)), int64(0)
	for _, e := range entries {
		key := name{string(e.Key), e.Database}
		sums[key], now = sums[key].plus(heat{e.Reads, e.Last}), max(now, e.Last)
	}
	type ranked struct {
		name
		heat
		rank float64
	}
	ranking := make([]ranked, 0, len(sums))
	for key, h := range sums {
		ranking = append(ranking, ranked{key, h, h.at(now)})
	}
	slices.SortFunc(ranking, func(a, b ranked) int { return cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(a.key, b.key)) })
	merged := make([]api.RecentKey, len(ranking))
	for i, r := range ranking {
		merged[i] = api.RecentKey{Key: []byte(r.key), Database: r.database, Reads: r.reads, Last: r.last}
	}
	return merged
}
