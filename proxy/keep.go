package proxy

import (
	"slices"

	"ringproxy/proxy/internal/wire"
)

// keep copies what the reply will need of a command: its ticket and its keys.
// With whole, it copies enough to send it later.
func (r *request) keep(from *wire.Command, whole bool) {
	to := &r.command
	if to == from {
		return
	}
	to.Action, to.Ticket = from.Action, from.Ticket
	var frame []byte
	var args [][]byte
	if whole {
		to.ExtraReplies, to.Task, to.TaskArgs = from.ExtraReplies, from.Task, from.TaskArgs
		if frame = from.Frame; from.Action == wire.Split {
			args = from.Args
			r.slices = slices.Grow(r.slices[:0], len(from.Keys)+len(args))
		}
	}
	size := len(frame) + len(from.Memo)
	if frame == nil {
		size += totalLength(from.Keys) + totalLength(args)
	}
	r.arena = r.client.worker.buffers.Grow(r.arena[:0], size)
	to.Frame, to.Memo = r.copyOf(frame), r.copyOf(from.Memo)
	r.slices = r.appendCopies(r.slices[:0], from.Keys, frame)
	if args != nil {
		r.slices = r.appendCopies(r.slices, args, frame)
	}
	to.Keys, to.Args = r.slices[:len(from.Keys)], r.slices[len(from.Keys):]
}

// appendCopies appends a copy of each word. Most lie in the frame, whose copy
// then serves for them too.
func (r *request) appendCopies(copies, words [][]byte, frame []byte) [][]byte {
	for _, word := range words {
		start := cap(frame) - cap(word)
		if end := start + len(word); start >= 0 && start < end && end <= len(frame) && &frame[start] == &word[0] {
			copies = append(copies, r.command.Frame[start:end:end])
		} else {
			copies = append(copies, r.copyOf(word))
		}
	}
	return copies
}

func (r *request) copyOf(p []byte) []byte {
	if p == nil {
		return nil
	}
	start := len(r.arena)
	r.arena = append(r.arena, p...)
	return r.arena[start:len(r.arena):len(r.arena)]
}

func totalLength(all [][]byte) (n int) {
	for _, p := range all {
		n += len(p)
	}
	return n
}
