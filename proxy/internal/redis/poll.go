package redis

import (
	"context"
	"strings"
	"time"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// A pop from keys on several nodes cannot wait on all of them at once, as each
// might hand over an element. Unless the pool is atomic it polls, ever more slowly.
const (
	firstPoll   = time.Millisecond
	slowestPoll = 50 * time.Millisecond
)

// poll pops from the first key that has something, or returns a null.
func (w *waiter) poll(permit wire.Permit) []byte {
	if !strings.Contains(w.spec.Name, "pop") || w.spec.Name == "brpoplpush" {
		return failure(errCrossSlot)
	}
	probes := make([]part, len(w.keys))
	for i, key := range w.keys {
		probes[i] = part{placeOf(permit.Routes(), key), resp.Request("EXISTS", string(key))}
	}
	results := w.s.sendAs(permit, probes, true)
	for i, result := range results {
		if exists, _ := resp.Number(result.Reply); exists == 0 {
			continue
		}
		if reply := w.tryOnce(permit, probes[i].node, w.narrowed([]int{i}).frame); !resp.IsNull(reply) {
			return reply
		}
	}
	if w.expired && problem(results...) == nil {
		results = w.s.send(permit, probes) // as writes, so that the replicas' keys are empty too
	}
	if err := problem(results...); err != nil {
		return failure(err)
	}
	return w.s.dialect().AppendNullArray(nil)
}

// tryOnce runs a blocking command without blocking, as a node does within
// MULTI, and so on the shared links.
func (w *waiter) tryOnce(permit wire.Permit, node int, frame []byte) []byte {
	once := share{place: place{node: node}, frames: [][]byte{frame}, commands: 1}
	once.settle(permit.Send(wire.Request{Node: node, Mode: w.s.mode, Frame: once.frame(), ExtraReplies: 2})[0])
	if reply := replyOf(once.next()); !resp.IsNull(reply) {
		return reply
	}
	return w.s.dialect().AppendNullArray(nil) // as after a timeout, which for BLMOVE is another null
}

func (w *waiter) rest(ctx context.Context, pause time.Duration) {
	if w.timeout > 0 {
		pause = min(pause, time.Until(w.deadline))
	}
	select {
	case <-time.After(pause):
	case <-w.s.peer.Leaving():
	case <-ctx.Done():
	}
}
