package router

import (
	"slices"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"ringproxy/ring"
)

// Family returns what decides the key's node: the Anchor of its `together` prefix, its hash
// tag, or else the key itself. grouped is false in the last case. Nobody may change name.
func (p *Placement) Family(key []byte) (name []byte, grouped bool) {
	if prefix, found := p.TogetherRule(key); found {
		anchor := p.Anchor(prefix)
		return unsafe.Slice(unsafe.StringData(anchor), len(anchor)), true // a copy would cost each request an allocation
	}
	name = ring.Tag(key, p.Tag())
	return name, len(name) < len(key)
}

// Tag returns the two characters that enclose a hash tag, or "" if keys have none.
func (p *Placement) Tag() string {
	if p.Distribution.SlotCount() > 0 {
		return "{}"
	}
	return p.HashTag
}

// AppendLockNames appends the name under which the key is locked, which its whole family
// shares. During a move it may have a second, since proxies switch at different moments.
func (r *Routes) AppendLockNames(names []uint64, key []byte) []uint64 {
	family, _ := r.Pool.Family(key)
	name := xxhash.Sum64(family)
	names = append(names, name)
	if move := r.Pool.Move; move != nil {
		family, _ = move.To.Family(key)
		if next := xxhash.Sum64(family); next != name {
			names = append(names, next)
		}
	}
	return names
}

// Spread reports whether the pool's keys are on several nodes, or are changing node.
func (r *Routes) Spread() bool { return r.spread }

// Atomic reports whether a request may need locks to act on several nodes as on one.
func (r *Routes) Atomic() bool { return r.spread && r.Pool.AtomicCrossNode }

// Outsider reports whether a move under way collects no notes from this proxy.
func (r *Routes) Outsider() bool { return r.outsider }

// SameOwners reports whether both routes give every key the node of the same name.
func (r *Routes) SameOwners(other *Routes) bool {
	return samePlaces(&r.Pool.Placement, &other.Pool.Placement) && r.Pool.Database == other.Pool.Database &&
		slices.EqualFunc(r.Pool.Nodes, other.Pool.Nodes, func(a, b Node) bool { return a.Ejected == b.Ejected })
}

// MayHaveLocks reports whether keys may be locked, or a request may be unfinished on the
// nodes. A proxy that stands alone may have no memory of an earlier one's LockRound.
func (r *Routes) MayHaveLocks() bool {
	return r.Pool.Protocol == Redis && (r.Pool.LockRound != 0 || !r.Leased && r.Atomic())
}
