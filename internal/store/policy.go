package store

import "fmt"

// Policy chooses what one store evicts.
type Policy interface {
	added(*entry)
	used(*entry)
	removed(*entry)
	// victim is called only while the store has an entry.
	victim() *entry
}

// NewPolicy returns the policy of that name. The empty name stands for "lru".
func NewPolicy(name string) (Policy, error) {
	if name == "" || name == "lru" {
		return NewLRU(), nil
	}
	return nil, fmt.Errorf("unknown eviction policy %q; use lru", name)
}

// NewLRU returns a policy that evicts the item unused for longest.
func NewLRU() Policy {
	l := new(lru)
	l.root.newer, l.root.older = &l.root, &l.root
	return l
}

// lru is a circular list, in which root lies between the newest and the oldest.
type lru struct{ root entry }

func (l *lru) added(e *entry) {
	e.newer, e.older = &l.root, l.root.older
	e.newer.older, e.older.newer = e, e
}

func (l *lru) used(e *entry) {
	l.removed(e)
	l.added(e)
}

func (l *lru) removed(e *entry) { e.newer.older, e.older.newer = e.older, e.newer }
func (l *lru) victim() *entry   { return l.root.newer }
