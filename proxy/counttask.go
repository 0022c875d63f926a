package proxy

import (
	"bytes"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// A task's record keeps this many of its mentions, with keys of this many bytes in all.
const keptMentions, keptMentionBytes = 128, 16 << 10

// taskRecord is what counting needs of a task's request, until the task has ended.
type taskRecord struct {
	// prelude marks one that is no request, and is not counted.
	prelude bool

	verb wire.Verb
	// The request was read at began, and its task ran from started.
	began, started instant
	received       int
	write          bool
	own            bool
	silent         bool
	// listed says that the reply has an element for each mention.
	listed   bool
	mentions []wire.Mention
	tailings []tailing
	// The task sets these if it pushes its reply. pushedStart is enough to read an error.
	pushed      int
	pushedStart []byte
}

// recordTask describes the task that is about to be the client's last request.
func (c *client) recordTask(command *wire.Command, size int) {
	t := &taskRecord{
		verb: command.Verb, began: c.worker.now, received: size,
		write: command.Write, own: command.Own, silent: command.Silent, listed: command.Listed,
	}
	kept, keyBytes := 0, 0
	for kept < min(len(command.Mentions), keptMentions) && keyBytes+len(command.Mentions[kept].Key) <= keptMentionBytes {
		kept, keyBytes = kept+1, keyBytes+len(command.Mentions[kept].Key)
	}
	keys := make([]byte, 0, keyBytes)
	t.mentions = append(t.mentions, command.Mentions[:kept]...)
	for i := range t.mentions {
		if m := &t.mentions[i]; m.Key != nil {
			keys = append(keys, m.Key...)
			m.Key = keys[len(keys)-len(m.Key):]
		}
	}
	if len(c.worker.tails) > 0 {
		t.tailings = append(t.tailings, c.beginMentionedTails(command, size)...)
	}
	c.task = t
}

func (p *peer) PushReply(reply, behind []byte) {
	const errorRoom = 256
	t := p.client.task
	t.pushed, t.pushedStart = len(reply), bytes.Clone(reply[:min(len(reply), errorRoom)])
	if t.silent {
		reply = nil
	}
	p.Push(reply, behind)
}

// countTask counts the client's task, which has returned frame.
func (c *client) countTask(frame []byte) {
	t := c.task
	if c.task = nil; t.prelude {
		return
	}
	took, replySize, start := c.worker.now-t.began, len(frame)+t.pushed, frame
	if t.pushed > 0 {
		start = t.pushedStart
	}
	var f failure
	f.word, f.cause = c.home.codec.ReadError(start, t.own)
	working := took
	if c.peer.blocks.Load() {
		working = 0
	}
	c.countCall(t.verb, working, f)
	c.countUsage(1, t.received, len(frame)) // what is pushed counts as the worker takes it
	if t.listed {
		f = c.countListedErrors(t.verb, frame, t.mentions, f)
		if i, size := c.largestIn(frame, nil); size > 0 && i < len(t.mentions) && t.mentions[i].Sole {
			c.sawValue(t.mentions[i].Verb, t.mentions[i].Key, size)
		}
	} else if len(t.mentions) == 1 && t.mentions[0].Sole {
		c.sawValue(t.verb, t.mentions[0].Key, max(t.received, replySize))
	}
	if working > 0 && c.worker.now-t.started >= stats.SlowRequest {
		c.noteSlowTask(t, replySize, f.cause == stats.Unavailable)
	}
	c.endTails(t.tailings, took, replySize, outcomeOf(f, &reply{}))
}
