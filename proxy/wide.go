package proxy

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// wordCost is about what a split request or a task holds for each key or
	// argument, which can be twenty times its bytes.
	wordCost = 128
	// lastingAfter is how long a wide request waits for those under way, if none as
	// wide has its turn meanwhile. A blocking command, for one, may never end.
	lastingAfter = 5 * time.Second
)

// wideRequests counts the words of requests that have more than keptKeys. These
// take turns at a quarter of total_buffer, and never have more than the whole.
type wideRequests struct {
	words atomic.Int64 // of the requests under way

	wideMu  sync.Mutex
	parsing int // words that workers are about to add
	lasting int // words that are not worth waiting for
	// refused is the width of a request that has been waiting since refusedAt, or 0.
	refused   int
	refusedAt instant
}

// parseInTurn is parse, unless in starts with a wide request that must wait for
// others to end.
func (c *client) parseInTurn(in []byte) (used int) {
	if len(in) <= 2*keptKeys { // a word and its separator take two bytes
		return c.parse(in)
	}
	words := c.heldWords
	if words == 0 {
		_, words = c.forecast(in)
	}
	if words <= keptKeys {
		return c.parse(in)
	}
	w := c.worker
	if !c.mayParse() || !w.proxy.beginWide(words, w.limits.TotalBuffer/4/wordCost, w.now) {
		c.heldWords = words
		c.wait()
		return 0
	}
	defer w.proxy.endWide(words)
	c.heldWords = 0
	return c.parse(in)
}

// beginWide reports whether a request of so many words may be parsed now. If so,
// endWide must follow the parsing.
func (r *wideRequests) beginWide(words, limit int, now instant) bool {
	r.wideMu.Lock()
	defer r.wideMu.Unlock()
	underWay := int(r.words.Load())
	r.lasting = min(r.lasting, underWay)
	if r.refused > 0 && now-r.refusedAt >= lastingAfter {
		r.lasting, r.refused = underWay, 0
	}
	if ahead := underWay - r.lasting + r.parsing; ahead > 0 && ahead+words > limit {
		if r.refused == 0 {
			r.refused, r.refusedAt = words, now
		}
		return false
	}
	if words >= r.refused {
		r.refused = 0
	}
	r.parsing += words
	return true
}

func (r *wideRequests) endWide(words int) {
	r.wideMu.Lock()
	defer r.wideMu.Unlock()
	r.parsing -= words
}

// reserveWords counts in a request of more than keptKeys words, or closes the
// client. There is always room for one. Such requests outlast their clients, so
// closing one later would free nothing.
func (c *client) reserveWords(words int) bool {
	w := c.worker
	if all := int(w.proxy.words.Add(int64(words))); all > words && all*wordCost > w.limits.TotalBuffer {
		w.releaseWords(words)
		c.expel("total_buffer", w.limits.TotalBuffer)
		return false
	}
	return true
}

// releaseWords counts a request out. Any goroutine may call it.
func (w *worker) releaseWords(words int) {
	if words > keptKeys {
		w.proxy.words.Add(int64(-words))
	}
}
