package proxy

import (
	"bytes"
	"slices"

	"ringproxy/internal/acks"
	"ringproxy/proxy/internal/netio"
	"ringproxy/router"
)

// replication withholds the replies to a link's writes, under `replication:
// sync`, until the node's replicas have them. One question covers all the writes
// sent before it, and only one is in flight, so batches grow with the load.
//
// A stalled replica blocks the link once, briefly. From then on each sweep asks
// without blocking, until the replica catches up or the topology drops it.
type replication struct {
	writes       []withheld
	confirmation acks.Confirmation
	// covered is how many of the writes the confirmation is about.
	covered int
	asking  bool
	// askedUpTo is link.queued after the last question.
	askedUpTo int64
	// resting keeps the next question for the next sweep.
	resting bool
	// needed caches whether writes must wait under routes.
	routes *router.Routes
	needed bool
}

// withheld is a write that its server has answered.
type withheld struct {
	batch *batch
	call  int
	reply reply
	since instant
}

func (l *link) confirmers() (names []string, possible bool) {
	return l.home.env.Routes.Confirmers(l.server.addr, l.server.config.Load())
}

// mustWithhold reports whether the reply to a write may have to wait. It need not
// if the server is a primary with no replica in sync.
func (l *link) mustWithhold() bool {
	state, routes := &l.replication, l.home.env.Routes
	if state.routes != routes {
		names, possible := l.confirmers()
		state.routes, state.needed = routes, len(names) > 0 || !possible
	}
	return state.needed || len(state.writes) > 0
}

func (l *link) withhold(b *batch, i int, r *reply) {
	l.worker.own(r)
	b.calls[i].withheld = true
	l.replication.writes = append(l.replication.writes, withheld{b, i, *r, l.worker.now})
	l.markDirty()
}

// askReplicas sends a question if a withheld write needs one.
func (l *link) askReplicas() {
	state := &l.replication
	if state.asking || state.resting || len(state.writes) == 0 {
		return
	}
	names, possible := l.confirmers()
	switch {
	case !possible:
		l.releaseWithheld(len(state.writes), errOutdated)
		return
	case len(names) == 0:
		l.releaseWithheld(len(state.writes), nil)
		return
	case state.covered == 0:
		state.confirmation.Reset()
	}
	frame, replies := state.confirmation.Request(l.worker.text[:0], len(names))
	_, shape := l.home.pool.protocol.Probe(l.mode)
	state.asking = true
	b := l.home.newOwnBatch(replicaQuestion, shape, l.replicasReported)
	b.calls[0].extraReplies = int32(replies - 1)
	l.send(b, 0, frame)
	state.askedUpTo, l.worker.text = l.queued, frame
}

// replicasReported takes the outcome of a question.
func (l *link) replicasReported(b *batch) {
	state, r := &l.replication, &b.calls[0].reply
	state.asking = false
	if r.err != nil {
		return
	}
	if !state.confirmation.Stalled() {
		state.covered = len(state.writes)
	}
	names, possible := l.confirmers()
	switch confirmed, err := state.confirmation.Judge(r.bytes, names); {
	case err != nil:
		l.releaseWithheld(len(state.writes), errUnreplicated)
	case !possible:
		l.releaseWithheld(len(state.writes), errOutdated)
	case confirmed:
		l.releaseWithheld(state.covered, nil)
	}
	if denied := state.confirmation.Denied; denied != "" {
		state.confirmation.Denied = ""
		l.worker.complain("writes are slow to confirm, as the server denies a command", "addr", l.server.addr, "command", denied,
			"remedy", "give backend_user +wait +spublish &"+acks.Channel)
	}
	state.resting, l.worker.active = state.confirmation.Stalled(), true
	l.markDirty()
}

// checkWithheld is a sweep's work for withheld writes: it fails those that have
// waited too long, and keeps the rest from delaying a change of topology.
func (l *link) checkWithheld() {
	state, w, current := &l.replication, l.worker, l.home.table.poolTable
	if state.resting = false; len(state.writes) == 0 {
		return
	}
	w.active = true
	l.markDirty()
	oldest, overdue := w.now-current.routes.Pool.WaitLimit()-acks.Grace, 0
	for overdue < len(state.writes) && state.writes[overdue].since < oldest {
		overdue++
	}
	l.releaseWithheld(overdue, errUnreplicated)
	// A change to this very node does wait, since its writes could not be confirmed after it.
	if !state.confirmation.Stalled() || current.routes.HoldsPrimary(l.server.addr) {
		return
	}
	for _, write := range state.writes {
		write.batch.noteExecuted(write.call, current)
	}
}

// noteExecuted says that the server has carried out a call, whose reply is withheld. A
// change of topology waits for the batch, and must not wait for a stalled replica as
// well. So once that is true of all its unanswered calls, the batch leaves its table,
// unless that is the current one.
func (b *batch) noteExecuted(i int, current *poolTable) {
	if b.table == nil || b.table.poolTable == current {
		return
	}
	if c := &b.calls[i]; c.state == callSent {
		c.state = callExecuted
		b.executed++
	}
	switch {
	case b.executed < b.unanswered:
	case b.client != nil:
		b.leaveTable()
	case b.onExecuted != nil:
		b.onExecuted(b)
		b.onExecuted = nil
	}
}

// releaseWithheld passes on the first n replies, or err in their place. A server
// that is busy with a script has said so, which tells the client more.
func (l *link) releaseWithheld(n int, err error) {
	state := &l.replication
	for _, write := range state.writes[:n] {
		if err != nil && !busy(write.reply.bytes) {
			l.worker.drop(&write.reply)
			write.reply = reply{err: err}
		}
		write.batch.replied(write.call, &write.reply)
	}
	state.writes, state.covered = slices.Delete(state.writes, 0, n), max(state.covered-n, 0)
}

func busy(reply []byte) bool {
	return bytes.HasPrefix(reply, []byte("-BUSY ")) && bytes.Contains(reply, []byte(" is busy running a "))
}

// mostBehindWait is how many bytes a link writes behind an unanswered question about
// replicas. The question blocks the connection, and Redis holds all that follows it
// against its limit on input, which may be as low as twice this.
const mostBehindWait = 512 << 10

// write writes once what the link has queued, as far as its server has room for it.
// It reports whether the socket took less than it was offered.
func (l *link) write() (n int, congested bool, err error) {
	offered, socket := l.out.Len(), l.socket
	if state := &l.replication; state.asking {
		if room := int(state.askedUpTo + mostBehindWait - l.written); room <= 0 {
			return 0, false, nil
		} else if room < offered {
			offered, socket = room, cappedSocket{socket, room}
		}
	}
	n, err = l.out.Flush(&l.worker.buffers, socket)
	return n, n < offered, err
}

// cappedSocket writes no more than room bytes at a time.
type cappedSocket struct {
	netio.Socket
	room int
}

func (s cappedSocket) Write(pieces [][]byte) (int, error) {
	var capped [][]byte
	for i := 0; i < len(pieces) && s.room > 0; i++ {
		n := min(len(pieces[i]), s.room)
		capped, s.room = append(capped, pieces[i][:n]), s.room-n
	}
	return s.Socket.Write(capped)
}
