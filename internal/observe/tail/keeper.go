// Package tail gathers the requests of several proxies for proxyctl tail. The reader
// keeps a tail alive by asking, and carries its place in a Cursor. So no proxy works for
// a reader that has gone or stalled, and a tail depends on no one leader or connection.
// Whatever matches and does not reach the reader is counted, or else marked as a gap.
//
//	sample, err := keeper.Take(order) // on each proxy
//	tailed := cursor.Advance(parts)   // on the one that was asked
package tail

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"ringproxy/proxy/stats"
)

const (
	// maxTails is how many tails one proxy serves.
	maxTails = 8
	// lease is how long a tail outlives its last Take.
	lease = 5 * time.Second
)

// ErrBusy refuses one tail too many.
var ErrBusy = fmt.Errorf("it already serves %d tails; end one, or wait %v for any whose reader has gone", maxTails, lease)

// Source starts to gather the requests that match, as Proxy.Tail does.
type Source func(stats.Filter) (take func() stats.Tailed, stop func())

// Order asks one proxy for its part. Like Sample, it travels between proxies as JSON.
type Order struct {
	Tail   uint64       `json:"tail"`
	Filter stats.Filter `json:"filter"`
	// Most is how many requests the answer has room for.
	Most int  `json:"most"`
	Stop bool `json:"stop"`
}

// Sample is what one proxy has gathered since it was last asked.
type Sample struct {
	Requests []stats.Request `json:"requests"`
	Place
}

// Place is how far one proxy has got. Since it is a total, the next one makes up for a Sample that was lost.
type Place struct {
	// Run is new each time that the proxy starts the tail.
	Run uint64 `json:"run"`
	// Matched counts all the requests of the run, dropped ones included.
	Matched uint64 `json:"matched"`
}

// Keeper holds the tails of one proxy. It is safe for concurrent use.
type Keeper struct {
	source Source

	mu   sync.Mutex
	runs map[string]*run
}

type run struct {
	Place
	take   func() stats.Tailed
	stop   func()
	expiry *time.Timer
}

// NewKeeper returns a Keeper with no tails.
func NewKeeper(source Source) *Keeper { return &Keeper{source: source, runs: map[string]*run{}} }

// Take starts or renews a tail, and returns what it has gathered.
func (k *Keeper) Take(o Order) (Sample, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	name := fmt.Sprintf("%d %#v", o.Tail, o.Filter) // another filter is another run
	r := k.runs[name]
	if r == nil {
		if len(k.runs) == maxTails {
			return Sample{}, ErrBusy
		}
		r = &run{Place: Place{Run: rand.Uint64()}}
		r.take, r.stop = k.source(o.Filter)
		r.expiry = time.AfterFunc(lease, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.end(name, r)
		})
		k.runs[name] = r
	}
	r.expiry.Reset(lease)
	taken := r.take()
	r.Matched += uint64(len(taken.Requests)) + taken.Dropped
	if o.Stop {
		k.end(name, r)
	}
	return Sample{taken.Requests[:min(len(taken.Requests), o.Most)], r.Place}, nil
}

// end does nothing to a run that has ended. k.mu must be held.
func (k *Keeper) end(name string, r *run) {
	if k.runs[name] == r {
		delete(k.runs, name)
		r.expiry.Stop()
		r.stop()
	}
}
