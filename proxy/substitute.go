package proxy

import "ringproxy/proxy/internal/netio"

// substituteQueued applies l.substitute to the frames that were queued while
// the link was connecting, before its server's release was known.
func (l *link) substituteQueued() {
	var queued recorder
	_, _ = l.out.Flush(&l.worker.buffers, &queued) // a recorder takes everything
	l.queued = 0
	for e := range l.exchanges.all {
		for c := range e.calls {
			l.queue(l.substitute(queued.bytes[:c.size], c.shape))
			queued.bytes = queued.bytes[c.size:]
		}
		e.end = l.queued
	}
}

// recorder is a socket that keeps what is written, and does nothing else.
type recorder struct {
	netio.Socket
	bytes []byte
}

func (r *recorder) Write(pieces [][]byte) (int, error) {
	before := len(r.bytes)
	for _, piece := range pieces {
		r.bytes = append(r.bytes, piece...)
	}
	return len(r.bytes) - before, nil
}
