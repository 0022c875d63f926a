package redis

import (
	"maps"
	"sync/atomic"

	"ringproxy/router"
)

// allowance says how much a pool's own tables may hold on one proxy. They belong to
// no client, so each gets a part of total_buffer. Any goroutine may ask, once a
// request has been read.
type allowance struct{ current atomic.Pointer[router.Limits] }

func (a *allowance) follow(limits router.Limits) { a.current.Store(&limits) }

func (a *allowance) limits() *router.Limits { return a.current.Load() }

// tracked is the most bytes in the table of tracked keys.
func (a *allowance) tracked() int { return min(a.limits().TotalBuffer/4, 128<<20) }

// scripts is the most bytes in the script cache.
func (a *allowance) scripts() int { return min(a.limits().TotalBuffer/8, 16<<20) }

// undecided is the most bytes of keyspace events that wait for the end of a hold.
func (a *allowance) undecided() int { return a.limits().TotalBuffer / 8 }

// borrowed is the most bytes of values that one command may copy between nodes.
func (a *allowance) borrowed() int { return min(a.limits().TotalBuffer/16, 64<<20) }

// scriptLog is the most bytes of results that a replayed script may carry between nodes.
func (a *allowance) scriptLog() int { return min(a.borrowed(), a.limits().ValueSize/2) }

// shrink follows a deletion from a map, and replaces the map once it is down to half
// of its peak. A map keeps the room of its peak, which nothing would count.
func shrink[V any](m *map[string]V, peak *int) {
	const worthShrinking = 64
	if *peak = max(*peak, len(*m)); *peak >= worthShrinking && len(*m) < *peak/2 {
		*m, *peak = maps.Collect(maps.All(*m)), len(*m)
	}
}

// largeReply is the size from which a task's reply is worth sharing.
const largeReply = 16 << 10

// pushLarge returns what a task should return for its reply. A large one it pushes
// instead, so that it is counted from now on, and held once if others get the same.
func (s *session) pushLarge(reply []byte) []byte {
	if len(reply) < largeReply {
		return reply
	}
	kept, release := s.peer.Hold(reply)
	defer release()
	s.peer.PushReply(kept, nil)
	return nil
}
