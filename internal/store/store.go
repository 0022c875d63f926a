// Package store is the memory of an embedded node and of the near cache: values
// with deadlines, under a byte limit. It never holds more than its limit, never returns an
// expired item, and evicts a live one only when no expired one is left.
//
//	s := store.New(64<<20, store.NewLRU(), time.Now)
//	err := s.Set(store.Key{Name: "a"}, store.Item{Value: []byte("1")})
//
// A Store is not safe for concurrent use: a node runs one command at a time.
package store

import (
	"container/heap"
	"errors"
	"time"
)

// overhead is roughly what an entry costs beside its key and value.
const overhead = 160

// ErrTooLarge is returned for an item that would not fit in an empty store.
var ErrTooLarge = errors.New("item is larger than the node's memory")

// Key names an item within one of a node's databases.
type Key struct {
	Database int
	Name     string
}

// Item is a value and what is kept with it. Nobody may change the bytes of a
// Value once it is stored.
type Item struct {
	Value []byte
	Flags uint32
	// Deadline is in Unix milliseconds; 0 means none.
	Deadline int64
	// Version is given by Set, and never given twice.
	Version uint64
}

// Size returns the bytes that an item counts for.
func Size(key Key, item Item) int64 { return int64(len(key.Name) + len(item.Value) + overhead) }

type entry struct {
	key Key
	Item
	slot int // index in Store.slots
	due  int // index in Store.deadlines, if it has a deadline

	standing
}

// Stats are a store's totals.
type Stats struct {
	Items, Bytes, Limit            int64
	Hits, Misses, Evicted, Expired int64
}

// Store holds the items.
type Store struct {
	// Changed, if set, hears of each key that is written or removed.
	Changed func(Key)

	policy    Policy
	now       func() time.Time
	entries   map[Key]*entry
	slots     []*entry // an entry keeps its slot for life, which makes Scan complete
	free      []int
	deadlines deadlines
	counts    map[int]int // by database
	version   uint64
	stats     Stats
}

// New returns an empty store of at most limit bytes.
func New(limit int64, policy Policy, now func() time.Time) *Store {
	return &Store{policy: policy, now: now, entries: map[Key]*entry{}, counts: map[int]int{}, stats: Stats{Limit: limit}}
}

// Now returns the store's time in Unix milliseconds.
func (s *Store) Now() int64 { return s.now().UnixMilli() }

// Get returns an item, and counts as a use of it.
func (s *Store) Get(key Key) (Item, bool) {
	e := s.find(key)
	if e == nil {
		s.stats.Misses++
		return Item{}, false
	}
	s.stats.Hits++
	s.policy.used(e, false)
	return e.Item, true
}

// Peek returns an item without counting as a use of it.
func (s *Store) Peek(key Key) (Item, bool) {
	if e := s.find(key); e != nil {
		return e.Item, true
	}
	return Item{}, false
}

// Set stores an item, and evicts others to make room. After an error the
// store is unchanged.
func (s *Store) Set(key Key, item Item) error {
	size := Size(key, item)
	if size > s.stats.Limit {
		return ErrTooLarge
	}
	s.version++
	item.Version = s.version
	e := s.entries[key]
	if e == nil {
		e = s.add(key)
	} else {
		s.stats.Bytes -= Size(key, e.Item)
		s.policy.used(e, true)
	}
	s.stats.Bytes += size
	s.setDeadline(e, item.Deadline)
	e.Item = item
	for s.stats.Bytes > s.stats.Limit {
		if !s.expireOne() {
			s.remove(s.policy.victim(e))
			s.stats.Evicted++
		}
	}
	return nil
}

// Expire changes an item's deadline and keeps its version. It reports whether
// the item was there.
func (s *Store) Expire(key Key, deadline int64) bool {
	e := s.find(key)
	if e != nil {
		s.setDeadline(e, deadline)
	}
	return e != nil
}

// Delete removes an item and reports whether it was there.
func (s *Store) Delete(key Key) bool {
	e := s.find(key)
	if e != nil {
		s.remove(e)
	}
	return e != nil
}

// Flush removes the items of the databases that match.
func (s *Store) Flush(match func(database int) bool) {
	for _, e := range s.slots {
		if e != nil && match(e.key.Database) {
			s.remove(e)
		}
	}
}

// Scan visits up to count items from cursor on, and returns the next cursor.
// A scan from 0 back to 0 visits once each item that was there throughout.
func (s *Store) Scan(cursor uint64, count int, visit func(Key, Item)) uint64 {
	s.expireAll()
	for ; cursor < uint64(len(s.slots)); cursor++ {
		if e := s.slots[cursor]; e != nil {
			if count--; count < 0 {
				return cursor
			}
			visit(e.key, e.Item)
		}
	}
	return 0
}

// Len returns how many items a database has.
func (s *Store) Len(database int) int {
	s.expireAll()
	return s.counts[database]
}

// Stats returns the totals.
func (s *Store) Stats() Stats {
	s.expireAll()
	s.stats.Items = int64(len(s.entries))
	return s.stats
}

func (s *Store) find(key Key) *entry {
	e := s.entries[key]
	if e != nil && e.Deadline != 0 && e.Deadline <= s.Now() {
		s.remove(e)
		s.stats.Expired++
		return nil
	}
	return e
}

func (s *Store) add(key Key) *entry {
	e := &entry{key: key, slot: len(s.slots)}
	if last := len(s.free) - 1; last >= 0 {
		e.slot, s.free = s.free[last], s.free[:last]
		s.slots[e.slot] = e
	} else {
		s.slots = append(s.slots, e)
	}
	s.entries[key] = e
	s.counts[key.Database]++
	s.policy.added(e)
	return e
}

func (s *Store) remove(e *entry) {
	s.setDeadline(e, 0)
	s.policy.removed(e)
	delete(s.entries, e.key)
	s.slots[e.slot], s.free = nil, append(s.free, e.slot)
	s.counts[e.key.Database]--
	s.stats.Bytes -= Size(e.key, e.Item)
}

// setDeadline is part of every change to an entry, so it also reports them.
func (s *Store) setDeadline(e *entry, deadline int64) {
	if e.Deadline != 0 {
		heap.Remove(&s.deadlines, e.due)
	}
	if e.Deadline = deadline; deadline != 0 {
		heap.Push(&s.deadlines, e)
	}
	if s.Changed != nil {
		s.Changed(e.key)
	}
}

func (s *Store) expireOne() bool {
	return len(s.deadlines) > 0 && s.find(s.deadlines[0].key) == nil
}

func (s *Store) expireAll() {
	for more := true; more; {
		more = s.expireOne()
	}
}

// deadlines is a heap of the entries that expire, soonest first.
type deadlines []*entry

func (d deadlines) Len() int           { return len(d) }
func (d deadlines) Less(i, j int) bool { return d[i].Deadline < d[j].Deadline }

func (d deadlines) Swap(i, j int) {
	d[i], d[j] = d[j], d[i]
	d[i].due, d[j].due = i, j
}

func (d *deadlines) Push(x any) {
	e, _ := x.(*entry)
	e.due = len(*d)
	*d = append(*d, e)
}

func (d *deadlines) Pop() any {
	last := len(*d) - 1
	e := (*d)[last]
	(*d)[last], *d = nil, (*d)[:last]
	return e
}
