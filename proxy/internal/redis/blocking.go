package redis

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// waiter is a blocking command. It waits on a private connection; when the
// routes change or a lock needs its keys it is unblocked, and sent again afterwards.
// inline.go has how it waits when it cannot be on a node.
type waiter struct {
	s *session
	request
	keys [][]byte
	// timeoutAt is the argument that holds the timeout, in milliseconds for a
	// stream and otherwise in seconds.
	timeoutAt int
	stream    bool
	timeout   time.Duration // 0 for none
	deadline  time.Time
	// expired says that the time had run out by the latest attempt. Its null is the
	// client's reply, and so like any write's must wait for the replicas.
	expired bool
	// waited says that the command has found nothing to take, so that a null is true.
	waited bool
	// release stops counting the node's latest reply.
	release func()

	// ticket orders it among the proxy's waiters. seat is nil until it waits in line.
	ticket uint64
	seat   *seat
	// cleared says that its line has let it go to its node, and aloofUntil when it may.
	cleared    bool
	aloofUntil time.Time
}

const (
	// sliceLength bounds each wait on a server that denies CLIENT UNBLOCK's id.
	sliceLength = 100 * time.Millisecond
	// unblockAgain is the longest pause after an UNBLOCK that overtook its command.
	unblockAgain = 2 * time.Millisecond
	// lockGrace is how long past its timeout a command that has waited puts up with a lock.
	lockGrace = 100 * time.Millisecond
	// forever is where a timeout stops fitting a Duration with room to spare.
	forever = 100 * 365 * 24 * time.Hour
)

func (s *session) block(r request, c *wire.Command) {
	w := waiter{s: s, release: func() {}, timeoutAt: len(r.args) - 1, stream: strings.HasPrefix(r.spec.Name, "xread")}
	if w.stream {
		options, understood := command.StreamOptions(r.args)
		if !understood {
			s.fail(c, errSyntax)
			return
		} else if w.timeoutAt = options.Block; w.timeoutAt == 0 {
			s.forward(r, c)
			return
		}
	} else if strings.HasSuffix(r.spec.Name, "mpop") {
		w.timeoutAt = 1
	}
	var err error
	if w.timeout, err = parseTimeout(r.args[w.timeoutAt], w.stream); err != nil {
		s.fail(c, err)
		return
	}
	w.request, w.ticket = r.clone(), s.state.lobby.tickets.Add(1)
	s.beginBlockage()
	run(c, new(w).run)
}

func parseTimeout(arg []byte, milliseconds bool) (time.Duration, error) {
	var seconds float64
	if milliseconds {
		n, ok := resp.Integer(arg)
		if !ok {
			return 0, replyError("ERR timeout is not an integer or out of range")
		}
		seconds = float64(n) / 1000
	} else if n, err := strconv.ParseFloat(string(arg), 64); err != nil || math.IsNaN(n) {
		return 0, replyError("ERR timeout is not a float or out of range")
	} else {
		seconds = n
	}
	if seconds < 0 {
		return 0, replyError("ERR timeout is negative")
	}
	return time.Duration(math.Ceil(min(seconds, forever.Seconds()) * float64(time.Second))), nil
}

// run is the task.
func (w *waiter) run(ctx context.Context) []byte {
	reply := w.wait(ctx)
	defer w.release()
	reply = w.s.endBlockage(reply, resp.IsNull(reply))
	w.depart(ctx, reply)
	return w.s.pushLarge(reply)
}

// keep counts a node's reply for as long as the task has it, which may include a
// wait for replicas.
func (w *waiter) keep(reply received, open bool) ([]byte, bool) {
	if !open {
		return nil, false
	}
	defer reply.done()
	w.release()
	reply.frame, w.release = w.s.peer.Hold(reply.frame)
	return reply.frame, true
}

// wait returns the client's reply.
func (w *waiter) wait(ctx context.Context) []byte {
	a := w.s.accessOf(w.request)
	w.keys, w.deadline = a.Keys, time.Now().Add(w.timeout)
	for pause, overtime := firstPoll, 0; ; {
		if routes, _ := w.s.peer.Routes(); w.belongsInLine(routes) {
			if reply := w.waitInLine(ctx); reply != nil {
				return reply
			}
		}
		permit, err := w.admit(ctx, a)
		if err != nil {
			return w.failure(err)
		} else if w.belongsInLine(permit.Routes()) {
			_ = permit.Release(false) // nothing was sent
			continue
		}
		var reply []byte
		var unsure, polled bool
		node, shared := ownerOf(permit.Routes(), w.keys)
		if !shared {
			reply, polled = w.poll(permit), true
		} else if reply, unsure = w.waitOn(ctx, permit, node); clustered(permit.Routes()) && displaced(reply) {
			reply, polled = w.tryOnce(permit, node, w.frameFor(w.remaining())), true
		}
		moved := closed(permit.Superseded())
		err = permit.Release(unsure)

		over := w.expired || closed(w.s.peer.Leaving())
		switch {
		case resp.IsNull(reply): // nothing was taken
			w.beginWaiting()
		case !a.Write && (err != nil || moved && resp.IsError(reply)) && overtime < readAttempts:
			// A read is made again, even late: a null would deny what is there.
			if over {
				overtime++
			}
			continue
		case err != nil:
			return failure(err)
		default:
			return reply
		}
		if over {
			return reply
		}
		if polled {
			w.rest(ctx, pause)
			pause = min(2*pause, slowestPoll)
		}
	}
}

// errGaveUp ends a command with a null, as its timeout does.
var errGaveUp = errors.New("the wait is over")

func (w *waiter) failure(err error) []byte {
	if errors.Is(err, errGaveUp) {
		return w.s.dialect().AppendNullArray(nil)
	}
	return failure(err)
}

// admit waits for locks as long as the command may wait for an element. One that has yet
// to see its keys cannot call them empty, so it waits at least as any request does.
func (w *waiter) admit(ctx context.Context, a wire.Access) (wire.Permit, error) {
	patient, cancel := w.patience(ctx)
	defer cancel()
	for {
		permit, err := w.s.admit(patient, a)
		if err != nil && !errors.Is(err, wire.ErrLocked) && patient.Err() != nil {
			permit, err = w.s.admit(ctx, a) // a move's pause is waited out
		}
		w.checkTime()
		if err == nil {
			if err := w.authorize(permit.Routes()); err != nil {
				_ = permit.Release(false) // nothing was sent
				return nil, err
			}
		}
		left := closed(w.s.peer.Leaving()) || ctx.Err() != nil
		switch {
		case err == nil && w.waited && left:
			_ = permit.Release(false) // nothing was sent
			return nil, errGaveUp
		case !errors.Is(err, wire.ErrLocked):
			return permit, err
		case w.waited && patient.Err() != nil:
			return nil, errGaveUp
		case !w.waited && (w.expired || left):
			return nil, err
		}
	}
}

// patience returns a context that ends when a command that has waited should give up.
func (w *waiter) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	if !w.waited {
		return ctx, func() {}
	}
	limit := forever
	if w.timeout > 0 {
		limit = time.Until(w.deadline) + lockGrace
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	leaving := w.s.peer.Leaving()
	go func() {
		select {
		case <-leaving:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

func (w *waiter) checkTime() { w.expired = w.timeout > 0 && !time.Now().Before(w.deadline) }

// waitOn sends the command to the node, and returns its reply. That is a null
// if the time ran out or the wait was interrupted.
func (w *waiter) waitOn(ctx context.Context, permit wire.Permit, node int) (reply []byte, unsure bool) {
	p, err := w.prepare(ctx, permit, node)
	if err != nil {
		return failure(err), false
	}
	reply, open := w.blockOn(ctx, permit, node, p)
	if w.checkTime(); !open {
		return failure(p.lost()), w.spec.Write
	}
	if resp.IsNull(reply) && closed(permit.Wanted()) && permit.Routes().Atomic() {
		w.makeWay(p)
	}
	if w.spec.Write && (w.expired || !resp.IsNull(reply)) && !resp.IsError(reply) {
		if err := w.s.confirm(ctx, permit, p); err != nil {
			return failure(err), false
		}
	}
	return reply, false
}

// blockOn is the wait itself. It reports false if the connection was lost.
func (w *waiter) blockOn(ctx context.Context, permit wire.Permit, node int, p *private) (reply []byte, open bool) {
	limit := w.remaining()
	if len(p.id) == 0 && (limit == 0 || limit > sliceLength) {
		limit = sliceLength
	}
	if limit > 0 { // a server that overstays has failed
		defer time.AfterFunc(limit+sliceLength+permit.Routes().Pool.WaitLimit(), p.close).Stop()
	}
	defer context.AfterFunc(ctx, p.close)()
	p.send(w.frameFor(limit))
	select {
	case reply, open := <-p.replies:
		return w.keep(reply, open)
	case <-permit.Superseded():
	case <-permit.Wanted():
	case <-w.s.peer.Leaving():
	}
	return w.interrupt(permit, node, p)
}

// prepare returns the connection to wait on, with its id known.
func (w *waiter) prepare(ctx context.Context, permit wire.Permit, node int) (*private, error) {
	if err := w.fixStreamEnds(permit); err != nil {
		return nil, err
	}
	p, err := w.s.connect(ctx, permit.Routes(), node)
	if err != nil || p.id != nil {
		return p, err
	}
	// Unblocking client 0, which never exists, shows whether that is allowed.
	frame := slices.Concat(resp.Request("CLIENT", "ID"), resp.Request("CLIENT", "UNBLOCK", "0"))
	result := p.call(ctx, permit.Routes().Pool.WaitLimit(), frame, 2)
	p.id = []byte{}
	if id, unblocked := resp.Cut(result.Reply); !resp.IsError(id) && !resp.IsError(unblocked) {
		p.id = resp.Text(id)
	}
	return p, result.Err
}

// fixStreamEnds replaces each $ of an XREAD, "whatever comes from now on", by
// the stream's last id, so that nothing added between two waits is skipped.
func (w *waiter) fixStreamEnds(permit wire.Permit) error {
	if w.spec.Name != "xread" {
		return nil
	}
	options, _ := command.StreamOptions(w.args)
	var parts []part
	var ids []int
	for i, key := range w.args[options.Keys:options.IDs] {
		if string(w.args[options.IDs+i]) == "$" {
			parts = append(parts, part{placeOf(permit.Routes(), key), resp.Request("XREVRANGE", string(key), "+", "-", "COUNT", "1")})
			ids = append(ids, options.IDs+i)
		}
	}
	results := w.s.send(permit, parts)
	if err := problem(results...); err != nil {
		return err
	}
	for i, result := range results {
		w.args[ids[i]] = []byte("0-0")
		_, entries := resp.Open(result.Reply)
		if entry := resp.Elements(entries); len(entry) > 0 {
			w.args[ids[i]] = bytes.Clone(resp.Text(entry[0]))
		}
	}
	return nil
}

// beginWaiting follows each finding that there is nothing to take. The + of an XREAD, "the
// last entry", is then for an empty stream, whose first entries must not be skipped.
func (w *waiter) beginWaiting() {
	if w.waited = true; w.spec.Name != "xread" {
		return
	}
	ids := w.streamIDs()
	for i, id := range ids {
		if string(id) == "+" {
			ids[i] = []byte("0-0")
		}
	}
}

// remaining returns 0 only if the command has no timeout. Redis rounds a
// timeout down to milliseconds, and would take less than one for none.
func (w *waiter) remaining() time.Duration {
	if w.timeout == 0 {
		return 0
	}
	return max(time.Until(w.deadline), 0).Truncate(time.Millisecond) + 2*time.Millisecond
}

func (w *waiter) frameFor(limit time.Duration) []byte {
	if w.stream {
		w.args[w.timeoutAt] = strconv.AppendInt(nil, limit.Milliseconds(), 10)
	} else {
		w.args[w.timeoutAt] = strconv.AppendFloat(nil, limit.Seconds(), 'f', 3, 64)
	}
	return resp.AppendRequest(nil, w.args...)
}

// interrupt ends a wait as if it had timed out. Closing the connection instead
// could lose an element that the server has just handed over.
func (w *waiter) interrupt(permit wire.Permit, node int, p *private) (reply []byte, open bool) {
	defer time.AfterFunc(sliceLength+permit.Routes().Pool.WaitLimit(), p.close).Stop()
	// The first repeat comes at once, since a round trip has passed and a lock may be waiting.
	for pause := time.Duration(0); ; pause = min(2*pause+unblockAgain/8, unblockAgain) {
		var again <-chan time.Time
		if len(p.id) > 0 {
			result := w.s.sendAs(permit, []part{{place{node: node}, resp.Request("CLIENT", "UNBLOCK", string(p.id))}}, true)[0]
			if unblocked, _ := resp.Number(result.Reply); unblocked == 0 {
				again = time.After(pause)
			}
		}
		select {
		case reply, open := <-p.replies:
			return w.keep(reply, open)
		case <-again:
		}
	}
}
