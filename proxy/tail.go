package proxy

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

const (
	// tailHolds is how many requests wait to be taken from a tail.
	tailHolds = 2 * stats.TailRate
	// tailPeriod is the time over which a tail keeps to its rate.
	tailPeriod = 250 * time.Millisecond
	perPeriod  = int64(stats.TailRate * tailPeriod / time.Second)
)

// tail gathers the requests that match a filter. Workers never wait for its reader: what
// does not fit is only counted.
type tail struct {
	stats.Filter
	// host and port are Client, if that is an address. The port may be 0.
	host netip.Addr
	port uint16

	// fullUntil is when a tail that has had its share of the period takes requests again.
	fullUntil atomic.Int64

	mu       sync.Mutex
	requests []stats.Request
	dropped  uint64
	period   instant
	taken    int64 // in that period
}

// tailFeed is one worker's way into a tail.
type tailFeed struct {
	*tail
	dropped uint64
}

// tailing is a request that matches a tail's filter, if it turns out slow enough.
type tailing struct {
	feed       *tailFeed
	verb       wire.Verb
	key        []byte // nil if it has none
	keys, size int
	began      instant
}

// Tail gathers the requests that match, until stop. take returns what has come since the last call.
func (p *Proxy) Tail(f stats.Filter) (take func() stats.Tailed, stop func()) {
	t := &tail{Filter: f}
	if addr, err := netip.ParseAddrPort(f.Client); err == nil {
		t.host, t.port = addr.Addr().Unmap(), addr.Port()
	} else if host, err := netip.ParseAddr(f.Client); err == nil {
		t.host = host.Unmap()
	}
	feeds := make([]*tailFeed, len(p.workers))
	for i, w := range p.workers {
		feeds[i] = &tailFeed{tail: t}
		w.call(func() { w.tails = append(w.tails, feeds[i]) })
	}
	take = func() (tailed stats.Tailed) {
		for i, w := range p.workers {
			w.call(func() { tailed.Dropped, feeds[i].dropped = tailed.Dropped+feeds[i].dropped, 0 })
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		tailed.Requests, tailed.Dropped = t.requests, tailed.Dropped+t.dropped
		t.requests, t.dropped = nil, 0
		return tailed
	}
	return take, func() {
		for i, w := range p.workers {
			w.call(func() { w.tails = slices.DeleteFunc(w.tails, func(f *tailFeed) bool { return f == feeds[i] }) })
		}
	}
}

// settlesTails spares a run of n requests from being matched one by one, if it can. That is so
// when each tail either wants none of them, or would drop them all.
func (c *client) settlesTails(n int, took time.Duration) bool {
	w := c.worker
	wants := func(feed *tailFeed) bool { return took >= feed.Slower && feed.wantsClient(c) }
	for _, feed := range w.tails {
		if wants(feed) && (len(feed.Commands) > 0 || len(feed.Prefix) > 0 || feed.Node != "" || !feed.full(w.now)) {
			return false
		}
	}
	for _, feed := range w.tails {
		if wants(feed) {
			feed.dropped += uint64(n)
		}
	}
	return true
}

func (t *tail) full(now instant) bool { return int64(now) < t.fullUntil.Load() }

// beginTails returns, in the worker's scratch space, the tails that a request matches. keys
// are at least some of those that it has so many of.
func (c *client) beginTails(verb wire.Verb, keys [][]byte, count, size int, began instant) []tailing {
	w := c.worker
	w.tailings = w.tailings[:0]
	for _, feed := range w.tails {
		if !feed.wantsClient(c) || !feed.wantsVerb(verb) {
			continue
		}
		t := tailing{feed: feed, verb: verb, keys: count, size: size, began: began}
		if i := slices.IndexFunc(keys, func(key []byte) bool { return feed.wantsKey(c.home, key) }); i >= 0 {
			t.key = keys[i]
		} else if len(feed.Prefix) > 0 || feed.Node != "" {
			continue
		}
		w.tailings = append(w.tailings, t)
	}
	return w.tailings
}

// beginMentionedTails is beginTails for a task or an answer. The keys in its result are copies.
func (c *client) beginMentionedTails(command *wire.Command, size int) []tailing {
	var keys [][]byte
	for _, m := range command.Mentions {
		if m.Key != nil {
			keys = append(keys, m.Key)
		}
	}
	tailings := c.beginTails(command.Verb, keys, command.KeyCount, size, c.worker.now)
	for i := range tailings {
		tailings[i].key = bytes.Clone(tailings[i].key)
	}
	return tailings
}

func (t *tail) wantsClient(c *client) bool {
	addr := c.peer.addr
	switch {
	case t.Pool != "" && t.Pool != c.home.pool.name, addr == ownAddr:
		return false
	case t.Client == "":
		return true
	case t.host.IsValid():
		return t.host == addr.Addr() && (t.port == 0 || t.port == addr.Port())
	}
	return t.Client == c.sender().name || !addr.IsValid() && strings.TrimSuffix(t.Client, ":0") == unixHost
}

func (t *tail) wantsVerb(verb wire.Verb) bool {
	if len(t.Commands) == 0 {
		return true
	}
	name := verb.String()
	parent, _, _ := strings.Cut(name, "|")
	return slices.Contains(t.Commands, name) || slices.Contains(t.Commands, parent)
}

func (t *tail) wantsKey(h *workerPool, key []byte) bool {
	return bytes.HasPrefix(key, t.Prefix) && (t.Node == "" || t.Node == h.ownerName(key))
}

// endTails gives the tails a request that has been answered.
func (c *client) endTails(tailings []tailing, took time.Duration, replySize int, outcome string) {
	now := c.worker.now
	for i := range tailings {
		switch t := &tailings[i]; {
		case took < t.feed.Slower:
		case t.feed.full(now):
			t.feed.dropped++
		default:
			r := stats.Request{
				At: clockStart.Add(t.began), Duration: took, Pool: c.home.pool.name, Sender: c.sender().shown(),
				Command: t.verb.String(), Keys: t.keys, RequestBytes: t.size, ReplyBytes: replySize, Outcome: outcome,
			}
			if t.key != nil {
				r.Key, r.Node = stats.ShowKey(t.key), c.home.ownerName(t.key)
			}
			t.feed.add(now, &r)
		}
	}
	clear(tailings)
}

func (t *tail) add(now instant, r *stats.Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if period := now.Truncate(tailPeriod); period > t.period {
		t.period, t.taken = period, 0
	}
	if t.taken++; t.taken >= perPeriod {
		t.fullUntil.Store(int64(t.period + tailPeriod))
	}
	if t.taken > perPeriod || len(t.requests) == tailHolds {
		t.dropped++
		return
	}
	t.requests = append(t.requests, *r)
}

// outcomeOf returns a stats.Request's Outcome.
func outcomeOf(f failure, r *reply) string {
	switch {
	case f.cause != "":
		return string(f.cause)
	case r.found:
		return "hit"
	case r.missing:
		return "miss"
	}
	return "ok"
}
