package redis

import (
	"context"
	"slices"

	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// watch is a client's WATCH, which lives on a private connection to the one
// node of its keys.
type watch struct {
	keys [][]byte
	size int
	conn *private
	// broken means that changes to the keys can no longer be seen, so EXEC fails.
	broken bool
}

var unwatchRequest = resp.Request("UNWATCH")

func (s *session) watchKeys(r request, c *wire.Command) {
	if s.tx != nil {
		s.fail(c, replyError("ERR WATCH inside MULTI is not allowed"))
		return
	}
	r = r.clone()
	run(c, func(ctx context.Context) []byte {
		if s.watch == nil {
			s.watch = new(watch)
		}
		a := wire.Access{Keys: r.args[1:], Database: int(s.mode.Database)}
		reply := s.watchPastRedirects(ctx, r.args[1], func() []byte {
			return s.permitted(ctx, a, func(permit wire.Permit) ([]byte, bool) {
				if err := s.extendWatch(ctx, permit.Routes(), r); err != nil {
					return failure(err), false
				}
				return ok(), false
			})
		})
		// A client that has pipelined its transaction must not commit unguarded.
		s.watch.broken = s.watch.broken || resp.IsError(reply)
		return reply
	})
}

func (s *session) extendWatch(ctx context.Context, routes *router.Routes, r request) error {
	w, keys := s.watch, r.args[1:]
	node, shared := ownerOf(routes, keys)
	if !shared {
		return errLeavesWatch
	}
	frame, replies := r.frame, 1
	switch {
	case w.conn == nil:
		conn, err := s.connect(ctx, routes, node)
		if err != nil {
			return err
		}
		// The connection may still carry a watch that the client has dropped.
		w.conn, frame, replies = conn, slices.Concat(unwatchRequest, frame), 2
	case w.broken || !w.conn.alive() || routes.Pool.Nodes[routes.Owner(w.keys[0])].Addr != w.conn.addr:
		w.broken = true
		return nil
	case placeOf(routes, keys[0]) != placeOf(routes, w.keys[0]):
		return errLeavesWatch
	case s.mode.Database != w.conn.mode.Database:
		return errWatchedMode
	}
	size := len(r.frame) + argumentOverhead*len(keys)
	w.keys, w.size = append(w.keys, keys...), w.size+size
	s.buffered.Add(int64(size))
	result := w.conn.call(ctx, routes.Pool.WaitLimit(), frame, replies)
	if result.Err != nil {
		return result.Err
	}
	return refusal(resp.Values(result.Reply)[replies-1])
}

const errWatchedMode replyError = "ERR SELECT and HELLO must come before WATCH, or after EXEC"

// unwatch costs no round trip: the node's watch is cleared before the next.
func (s *session) unwatch() {
	if s.watch != nil {
		s.buffered.Add(int64(-s.watch.size))
		s.watch = nil
	}
}

// holds reports whether the watching server still has all the keys.
func (w *watch) holds(routes *router.Routes) bool {
	if w.broken || !w.conn.alive() {
		return false
	}
	node, shared := ownerOf(routes, w.keys)
	return shared && routes.Pool.Nodes[node].Addr == w.conn.addr
}

// commitWatched runs a transaction on the connection that watches.
func (s *session) commitWatched(ctx context.Context, permit wire.Permit, b *batch, w *watch, write bool) (reply []byte, unsure bool) {
	routes := permit.Routes()
	sh := b.shareOf(placeOf(routes, w.keys[0]))
	if len(b.shares) > 1 {
		return failure(errLeavesWatch), false
	} else if s.mode != w.conn.mode {
		return failure(errWatchedMode), false
	}
	w.broken = true // EXEC uses the watch up, should this be tried again
	result := w.conn.call(ctx, routes.Pool.WaitLimit(), sh.frame(), sh.commands+2)
	if result.Err != nil {
		return failure(result.Err), write
	} else if cluster.Redirected(result.Reply).Kind != cluster.None {
		return s.dialect().AppendNullArray(nil), false
	} else if reply := execReply(result.Reply); resp.IsNull(reply) {
		return reply, false
	}
	if sh.settle(result); sh.err == nil && write {
		sh.err = s.confirm(ctx, permit, w.conn)
	}
	return b.reply(), false
}
