package redis

// WAIT and WAITAOF are about a connection's writes, and a client's go over many. So the
// proxy asks each primary that has some, on a connection of its own, about all that it has
// done so far. The reply is the least of their counts. waitnode.go has one primary's part.

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/wire"
)

// lookTime is how long past a command's timeout the nodes get to answer. An idle server
// notices a timeout up to 100 ms late.
const lookTime = 250 * time.Millisecond

// errWritesLost ends a wait that has no timeout, whose client may not look at the count.
const errWritesLost replyError = "UNBLOCKED a primary that had writes of this connection was replaced or restarted, so they cannot be confirmed"

// copies is how many replicas have some writes, and for WAITAOF whether the primary's disk has.
type copies struct{ local, replicas int64 }

func (c copies) covers(wanted copies) bool {
	return c.local >= wanted.local && c.replicas >= wanted.replicas
}

// copyWait is one WAIT or WAITAOF.
type copyWait struct {
	s *session
	request
	onDisk bool
	wanted copies
	// timeout is 0 for none. A glance only looks, and does not wait.
	timeout  time.Duration
	glance   bool
	deadline time.Time
}

func waitsForCopies(r request) bool { return r.spec.Name == "wait" || r.spec.Name == "waitaof" }

func (s *session) waitForCopies(r request, c *wire.Command) {
	w, err := s.parseWait(r.clone())
	if err != nil {
		s.fail(c, err)
		return
	}
	s.beginBlockage()
	run(c, func(ctx context.Context) []byte {
		have, err := w.count(ctx)
		if err != nil {
			return s.endBlockage(failure(err), false)
		}
		return s.endBlockage(w.reply(have), !have.covers(w.wanted))
	})
}

func (s *session) parseWait(r request) (*copyWait, error) {
	w := &copyWait{s: s, request: r, onDisk: r.spec.Name == "waitaof"}
	var valid bool
	if w.onDisk {
		if w.wanted.local, valid = parseLong(r.args[1]); !valid {
			return nil, errNotInteger
		} else if w.wanted.local < 0 || w.wanted.local > 1 {
			return nil, replyError("ERR value is out of range, value must between 0 and 1")
		}
	}
	switch w.wanted.replicas, valid = parseLong(r.args[len(r.args)-2]); {
	case w.onDisk && (!valid || w.wanted.replicas < 0):
		return nil, replyError("ERR value is out of range, must be positive")
	case !valid:
		return nil, errNotInteger
	}
	milliseconds, valid := parseLong(r.args[len(r.args)-1])
	switch {
	case !valid:
		return nil, replyError("ERR timeout is not an integer or out of range")
	case milliseconds < 0:
		return nil, replyError("ERR timeout is negative")
	case milliseconds > math.MaxInt64-time.Now().UnixMilli():
		return nil, replyError("ERR timeout is out of range")
	}
	w.timeout = time.Duration(min(milliseconds, forever.Milliseconds())) * time.Millisecond
	return w, nil
}

// parseLong takes a number only in the one spelling that Redis does.
func parseLong(arg []byte) (int64, bool) {
	n, err := strconv.ParseInt(string(arg[:min(len(arg), len("-9223372036854775808")+1)]), 10, 64)
	return n, err == nil && strconv.FormatInt(n, 10) == string(arg)
}

func (w *copyWait) reply(have copies) []byte {
	if w.onDisk {
		return redcon.AppendInt(redcon.AppendInt(redcon.AppendArray(nil, 2), have.local), have.replicas)
	}
	return redcon.AppendInt(nil, have.replicas)
}

// answerWaits settles the replies to a transaction's WAIT and WAITAOF before it runs. No
// replica has the transaction's own writes until it is over, so behind one the count is 0.
func (s *session) answerWaits(ctx context.Context, queue []request) error {
	type outcome struct {
		have copies
		err  error
	}
	// seen has one look for each kind, and for each demand that a node may refuse.
	seen, wrote := map[[2]bool]outcome{}, false
	for i, r := range queue {
		if wrote = wrote || r.spec.Write; !waitsForCopies(r) {
			continue
		}
		w, err := s.parseWait(r)
		if err != nil {
			queue[i].answer = failure(err)
			continue
		}
		kind := [2]bool{w.onDisk, w.wanted.local > 0}
		o, known := seen[kind]
		if w.glance = true; !known {
			o.have, o.err = w.count(ctx)
			seen[kind] = o
		}
		switch {
		case unknownCommand(o.err): // which a lone server would not have queued
			return o.err
		case o.err != nil:
			queue[i].answer = failure(o.err)
		case wrote:
			queue[i].answer = w.reply(copies{})
		default:
			queue[i].answer = w.reply(o.have)
		}
	}
	return nil
}

// count waits until the copies that are wanted exist, the time is up or the client leaves.
// It starts over when the routes change, which so never waits for it.
func (w *copyWait) count(ctx context.Context) (copies, error) {
	if w.deadline = time.Now(); !w.glance && w.timeout == 0 {
		w.deadline = w.deadline.Add(forever)
	} else if !w.glance {
		w.deadline = w.deadline.Add(w.timeout)
	}
	for overtime := 0; overtime < readAttempts && ctx.Err() == nil; {
		permit, err := w.s.peer.Admit(ctx, wire.Access{})
		if err != nil {
			return copies{}, err
		}
		have, err := w.countUnder(ctx, permit)
		switch outdated := closed(permit.Superseded()); {
		case permit.Release(false) == nil && !outdated && !errors.Is(err, errOtherProcess):
			return have, err
		case !time.Now().Before(w.deadline) || closed(w.s.peer.Leaving()):
			overtime++
		case !outdated:
			time.Sleep(redirectPause)
		}
	}
	return copies{}, nil
}

func (w *copyWait) countUnder(ctx context.Context, permit wire.Permit) (copies, error) {
	primaries, lost := permit.Written()
	nodes := w.s.witnesses.update(permit.Routes(), primaries)
	if lost {
		if w.timeout == 0 && !w.glance && !(copies{}).covers(w.wanted) {
			return copies{}, errWritesLost
		}
		return copies{}, nil
	}
	ctx, cancel := context.WithDeadline(ctx, w.deadline.Add(lookTime))
	defer cancel()
	go interruptCount(ctx, cancel, permit.Superseded(), w.s.peer.Leaving())

	// Unless nothing is new, a node that has had enough copies since its last write is not asked again.
	somethingNew := slices.ContainsFunc(primaries, func(p wire.Written) bool { return p.Fresh })
	failures := make([]error, len(nodes))
	var asked sync.WaitGroup
	for i, n := range nodes {
		if have := n.have(w.onDisk); somethingNew && *have != (copies{}) && have.covers(w.wanted) {
			continue
		}
		asked.Go(func() {
			if failures[i] = n.await(ctx, w, permit.Routes()); failures[i] != nil {
				cancel()
			}
		})
	}
	asked.Wait()
	least := copies{math.MaxInt64, math.MaxInt64}
	for i, n := range nodes {
		if failures[i] != nil {
			return copies{}, failures[i]
		}
		have := n.have(w.onDisk)
		least = copies{min(least.local, have.local), min(least.replicas, have.replicas)}
	}
	return least, nil
}

// interruptCount cancels a count at a change of routes, or when its client leaves. One that has
// only shut its side of the connection may still read, so the nodes are given a first look.
func interruptCount(ctx context.Context, cancel func(), superseded, leaving <-chan struct{}) {
	defer cancel()
	select {
	case <-time.After(lookTime):
	case <-superseded:
	case <-ctx.Done():
	}
	select {
	case <-leaving:
	case <-superseded:
	case <-ctx.Done():
	}
}
