package redis

// A lone Redis has made a subscription by the time that it reads a later PUBLISH. Here the
// two take different connections, and the subscriber's may yet have to be opened. So a
// PUBLISH waits for the changes of subscription that this proxy has read before it, if
// they may concern its channel.

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/redis/internal/command"
)

const (
	// publishDelay is for how long a change keeps messages back. A frozen node makes it
	// take far longer, and must not stop the channels of the others.
	publishDelay = 250 * time.Millisecond
	// A change of more than mostAudiences names counts as one of every channel.
	mostAudiences = 1024
	// longestStem is how much of a pattern's start tells its channels from others.
	longestStem = 32
)

// channelSet is one channel or shard channel, or all that start with a stem.
type channelSet struct {
	name string
	stem bool
}

// foresight is what is known of the run that waits behind a running one. Only the worker uses it.
type foresight struct {
	// active says that the session's task is a run.
	active bool
	// seen is how many bytes of the input are listed, and ends unlists them.
	seen int
	ends []func()
}

// Foresee is for wire.Foreseer.
func (s *session) Foresee(in []byte) {
	f := &s.foresight
	var changes []subscriptionChange
	for f.active {
		spec, args, size := s.peekSubscription(in[f.seen:], longestRun-f.seen)
		if spec == nil {
			break
		} else if f.seen += size; len(args) > 1 { // what one without names leaves is the task's to know
			changes = append(changes, changeOf(spec, args))
		}
	}
	if changes != nil {
		f.ends = append(f.ends, s.state.subscribing.begin(s.subscriber.audiences(changes)))
	}
}

// audiences returns the channels whose receivers some changes concern, and perhaps more.
func (sub *subscriber) audiences(changes []subscriptionChange) (sets []channelSet) {
	for _, change := range changes {
		names := slices.Values(change.names)
		if len(change.names) == 0 {
			names = maps.Keys(sub.names[change.topic])
		}
		for name := range names {
			if len(sets) == mostAudiences {
				return []channelSet{{stem: true}}
			} else if change.topic == patterns {
				name = name[:min(len(name), longestStem)]
				name = name[:strings.IndexAny(name+"*", `*?[\`)]
			}
			sets = append(sets, channelSet{name, change.topic == patterns})
		}
	}
	return sets
}

// changesUnderWay lists a pool's changes of subscription, each as a channel that is closed
// at its end.
type changesUnderWay struct {
	count atomic.Int32
	mu    sync.Mutex
	bySet map[channelSet]map[chan struct{}]bool
}

// begin lists a change until end is called, or for publishDelay.
func (u *changesUnderWay) begin(sets []channelSet) (end func()) {
	over := make(chan struct{})
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.count.Add(1) == 1 {
		u.bySet = map[channelSet]map[chan struct{}]bool{}
	}
	for _, set := range sets {
		if u.bySet[set] == nil {
			u.bySet[set] = map[chan struct{}]bool{}
		}
		u.bySet[set][over] = true
	}
	unlist := sync.OnceFunc(func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		for _, set := range sets {
			if delete(u.bySet[set], over); len(u.bySet[set]) == 0 {
				delete(u.bySet, set)
			}
		}
		if u.count.Add(-1) == 0 {
			u.bySet = nil
		}
		close(over)
	})
	limit := time.AfterFunc(publishDelay, unlist)
	return func() {
		limit.Stop()
		unlist()
	}
}

// mayDelay is a quick test, which is true at least whenever delays is.
func (u *changesUnderWay) mayDelay(spec *command.Spec) bool {
	return (spec.Name == "publish" || spec.Name == "spublish") && u.count.Load() > 0
}

// ahead yields the changes that a request must follow, under the lock.
func (u *changesUnderWay) ahead(r request, yield func(changes map[chan struct{}]bool)) {
	if !u.mayDelay(r.spec) {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	channel := r.args[1]
	yield(u.bySet[channelSet{name: string(channel)}])
	for n := range min(len(channel), longestStem) + 1 {
		yield(u.bySet[channelSet{string(channel[:n]), true}])
	}
}

// delays reports whether a request must go by way of await.
func (u *changesUnderWay) delays(r request) (found bool) {
	u.ahead(r, func(changes map[chan struct{}]bool) { found = found || len(changes) > 0 })
	return found
}

// await waits for the changes that the requests must follow, and not for later ones.
func (u *changesUnderWay) await(ctx context.Context, requests []request) {
	earlier := map[chan struct{}]bool{}
	for _, r := range requests {
		u.ahead(r, func(changes map[chan struct{}]bool) { maps.Copy(earlier, changes) })
	}
	for over := range earlier {
		select {
		case <-over:
		case <-ctx.Done():
		}
	}
}
