package redis

import (
	"context"
	"slices"
	"time"

	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
)

// The shared links of a redis-cluster pool follow redirects by themselves. This
// file has what a session must still do differently there.

func clustered(routes *router.Routes) bool { return routes.Pool.Protocol == router.RedisCluster }

// place is the widest set of keys that one command or transaction may touch: a
// node, or in a Redis Cluster one of its slots.
type place struct {
	node int
	slot int // from 1, or 0 for the whole node
}

func placeOf(routes *router.Routes, key []byte) place {
	if clustered(routes) {
		return place{routes.Owner(key), 1 + ring.Slot(key)}
	}
	return place{node: routes.Owner(key)}
}

// KeyByKey returns a command such as MGET or DEL as one request for each key,
// and the way to join their replies. It returns nothing for a command that
// cannot be split, or for MSET, which readers would see half done.
func KeyByKey(frame []byte) (frames [][]byte, merge func([]wire.Result) []byte) {
	args := resp.Arguments(nil, frame)
	spec := command.Lookup(args[0])
	if spec == nil || spec.Route != command.Split || spec.Stride() != 1 || len(args) == 2 {
		return nil, nil
	}
	var partOf []int32
	for i, key := range args[1:] {
		frames, partOf = append(frames, resp.AppendRequest(nil, args[0], key)), append(partOf, int32(i))
	}
	return frames, func(results []wire.Result) []byte {
		// Every key has a value, so the dialect has no null to word.
		return appendMerged(nil, splitShape(spec), resp.RESP2, &wire.Merge{PartOf: partOf, Parts: results})
	}
}

// redirectPause is the wait of a private connection's command between tries.
const redirectPause = 10 * time.Millisecond

// watchPastRedirects repeats a WATCH until the slot has settled. If it does not in
// time the watch is broken, as by a conflicting write.
func (s *session) watchPastRedirects(ctx context.Context, key []byte, try func() []byte) []byte {
	first := s.watch.sentries == nil // a later WATCH cannot take the earlier keys along
	for start := time.Now(); ; time.Sleep(redirectPause) {
		reply := try()
		if cluster.Redirected(reply).Kind == cluster.None {
			return reply
		}
		// On a shared link, the redirect has the proxy look at the slots again.
		s.permitted(ctx, s.accessOf(), func(permit wire.Permit) ([]byte, bool) {
			s.send(permit, []part{{placeOf(permit.Routes(), key), resp.Request("EXISTS", string(key))}})
			return nil, false
		})
		if routes, _ := s.peer.Routes(); !first || ctx.Err() != nil || time.Since(start) >= routes.Pool.WaitLimit() {
			s.watch.broken = true
			return ok()
		}
		s.unwatch()
		s.watch = new(watch)
	}
}

// subscriptionFrame returns the commands that begin or end subscriptions. A
// node of a cluster takes shard channels of only one slot at a time.
func subscriptionFrame(routes *router.Routes, t topic, verb string, names []string) (frame []byte) {
	size := max(len(names), 1)
	if t == shards && clustered(routes) {
		size = 1
	}
	for some := range slices.Chunk(names, size) {
		frame = append(frame, resp.Request(append([]string{verb}, some...)...)...)
	}
	return frame
}

// displaced reports whether a blocking command may have been refused, or ended,
// only because its keys have gone to another node.
func displaced(reply []byte) bool {
	return cluster.Redirected(reply).Kind != cluster.None || resp.HasCode(reply, "UNBLOCKED") || resp.HasCode(reply, "NOGROUP")
}
