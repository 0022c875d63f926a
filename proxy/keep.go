package proxy

import (
	"slices"

	"ringproxy/proxy/internal/wire"
)

// A client's input is gone after the read that brought it. So a batch copies what it
// may need later: every key, and the frames that may be sent later or again. A write
// goes from the input to its link, and is copied nowhere else.

// keptCommand is as much of a command as its batch will need.
type keptCommand struct {
	wire.Command
	// words is the room for the keys and arguments.
	words [][]byte
	// wide is how many keys are counted by reserveWords.
	wide int
	// sizeCheck is nil unless the request is large.
	sizeCheck *sizeCheck
}

// keepRun makes a call of each plain request, which follow one another in in. With
// writes, it copies those too.
func (b *batch) keepRun(in []byte, requests []wire.Plain, writes bool) {
	// copiedWhole is the size up to which one copy of everything is cheaper than choosing.
	const copiedWhole = 4 << 10
	buffers, size := &b.home.worker.buffers, int(requests[len(requests)-1].End)
	whole := writes || size <= copiedWhole
	if whole {
		b.requestBytes.reserve(buffers, size)
		in = b.requestBytes.add(in[:size])
	} else {
		b.requestBytes.reserve(buffers, keptOfRun(requests))
	}
	b.calls, b.runKeys = slices.Grow(b.calls, len(requests))[:len(requests)], slices.Grow(b.runKeys[:0], len(requests))[:len(requests)]
	b.keys = b.runKeys
	var start uint32
	for i := range requests {
		r, c := &requests[i], &b.calls[i]
		frame, key := in[start:r.End], in[r.KeyStart:r.KeyEnd]
		switch {
		case whole:
		case r.Write:
			key = b.requestBytes.add(key)
		default:
			frame = b.requestBytes.add(frame)
			key = frame[r.KeyStart-start : r.KeyEnd-start]
		}
		c.frame, c.shape, c.write, b.keys[i], start = frame, r.Shape, r.Write, key, r.End
		b.writes = b.writes || r.Write
		if r.Lookup {
			c.lookups = 1
		}
	}
}

// keptOfRun returns the bytes in the reads' frames and the writes' keys.
func keptOfRun(requests []wire.Plain) (size int) {
	var start uint32
	for _, r := range requests {
		if r.Write {
			size += int(r.KeyEnd - r.KeyStart)
		} else {
			size += int(r.End - start)
		}
		start = r.End
	}
	return size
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
	to.words = slices.Grow(to.words[:0], len(from.Keys)+len(args))
	b.keepWords(from.Keys, frame)
	b.keepWords(args, frame)
	to.Keys, to.Args = to.words[:len(from.Keys)], to.words[len(from.Keys):]
	b.keys = to.Keys
}

// keepWords adds a copy of each word to the request's. Most lie in the frame, whose
// copy then serves for them too.
func (b *batch) keepWords(words [][]byte, frame []byte) {
	copies, copiedFrame := b.request.words, b.request.Frame
	for _, word := range words {
		start := cap(frame) - cap(word)
		if end := start + len(word); start >= 0 && start < end && end <= len(frame) && &frame[start] == &word[0] {
			copies = append(copies, copiedFrame[start:end:end])
		} else {
			copies = append(copies, b.store(word))
		}
	}
	b.request.words = copies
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
