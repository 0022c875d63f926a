package adopt

import (
	"fmt"
	"slices"
	"strconv"

	"ringproxy/ring"
	"ringproxy/router"
)

// Under modulo a key's hash picks an entry of the client's list, where a server has as
// many entries as weight. This file finds the list's length, and reads its order off the keys.

const (
	// A first pass tries lists of up to usualWeight entries a server, and a thorough one up to longestList.
	usualWeight, longestList = 5, 1024
	// mostLengths is how many promising lengths are tried on the whole sample.
	mostLengths = 3
	// An entry that should have sureKeys keys is not empty by chance.
	sureKeys = 30
	// mostMultiple bounds the longer lists of which the given servers may be a part.
	mostMultiple = 8
)

func (s *search) tryModulo(m method, thorough bool) {
	shortest, longest, given := len(s.servers), usualWeight*len(s.servers), 0
	for _, server := range s.servers {
		given += server.Weight
	}
	switch {
	case given > 0 && (thorough != m.rare || given > ring.MaxPoints):
		return
	case given > 0:
		shortest, longest = given, given
	case thorough && !m.rare:
		shortest, longest = longest+1, longestList
	case thorough:
		longest = max(longest, longestList)
	}
	hashOf := ring.HashFunc(m.hash)
	hash := func(key []byte) uint32 { return hashOf(ring.Tag(key, m.tag)) }
	hashed := hashOnce(s.unshared, hash)
	last := make([]int, longest)
	for length, tried := shortest, 0; length <= longest && tried < mostLengths; length++ {
		if given == 0 && !sharesServers(hashed, last[:length]) {
			continue
		}
		tried++
		if f := s.moduloFit(m, hash, length); f != nil {
			if s.fits = append(s.fits, f); s.passes(f) {
				return
			}
		}
	}
}

type hashedKey struct {
	hash   uint32
	server int
}

// hashOnce returns the keys' hashes, each only once.
func hashOnce(keys []placedKey, hash func([]byte) uint32) (hashed []hashedKey) {
	seen := make(map[uint32]bool, len(keys))
	for _, k := range keys {
		if h := hash(k.key); !seen[h] {
			seen[h], hashed = true, append(hashed, hashedKey{h, k.server})
		}
	}
	return hashed
}

// sharesServers reports whether keys of the same entry are mostly on the same server,
// in a list as long as last, which it overwrites.
func sharesServers(keys []hashedKey, last []int) bool {
	const hopeless = 10
	clear(last)
	same, other := 0, 0
	for _, k := range keys {
		entry := &last[k.hash%uint32(len(last))]
		if *entry == k.server+1 {
			same++
		} else if *entry != 0 {
			if other++; other > same+hopeless {
				return false
			}
		}
		*entry = k.server + 1
	}
	return same > hopeless && 3*other < 2*same
}

func (s *search) moduloFit(m method, hash func([]byte) uint32, length int) *fit {
	families := s.familiesUnder(m.tag)
	entries := func(length int) *table {
		return newTable(families, length, func(key []byte) int { return int(hash(key) % uint32(length)) })
	}
	t := entries(length)
	var weighed []int // the list as the given weights would have it
	for _, server := range t.order() {
		weighed = append(weighed, slices.Repeat([]int{server}, s.servers[server].Weight)...)
	}
	owners, settled := t.filled(), t.agrees(weighed)
	if settled {
		owners = weighed
	}
	runs := runsOf(owners)
	if len(runs) > 2*len(s.servers) || len(t.order()) < 2 {
		return nil
	}
	// Nodes are sorted by name, so their numbers keep the order.
	nodes := make([]router.Node, len(runs))
	for i, r := range runs {
		nodes[i] = router.Node{Name: strconv.Itoa(i + 1), Addr: s.servers[r.server].Addr, Weight: r.size()}
	}
	f := s.newFit(m, nodes, nil)
	if f == nil {
		return nil
	}
	f.explained, f.learnt = t.heldOut(len(s.servers)), true
	if s.setAsideLeftovers(f); !s.passes(f) {
		return f
	}

	// With 2 of 4 servers, or 3 of 6, the keys may fit a list of half the length too.
	for multiple := 1; multiple <= mostMultiple && len(families) >= sureKeys*multiple*length; multiple++ {
		if empty, _ := entries(multiple * length).gaps(); multiple == 1 && empty > 0 || 2*empty >= multiple*length {
			if s.suspectMissing(f, fmt.Sprintf("the keys fit a list of %d entries, of which %d have no key", multiple*length, empty)); f.doubt != "" {
				return f
			}
			break
		}
	}
	for _, r := range runsOf(t.owners) {
		if r.server == unseen && !settled && (r.first == 0 || r.last == length-1 || t.owners[r.first-1] != t.owners[r.last+1]) {
			f.doubt = fmt.Sprintf("the keys fit a list of %d entries, but none shows whose entry %d is; list every server that the clients use, and give their --weights", length, r.first+1)
		}
	}
	if len(families) < 2*sureKeys*length && !settled && !s.AllListed {
		f.notes = append(f.notes, unsureOfServers)
	}
	return f
}
