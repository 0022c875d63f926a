package redis

import (
	"context"
	"slices"
	"time"
)

// A lone Redis serves blocked clients before it takes the next command. So the reply to a
// write that feeds commands in this proxy's lobby waits until they have been served.

// longestHandout bounds that wait.
const longestHandout = 250 * time.Millisecond

// feeds reports whether the request is one that can end a blocking command.
func (r request) feeds() bool {
	switch r.spec.Name {
	case "lpush", "rpush", "lmove", "rpoplpush", "sort", "rename", "renamenx", "copy", "move", "restore",
		"zadd", "zincrby", "zunionstore", "zinterstore", "zdiffstore", "zrangestore", "geoadd",
		"xadd", "xgroup|destroy", "xgroup|setid":
		return true
	}
	return false
}

// hungry returns the seats that lead a line for one of the keys, and would take from it.
// It needs mu.
func (l *lobby) hungry(keys [][]byte) (seats []*seat) {
	for _, key := range keys {
		if k := l.keys[string(key)]; k != nil {
			for d, line := range k.lines {
				if line[0].state == inLobby && d.goods != streamEntries {
					seats = append(seats, line[0])
				}
			}
		}
	}
	return seats
}

// needsHandout reports whether a write that feeds the keys must be run by a task.
func (l *lobby) needsHandout(keys [][]byte) bool {
	if !slices.ContainsFunc(keys, l.mayAwait) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hungry(keys) != nil
}

// handOut comes before a write to the keys, since a node's report of that may overtake its
// reply. wait comes after it, and returns when the waiters have taken what they can, as
// have those whom they feed in turn.
func (l *lobby) handOut(keys [][]byte) (wait func(context.Context)) {
	if !l.needsHandout(keys) {
		return func(context.Context) {}
	}
	handouts := []*handout{{newest: l.tickets.Load(), left: 1, done: make(chan struct{})}}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, st := range l.hungry(keys) {
		st.owe(handouts)
	}
	return func(ctx context.Context) {
		l.mu.Lock()
		l.wakeFor(keys, handouts)
		pay(handouts)
		l.mu.Unlock()
		select {
		case <-handouts[0].done:
		case <-time.After(longestHandout):
		case <-ctx.Done():
		}
	}
}
