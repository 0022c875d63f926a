package redis

// A guard can stop a script only at the call that leaves its family, when it may have written
// already. So a script is not guarded if its text, or an earlier run, shows that it may leave.

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/router"
)

// speltOutsider returns the start of a key that a script spells out, and that is not in the
// family of its declared keys. With wary, that includes one whose tag could only be computed.
func speltOutsider(r request, pool *router.Placement, f *script.Family, wary bool) (start []byte, found bool) {
	if len(r.callee.spelt) == 0 {
		return nil, false
	}
	keys := r.spec.AppendKeys(nil, r.args)
	for _, key := range r.callee.spelt {
		start, rest, whole := key.Spell(keys, r.args[3+len(keys):])
		_, grouped := pool.Family(start)
		switch {
		case sameFamily(pool, keys[0], start):
		case whole:
			return start, true
		case slices.ContainsFunc(f.Inside, func(prefix string) bool { return strings.HasPrefix(prefix, string(start)) }):
		case grouped, f.Inside != nil, wary && !bytes.Contains(append(rest, start...), []byte(f.Brackets[:1])):
			return start, true
		}
	}
	return nil, false
}

// sameFamily reports whether a guard for the one key would let a script use the other.
func sameFamily(pool *router.Placement, a, b []byte) bool {
	familyA, groupedA := pool.Family(a)
	familyB, groupedB := pool.Family(b)
	_, ruledA := pool.TogetherRule(a)
	_, ruledB := pool.TogetherRule(b)
	return groupedA && groupedB && ruledA == ruledB && bytes.Equal(familyA, familyB)
}

const (
	// A pool remembers mostSightings of each of mostReaches scripts, with keys cut to sightedKeyLength.
	mostReaches      = 512
	mostSightings    = 16
	sightedKeyLength = 128
)

// sighting is one use of an undeclared key. It has keys and no verdict, since the rules may change.
type sighting struct {
	// first was declared, and so was farthest, which has the least in common with it.
	first, farthest, used []byte
}

// leaves reports whether the run would now be guarded, and be stopped at that key.
func (s sighting) leaves(pool *router.Placement) bool {
	return sameFamily(pool, s.first, s.farthest) && !sameFamily(pool, s.first, s.used)
}

// nearness is how long a prefix can be that has both keys.
func (s sighting) nearness() int { return sharedLength(s.first, s.used) }

// resembles reports whether any likely rule would judge both alike.
func (s sighting) resembles(other sighting) bool {
	return s.nearness() == other.nearness() && bytes.Equal(firstWord(s.used), firstWord(other.used)) &&
		bytes.Equal(firstWord(s.first), firstWord(other.first)) && bytes.Equal(firstWord(s.farthest), firstWord(other.farthest))
}

func sharedLength(a, b []byte) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// firstWord returns a key up to the first digit or separator after its first byte.
func firstWord(key []byte) []byte {
	for i := 1; i < len(key); i++ {
		if letter := key[i] | ' '; letter < 'a' || letter > 'z' {
			return key[:i]
		}
	}
	return key
}

// reach is what one script has been seen to use.
type reach struct {
	sightings []sighting
	// unbounded says that it has tripped a guard in a way that no sighting shows.
	unbounded bool
	// leaves is the verdict under rules, which has only the tag and the `together` prefixes.
	leaves bool
	rules  router.Placement
}

func (r *reach) judgedUnder(pool *router.Placement) bool {
	return r.rules.HashTag == pool.Tag() && r.rules.SameTogether(pool)
}

func (r *reach) judge(pool *router.Placement) {
	if !r.judgedUnder(pool) {
		r.rules = router.Placement{HashTag: pool.Tag(), Together: pool.Together, TogetherWith: pool.TogetherWith}
		r.leaves = r.unbounded || slices.ContainsFunc(r.sightings, func(s sighting) bool { return s.leaves(pool) })
	}
}

// add keeps the first sighting that leaves, and otherwise the farthest of those that differ.
func (r *reach) add(pool *router.Placement, s sighting) {
	s = sighting{clip(s.first, sightedKeyLength), clip(s.farthest, sightedKeyLength), clip(s.used, sightedKeyLength)}
	decides := !r.leaves && s.leaves(pool)
	if !decides && slices.ContainsFunc(r.sightings, s.resembles) {
		return
	}
	if len(r.sightings) == mostSightings {
		nearest := -1
		for i, old := range r.sightings {
			if !old.leaves(pool) && (nearest < 0 || old.nearness() > r.sightings[nearest].nearness()) {
				nearest = i
			}
		}
		if nearest < 0 || !decides && r.sightings[nearest].nearness() <= s.nearness() {
			return
		}
		r.sightings = slices.Delete(r.sightings, nearest, nearest+1)
	}
	r.sightings = append(r.sightings, sighting{bytes.Clone(s.first), bytes.Clone(s.farthest), bytes.Clone(s.used)})
	r.leaves = r.leaves || decides
}

// reaches remembers which undeclared keys a pool's scripts have used, by callee.id. It outlasts
// SCRIPT FLUSH and the script cache.
type reaches struct {
	mu   sync.RWMutex
	byID map[string]*reach
}

// leaves reports whether a script has made a call that a guard would stop under these rules.
func (m *reaches) leaves(id string, pool *router.Placement) bool {
	m.mu.RLock()
	r := m.byID[id]
	stale, leaves := r != nil && !r.judgedUnder(pool), r != nil && r.leaves
	m.mu.RUnlock()
	if !stale {
		return leaves
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r.judge(pool)
	return r.leaves
}

// of needs the lock. To make room it forgets a script, and if it can one that does not leave.
func (m *reaches) of(id string, pool *router.Placement) *reach {
	if m.byID == nil {
		m.byID = map[string]*reach{}
	}
	if m.byID[id] == nil {
		if len(m.byID) == mostReaches {
			var spare string
			for spare = range m.byID {
				if !m.byID[spare].leaves {
					break
				}
			}
			delete(m.byID, spare)
		}
		m.byID[id] = new(reach)
	}
	m.byID[id].judge(pool)
	return m.byID[id]
}

// saw takes note of keys that a replay of r has used.
func (m *reaches) saw(r request, pool *router.Placement, used ...[]byte) {
	if r.callee.facts.Proved || len(used) == 0 {
		return
	}
	declared := r.spec.AppendKeys(nil, r.args)
	if len(declared) == 0 {
		return
	}
	first := declared[0]
	farthest := slices.MinFunc(declared, func(a, b []byte) int { return sharedLength(first, a) - sharedLength(first, b) })
	if i := slices.IndexFunc(declared, func(key []byte) bool { return !sameFamily(pool, first, key) }); i > 0 {
		farthest = declared[i]
	}
	named := make(map[string]bool, len(declared))
	for _, key := range declared {
		named[string(key)] = true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range used {
		if !named[string(key)] {
			m.of(r.callee.id, pool).add(pool, sighting{first, farthest, key})
		}
	}
}

// knownKeys returns keys, or their starts, that runs like r may use although this one may not.
// Advice that left them out would not spare the script its locks.
func (m *reaches) knownKeys(r request) (known [][]byte) {
	declared := r.spec.AppendKeys(nil, r.args)
	if len(declared) == 0 || r.callee.code == nil {
		return nil
	}
	for _, key := range r.callee.spelt {
		start, _, _ := key.Spell(declared, r.args[3+len(declared):])
		known = append(known, start)
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if seen := m.byID[r.callee.id]; seen != nil {
		for _, s := range seen.sightings {
			if len(s.used) > 0 && bytes.Equal(firstWord(s.first), firstWord(declared[0])) {
				known = append(known, s.used)
			}
		}
	}
	return known
}

// tripped takes note of a call that a guard has stopped.
func (m *reaches) tripped(trip *script.Trip, pool *router.Placement) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.of(string(trip.Script), pool)
	if r.add(pool, sighting{trip.Declared, trip.Declared, trip.Used}); !r.leaves {
		r.unbounded, r.leaves = true, true
	}
}
