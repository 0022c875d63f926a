// Package ring decides which node owns a key. It does no I/O, and a Ring never
// changes once built, so goroutines share one without locks:
//
//	r, err := ring.New(ring.Config{Nodes: []ring.Node{{Name: "a"}, {Name: "b"}}})
//	owner := r.Owner([]byte("user:42"))
//
// A given Config places a given key on the same node in every release and on
// every platform, whatever the order of its nodes.
package ring

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// The default and the bounds of a Config.
const (
	DefaultVNodes = 2048
	MaxNodes      = 2048
	// MaxWeight bounds the total weight, and so each node's.
	MaxWeight = 1<<31 - 1
	// MaxPoints bounds VNodes times the total weight.
	MaxPoints = 1 << 22
)

// Node is a named share of the keys.
type Node struct {
	Name   string
	Weight int // 0 means 1
}

// Config describes a Ring. Only Nodes is required.
type Config struct {
	// Distribution is VirtualNodes if empty.
	Distribution Distribution
	// Hash is one of Hashes, or empty for the distribution's DefaultHash.
	Hash string
	// HashTag is empty or two bytes: see Tag. Slots and Codis always use "{}".
	HashTag string
	// VNodes is the points per unit of weight under VirtualNodes.
	VNodes int
	Nodes  []Node
	// Slots is the table under Slots or Codis. If empty it is Distribution.AssignSlots(nil, Nodes).
	Slots []SlotRange
}

// Ring maps keys to nodes. Every distribution but Random and Rendezvous works the same
// way: a key hashes to a position, and the first point at or after it owns the key.
type Ring struct {
	tag    string
	hash   hashID
	spread bool   // mix the hash, which may not fill 32 bits evenly
	modulo uint32 // the number of positions, or 0 for all 2^32
	// choices is the number of nodes under Random and Rendezvous, which have no circle.
	choices  int
	circle   circle
	bidders  []bidder // under Rendezvous
	backward bool     // under Dalli, where a point owns what follows it
}

// New builds a Ring.
func New(c Config) (*Ring, error) {
	c.Distribution = cmp.Or(c.Distribution, VirtualNodes)
	c.Hash = cmp.Or(c.Hash, DefaultHash(c.Distribution))
	if err := c.check(); err != nil {
		return nil, err
	}
	r := &Ring{tag: c.HashTag, hash: hashID(slices.Index(hashNames[:], c.Hash))}
	members := sortedMembers(c.Nodes)
	var points []point
	var err error
	switch c.Distribution {
	case VirtualNodes:
		r.spread = r.hash != hashXX
		points, err = virtualPoints(members, cmp.Or(c.VNodes, DefaultVNodes))
	case Ketama:
		points = ketamaPoints(members)
	case Modulo:
		r.modulo = uint32(totalWeight(members))
		points = moduloPoints(members)
	case Dalli:
		points, r.backward = dalliPoints(members), true
	case Libmemcached:
		points = libmemcachedPoints(members, r.hash)
	case Slots, Codis:
		r.tag, r.modulo = slotTag, uint32(c.Distribution.SlotCount())
		if c.Distribution == Codis {
			r.tag, r.hash = "", hashCodis
		}
		if len(c.Slots) == 0 {
			c.Slots = c.Distribution.AssignSlots(nil, c.Nodes)
		}
		points, err = slotPoints(members, c.Slots, int(r.modulo))
	case Rendezvous:
		r.choices, r.bidders = len(members), newBidders(members)
		return r, nil
	case Random:
		r.choices = len(members)
		return r, nil
	default:
		err = fmt.Errorf("unknown distribution %q; use one of %s", c.Distribution, strings.Join(Distributions(), ", "))
	}
	if err != nil {
		return nil, err
	}
	r.circle = newCircle(points, members)
	return r, nil
}

// Points returns the number of points, which the time to build a Ring and its
// memory are proportional to.
func (r *Ring) Points() int { return max(len(r.circle.points)-1, 0) }

func (c *Config) check() error {
	switch {
	case len(c.Nodes) == 0:
		return errors.New("no nodes; list at least one")
	case len(c.Nodes) > MaxNodes:
		return fmt.Errorf("%d nodes; the limit is %d", len(c.Nodes), MaxNodes)
	case !slices.Contains(hashNames[:], c.Hash):
		return fmt.Errorf("unknown hash %q; use one of %s", c.Hash, strings.Join(Hashes(), ", "))
	case c.HashTag != "" && len(c.HashTag) != 2:
		return fmt.Errorf(`hash tag %q is not two bytes, such as "{}"`, c.HashTag)
	case !slices.Contains(c.Distribution.Hashes(), c.Hash):
		return fmt.Errorf("%s always hashes with %s, not %s", c.Distribution, strings.Join(c.Distribution.Hashes(), " or "), c.Hash)
	case c.Distribution.SlotCount() > 0 && c.HashTag != "" && c.HashTag != slotTag:
		return fmt.Errorf("%s always uses the hash tag %q, not %q", c.Distribution, slotTag, c.HashTag)
	}
	seen := make(map[string]bool, len(c.Nodes))
	room := MaxWeight
	for _, n := range c.Nodes {
		switch {
		case seen[n.Name]:
			return fmt.Errorf("two nodes are named %q", n.Name)
		case n.Weight < 0:
			return fmt.Errorf("node %q has weight %d; use at least 1", n.Name, n.Weight)
		case n.Weight > 1 && !c.Distribution.Weighted():
			return fmt.Errorf("node %q has weight %d, and %s has no weights; use 1, or another distribution", n.Name, n.Weight, c.Distribution)
		case max(n.Weight, 1) > room:
			return fmt.Errorf("the weights add up to more than %d; scale them down", MaxWeight)
		}
		seen[n.Name], room = true, room-max(n.Weight, 1)
	}
	return nil
}

// Owner returns the index in Config.Nodes of the key's node. It does not keep
// the key. Nor does it allocate, unless a murmur3 hash has a key of over 250 bytes.
func (r *Ring) Owner(key []byte) int {
	if r.choices != 0 {
		return r.choose(key)
	}
	return r.circle.owner(r.position(key))
}

func (r *Ring) choose(key []byte) int {
	if r.bidders == nil {
		return rand.IntN(r.choices)
	}
	owner, _ := r.highestBid(key)
	return owner
}

// AppendOwners appends the Owner of each key to owners. For many keys it is the faster,
// since it hashes them all before it looks any up.
func (r *Ring) AppendOwners(owners []int32, keys [][]byte) []int32 {
	start := len(owners)
	owners = slices.Grow(owners, len(keys))[:start+len(keys)]
	added := owners[start:]
	if r.choices != 0 {
		for i, key := range keys {
			added[i] = int32(r.choose(key))
		}
		return owners
	}
	for i, key := range keys {
		added[i] = int32(r.position(key))
	}
	r.circle.replaceByOwners(added)
	return owners
}

func (r *Ring) position(key []byte) uint32 {
	position := r.hash.sum(Tag(key, r.tag))
	if r.spread {
		return avalanche(position)
	} else if r.modulo != 0 {
		return position % r.modulo
	}
	return position
}

// Tag returns the part of a key that is hashed, given a hash tag such as "{}":
// what lies between the first opener and the first closer after it. If that is
// nothing, or hashTag is not two bytes, it returns the whole key.
func Tag(key []byte, hashTag string) []byte {
	if len(hashTag) != 2 {
		return key
	}
	open := bytes.IndexByte(key, hashTag[0])
	if open < 0 {
		return key
	}
	rest := key[open+1:]
	if n := bytes.IndexByte(rest, hashTag[1]); n > 0 {
		return rest[:n]
	}
	return key
}
