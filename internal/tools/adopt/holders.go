package adopt

import (
	"fmt"
	"hash/maphash"
	"slices"
)

// holders knows which servers have a key: from the samples, and by asking a server that was not read whole.
type holders struct {
	servers []server
	seed    maphash.Seed
	// known has, for each server, whether it has the key of a hash.
	known []map[uint64]bool
	// failures has, for each server, why it could not be asked.
	failures []error
}

func newHolders(servers []server) *holders {
	h := &holders{servers: servers, seed: maphash.MakeSeed(), failures: make([]error, len(servers))}
	for _, s := range servers {
		known := make(map[uint64]bool, len(s.Keys))
		for _, key := range s.Keys {
			known[maphash.Bytes(h.seed, key)] = true
		}
		h.known = append(h.known, known)
	}
	return h
}

// has reports whether a server is known to have a key.
func (h *holders) has(server int, key []byte) bool {
	return h.known[server][maphash.Bytes(h.seed, key)]
}

// shared reports whether another server is known to have the key too.
func (h *holders) shared(k placedKey) bool {
	for server := range h.servers {
		if server != k.server && h.has(server, k.key) {
			return true
		}
	}
	return false
}

// learn finds out which of some keys a server has.
func (h *holders) learn(server int, keys []placedKey) {
	if h.servers[server].Complete {
		return
	}
	var unknown [][]byte
	for _, k := range keys {
		if _, known := h.known[server][maphash.Bytes(h.seed, k.key)]; !known {
			unknown = append(unknown, k.key)
		}
	}
	for i, t := range h.ask(server, unknown) {
		h.known[server][maphash.Bytes(h.seed, unknown[i])] = t.there
	}
}

// ask returns a trace for each key, or none if the server cannot be asked.
func (h *holders) ask(server int, keys [][]byte) (traces []trace) {
	if probe := h.servers[server].probe; probe != nil && h.failures[server] == nil && len(keys) > 0 {
		traces, h.failures[server] = probe(keys)
	}
	return traces
}

// traces returns one for each key, from its server. It is empty if that cannot be asked.
func (h *holders) traces(keys []placedKey) []trace {
	names, places := make([][][]byte, len(h.servers)), make([][]int, len(h.servers))
	for i, k := range keys {
		names[k.server], places[k.server] = append(names[k.server], k.key), append(places[k.server], i)
	}
	traces := make([]trace, len(keys))
	for server := range h.servers {
		for i, t := range h.ask(server, names[server]) {
			traces[places[server][i]] = t
		}
	}
	return traces
}

// unasked returns a note if a server could not be asked.
func (h *holders) unasked() []string {
	i := slices.IndexFunc(h.failures, func(err error) bool { return err != nil })
	if i < 0 {
		return nil
	}
	return []string{fmt.Sprintf("Not every server could be asked about single keys, so leftover copies and a missing server may have gone unseen: %s: %v.", h.servers[i].Addr, h.failures[i])}
}
