package proxy

import (
	"time"

	"ringproxy/proxy/internal/redis"
	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/wire"
)

const (
	// directHops is how many redirects are followed without a pause: a MOVED
	// and then an ASK are usual, and more mean that the nodes disagree.
	directHops = 2
	// The pauses of a request that no node will take yet.
	firstPause, longestPause = time.Millisecond, 50 * time.Millisecond
)

const errUnsettled unavailable = "the Redis Cluster did not settle on a node for the key in time"

// follower takes requests that a Redis Cluster has turned away to the nodes
// that will run them. It blocks, so it is not for a worker's goroutine. All the
// requests of one follower share one timeout for their pauses.
type follower struct {
	home     *workerPool
	start    instant
	patience time.Duration
	// unsure says that a request may have reached a node despite its error.
	unsure bool
}

func newFollower(s *workerPool) *follower {
	return &follower{home: s, start: clock(), patience: s.pool.current.Load().routes.Pool.WaitLimit()}
}

// followRedirects replaces each result of a Send that is a redirect.
func (p *permit) followRedirects(requests []wire.Request, results []wire.Result) {
	f := newFollower(p.home)
	for i, request := range requests {
		results[i] = f.follow(request, p.access.Write, results[i])
	}
	p.unsure = p.unsure || f.unsure
}

// follow returns the outcome of a request, given what its first node said. It
// goes only to servers that the cluster lists, and so waits for a new one to
// be discovered.
func (f *follower) follow(request wire.Request, write bool, result wire.Result) wire.Result {
	pool, owner := f.home.pool, result.Server
	for hops, pause := 1, firstPause; ; hops++ {
		redirect := cluster.Redirected(result.Reply)
		target := owner
		switch redirect.Kind {
		case cluster.None:
			return result
		case cluster.Moved:
			owner = redirect.Target(result.Server)
			target = owner
		case cluster.Ask:
			target = redirect.Target(result.Server)
		case cluster.TryAgain:
			if clock()-f.start >= f.patience/2 {
				if frames, merge := redis.KeyByKey(request.Frame); frames != nil {
					return f.sendEach(owner, request, write, frames, merge)
				}
			}
		}
		known := pool.current.Load().servers[target] != nil
		if !known || redirect.Kind == cluster.Moved || redirect.Kind == cluster.Down {
			pool.cluster.stale.Store(true)
		}
		if stuck := redirect.Kind == cluster.TryAgain || redirect.Kind == cluster.Down; stuck || !known || hops > directHops {
			if late := clock()-f.start >= f.patience; late && stuck {
				return result
			} else if late {
				return wire.Result{Err: errUnsettled} // a redirect means nothing to a plain client
			}
			time.Sleep(pause)
			pause = min(2*pause, longestPause)
		}
		if known {
			result = f.send(target, request, write, redirect.Kind == cluster.Ask)
		}
	}
}

// sendEach carries out a request one key at a time, which a slot allows in the
// middle of its migration.
func (f *follower) sendEach(owner string, request wire.Request, write bool, frames [][]byte, merge func([]wire.Result) []byte) wire.Result {
	results := make([]wire.Result, len(frames))
	for i := range frames {
		request.Frame = frames[i]
		if results[i] = f.follow(request, write, f.send(owner, request, write, false)); results[i].Err != nil {
			return results[i]
		}
	}
	return wire.Result{Reply: merge(results), Server: owner}
}

// send makes one exchange on the shared link to a server.
func (f *follower) send(addr string, request wire.Request, write, asking bool) wire.Result {
	w, to := f.home.worker, f.home.pool.current.Load().servers[addr]
	if to == nil {
		return wire.Result{Err: errOutdated}
	} else if err := to.vetFrame(request.Frame); err != nil {
		return wire.Result{Err: err}
	} else if failure := to.refusal(); failure != nil {
		return wire.Result{Err: failure}
	}
	if asking {
		request.Frame, request.ExtraReplies = cluster.Asking(request.Frame), request.ExtraReplies+1
	}
	b := &batch{results: []wire.Result{{Server: addr}}, remaining: 1, done: make(chan struct{})}
	if !w.loop.Post(func() {
		w.link(f.home, to, request.Mode).send(request.Frame, &exchange{to: b, extra: int32(request.ExtraReplies), shape: request.Shape, write: write})
	}) {
		return wire.Result{Err: unavailable(errStopping.Error())}
	}
	<-b.done
	if f.unsure = f.unsure || b.unsure; asking {
		b.results[0].Reply = cluster.AfterAsking(b.results[0].Reply)
	}
	return b.results[0]
}
