package adopt

import (
	"fmt"
	"math"

	"ringproxy/ring"
	"ringproxy/router"
)

// Under consistent hashing, a node that is left out takes no key from the others, so
// the rest explain all of theirs. It shows only in what they lack: the keys that they
// would have won narrowly. This file looks for that.

const (
	// marginKeys bounds the keys that are looked at, and marginBids their hashes under rendezvous.
	marginKeys, marginBids = 500_000, 4_000_000
	// decoys is how many rings of other names show what the margins of these keys are by chance.
	decoys = 32
	// The mean margin is that many standard deviations too low when a server is surely or maybe missing.
	surelyMissing, maybeMissing = 4.5, 3
)

const unsureOfServers = "The keys are too few or too alike to show whether a server is missing from the list, so compare that with the clients'."

// suspectMissing refuses a fit for a sign of a further server, unless the operator vouches for the list.
// A server that has lately left the clients' list leaves the same signs.
func (s *search) suspectMissing(f *fit, sign string) {
	if s.AllListed {
		f.notes = append(f.notes, "Only --all-listed says that no server is missing, for "+sign+".")
	} else {
		f.doubt = sign + ", so a server seems to be missing; list every server that the clients use, or add --all-listed if you have"
	}
}

// lookForMissing adds a doubt or a note to a fit, if the keys leave room for a further server.
func (s *search) lookForMissing(f *fit) {
	if _, has := f.ring.Margin(nil); !has {
		return
	}
	var keys [][]byte
	families := s.familiesUnder(f.tag)
	most := marginKeys
	if f.distribution == ring.Rendezvous {
		most = min(most, marginBids/len(s.servers))
	}
	for i := 0; i < len(families); i += len(families)/most + 1 {
		if k := families[i]; f.server(k.key) == k.server {
			keys = append(keys, k.key)
		}
	}
	var squares float64
	for n := range decoys {
		nodes := make([]router.Node, len(f.placement.Nodes))
		for i, node := range f.placement.Nodes {
			node.Name = fmt.Sprint("decoy", n, ":", node.Name)
			nodes[i] = node
		}
		squares += math.Pow(shortfall(s.newFit(f.method, nodes, nil), keys), 2)
	}
	// That of independent keys is the least that it can really be.
	deviation := max(math.Sqrt(squares/decoys), math.Sqrt(1/(12*float64(len(keys)))))
	// A missing server lowers the mean by at least about a sixth of its share.
	expected := 1 / (6 * float64(len(s.servers)+1))
	switch low := shortfall(f, keys) / deviation; {
	case low > surelyMissing:
		s.suspectMissing(f, "these servers lack just the keys that one more would have")
	case !s.AllListed && (low > maybeMissing || expected/deviation-max(low, 0) < maybeMissing):
		f.notes = append(f.notes, unsureOfServers)
	}
}

// shortfall returns how far the keys' mean margin is below that of random keys.
func shortfall(f *fit, keys [][]byte) float64 {
	var sum float64
	for _, key := range keys {
		margin, _ := f.ring.Margin(key)
		sum += margin
	}
	return 0.5 - sum/float64(len(keys))
}
