package proxy

import (
	"container/list"
	"sync"
	"time"

	"ringproxy/proxy/stats"
	"ringproxy/router"
)

const (
	// burstTime is for how long an idle user saves up its rate.
	burstTime = 100 * time.Millisecond
	// rateTick is the least time between two rounds of a line. Short rounds keep a held user's
	// requests from coming in lumps, which other clients would wait behind.
	rateTick = time.Millisecond
)

// bucket holds one user of a pool to its rate, on all workers together. A request takes a
// token. Clients that find none wait in a line, which gets equal shares in each round.
type bucket struct {
	mu     sync.Mutex
	rate   int     // 0 once the user has none
	tokens float64 // below 0 while the user is in debt
	filled instant
	line   list.List // of *rateWait
	timer  *time.Timer
	held   time.Duration // the sum of the waits that have ended
}

// rateWait is a client's place in a bucket's line.
type rateWait struct {
	// grant is called, on any goroutine, with the tokens that end the wait.
	grant func(tokens int)
	since instant
	place *list.Element // nil unless it is in the line
}

// nextBuckets returns a bucket for each user with a rate, carried over from the previous table's.
func nextBuckets(previous map[string]*bucket, routes *router.Routes) (buckets map[string]*bucket) {
	for _, account := range routes.Accounts {
		if account.Rate == 0 {
			continue
		}
		if buckets == nil {
			buckets = make(map[string]*bucket)
		}
		if buckets[account.Name] = previous[account.Name]; buckets[account.Name] == nil {
			buckets[account.Name] = new(bucket)
		}
		buckets[account.Name].setRate(account.Rate)
	}
	for name, b := range previous {
		if buckets[name] == nil {
			b.setRate(0)
		}
	}
	return buckets
}

func (b *bucket) setRate(rate int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if rate == b.rate {
		return
	}
	b.fill(clock())
	isNew := b.rate == 0
	if b.rate = rate; isNew || b.tokens > b.burst() {
		b.tokens = b.burst()
	}
	b.schedule()
}

func (b *bucket) burst() float64 { return max(float64(b.rate)*burstTime.Seconds(), 1) }

func (b *bucket) fill(now instant) {
	if now > b.filled { // each worker has its own reading of the clock
		b.add((now - b.filled).Seconds() * float64(b.rate))
		b.filled = now
	}
}

// add keeps the bucket to its burst. With a line it holds one more, so that a round which
// comes late loses nothing of a low rate.
func (b *bucket) add(tokens float64) {
	b.tokens = min(b.tokens+tokens, b.burst()+float64(min(b.line.Len(), 1)))
}

// take returns some tokens, or none if the client must wait.
func (b *bucket) take(now instant) int {
	const spareShares = 4 // what is left serves other workers until the unused tokens are back
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rate == 0 {
		return longestRun
	}
	if b.fill(now); b.line.Len() > 0 || b.tokens < 1 {
		return 0
	}
	n := int(min(max(b.tokens/spareShares, 1), longestRun))
	b.tokens -= float64(n)
	return n
}

// lend gives a token that the bucket does not have.
func (b *bucket) lend() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tokens--
}

// giveBack takes tokens that were not used.
func (b *bucket) giveBack(tokens int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	starved := b.tokens < 1
	if b.add(float64(tokens)); starved {
		b.schedule()
	}
}

func (b *bucket) join(w *rateWait) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w.since, w.place = clock(), b.line.PushBack(w); b.line.Len() == 1 {
		b.schedule()
	}
}

// leave ends a wait early. Its grant may be on its way all the same.
func (b *bucket) leave(w *rateWait) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w.place != nil {
		b.endWait(w, clock())
	}
}

func (b *bucket) endWait(w *rateWait, now instant) {
	b.line.Remove(w.place)
	w.place, b.held = nil, b.held+now-w.since
}

// schedule has the line served when there is next a token.
func (b *bucket) schedule() {
	if b.line.Len() == 0 {
		return
	}
	wait := rateTick
	if b.fill(clock()); b.rate > 0 && b.tokens < 1 {
		wait = max(wait, time.Duration((1-b.tokens)/float64(b.rate)*float64(time.Second)))
	}
	if b.timer == nil {
		b.timer = time.AfterFunc(wait, b.serve)
	} else {
		b.timer.Reset(wait)
	}
}

// serve is one round of the line.
func (b *bucket) serve() {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := clock()
	for b.fill(now); b.line.Len() > 0 && (b.tokens >= 1 || b.rate == 0); {
		w, share := b.line.Front().Value.(*rateWait), int(min(max(b.tokens/float64(b.line.Len()), 1), widestWindow))
		b.tokens -= float64(share)
		b.endWait(w, now)
		w.grant(share)
	}
	b.schedule()
}

// rates returns the figures of the users that have a rate, in the pool's order.
func (t *poolTable) rates() []stats.Rate {
	figures := make([]stats.Rate, 0, len(t.buckets))
	for _, account := range t.routes.Accounts {
		if b := t.buckets[account.Name]; b != nil {
			b.mu.Lock()
			figures = append(figures, stats.Rate{User: account.Name, Rate: account.Rate, Waiting: b.line.Len(), Held: b.held})
			b.mu.Unlock()
		}
	}
	return figures
}
