package adopt

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"ringproxy/ring"
	"ringproxy/router"
)

// Under consistent hashing, a node that is left out takes no key from the others, so
// the rest explain all of theirs. It shows only in what they lack: the keys that they
// would have won narrowly. This file looks for that.

const (
	// marginKeys bounds the keys that are looked at, and marginBids their hashes under rendezvous.
	marginKeys, marginBids = 500_000, 4_000_000
	// datedKeys bounds the keys whose last use is asked for.
	datedKeys = 50_000
	// decoys is how many rings of other names show what the margins of these keys are by chance.
	decoys = 32
	// The mean margin is that many standard deviations too low when a server is surely or maybe missing.
	surelyMissing, maybeMissing = 4.5, 3
)

const unsureOfServers = "The keys are too few or too alike to show whether a server is missing from the list, so compare that with the clients'."

const forgottenServer = "The keys cannot rule out a server that the clients have added and that is not listed here. Its keys may have old copies on these servers, " +
	"so the pool would serve stale values. Compare this list with that of every client, and add --all-listed once you have."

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
	low, deviation := s.lowness(f, keys)
	// A missing server lowers the mean by at least about a sixth of its share.
	expected := 1 / (6 * float64(len(s.servers)+1))
	if low > surelyMissing {
		s.suspectMissing(f, "these servers lack just the keys that one more would have")
	} else if lately, _ := s.lowness(f, s.usedLately(f, keys)); lately > surelyMissing {
		s.suspectMissing(f, "just the keys that one more server would have are no longer in use here, and a pool would serve stale values for them")
	} else if !s.AllListed && (low > maybeMissing || expected/deviation-max(low, 0) < maybeMissing) {
		f.notes = append(f.notes, unsureOfServers)
	}
}

// lowness returns by how many standard deviations the keys' mean margin is too low, and the size of one.
func (s *search) lowness(f *fit, keys [][]byte) (low, deviation float64) {
	if len(keys) == 0 {
		return 0, 0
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
	deviation = max(math.Sqrt(squares/decoys), math.Sqrt(1/(12*float64(len(keys)))))
	return shortfall(f, keys) / deviation, deviation
}

// usedLately returns, of some keys, about the half on each server that was used last. A server that
// has joined lately leaves the others all their keys, and shows only in those that have gone out of use.
func (s *search) usedLately(f *fit, keys [][]byte) (recent [][]byte) {
	byServer := make([][][]byte, len(s.servers))
	for i := 0; i < len(keys); i += len(keys)/datedKeys + 1 {
		server := f.server(keys[i])
		byServer[server] = append(byServer[server], keys[i])
	}
	for server, keys := range byServer {
		traces := s.holders.ask(server, keys)
		sorted := slices.SortedFunc(slices.Values(traces), func(a, b trace) int { return cmp.Compare(a.recency, b.recency) })
		for i, t := range traces {
			if t.there && t.recency >= sorted[len(sorted)/2].recency && t.recency > sorted[0].recency {
				recent = append(recent, keys[i])
			}
		}
	}
	return recent
}

// shortfall returns how far the keys' mean margin is below that of random keys.
func shortfall(f *fit, keys [][]byte) float64 {
	var margins float64
	for _, key := range keys {
		margin, _ := f.ring.Margin(key)
		margins += margin
	}
	return 0.5 - margins/float64(len(keys))
}
