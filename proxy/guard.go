package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"ringproxy/router"
)

// The fill guard lets one client at a time see a key's miss. That client has a
// claim: a reserved key on the same node, so every proxy sees it. Any write of
// the key ends the claim, and so does the proxy that made it, when its time is
// up. The other readers are parked, and one on each worker asks again for all.
//
// A client that has a claim never waits, so no two clients wait for each other.

const (
	guardPoll = 20 * time.Millisecond
	// claimSlack is added to a claim's life on the node, which matters only if
	// its proxy dies. memcached may expire a key up to a second early.
	claimSlack = 2 * time.Second
)

func claimKey(key []byte, database int) string {
	return fmt.Sprintf("%sfill:%d:%x", router.ReservedPrefix, database, xxhash.Sum64(key))
}

// guarded is the state of a request that has missed a guarded key.
type guarded struct {
	missing [][]byte // in this attempt
	key     []byte   // the least of those
	claim   string   // on that key
	won     bool     // so this attempt is the last
	waiting bool
	counted bool
}

// claims are those that one proxy has made in one pool.
type claims struct {
	mu     sync.Mutex
	byKey  map[string]*claim
	counts map[uint64]int // by client
}

type claim struct {
	client uint64
	timer  *time.Timer
}

func (c *claims) heldBy(client uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[client] > 0
}

// replace records the claim on a key, which may be nil, in place of any other.
// If only is set, it does nothing unless that is the other.
func (c *claims) replace(key string, only, with *claim) (replaced bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.byKey[key]
	if only != nil && old != only {
		return false
	}
	if old != nil {
		old.timer.Stop()
		delete(c.byKey, key)
		if c.counts[old.client]--; c.counts[old.client] == 0 {
			delete(c.counts, old.client)
		}
	}
	if with != nil {
		if c.byKey == nil {
			c.byKey, c.counts = make(map[string]*claim), make(map[uint64]int)
		}
		c.byKey[key] = with
		c.counts[with.client]++
	}
	return true
}

// guardSaw takes the outcome of one guarded key.
func (r *request) guardSaw(key []byte, missing bool) {
	s := r.client.home
	if missing {
		if r.guarded == nil {
			r.guarded = new(guarded)
		}
		r.guarded.missing = append(r.guarded.missing, key)
	} else if r.guarded != nil {
		delete(s.polled, claimKey(key, int(r.command.Mode.Database))) // the other waiters may go
	}
}

// guard decides whether the client may see the misses in a reply. It keeps the
// reply, and reports true, if that is not known yet.
func (r *request) guard(outcome reply) bool {
	g, c := r.guarded, r.client
	s, database := c.home, int(r.command.Mode.Database)
	isClaimed := func(key []byte) bool { return g.won && bytes.Equal(key, g.key) }
	if g.won && (c.leaving() || !slices.ContainsFunc(g.missing, isClaimed)) {
		s.endClaim(g.claim, g.key)
		g.won = false
	}
	if len(g.missing) == 0 || c.leaving() {
		return false
	}
	if g.won || s.pool.claims.heldBy(c.peer.id) {
		s.counts.FillLoads++
		for _, key := range g.missing {
			if !isClaimed(key) {
				s.sendClaim(&claimant{home: s, client: c.peer.id, key: bytes.Clone(key), name: claimKey(key, database)})
			}
		}
		return false
	}
	// Readers of the same keys, in any order, contend for the same claim.
	g.key = bytes.Clone(slices.MinFunc(g.missing, bytes.Compare))
	g.claim, r.reply = claimKey(g.key, database), c.worker.own(outcome)
	s.sendClaim(&claimant{home: s, client: c.peer.id, key: g.key, name: g.claim, request: r})
	return true
}

// leaving reports that the client will write nothing more, so it has no use for
// a claim.
func (c *client) leaving() bool { return c.closed || c.inputOver || c.finishing }

// claimant is the recipient of an attempt to claim a key.
type claimant struct {
	home    *workerPool
	client  uint64
	key     []byte
	name    string
	request *request // which waits for the outcome, if any
}

func (s *workerPool) sendClaim(c *claimant) {
	v := s.table
	life := v.routes.Rule(c.key).FillGuard + claimSlack
	l, err := v.link(v.routes.Owner(c.key), v.mode)
	if err != nil {
		c.replied(0, reply{err: err})
		return
	}
	frame, shape := s.pool.protocol.Claim(c.name, life)
	l.send(frame, &exchange{to: c, shape: shape, own: true})
}

func (c *claimant) replied(_ int32, outcome reply) {
	s, w := c.home, c.home.worker
	// A node that cannot keep a claim must not keep readers waiting.
	won := outcome.err != nil || !s.pool.protocol.Taken(outcome.bytes)
	w.drop(outcome)
	if won {
		mine := &claim{client: c.client}
		mine.timer = time.AfterFunc(s.env.Routes.Rule(c.key).FillGuard, func() {
			w.loop.Post(func() {
				if s.pool.claims.replace(c.name, mine, nil) {
					s.endClaim(c.name, c.key)
				}
			})
		})
		s.pool.claims.replace(c.name, nil, mine)
	}
	r := c.request
	if r == nil {
		return
	}
	// The winner reads once more: the claim may have been free because the key
	// had just been written.
	g := r.guarded
	g.won, g.waiting = won, !won
	if !won {
		s.polled[c.name] = w.now
		if !g.counted {
			s.counts.FillWaits++
		}
		g.counted = true
	}
	r.table, r.since = nil, w.now
	r.unpark()
}

// endClaim frees a key for the next client that misses it.
func (s *workerPool) endClaim(name string, key []byte) {
	s.pool.claims.replace(name, nil, nil)
	delete(s.polled, name)
	v := s.table
	if l, err := v.link(v.routes.Owner(key), v.mode); err == nil {
		frame, shape := s.pool.protocol.Release(name)
		l.send(frame, &exchange{to: (*ignored)(s.worker), shape: shape, own: true})
	}
}

// ignored is a worker as the recipient of replies that nobody needs.
type ignored worker

func (w *ignored) replied(_ int32, r reply) { (*worker)(w).drop(r) }

// keepsWaiting reports whether a parked reader should let another ask first.
func (r *request) keepsWaiting() bool {
	g, c := r.guarded, r.client
	if g == nil || !g.waiting {
		return false
	}
	s, now := c.home, c.worker.now
	if asked, known := s.polled[g.claim]; known && !c.leaving() && !s.pool.claims.heldBy(c.peer.id) {
		if now-asked < guardPoll {
			r.since = now
			return true
		}
		s.polled[g.claim] = now
	}
	g.waiting = false
	return false
}
