package redis

import (
	"context"
	"slices"
	"sync"

	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// watch is a client's WATCH, which lives on a private connection to each node of its keys.
type watch struct {
	sentries []*sentry
	size     int
	// broken means that changes to the keys can no longer be seen, so EXEC fails.
	broken bool
	// unaware counts down the input that the client had sent before it could know that a
	// WATCH had failed. A transaction that begins there must not commit unguarded.
	unaware int
}

// sentry is the part of a watch on one server.
type sentry struct {
	conn *private
	keys [][]byte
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
				if err := s.extendWatch(ctx, permit.Routes(), a.Keys); err != nil {
					return failure(err), false
				}
				return ok(), false
			})
		})
		if resp.IsError(reply) {
			s.watch.unaware = s.peer.Ahead()
		}
		return reply
	})
}

// passWatch follows each of the client's requests, before that is carried out.
func (s *session) passWatch(r request) {
	w := s.watch
	if w.unaware > 0 && r.spec != nil && r.spec.Name == "multi" {
		w.broken = true
	}
	if w.unaware -= len(r.frame); w.unaware <= 0 && w.sentries == nil && !w.broken {
		s.watch = nil
	}
}

// extendWatch adds all of the keys or, if it fails, none that EXEC depends on.
func (s *session) extendWatch(ctx context.Context, routes *router.Routes, keys [][]byte) error {
	w := s.watch
	if w.broken = !w.holds(routes); w.broken {
		return nil
	} else if _, shared := ownerOf(routes, slices.Concat(keys, w.allKeys())); !shared && !routes.Atomic() {
		return errLeavesWatch
	} else if w.sentries != nil && s.mode.Database != w.sentries[0].conn.mode.Database {
		return errWatchedMode
	}
	byNode := map[int][][]byte{}
	for _, key := range keys {
		node := routes.Owner(key)
		byNode[node] = append(byNode[node], key)
	}
	var added []*sentry
	for node, keys := range byNode {
		conn, err := s.watchOn(ctx, routes, node, keys)
		if err != nil {
			return err
		}
		added = append(added, &sentry{conn, keys})
	}
	for _, a := range added {
		if known := w.sentryAt(a.conn.addr); known != nil {
			known.keys = append(known.keys, a.keys...)
		} else {
			w.sentries = append(w.sentries, a)
		}
	}
	for _, key := range keys {
		w.size += len(key) + argumentOverhead
		s.buffered.Add(int64(len(key) + argumentOverhead))
	}
	return nil
}

func (w *watch) sentryAt(addr string) *sentry {
	if i := slices.IndexFunc(w.sentries, func(s *sentry) bool { return s.conn.addr == addr }); i >= 0 {
		return w.sentries[i]
	}
	return nil
}

func (s *session) watchOn(ctx context.Context, routes *router.Routes, node int, keys [][]byte) (conn *private, err error) {
	frame, replies := resp.AppendRequest(nil, append([][]byte{[]byte("WATCH")}, keys...)...), 1
	if known := s.watch.sentryAt(routes.Pool.Nodes[node].Addr); known != nil {
		conn = known.conn
	} else if conn, err = s.connect(ctx, routes, node); err != nil {
		return nil, err
	} else {
		// The connection may still carry a watch that the client has dropped.
		frame, replies = slices.Concat(unwatchRequest, frame), 2
	}
	result := conn.call(ctx, routes.Pool.WaitLimit(), frame, replies)
	if result.Err != nil {
		return nil, result.Err
	}
	return conn, refusal(resp.Values(result.Reply)[replies-1])
}

const errWatchedMode replyError = "ERR SELECT and HELLO must come before WATCH, or after EXEC"

// unwatch costs no round trip: a node's watch is cleared before the next.
func (s *session) unwatch() {
	if s.watch != nil {
		s.buffered.Add(int64(-s.watch.size))
		s.watch = nil
	}
}

// allKeys may be called on nil.
func (w *watch) allKeys() (keys [][]byte) {
	if w != nil {
		for _, s := range w.sentries {
			keys = append(keys, s.keys...)
		}
	}
	return keys
}

// holds reports whether each watching server still has its keys.
func (w *watch) holds(routes *router.Routes) bool {
	return !w.broken && !slices.ContainsFunc(w.sentries, func(s *sentry) bool {
		node, shared := ownerOf(routes, s.keys)
		return !s.conn.alive() || !shared || routes.Pool.Nodes[node].Addr != s.conn.addr
	})
}

// untouched asks each server whether its keys are as they were, which uses the watch up.
func (w *watch) untouched(ctx context.Context, routes *router.Routes) bool {
	w.broken = true
	replies := make([][]byte, len(w.sentries))
	var asked sync.WaitGroup
	for i, s := range w.sentries {
		asked.Go(func() {
			replies[i] = s.conn.call(ctx, routes.Pool.WaitLimit(), slices.Concat(multiRequest, execRequest), 2).Reply
		})
	}
	asked.Wait()
	return !slices.ContainsFunc(replies, func(reply []byte) bool { return string(reply) != "+OK\r\n*0\r\n" })
}

// commitWatched runs a transaction on the one connection that watches.
func (s *session) commitWatched(ctx context.Context, permit wire.Permit, b *batch, w *watch, write bool) (reply []byte, unsure bool) {
	routes, conn := permit.Routes(), w.sentries[0].conn
	sh := b.shareOf(placeOf(routes, w.sentries[0].keys[0]))
	sh.binding = true
	if len(b.binding()) > 1 || len(w.sentries) > 1 {
		return failure(errLeavesWatch), false
	} else if s.mode != conn.mode {
		return failure(errWatchedMode), false
	}
	w.broken = true // EXEC uses the watch up, should this be tried again
	result := conn.call(ctx, routes.Pool.WaitLimit(), sh.frame(), sh.commands+2)
	if result.Err != nil {
		return failure(result.Err), write
	} else if cluster.Redirected(result.Reply).Kind != cluster.None {
		return s.dialect().AppendNullArray(nil), false
	} else if reply := execReply(result.Reply); resp.IsNull(reply) {
		return reply, false
	}
	if sh.settle(result); sh.err == nil && write {
		sh.err = s.confirm(ctx, permit, conn)
	}
	if sh.err == nil {
		s.askForReports(permit, b)
	}
	return b.reply(), false
}
