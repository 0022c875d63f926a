package proxy

import (
	"ringproxy/proxy/stats"

	"errors"

	"ringproxy/proxy/internal/wire"
)

const (
	// largeValue is the size from which the rest of a value is read straight
	// into its reply's buffer, which saves a copy.
	largeValue = 64 << 10
	// shortRead is for a link that has had such a value: it finds the next one's
	// header without taking much of the value.
	shortRead = 4 << 10
	// trailer is room for what follows a value, such as CRLF and END.
	trailer = 16
)

var errUnasked = errors.New("the server sent a reply that was not asked for")

// Readable is for netio.
func (l *link) Readable() {
	w := l.worker
	if l.owesLargeValue() && !l.readValue() {
		return
	}
	in := w.input
	kept := copy(in, l.unscanned)
	if l.bulky {
		in = in[:kept+shortRead]
	}
	n := l.read(in[kept:])
	if n == 0 {
		return
	}
	// Short reads end once one is filled, unless it turns out to start a large value.
	l.bulky = l.bulky && n < shortRead
	rest, err := l.scan(in[:kept+n])
	if err != nil {
		l.abandon(err)
		return
	}
	l.unscanned = append(l.unscanned[:0], rest...)
}

// read returns 0 if nothing has arrived or the link has failed.
func (l *link) read(into []byte) int {
	w := l.worker
	n, err := l.socket.Read(into)
	if err != nil {
		l.fail(err)
		return 0
	}
	if n > 0 {
		if l.home.table.lease != nil {
			// A reply counts only if the lease outlasted its arrival.
			w.now = clock()
		}
		l.heard, w.pace.behind = w.now, w.pace.behind || n == len(into)
	}
	return n
}

func (l *link) owesLargeValue() bool {
	if l.partial == nil || len(l.unscanned) > 0 {
		return false
	}
	owed := l.scanner.Owed()
	return owed >= largeValue && l.fits(owed)
}

// fits reports whether the reply being gathered may have n bytes more.
func (l *link) fits(n int) bool { return len(l.partial)+n <= l.worker.limits.LargestRequest() }

// readValue reads all but the end of a large value, which it leaves to scan,
// and reports whether it got that far.
func (l *link) readValue() bool {
	owed := l.scanner.Owed()
	l.partial = l.worker.buffers.Grow(l.partial, owed+trailer)
	room := l.partial[len(l.partial):][:owed-trailer]
	n := l.read(room)
	if n == 0 {
		return false
	}
	_, _, _ = l.scanner.Scan(room[:n], l.exchanges.first().shape) // only counts them
	l.partial, l.bulky = l.partial[:len(l.partial)+n], true
	return n == len(room)
}

// scan hands each whole reply to its recipient, and returns what the scanner
// must see again.
func (l *link) scan(in []byte) (rest []byte, err error) {
	for len(in) > 0 && !l.closed {
		if l.exchanges.len() == 0 {
			return nil, errUnasked
		}
		first := l.exchanges.first()
		n, done, err := l.scanner.Scan(in, first.shape)
		if err != nil {
			return nil, err
		}
		var r reply
		r.bytes, in = in[:n], in[n:]
		if !done || first.extra > 0 {
			l.gather(r.bytes)
			if !done {
				break
			}
			l.scanner.Outcome(0)
			first.extra--
			continue
		}
		if l.joiner != nil {
			if ending := l.joiner.Ending(); ending != nil {
				l.gather(r.bytes)
				r.bytes = ending
			}
		}
		if l.partial != nil || l.tooLarge {
			l.gather(r.bytes)
			r = reply{bytes: l.partial, owned: true}
			if l.tooLarge {
				r.err = wire.ErrTooLarge
			}
			l.partial, l.tooLarge = nil, false
		}
		l.count(first, &r)
		l.handOver(first, &r)
	}
	return in, nil
}

// handOver ends the first exchange with its reply.
func (l *link) handOver(first *exchange, r *reply) {
	if first.write && l.mustWithhold() {
		l.withhold(*first, *r)
		l.exchanges.drop()
		return
	}
	to, part := first.to, first.part
	l.exchanges.drop()
	if plain, ok := to.(*request); ok {
		plain.take(part, r) // spares most replies a copy
	} else {
		to.replied(part, *r)
	}
}

// count countersByName the reply that has just been scanned, and says in it what the
// scanner saw.
func (l *link) count(e *exchange, r *reply) {
	missing, refused := l.scanner.Outcome(int(e.lookups))
	if e.own {
		return
	}
	t, took := l.counters, l.worker.now-e.sent
	l.worker.pace.replied(took)
	t.ReplyBytes += uint64(len(r.bytes))
	if t.Latency.Observe(took, 1); took >= stats.SlowRequest {
		l.noteSlow(e, took, len(r.bytes))
	}
	if refused && e.onReplica {
		l.worker.drop(*r)
		*r = reply{err: errDeclined}
	} else if refused {
		t.ErrorReplies++
	} else if e.lookups > 0 && r.err == nil {
		t.Hits += uint64(int(e.lookups) - missing)
		t.Misses += uint64(missing)
		r.found, r.missing = missing == 0, missing == int(e.lookups)
	}
}

func (l *link) gather(piece []byte) {
	w := l.worker
	if l.tooLarge || !l.fits(len(piece)) {
		w.buffers.Put(l.partial)
		l.partial, l.tooLarge = nil, true
	} else if len(piece) > 0 {
		room := len(piece)
		if owed := l.scanner.Owed(); owed > 0 && l.fits(room+owed) {
			room += owed + trailer
		}
		l.partial = append(w.buffers.Grow(l.partial, room), piece...)
	}
}
