package proxy

import (
	"cmp"
	"errors"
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

// arrival is the reply to a link's first call, while it is not all in one read.
type arrival struct {
	fate fate
	// bytes is what has been gathered, and size how much has come.
	bytes []byte
	size  int
	began instant
	// charged is the size for which room has been found.
	charged int
	// replies counts the call's extra replies that have ended.
	replies int32
}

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
	a := &l.arrival
	if a.bytes == nil || len(l.unscanned) > 0 {
		return false
	}
	owed := l.scanner.Owed()
	return owed >= largeValue && a.size+owed <= a.charged
}

// readValue reads all but the end of a large value, which it leaves to scan,
// and reports whether it got that far. gather has made room for the value.
func (l *link) readValue() bool {
	a, e := &l.arrival, l.exchanges.first()
	room := a.bytes[len(a.bytes):][:l.scanner.Owed()-trailer]
	n := l.read(room)
	if n == 0 {
		return false
	}
	_, _, _ = l.scanner.Scan(room[:n], e.batch.calls[e.first].sentShape) // only counts them
	a.bytes, a.size, l.bulky = a.bytes[:len(a.bytes)+n], a.size+n, true
	return n == len(room)
}

// scan hands each whole reply to its batch, and returns what the scanner must see again.
func (l *link) scan(in []byte) (rest []byte, err error) {
	for more := true; more && len(in) > 0 && l.state != linkClosed; {
		if l.exchanges.len() == 0 {
			return nil, errUnasked
		}
		if in, more, err = l.scanExchange(in); err != nil {
			return nil, err
		}
	}
	return in, nil
}

// scanExchange is scan for the first exchange alone. It reports whether that has ended.
func (l *link) scanExchange(in []byte) (rest []byte, ended bool, err error) {
	e := l.exchanges.first()
	b, sent, counted, replies := e.batch, e.sent, e.batch.counted(), 0
	for !ended && len(in) > 0 && l.state != linkClosed {
		i := int(l.exchanges.first().first) // the queue may have moved
		c := &b.calls[i]
		n, done, err := l.scanner.Scan(in, c.sentShape)
		if err != nil {
			return nil, false, err
		}
		r := reply{bytes: in[:n]}
		in = in[n:]
		if !done {
			l.gather(r.bytes)
			break
		} else if l.arrival.replies < c.extraReplies {
			l.gather(r.bytes)
			l.scanner.Outcome(0)
			l.arrival.replies++
			continue
		}
		began := l.arrival.began
		if l.arrival.size > 0 || n > smallReply || l.joiner != nil {
			n = l.finishReply(c, &r)
		}
		var missing int
		missing, r.refused = l.scanner.Outcome(int(c.sought))
		if counted {
			l.counters.count(c, &r, n, missing)
			if replies == 0 && l.beginsStall(sent) {
				l.noteStall(n, cmp.Or(began, l.worker.now), false)
			}
			l.repliedAt, l.sending = l.worker.now, 0
			replies++
		}
		ended = l.dropCall()
		if c.write {
			l.noteWrite(b)
		}
		if c.write && l.mustWithhold() {
			l.withhold(b, i, &r)
		} else {
			b.replied(i, &r)
		}
	}
	if took := l.worker.now - sent; replies > 0 {
		l.worker.pace.replied(took, replies)
		l.counters.Latency.Observe(took, replies)
	}
	return in, ended, nil
}

// gather takes a piece of the reply to the first call.
func (l *link) gather(piece []byte) {
	a, e, buffers := &l.arrival, l.exchanges.first(), &l.worker.buffers
	b, i, owed := e.batch, int(e.first), l.scanner.Owed()
	if a.size == 0 {
		a.began = l.worker.now
	}
	a.size += len(piece)
	known := a.size + owed
	news := arrivingReply{size: known, growth: known - a.charged, value: len(piece) + owed, asked: e.sent}
	if a.fate == gathered && news.growth > 0 {
		news.withheld = b.calls[i].write && l.mustWithhold()
		a.fate = b.chooseFate(i, news)
		charge := 0
		switch a.fate {
		case undecided: // so only what has come is kept, and the question is put again
			a.fate, charge, owed = gathered, a.size, 0
			l.holdUp()
		case gathered:
			charge = known
		}
		b.chargeArriving(charge - a.charged)
		a.charged = charge
	}
	switch a.fate {
	case gathered:
		if len(piece)+owed > 0 {
			a.bytes = append(buffers.Grow(a.bytes, len(piece)+owed+trailer), piece...)
		}
		return
	case streamed:
		if a.bytes != nil {
			b.stream(&reply{bytes: a.bytes, owned: true}, known)
		}
		b.stream(&reply{bytes: piece}, known)
		news.growth = len(piece)
		if !b.client.closed() && b.holdsUp(news) {
			l.holdUp()
		}
	default:
		buffers.Put(a.bytes)
	}
	a.bytes = nil
}

// finishReply takes the last piece of a reply, in r. It leaves the whole outcome there,
// and returns the reply's size.
func (l *link) finishReply(c *call, r *reply) (size int) {
	var ending []byte
	if l.joiner != nil {
		ending = l.joiner.Ending()
	}
	if w := l.worker; l.arrival.size == 0 && len(r.bytes) <= smallReply {
		if ending != nil {
			w.text = append(append(w.text[:0], r.bytes...), ending...)
			r.bytes = w.text
		}
		return len(r.bytes)
	}
	l.gather(r.bytes)
	if ending != nil {
		l.gather(ending)
	}
	a := &l.arrival
	r.bytes, r.owned, r.err, size = a.bytes, a.bytes != nil, a.fate.err(c.write), a.size
	l.endArrival()
	return size
}

// endArrival forgets what has come for the first call, which is no longer charged for it.
func (l *link) endArrival() {
	if charged := l.arrival.charged; charged > 0 {
		l.exchanges.first().batch.chargeArriving(-charged)
	}
	l.arrival = arrival{}
}

// count adds a call's reply to the statistics, and says in it whether the keys were found.
func (t *nodeCounters) count(c *call, r *reply, size, missing int) {
	t.ReplyBytes += uint64(size)
	switch lookups := int(c.sought); {
	case r.refused && !c.onReplica:
		t.ErrorReplies++
	case !r.refused && lookups > 0 && r.err == nil:
		t.Hits += uint64(lookups - missing)
		t.Misses += uint64(missing)
		r.found, r.missing = missing == 0, missing == lookups
	}
}
