package proxy

import (
	"cmp"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// Each request is counted once, by command and by client, when its reply is final. Batches
// come through countBatch, the proxy's own answers through countAnswer, and tasks through
// countTask. A worker counts for itself, and a run costs a few additions for each request.

// mostErrorWords bounds the first words of errors that are counted, since a script can make them up.
const mostErrorWords = 128

// activity is one worker's counts of what a pool's clients do.
type activity struct {
	commands   []stats.CommandCounts // by verb
	refusals   map[stats.Cause]*refusal
	errorWords map[string]*uint64
	departed   departed
	biggest    biggest
}

// refusal counts the errors of one cause, and describes the latest.
type refusal struct {
	count  uint64
	at     instant
	verb   wire.Verb
	sender sender
}

// failure is the error that a request got. The zero value is a success.
type failure struct {
	cause stats.Cause
	// word starts the error. It is empty if the client was not told, as of a read that counts as a miss.
	word []byte
	// unworded is the size of the reply, if that has yet to be made.
	unworded int
}

func (a *activity) of(verb wire.Verb) *stats.CommandCounts {
	if int(verb) >= len(a.commands) {
		a.commands = append(a.commands, make([]stats.CommandCounts, int(verb)+1-len(a.commands))...)
	}
	return &a.commands[verb]
}

// countBatch counts the requests of a batch whose replies have just become final.
func (c *client) countBatch(b *batch) {
	switch b.kind {
	case run:
		c.countRun(b)
	case single, split:
		c.countRequest(b)
	}
	b.passed = 0
}

// countAbandoned counts what the servers did for a client that has closed, since one that
// gives up on a slow request must not go unseen.
func (c *client) countAbandoned(b *batch) {
	if b.kind == split && b.state != answered && len(b.calls) > 0 { // whose replies were never merged
		b.noteTrouble()
		b.replaceCalls(reply{})
	}
	if b.delivered < len(b.calls) {
		b.final = len(b.calls)
		c.countBatch(b)
	}
}

func (c *client) countRun(b *batch) {
	h := c.home
	took := c.worker.now - b.began
	bucket, floor := stats.LatencyBucket(took), h.activity.biggest.floor
	tailed := len(c.worker.tails) > 0 && !c.settlesTails(b.final-b.delivered, took)
	in, out, passed := 0, 0, b.passed
	for i := b.delivered; i < b.final; i++ {
		call := &b.calls[i]
		counts := h.activity.of(call.verb)
		counts.Calls++
		counts.Latency.Buckets[bucket]++
		counts.Latency.Sum += took
		size, replySize := int(call.size), len(call.reply.bytes)+passed
		in, out, passed = in+size, out+replySize, 0

		var f failure
		if call.reply.refused || call.reply.err != nil {
			f = c.failureOf(b, i)
			replySize, out = replySize+f.unworded, out+f.unworded
			counts.Failed++
			c.countFailure(call.verb, f)
		}
		if largest := max(size, replySize); largest > floor {
			c.sawValue(call.verb, b.keys[i], largest)
			floor = h.activity.biggest.floor
		}
		if tailed {
			c.endTails(c.beginTails(call.verb, b.keys[i:i+1], 1, size, b.began), took, replySize, outcomeOf(f, &call.reply))
		}
	}
	c.countUsage(b.final-b.delivered, in, out)
}

func (c *client) countRequest(b *batch) {
	k, r, took := &b.request, &b.calls[0].reply, c.worker.now-b.began
	f := c.failureOf(b, 0)
	replySize := len(r.bytes) + b.passed + f.unworded
	if c.countCall(k.Verb, took, f); k.Listed {
		f = c.countListedErrors(k.Verb, r.bytes, nil, f)
	}
	c.countUsage(1, k.received, replySize)
	switch {
	case len(k.Keys) == 1:
		c.sawValue(k.Verb, k.Keys[0], max(k.received, replySize))
	case k.Lookup:
		if key, size := c.largestIn(r.bytes, k.Keys); size > 0 && key < len(k.Keys) {
			c.sawValue(k.Verb, k.Keys[key], size)
		}
	case k.LargestValue > 0:
		c.sawValue(k.Verb, k.Keys[k.LargestKey], k.LargestValue)
	}
	if len(c.worker.tails) > 0 {
		c.endTails(c.beginTails(k.Verb, k.Keys, len(k.Keys), k.received, b.began), took, replySize, outcomeOf(f, r))
	}
}

// countAnswer counts a request of so many bytes that the proxy has answered by itself.
func (c *client) countAnswer(command *wire.Command, size int) {
	if command.NoRequest {
		c.countUsage(0, size, 0)
		return
	}
	var f failure
	if f.word, f.cause = c.home.codec.ReadError(command.Frame, true); f.cause == "" {
		c.countCall(command.Verb, 0, f)
	} else {
		c.home.activity.of(command.Verb).Rejected++
		c.countFailure(command.Verb, f)
	}
	c.countUsage(1, size, len(command.Frame))
	if m := command.Mentions; len(m) == 1 && m[0].Sole {
		c.sawValue(command.Verb, m[0].Key, size)
	}
	if len(c.worker.tails) > 0 {
		c.endTails(c.beginMentionedTails(command, size), 0, len(command.Frame), outcomeOf(f, &reply{}))
	}
}

// failureOf returns the error in the final reply to a call.
func (c *client) failureOf(b *batch, i int) (f failure) {
	r, codec := &b.calls[i].reply, c.home.codec
	if r.err == nil {
		f.word, f.cause = codec.ReadError(r.bytes, false)
		f.cause = cmp.Or(b.trouble, f.cause)
		return f
	}
	c.worker.text = codec.AppendFailure(c.worker.text[:0], b.ticketOf(i), r.err)
	f.word, _ = codec.ReadError(c.worker.text, true)
	f.cause, f.unworded = wire.CauseOf(r.err), len(c.worker.text)
	return f
}

// countListedErrors counts the errors within a reply that lists those of several commands.
// It returns the failure to show for the whole, which is own unless there is none.
func (c *client) countListedErrors(verb wire.Verb, reply []byte, mentions []wire.Mention, own failure) failure {
	codec := c.home.codec
	codec.(wire.Lister).EachError(reply, func(place int, element []byte) {
		var f failure
		f.word, f.cause = codec.ReadError(element, false)
		if own.cause = cmp.Or(own.cause, f.cause); place >= len(mentions) {
			c.countFailure(verb, f)
			return
		}
		c.home.activity.of(mentions[place].Verb).Failed++
		c.countFailure(mentions[place].Verb, f)
	})
	return own
}

// noteTrouble keeps the cause of a call's failure, which the reply that the codec words may not show.
func (b *batch) noteTrouble() {
	for i := 0; i < len(b.calls) && b.trouble == ""; i++ {
		if r := &b.calls[i].reply; r.err != nil {
			b.trouble = wire.CauseOf(r.err)
		} else if r.refused && b.calls[i].extraReplies == 0 {
			_, b.trouble = b.home.codec.ReadError(r.bytes, false)
		}
	}
}

func (c *client) countCall(verb wire.Verb, took time.Duration, f failure) {
	counts := c.home.activity.of(verb)
	counts.Calls++
	counts.Latency.Observe(took, 1)
	if f.cause != "" {
		counts.Failed++
		c.countFailure(verb, f)
	}
}

func (c *client) countFailure(verb wire.Verb, f failure) {
	a, now := &c.home.activity, c.worker.now
	if a.refusals == nil {
		a.refusals, a.errorWords = make(map[stats.Cause]*refusal), make(map[string]*uint64)
	}
	cause := cmp.Or(f.cause, stats.NodeError)
	if a.refusals[cause] == nil {
		a.refusals[cause] = new(refusal)
	}
	*a.refusals[cause] = refusal{a.refusals[cause].count + 1, now, verb, c.sender()}
	if count := a.errorWords[string(f.word)]; count != nil {
		*count++
	} else if len(f.word) > 0 && len(a.errorWords) < mostErrorWords {
		a.errorWords[string(f.word)] = new(uint64(1))
	}
	c.meter.at(now).errors++
}
