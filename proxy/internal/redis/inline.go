package redis

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router"
)

// In an atomic pool a blocking command waits in the proxy's lobby if its keys are on
// several nodes, if a lock has unblocked it, or if others already wait there for its keys.
// It then holds no permit. It looks at its keys when woken, and runs without blocking when
// they have something and its turn has come.

// aloofness is how long a command stays off its node after a lock has unblocked it, so that
// the locks on a busy key seldom have to wait for that. It does return, since a node serves
// the clients of other proxies that are blocked on it before any that waits here.
const aloofness = 100 * time.Millisecond

// belongsInLine reports whether the command must not go straight to a node.
func (w *waiter) belongsInLine(routes *router.Routes) bool {
	switch {
	case !routes.Atomic():
		return false
	case !onOneNode(routes, w.keys):
		return true
	case w.cleared:
		return false
	}
	return w.seat != nil || w.s.state.lobby.hasLine(w.demand(), w.sources()) && w.mayWait()
}

func (w *waiter) takeSeat() {
	if w.seat == nil {
		w.seat = w.s.state.lobby.join(w.ticket, w.demand(), w.sources())
	}
}

// makeWay follows an UNBLOCK for a lock. It must come before the permit is released, so that
// all who were unblocked are back in their order before any can go on.
func (w *waiter) makeWay(p *private) {
	w.takeSeat()
	w.s.state.lobby.settle(w.seat, inLobby)
	w.cleared, w.aloofUntil = false, time.Now().Add(aloofness)
	if len(p.id) == 0 { // each lock would wait for a slice to end
		w.aloofUntil = time.Now().Add(forever)
	}
}

// depart follows the command's reply.
func (w *waiter) depart(ctx context.Context, reply []byte) {
	var fed [][]byte
	if w.moves() && !resp.IsNull(reply) && !resp.IsError(reply) {
		fed = w.keys[1:]
	}
	if w.seat != nil {
		w.s.state.lobby.leave(w.seat, fed)
	} else {
		w.s.state.lobby.handOut(fed)(ctx)
	}
}

// waitInLine returns the client's reply, or nil if the command is to go to its node.
func (w *waiter) waitInLine(ctx context.Context) []byte {
	lobby := &w.s.state.lobby
	if w.seat == nil && !w.mayWait() {
		if reply := w.tryLocked(ctx, w.requestOf(w.args)); !resp.IsNull(reply) {
			return reply
		}
	}
	w.takeSeat()
	for futile := 0; ; {
		lobby.beginLook(w.seat)
		routes, changed := w.s.peer.Routes()
		if !routes.Atomic() {
			return w.goToNode()
		}
		stocks, err := w.look(ctx)
		if err != nil {
			return w.failure(err)
		}
		last := w.expired
		c := w.choose(ctx, stocks)
		if c.err != nil {
			return failure(c.err)
		}
		var within time.Duration
		if c.ready != nil {
			reply := w.try(ctx, c)
			switch {
			case resp.HasCode(reply, "EXECABORT") && onOneNode(routes, w.keys):
				return w.goToNode()
			case !resp.IsNull(reply):
				return reply
			}
			// Another client was quicker. That may go on, so the next look is ever less prompt.
			within = min(firstPoll<<min(futile, 10), slowestPoll)
			futile++
		} else {
			futile = 0
		}
		if last || closed(w.s.peer.Leaving()) || ctx.Err() != nil {
			return w.failure(errGaveUp)
		}
		if !w.waited {
			w.beginWaiting()
			w.introduce(ctx)
		}
		if aloof := time.Until(w.aloofUntil); c.leads && c.ready == nil && onOneNode(routes, w.keys) {
			if aloof <= 0 {
				return w.goToNode()
			}
			within = aloof
		}
		lobby.settle(w.seat, inLobby, c.yielded...)
		if !w.doze(ctx, changed, within, lobby.watch(w.s, w.seat)) {
			return w.failure(errGaveUp)
		}
	}
}

func (w *waiter) goToNode() []byte {
	w.cleared = true
	w.s.state.lobby.settle(w.seat, onNode)
	return nil
}

// doze waits for a reason to look again, and no longer than any of the limits but 0. It
// reports false if the client is leaving.
func (w *waiter) doze(ctx context.Context, changed <-chan struct{}, limits ...time.Duration) bool {
	limit := forever
	if w.timeout > 0 {
		limit = time.Until(w.deadline)
	}
	for _, l := range limits {
		if l > 0 {
			limit = min(limit, l)
		}
	}
	select {
	case <-w.seat.woken:
	case <-changed:
	case <-time.After(limit):
	case <-w.s.peer.Leaving():
		return false
	case <-ctx.Done():
		return false
	}
	return true
}

// choice is what a command makes of a look. It names sources by their places.
type choice struct {
	// open are the sources that it may use, and ready those of them that call for a try.
	open, ready []int
	// yielded are keys that have something for those ahead.
	yielded [][]byte
	// leads says that it is first in all its lines, and that no key has taken another type.
	leads bool
	// err ends the command.
	err error
}

func (w *waiter) choose(ctx context.Context, stocks []stock) choice {
	c := choice{leads: true}
	for i, ahead := range w.s.state.lobby.ahead(w.seat, w.sources()) {
		st := stocks[i]
		c.leads = c.leads && ahead == 0 && st.err == nil
		refusal, refused := errors.AsType[replyError](st.err)
		code, _, _ := strings.Cut(string(refusal), " ")
		// Only at its start and its end does a command take what those ahead have no need of.
		turn := ahead == 0 || st.amount > ahead && (!w.waited || w.expired)
		switch {
		case st.err == nil && st.amount == 0:
			c.open = append(c.open, i)
		case st.err == nil && !turn:
			c.yielded = append(c.yielded, w.keys[i])
		case st.err == nil, refused && !w.waited: // the try words a refusal
			c.open, c.ready = append(c.open, i), append(c.ready, i)
		case code == "BUSY", code == "WRONGTYPE" && w.seat.demand.goods != groupEntries:
			// Neither would end the wait on a node.
		case w.seat.demand.goods == groupEntries && (code == "WRONGTYPE" || code == "NOGROUP" || code == "ERR"):
			if w.rerunsOnWaking(ctx) {
				c.open, c.ready = append(c.open, i), append(c.ready, i)
			} else if c.err = errStreamGone; code == "NOGROUP" {
				c.err = errGroupGone
			}
		case c.ready == nil, w.stream: // a pop may do without a later key's node
			c.err = st.err
			return c
		}
	}
	return c
}

// rerunsOnWaking reports whether the nodes are of Redis 7.2 or later, which changed how
// XREADGROUP begins and ends a wait.
func (w *waiter) rerunsOnWaking(ctx context.Context) bool {
	return slices.Compare(numbers(w.s.version(ctx)), []int{7, 2}) >= 0
}

// introduce has the nodes note the consumer of an XREADGROUP, as they would if it blocked
// there. It reads the consumer's history after the last id but one, which is empty.
func (w *waiter) introduce(ctx context.Context) {
	if w.seat.demand.goods != groupEntries || !w.rerunsOnWaking(ctx) {
		return
	}
	permit, err := w.admit(ctx, w.s.accessOf(w.request))
	if err != nil {
		return // as the next look will
	}
	r := w.reading()
	parts := make([]part, len(w.keys))
	for i, key := range w.keys {
		parts[i] = part{placeOf(permit.Routes(), key), resp.Request("XREADGROUP", "GROUP", string(r.group), string(r.consumer),
			"COUNT", "1", "STREAMS", string(key), "18446744073709551615-18446744073709551614")}
	}
	w.s.send(permit, parts)
	_ = permit.Release(false) // the next look reports a failure
}

// try runs the command without blocking, and returns a null if it takes nothing.
func (w *waiter) try(ctx context.Context, c choice) []byte {
	var reply []byte
	// A pop never gets past a first key that has something, so that needs no lock.
	if !w.stream && !w.moves() && c.ready[0] == c.open[0] {
		reply = w.tryUnlocked(ctx, w.narrowed(c.open[:1]))
	}
	if reply == nil || resp.IsNull(reply) && len(c.ready) > 1 {
		reply = w.tryUnlocked(ctx, w.narrowed(c.open))
	}
	if routes, _ := w.s.peer.Routes(); reply == nil || resp.HasCode(reply, "EXECABORT") && !onOneNode(routes, w.keys) {
		reply = w.tryLocked(ctx, w.narrowed(c.open))
	}
	if w.waited && resp.HasCode(reply, "WRONGTYPE") && w.seat.demand.goods != groupEntries && !w.destinationRefuses(ctx) {
		return w.failure(errGaveUp) // a source has taken another type since the look
	}
	return reply
}

// destinationRefuses reports whether a move's WRONGTYPE is not about its source.
func (w *waiter) destinationRefuses(ctx context.Context) bool {
	if !w.moves() {
		return false
	}
	stocks, err := w.look(ctx)
	return err != nil || stocks[0].err == nil
}

// tryUnlocked returns nil if the keys are on several nodes, and EXECABORT if their node
// refuses the MULTI that it uses. One that is out of memory does, though it allows a pop.
func (w *waiter) tryUnlocked(ctx context.Context, r request) []byte {
	a := w.s.accessOf(r)
	for attempt := 1; ; attempt++ {
		if routes, _ := w.s.peer.Routes(); !onOneNode(routes, a.Keys) {
			return nil
		}
		permit, err := w.admit(ctx, a)
		if err != nil {
			return w.failure(err)
		}
		var reply []byte
		if node, shared := ownerOf(permit.Routes(), a.Keys); shared {
			reply = w.tryOnce(permit, node, r.frame)
		}
		if err := permit.Release(false); err == nil || reply == nil {
			return reply
		} else if a.Write || attempt == readAttempts {
			return failure(err)
		}
	}
}

// tryLocked gives up only while it waits for its locks, so never once it has taken something.
func (w *waiter) tryLocked(ctx context.Context, r request) []byte {
	patient, cancel := w.patience(ctx)
	defer cancel()
	j := &job{queue: []request{r}}
	reply, err := w.s.crossOrFail(patient, j)
	switch {
	case err == nil && !resp.IsNull(reply):
		return reply
	case err == nil, errors.Is(err, patient.Err()):
		return w.failure(errGaveUp)
	}
	return failure(j.explain(err))
}
