package proxy

import (
	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

const (
	// longestRun is the most requests in one batch.
	longestRun = 64
	// keptKeys is the most keys or calls that an unused batch keeps room for.
	keptKeys = 1024
)

// batchKind says what a batch's calls add up to.
type batchKind uint8

const (
	// run is neighbouring plain requests of one read, with a call each.
	run batchKind = iota
	// single is one request of any sort, with one call.
	single
	// split is one request with a call for each group of its keys.
	split
	// said is a frame for the client that no server has a part in.
	said
	// task holds a task's place until the client's earlier requests are answered.
	task
	// The remaining kinds have no client. errand is the calls of a task, or those that a
	// wrapper makes of a client's. The statistics leave out those after it.
	errand
	// chore is a wrapper's or a link's own request.
	chore
	// probe asks whether an idle link still works.
	probe
	// replicaQuestion asks a primary whether its replicas have the link's writes.
	replicaQuestion
)

// batchState says what a client's batch is waiting for.
type batchState uint8

const (
	// stalled waits to be admitted, and keeps later requests from being parsed.
	stalled batchState = iota
	// inFlight waits for the outcomes of calls.
	inFlight
	// awaitingLease has replies that came while the proxy had no lease.
	awaitingLease
	// awaitingResend has reads to send again, once it is first in its client's order.
	awaitingResend
	// heldByRoute waits for a wrapper to call Retry.
	heldByRoute
	// answered waits only for the client's earlier replies to go out.
	answered
)

// tenure says how a batch stands to the table that admitted it.
type tenure uint8

const (
	// usingTable keeps a change of topology waiting.
	usingTable tenure = iota
	// leftLeased means that the table's lease held until the servers were done.
	leftLeased
	// leftUnleased means that it did not, so the replies may not count.
	leftUnleased
)

// batch is the unit of the four steps: admit, route, send and complete. It belongs to
// one worker. Everything that goes on a link is a call of some batch.
type batch struct {
	// writer is the client whose writes the calls are, also for an errand.
	writer *client
	next   *batch // in its client's order, or among the worker's unused ones
	home   *workerPool
	client *client      // nil from errand on
	table  *workerTable // that last admitted it
	mode   wire.ConnMode
	kind   batchKind
	state  batchState
	tenure tenure

	calls []call
	// keys has one for each call of a run. Otherwise it has the request's keys, or
	// those of the slice that is being fetched.
	keys [][]byte
	// runKeys is the room for a run's keys.
	runKeys [][]byte
	// unanswered counts the calls without an outcome, and executed those of them that a
	// server has carried out and whose replies are withheld.
	unanswered, executed int
	// The calls before noted have had their writes noted, those before final have the
	// reply that the client will get, and those before delivered have been passed on.
	noted, final, delivered int

	// number is that of the first request among all its client's.
	number uint64
	// writes says that some request may change data.
	writes bool
	// size is what the requests count against their client, held the replies that
	// have come, and arriving those that links are still gathering.
	size, held, arriving int
	// began is when a client's batch was read. passed counts the bytes of the next reply that
	// went out as they came, and trouble is a failure that the reply may not show.
	began   instant
	passed  int
	trouble stats.Cause
	// since is when the batch began to wait, while it is stalled or parked.
	since instant
	// stalledInOrder says that it has so far waited only for its client's earlier requests.
	stalledInOrder bool
	// endsRead marks the last of the batches that were parsed together.
	endsRead bool

	// requestBytes and replyBytes hold the frames, keys and small replies.
	requestBytes, replyBytes arena
	// These are the room of a batch of one, which then needs no other.
	firstCall   [1]call
	firstKeys   [1][]byte
	firstServer [1]*server
	resend      resend
	wrapping    wrapping
	// drains are the locks that wait for the batch to leave its table.
	drains []*lockDrain
	// then is called in place of complete, for a batch with no client.
	then func(*batch)
	// onExecuted is called once, if all unanswered calls of an errand are executed
	// under a table that has been replaced.
	onExecuted func(*batch)

	// request is the command of a single, a split or a task.
	request keptCommand
	// servers has where each call was last routed to, except in a run.
	servers []*server
	// partOf gives the call of each key of a split.
	partOf []int32
}

// callState says where a call is.
type callState uint8

const (
	// callSent is on its way, or about to be.
	callSent callState = iota
	// callExecuted has been carried out, and its reply is withheld for the replicas.
	callExecuted
	// callUnwanted is a read on its way whose reply will be dropped.
	callUnwanted
	// callStreaming is a read whose reply is being passed on as it comes.
	callStreaming
	// callToResend is a read whose reply has been dropped.
	callToResend
	// callAnswered has its outcome.
	callAnswered
)

// call is one frame for one server, and then its outcome.
type call struct {
	reply reply
	// start is where a run has the frame in its copy of the input, and size is the frame's.
	start, size uint32
	// next is the following call of the same exchange.
	next int32
	// extraReplies come before the last one.
	extraReplies int32
	// lookups is how many keys the call looks up. sought is how many values the reply shows to
	// be hits or misses, of which there are also some in other reads.
	lookups, sought int32
	verb            wire.Verb
	// shape is the request's, and sentShape the one that the link scans the reply by.
	shape, sentShape wire.Shape
	state            callState
	write, onReplica bool
	// withheld says that the reply has waited for replicas. patient is as in wire.Request.
	withheld, patient bool
}

// reply is the outcome of a call.
type reply struct {
	// bytes must go back to the worker's buffers if owned. Otherwise they are in the
	// batch's arena or, until they are recorded, in the worker's input.
	bytes []byte
	err   error
	owned bool
	// These are as in route.Outcome.
	unsure, refused, found, missing bool
}

func (r *reply) outcome() route.Outcome {
	return route.Outcome{Reply: r.bytes, Err: r.err, Unsure: r.unsure, Refused: r.refused, Found: r.found, Missing: r.missing}
}

// own gives the reply bytes that outlast the present call.
func (w *worker) own(r *reply) {
	if !r.owned && len(r.bytes) > 0 {
		r.bytes, r.owned = w.buffers.Copy(r.bytes), true
	}
}

// drop lets go of the reply's bytes.
func (w *worker) drop(r *reply) {
	if r.owned {
		w.buffers.Put(r.bytes)
	}
	r.bytes, r.owned = nil, false
}

func (h *workerPool) newBatch(kind batchKind, c *client) *batch {
	w := h.worker
	b := w.unused
	if b == nil {
		b = new(batch)
		b.calls, b.runKeys, b.request.words, b.servers = b.firstCall[:0], b.firstKeys[:0], b.firstKeys[:0], b.firstServer[:0]
	}
	w.unused, b.next = b.next, nil
	b.home, b.client, b.writer, b.kind, b.began = h, c, c, kind, w.now
	return b
}

// recycle takes back a batch that has no call in flight, and is in no client's order.
func (b *batch) recycle() {
	w := b.home.worker
	b.setRoomState(roomUnasked)
	b.dropCalls()
	b.requestBytes.release(&w.buffers)
	b.wrapping.reset()
	if b.kind != run {
		b.request.release(w)
	}
	if cap(b.calls) > keptKeys || cap(b.partOf) > keptKeys {
		b.calls, b.partOf = nil, nil
	}
	// Field by field, since the batch is large and most of it is clean already.
	b.client, b.writer, b.table, b.keys, b.then, b.onExecuted = nil, nil, nil, nil, nil, nil
	b.state, b.tenure, b.size, b.resend = stalled, usingTable, 0, resend{}
	b.writes, b.stalledInOrder, b.endsRead, b.passed, b.trouble = false, false, false, 0, ""
	b.next, w.unused = w.unused, b
}

// dropCalls forgets the calls and their replies.
func (b *batch) dropCalls() {
	w := b.home.worker
	for i := b.delivered; i < len(b.calls); i++ {
		w.drop(&b.calls[i].reply)
	}
	clear(b.calls)
	if b.kind != run {
		b.servers = clearedOrNil(b.servers)
	}
	b.calls, b.noted, b.final, b.delivered = b.calls[:0], 0, 0, 0
	b.replyBytes.release(&w.buffers)
	b.charge(-b.held)
}

// addCall returns a new, empty call.
func (b *batch) addCall() *call {
	n := len(b.calls)
	if n == cap(b.calls) {
		b.calls = append(b.calls, call{})
	}
	b.calls = b.calls[:n+1] // dropCalls has cleared it
	b.servers = append(b.servers, nil)
	return &b.calls[n]
}

// routed records the server of a call.
func (b *batch) routed(i int, to *server) {
	if b.kind != run {
		b.servers[i] = to
	}
}

// charge counts n more bytes of replies as held for the client.
func (b *batch) charge(n int) {
	b.held += n
	if b.client != nil {
		b.client.stashed += n
	} else {
		b.home.worker.buffered += n
	}
}

// requests returns how many places the batch takes in its client's window.
func (b *batch) requests() int {
	if b.kind == run {
		return len(b.calls)
	}
	return 1
}

// ticketOf returns the ticket of the request that a call answers.
func (b *batch) ticketOf(i int) *wire.Ticket {
	if b.kind != run {
		return &b.request.Ticket
	}
	c := &b.calls[i]
	return &wire.Ticket{Mode: b.mode, Shape: c.shape, Write: c.write, Lookup: c.lookups > 0}
}

// firstKey returns the first key of a call, or nil if it is not a client's.
func (b *batch) firstKey(i int) []byte {
	switch b.kind {
	case run:
		return b.keys[i]
	case single:
		return b.keys[0]
	case split:
		for key, part := range b.partOf {
			if int(part) == i {
				return b.keys[key]
			}
		}
	}
	return nil
}
