package redis

import (
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"ringproxy/router"
)

// expiries lets a subscriber hear once of a key that expires around a switch. Both
// of its servers then report that, each when it happens to notice, so the owner's
// word alone will not do: the copy can go before the switch and the original after
// it, or the other way round.
type expiries struct {
	mu sync.Mutex
	// newer and older have the reports that wait for their twin, by the hash of the
	// message, which is the same from both servers.
	newer, older map[uint64]expiry
	latest       time.Time
}

// expiry is one server's report.
type expiry struct {
	addr      string
	at        time.Time
	delivered bool
}

const (
	// expiriesKept is the size of each map.
	expiriesKept = 4096
	// twinWait is how long after a delivered report its twin is expected. One that
	// comes later may be about a new value of the key.
	twinWait = 2 * time.Second
)

// counts reports whether to deliver an "expired" from the server at addr, which
// owned the key at the time or did not.
func (e *expiries) counts(routes *router.Routes, addr string, n notification, owned bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if routes.Moving(n.Key) {
		// Before the hold, the move deletes the copy of a key that has expired.
		if id := xxhash.Sum64(n.frame); !e.take(id, addr).exists() && (!owned || routes.Pool.Move.Hold) {
			e.keep(id, expiry{addr, time.Now(), owned})
		}
		return owned
	}
	if e.newer == nil {
		return owned
	}
	if routes.Pool.Move == nil && !routes.Pool.LastMove.Running() && time.Since(e.latest) > twinWait {
		e.newer, e.older = nil, nil
	}
	twin := e.take(xxhash.Sum64(n.frame), addr)
	switch {
	case !twin.exists():
		return owned
	case twin.delivered:
		return owned && time.Since(twin.at) > twinWait
	}
	return true
}

func (x expiry) exists() bool { return x.addr != "" }

// take returns and forgets the report of a server other than that at addr.
func (e *expiries) take(id uint64, addr string) expiry {
	for _, reports := range []map[uint64]expiry{e.newer, e.older} {
		if twin, found := reports[id]; found && twin.addr != addr {
			delete(reports, id)
			return twin
		}
	}
	return expiry{}
}

func (e *expiries) keep(id uint64, x expiry) {
	if e.newer == nil || len(e.newer) == expiriesKept {
		e.newer, e.older = map[uint64]expiry{}, e.newer
	}
	e.newer[id], e.latest = x, x.at
}
