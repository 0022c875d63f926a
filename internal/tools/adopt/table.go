package adopt

import (
	"hash/maphash"
	"slices"

	"ringproxy/ring"
)

// family is the sampled keys of one server that share a hash tag, or a key with none.
// They go to one place under any placement, so they are one piece of evidence.
type family struct {
	placedKey     // the first of them
	keys      int // how many there are
}

func (s *search) familiesUnder(tag string) []family {
	families, known := s.families[tag]
	if known {
		return families
	}
	seed := maphash.MakeSeed()
	for i, server := range s.servers {
		index := map[uint64]int{}
		for _, key := range server.Keys {
			if name := ring.Tag(key, tag); len(name) < len(key) {
				hash := maphash.Bytes(seed, name)
				if at, seen := index[hash]; seen {
					families[at].keys++
					continue
				}
				index[hash] = len(families)
			}
			families = append(families, family{placedKey{key, i}, 1})
		}
	}
	s.families[tag] = families
	return families
}

// unseen stands for the server of a position in which no key was found.
const unseen = -1

// table is a list of positions, such as slots, and the servers that their keys were found on.
type table struct {
	families  []family
	positions []int32 // by family
	votes     [][]vote
	// owners has, by position, the server with the most of its families, or unseen.
	owners []int
}

type vote struct{ server, families int }

func newTable(families []family, size int, position func(key []byte) int) *table {
	t := &table{families: families, positions: make([]int32, len(families)), votes: make([][]vote, size), owners: make([]int, size)}
	for i, f := range families {
		p := position(f.key)
		t.positions[i] = int32(p)
		// Families come server by server.
		if last := len(t.votes[p]) - 1; last >= 0 && t.votes[p][last].server == f.server {
			t.votes[p][last].families++
		} else {
			t.votes[p] = append(t.votes[p], vote{f.server, 1})
		}
	}
	for p := range t.owners {
		t.owners[p] = t.majority(p, unseen)
	}
	return t
}

// majority returns the server with the most families at a position, with one of
// those on the server without left out. It is unseen if no family remains.
func (t *table) majority(position, without int) int {
	winner, most := unseen, 0
	for _, v := range t.votes[position] {
		if v.server == without {
			v.families--
		}
		if v.families > most {
			winner, most = v.server, v.families
		}
	}
	return winner
}

// nearest returns the owner of the closest other position that has one.
func (t *table) nearest(position int) int {
	for distance := 1; distance < len(t.owners); distance++ {
		for _, p := range [...]int{position - distance, position + distance} {
			if p >= 0 && p < len(t.owners) && t.owners[p] != unseen {
				return t.owners[p]
			}
		}
	}
	return unseen
}

// heldOut returns, for each of that many servers, how many of its keys a table
// learnt without their own family would put there. A table explains the keys that it
// was learnt from whatever put them in place, so only this says anything.
func (t *table) heldOut(servers int) []int {
	explained := make([]int, servers)
	for i, f := range t.families {
		p := int(t.positions[i])
		guess := t.majority(p, f.server)
		if guess == unseen {
			guess = t.nearest(p)
		}
		if guess == f.server {
			explained[f.server] += f.keys
		}
	}
	return explained
}

// filled returns owners with each unseen position given to its nearest neighbour's server.
func (t *table) filled() []int {
	owners := slices.Clone(t.owners)
	for _, r := range runsOf(t.owners) {
		for p := r.first; r.server == unseen && p <= r.last; p++ {
			if r.first == 0 || r.last+1 < len(owners) && r.last-p < p-r.first {
				owners[p] = t.owners[r.last+1]
			} else {
				owners[p] = t.owners[r.first-1]
			}
		}
	}
	return owners
}

// agrees reports whether a full list of owners has the table's wherever that has one.
func (t *table) agrees(owners []int) bool {
	return slices.EqualFunc(t.owners, owners, func(seen, other int) bool { return seen == unseen || seen == other })
}

// order returns the servers by their first position.
func (t *table) order() (servers []int) {
	for _, r := range runsOf(t.owners) {
		if r.server != unseen && !slices.Contains(servers, r.server) {
			servers = append(servers, r.server)
		}
	}
	return servers
}

// gaps returns how many positions are unseen, and the longest run of them.
func (t *table) gaps() (count int, longest run) {
	longest.last = -1
	for _, r := range runsOf(t.owners) {
		if r.server == unseen {
			if count += r.size(); r.size() > longest.size() {
				longest = r
			}
		}
	}
	return count, longest
}

// run is neighbouring positions of one server.
type run struct{ first, last, server int }

func (r run) size() int { return r.last - r.first + 1 }

func runsOf(owners []int) (runs []run) {
	for p, server := range owners {
		if last := len(runs) - 1; last >= 0 && runs[last].server == server {
			runs[last].last = p
		} else {
			runs = append(runs, run{p, p, server})
		}
	}
	return runs
}
