package redis

import (
	"slices"
	"strconv"
	"strings"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// This file knows how the arguments of the blocking commands are laid out.

func (w *waiter) moves() bool { return w.spec.Name == "blmove" || w.spec.Name == "brpoplpush" }

// sources returns the keys that the command waits for.
func (w *waiter) sources() [][]byte {
	if w.moves() {
		return w.keys[:1]
	}
	return w.keys
}

// streamIDs returns the arguments that say from where to read each stream.
func (w *waiter) streamIDs() [][]byte {
	options, _ := command.StreamOptions(w.args)
	if options.IDs == options.Keys {
		return nil
	}
	return w.args[options.IDs:]
}

// streamReading is the options of XREAD or XREADGROUP.
type streamReading struct {
	group, consumer []byte
	// claim is how long an entry must have been pending for it to be read again, or nil.
	claim []byte
	// sound says that a node would take the options.
	sound bool
}

func (w *waiter) reading() streamReading {
	options, _ := command.StreamOptions(w.args)
	grouped := w.spec.Name == "xreadgroup"
	r := streamReading{sound: true}
	for i := 1; i < options.Keys-1; i++ {
		switch option := w.args[i]; {
		case resp.Is(option, "noack"):
			r.sound = r.sound && grouped
		case resp.Is(option, "group"):
			r.group, r.consumer = w.args[i+1], w.args[i+2]
			i += 2
		default:
			i++
			_, number := resp.Integer(w.args[i])
			if r.sound = r.sound && number; resp.Is(option, "claim") {
				r.claim, r.sound = w.args[i], r.sound && grouped
			}
		}
	}
	r.sound = r.sound && grouped == (r.group != nil)
	return r
}

func (w *waiter) demand() demand {
	d := demand{database: w.s.mode.Database}
	switch {
	case w.spec.Name == "xread":
		d.goods, d.reader = streamEntries, w.ticket
	case w.stream:
		d.goods, d.group = groupEntries, string(w.reading().group)
	case strings.HasPrefix(w.spec.Name, "bz"):
		d.goods = sortedMembers
	}
	return d
}

// mayWait is false of a command that gets its reply whatever its keys hold: one that is
// malformed, or reads a consumer's history. A node words that reply.
func (w *waiter) mayWait() bool {
	either := func(arg []byte, a, b string) bool { return resp.Is(arg, a) || resp.Is(arg, b) }
	switch w.spec.Name {
	case "blmove":
		return either(w.args[3], "left", "right") && either(w.args[4], "left", "right")
	case "blmpop", "bzmpop":
		if n, _ := resp.Integer(w.args[2]); n != len(w.keys) || len(w.args) < 4+n {
			return false
		}
		end, rest := w.args[3+len(w.keys)], w.args[4+len(w.keys):]
		if len(rest) == 2 && resp.Is(rest[0], "count") {
			if count, _ := resp.Integer(rest[1]); count > 0 {
				rest = nil
			}
		}
		return len(rest) == 0 && (w.spec.Name == "blmpop" && either(end, "left", "right") || w.spec.Name == "bzmpop" && either(end, "min", "max"))
	case "xread", "xreadgroup":
		ids := w.streamIDs()
		return w.reading().sound && ids != nil &&
			!slices.ContainsFunc(ids, func(id []byte) bool { return (string(id) == ">") != (w.spec.Name == "xreadgroup") })
	}
	return true
}

// narrowed returns the command with only the sources at some places, in rising order.
func (w *waiter) narrowed(places []int) request {
	pick := func(from [][]byte) (picked [][]byte) {
		for _, i := range places {
			picked = append(picked, from[i])
		}
		return picked
	}
	args := w.args
	switch {
	case len(places) == len(w.sources()):
	case w.stream:
		args = slices.Concat(w.args[:len(w.args)-2*len(w.keys)], pick(w.keys), pick(w.streamIDs()))
	case w.timeoutAt == 1: // BLMPOP timeout numkeys key... options
		args = slices.Concat(w.args[:2], [][]byte{[]byte(strconv.Itoa(len(places)))}, pick(w.keys), w.args[3+len(w.keys):])
	default:
		args = slices.Concat(w.args[:1], pick(w.keys), w.args[w.timeoutAt:])
	}
	return w.requestOf(args)
}

func (w *waiter) requestOf(args [][]byte) request {
	frame := resp.AppendRequest(nil, args...)
	return request{spec: w.spec, args: resp.Arguments(nil, frame), frame: frame}
}
