package txn

import (
	"errors"
	"slices"
)

// MostNames is how many families one lock names. A request with more locks the pool.
const MostNames = 10_000

// Scope is what a lock covers.
type Scope struct {
	// Names are those of router.Routes.AppendLockNames, in rising order.
	Names []uint64
	// All covers every key of the pool.
	All bool
	// Token is the pool's one right to wait for further keys while holding some.
	Token bool
	// Nodes covers all keys of the nodes whose journals could not be read.
	Nodes []string
}

// NewScope returns the scope of some names, which it takes over.
func NewScope(names []uint64) Scope {
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > MostNames {
		return Scope{All: true}
	}
	return Scope{Names: names}
}

// Empty reports whether the scope covers nothing.
func (s Scope) Empty() bool { return len(s.Names) == 0 && !s.All && !s.Token && len(s.Nodes) == 0 }

// With returns a scope that covers the keys of both.
func (s Scope) With(other Scope) Scope {
	sum := Scope{All: s.All || other.All, Token: s.Token || other.Token}
	if !sum.All {
		sum.Names = slices.Concat(s.Names, other.Names)
		slices.Sort(sum.Names)
		sum.Names = slices.Compact(sum.Names)
	}
	return sum
}

// Without returns the keys of s that other does not cover.
func (s Scope) Without(other Scope) Scope {
	rest := Scope{All: s.All && !other.All, Token: s.Token && !other.Token}
	for _, name := range s.Names {
		if !other.Covers(name) {
			rest.Names = append(rest.Names, name)
		}
	}
	return rest
}

// Covers reports whether the scope has the family of that name.
func (s Scope) Covers(name uint64) bool {
	_, found := slices.BinarySearch(s.Names, name)
	return found || s.All
}

// Locker asks the leader for locks. It is safe for concurrent use.
type Locker interface {
	// Request returns at once. The lock's first answer comes when no proxy has a request
	// for the scope in flight, or will send one. With no leader it does not come.
	// Nor does it before this proxy has the routes that the leader had when it gave the lock.
	Request(pool string, scope Scope) Lock
}

// Lock is one attempt's claim on keys. Extend and Renew each get one answer, and the
// only calls allowed before that are Release and Abandon, which end the lock.
type Lock interface {
	// ID names the attempt in the journals. It is fixed from the first answer on.
	ID() string
	Answers() <-chan Answer
	// Extend adds to the scope. Unless wait is set, a conflict is answered with ErrBusy.
	Extend(more Scope, wait bool)
	// Renew asks for the fence that replaces one which a node has refused.
	Renew(node, refused string)
	// Release says that the request is whole, or has had no effect.
	Release()
	// Abandon has the leader finish or drop the request before it lifts the lock. It
	// takes the last commit that is known to have landed, or the zero value.
	Abandon(Commit)
}

// Answer is the leader's word on a lock.
type Answer struct {
	Fence string
	// Unread names the nodes whose journals the leader had not read when it gave the keys.
	// An unfinished request may have the same keys there, even if the node has the fence.
	Unread []string
	Err    error
}

// The errors of an Answer that callers test for.
var (
	ErrBusy = errors.New("another request has locked the keys")
	ErrLost = errors.New("this proxy lost touch with the leader")
)
