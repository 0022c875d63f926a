package move

// A stray is a key on a server that does not own it. As it may be the only copy,
// and one that a script is using, a move goes on only if the record explains it or
// an operator has said what to do. One that the new placement gives to that very
// server is in the move's way, and cannot be kept: the switch would serve it, the
// copy overwrite it, and the sweep after an abort delete it.

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// A refusal names mostSamples keys for each of mostStrayServers.
const (
	mostSamples      = 3
	mostStrayServers = 10
)

// standing is what a key on a server is to a move.
type standing int

const (
	// harmless: the server owns it, or it is to be kept.
	harmless standing = iota
	// explained: this move, an unfinished sweep or an ejection left it.
	explained
	// unexplained: nothing says where it is from.
	unexplained
)

// strayFinder sorts the keys of servers. It is safe for concurrent use.
type strayFinder struct {
	fleet *fleet
	// copied means that an earlier attempt at this move may have made copies.
	copied bool
	// keeps means that the strays which are not in the way stay.
	keeps bool
	kept  atomic.Int64
	owed  map[string][]owedSweep // by address

	mu    sync.Mutex
	found map[string]*router.Strays // the unexplained, by address
}

// owedSweep is one server's part of a router.Unswept.
type owedSweep struct {
	router.Unswept
	locator *router.Locator
	name    string // the server's, in that placement
}

// newStrayFinder needs a reading of each server. An operator who asks for the strays
// is shown every one, so the record explains none then.
func newStrayFinder(f *fleet, owed []router.Unswept, copied bool) (*strayFinder, error) {
	if f.options.StraysOnly {
		owed = nil
	}
	latest := f.progress.readings()
	s := &strayFinder{fleet: f, copied: copied, owed: map[string][]owedSweep{}, found: map[string]*router.Strays{}}
	// Once the operator's choice has been carried out, newer strays do not undo the move.
	s.keeps = f.options.Strays == router.KeepStrays || f.options.Strays != "" && copied
	for _, u := range owed {
		locator, err := router.NewLocator(u.Placement)
		if err != nil {
			return nil, fmt.Errorf("the placement of an unfinished sweep: %w", err)
		}
		for _, node := range f.pool.Nodes {
			if name, listed := u.Nodes[node.Name]; listed && (u.Runs == nil || slices.Contains(u.Runs, latest[node.Addr].Run())) {
				s.owed[node.Addr] = append(s.owed[node.Addr], owedSweep{u, locator, name})
			}
		}
	}
	return s, nil
}

// afterClean returns a finder for the listing that copies.
func (s *strayFinder) afterClean() *strayFinder {
	return &strayFinder{fleet: s.fleet, copied: true, keeps: s.fleet.options.Strays != "", owed: s.owed, found: map[string]*router.Strays{}}
}

// sift returns the moving keys of a giver's batch, by receiver, and counts its
// strays. It also reports whether any have been found so far.
func (s *strayFinder) sift(giver string, batch keyspace.Batch) (moving map[string][][]byte, found bool) {
	var strays [][]byte
	moving = map[string][][]byte{}
	for _, key := range batch.Keys {
		if s.fleet.home(key) != giver {
			if s.judge(giver, batch.Database, key) == unexplained {
				strays = append(strays, key)
			}
		} else if to := s.fleet.away(key).Addr; to != giver {
			moving[to] = append(moving[to], key)
		}
	}
	s.count(giver, batch.Database, strays)
	s.mu.Lock()
	defer s.mu.Unlock()
	return moving, len(s.found) > 0
}

// keptWarning has a line if any strays were kept.
func (s *strayFinder) keptWarning() []string {
	if kept := s.kept.Load(); kept > 0 {
		return []string{"strays stay where they are, even if the keys that they belong with move: " + countKeys(kept) + "; proxyctl strays lists those in the pool"}
	}
	return nil
}

// judge takes a new server's keys for the move's copies, which vetKeys checks.
func (s *strayFinder) judge(addr string, database int, key []byte) standing {
	f := s.fleet
	if f.home(key) == addr || f.server(key) == addr {
		return harmless
	}
	for _, owed := range s.owed[addr] {
		node := &owed.Placement.Nodes[owed.locator.Owner(key)]
		if (node.Name == owed.name || node.Ejected && f.standInDatabases[database]) && !slices.Contains(owed.Spared, database) {
			return explained
		}
	}
	switch inTheWay := f.away(key).Addr == addr; {
	case inTheWay && (s.copied || f.joining(addr)):
		return explained
	case !inTheWay && s.keeps:
		s.kept.Add(1)
		return harmless
	}
	return unexplained
}

// sort returns the keys of a server's batch that are not harmless.
func (s *strayFinder) sort(addr string, batch keyspace.Batch) map[standing][][]byte {
	sorted := map[standing][][]byte{}
	for _, key := range batch.Keys {
		if is := s.judge(addr, batch.Database, key); is != harmless {
			sorted[is] = append(sorted[is], key)
		}
	}
	return sorted
}

// count adds unexplained keys to those found.
func (s *strayFinder) count(addr string, database int, keys [][]byte) {
	if len(keys) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.found[addr]
	if found == nil {
		found = &router.Strays{Pool: s.fleet.pool.Name, Consent: router.Consent{Addr: addr, Identity: s.fleet.identities[addr], Keys: router.KeyCounts{}}}
		s.found[addr] = found
	}
	found.Keys[database] += int64(len(keys))
	for _, key := range keys[:min(len(keys), mostSamples-len(found.Samples))] {
		found.Samples = append(found.Samples, keyspace.Quote(key))
	}
}

// all returns what has been counted, in the order of the addresses.
func (s *strayFinder) all() (list []router.Strays) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, addr := range slices.Sorted(maps.Keys(s.found)) {
		list = append(list, *s.found[addr])
	}
	return list
}

// consents returns the operator's agreement for each server with unexplained
// strays, by address. It refuses the move unless all of them are covered.
func (s *strayFinder) consents(agreed []router.AgreedStrays) (map[string]router.Consent, error) {
	found, consents := s.all(), map[string]router.Consent{}
	for _, strays := range found {
		i := slices.IndexFunc(agreed, func(a router.AgreedStrays) bool { return a.Addr == strays.Addr })
		if i < 0 {
			return nil, refuseStrays(found, s.unagreed())
		}
		consent := router.Consent{Addr: agreed[i].Addr, Identity: agreed[i].Identity, Keys: agreed[i].Keys}
		if err := erase.CheckConsent(consent, erase.Contents{Addr: strays.Addr, Identity: strays.Identity, Keys: strays.Keys}); err != nil {
			return nil, refuseStrays(found, err)
		}
		consents[strays.Addr] = consent
	}
	return consents, nil
}

// unagreed says why strays stop a move that has no agreement for them.
func (s *strayFinder) unagreed() error {
	if s.fleet.options.Strays == router.KeepStrays {
		return errors.New("these cannot be kept: the new placement would serve them from where they are")
	}
	return errors.New("nobody has agreed to lose or rehome them")
}

func refuseStrays(found []router.Strays, why error) error {
	var lines []string
	for _, strays := range found[:min(len(found), mostStrayServers)] {
		lines = append(lines, strays.String())
	}
	if more := len(found) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and so do %d more servers, which --dry-run lists", more))
	}
	return refuse("it found strays, and stopped because %v\n%s\n%s", why, strings.Join(lines, "\n"), erase.StraysAdvice)
}
