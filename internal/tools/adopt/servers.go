package adopt

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"slices"
	"sync"

	"ringproxy/internal/keyspace"
)

const (
	readsAtOnce = 4
	// leastKeys, and leastKeysEach on every server, are too many for any of the
	// placements to fit by chance. Keys under one hash tag count as one.
	leastKeys, leastKeysEach = 200, 10
	// Two servers are copies if this share of each one's keys are on the other too. A
	// server that has joined may have only keys that an older one still has.
	copyShare = 0.9
)

// server is a Server and what was read from it.
type server struct {
	Server
	keyspace.Sample
	// ip is what the host in Addr resolves to, if it has one.
	ip string
	// probe asks it about keys. It is nil for a server that cannot be asked.
	probe func(keys [][]byte) ([]trace, error)
}

func readServers(ctx context.Context, r *Request) ([]server, error) {
	servers, errs := make([]server, len(r.Servers)), make([]error, len(r.Servers))
	turns := make(chan struct{}, readsAtOnce)
	var reading sync.WaitGroup
	for i, given := range r.Servers {
		turns <- struct{}{}
		reading.Go(func() {
			defer func() { <-turns }()
			s := &servers[i]
			s.Server = given
			s.probe = func(keys [][]byte) ([]trace, error) { return probe(ctx, &r.Pool, given.Addr, keys) }
			if s.Sample, errs[i] = keyspace.TakeSample(ctx, &r.Pool, s.Addr, r.Sample/len(servers)); errs[i] == nil {
				s.ip = resolve(ctx, s.Addr)
			}
		})
	}
	reading.Wait()
	return servers, errors.Join(errs...)
}

// resolve returns the address of a server's host, and prefers IPv4 as Java does.
func resolve(ctx context.Context, addr string) string {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return ""
	}
	ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", host) // without them, fewer names are tried
	if len(ips) == 0 {
		return ""
	}
	return ips[max(slices.IndexFunc(ips, func(ip net.IP) bool { return ip.To4() != nil }), 0)].String()
}

// vet returns the reasons why these servers cannot show a placement, if there are any.
func vet(servers []server) (reasons []string) {
	for i, s := range servers {
		same := slices.IndexFunc(servers[:i], func(other server) bool { return s.Process != "" && other.Process == s.Process })
		switch {
		case same >= 0:
			reasons = append(reasons, fmt.Sprintf("%s and %s are one server; list it once", servers[same].Addr, s.Addr))
		case s.Replica:
			reasons = append(reasons, fmt.Sprintf("%s is a replica; list only primaries, and add their replicas to the file afterwards", s.Addr))
		case len(s.Keys) == 0 && len(servers) > 1:
			reasons = append(reasons, fmt.Sprintf("%s has no keys, so nothing shows which would be its own; "+
				"wait until the clients have filled it, or leave it out if they never write to it", s.Addr))
		}
	}
	if reasons != nil || len(servers) == 1 {
		return reasons
	}
	if reason := tooFew(servers, func(s int) int { return len(servers[s].Keys) }, "keys"); reason != "" {
		return []string{reason}
	}
	return copies(servers)
}

// tooFew says why the servers have too few of something to tell placements apart, or nothing.
func tooFew(servers []server, count func(server int) int, what string) string {
	total := 0
	for i, s := range servers {
		if count(i) < leastKeysEach {
			return fmt.Sprintf("%s has too few %s to show a placement: %d, where each server needs %d; try again when it has more", s.Addr, what, count(i), leastKeysEach)
		}
		total += count(i)
	}
	if total < leastKeys {
		return fmt.Sprintf("there are too few %s to show a placement: %d, where %d are needed; try again when there are more", what, total, leastKeys)
	}
	return ""
}

// copies finds servers with the same keys. Nothing else that only reads can tell
// that two addresses are one memcached.
func copies(servers []server) (reasons []string) {
	seed, firstHolder := maphash.MakeSeed(), map[uint64]int{}
	for i, s := range servers {
		shared := make([]int, i+1)
		for _, key := range s.Keys {
			hash := maphash.Bytes(seed, key)
			if other, held := firstHolder[hash]; held {
				shared[other]++
			} else {
				firstHolder[hash] = i
			}
		}
		for j, other := range servers[:i] {
			if float64(shared[j]) >= copyShare*float64(max(len(s.Keys), len(other.Keys))) {
				reasons = append(reasons, fmt.Sprintf("%s and %s have the same keys, so they are one server or one is a copy; list only one of them", other.Addr, s.Addr))
			}
		}
	}
	return reasons
}
