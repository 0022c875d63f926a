package proxy

import (
	"slices"

	"ringproxy/proxy/internal/wire"
)

// A client's input is gone after the read that brought it, so a batch copies what it may
// need later. A run is small, and is copied in one piece. Of any other request it keeps
// the keys, and the frame only if that may be sent later or again.

// keptCommand is as much of a command as its batch will need.
type keptCommand struct {
	wire.Command
	// words is the room for the keys and arguments.
	words [][]byte
	// received is the bytes that the client sent.
	received int
	// wide is how many keys are counted by reserveWords.
	wide int
	// sizeCheck is nil unless the request is large.
	sizeCheck *sizeCheck
}

// keepRun makes a call of each plain request, which follow one another in in.
func (b *batch) keepRun(in []byte, requests []wire.Plain) {
	n := len(requests)
	in = in[:requests[n-1].End]
	b.requestBytes.reserve(&b.home.worker.buffers, len(in))
	in = b.requestBytes.add(in)
	calls, keys := slices.Grow(b.calls, n)[:n], slices.Grow(b.runKeys[:0], n)[:n]
	start, writes := uint32(0), false
	for i := range requests {
		r, c := &requests[i], &calls[i]
		keys[i] = in[r.KeyStart:r.KeyEnd]
		c.start, c.size, c.shape, c.write = start, r.End-start, r.Shape, r.Write
		if c.verb, c.sought = r.Verb, r.Sought; r.Lookup {
			c.lookups, c.sought = 1, 1
		}
		start, writes = r.End, writes || r.Write
	}
	b.calls, b.keys, b.runKeys, b.writes = calls, keys, keys, writes
}

// keep copies what the reply will need of a command: its ticket and its keys.
// With whole, it copies enough to send it later.
func (b *batch) keep(from *wire.Command, whole bool) {
	to := &b.request
	if &to.Command == from {
		return
	}
	to.Action, to.Ticket = from.Action, from.Ticket
	var frame []byte
	var args [][]byte
	if whole {
		to.ExtraReplies, to.Task, to.TaskArgs = from.ExtraReplies, from.Task, from.TaskArgs
		frame = from.Frame
		if from.Action == wire.Split {
			args = from.Args
		}
	}
	size := len(frame) + len(from.Memo)
	if frame == nil {
		size += totalLength(from.Keys) + totalLength(args)
	}
	b.requestBytes.reserve(&b.home.worker.buffers, max(size, 1))
	to.Frame, to.Memo = b.requestBytes.add(frame), b.requestBytes.add(from.Memo)
	keys, all := len(from.Keys), len(from.Keys)+len(args)
	to.words = slices.Grow(to.words[:0], all)[:all]
	to.Keys, to.Args = to.words[:keys], to.words[keys:]
	b.keepWords(to.Keys, from.Keys, frame)
	b.keepWords(to.Args, args, frame)
	b.keys = to.Keys
}

// keepWords fills copies with a copy of each word. Most lie in the frame, whose copy then
// serves for them too.
func (b *batch) keepWords(copies, words [][]byte, frame []byte) {
	for i := 0; i < len(words); i++ {
		if i += findInFrame(copies[i:], words[i:], frame, b.request.Frame); i < len(words) {
			copies[i] = b.store(words[i])
		}
	}
}

// findInFrame points copies at the places in copied that the words have in frame. It
// returns how many it found, before the first that is not in the frame.
func findInFrame(copies, words [][]byte, frame, copied []byte) int {
	copies = copies[:len(words)]
	for i := range words {
		start := cap(frame) - cap(words[i])
		end := start + len(words[i])
		if start < 0 || start >= end || end > len(frame) || &frame[start] != &words[i][0] {
			return i
		}
		copies[i] = copied[start:end:end]
	}
	return len(words)
}

// store returns a copy of p that lasts as long as the batch.
func (b *batch) store(p []byte) []byte {
	// leastRoom spares a run of short words a buffer each.
	const leastRoom = 1 << 10
	if !b.requestBytes.fits(p) {
		b.requestBytes.reserve(&b.home.worker.buffers, max(len(p), leastRoom))
	}
	return b.requestBytes.add(p)
}

func (k *keptCommand) release(w *worker) {
	w.releaseWords(k.wide)
	words := k.words
	if cap(words) > keptKeys {
		words = nil
	} else if len(k.Frame) > readSize {
		clear(words) // which would keep a large buffer from being collected
	}
	*k = keptCommand{words: words}
}

func totalLength(all [][]byte) (n int) {
	for _, p := range all {
		n += len(p)
	}
	return n
}
