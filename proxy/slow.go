package proxy

import (
	"errors"
	"time"

	"ringproxy/proxy/internal/slow"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// A worker notes the requests that are slow on a link, in a task, or before they are sent.

// stallWatch is what a link keeps to see its stalls.
type stallWatch struct {
	// repliedAt is when a reply last ended, and notedAt when a stall was last noted.
	repliedAt, notedAt instant
	// congestedAt is when a write last left bytes over, if the latest did. sending adds up the
	// short waits for such bytes to be taken, since the last reply.
	congestedAt instant
	sending     time.Duration
	// via is the link's own address.
	via string
}

// wrote follows each write. A server that takes nothing for long has stalled, whatever it was being sent.
func (s *stallWatch) wrote(now instant, congested bool) {
	if s.congestedAt != 0 {
		s.sending += min(now-s.congestedAt, stats.SlowRequest)
	}
	if s.congestedAt = 0; congested {
		s.congestedAt = now
	}
}

// beginsStall reports whether the reply to a call that was sent then is slow in its own
// right, and not just part of the last stall.
func (l *link) beginsStall(sent instant) bool {
	now := l.worker.now
	return now-sent >= stats.SlowRequest && (sent >= l.notedAt || now-l.repliedAt >= stats.SlowRequest)
}

// noteStall records the clients' requests that have been in flight for long. The first has
// just had a reply of so many bytes, which began to arrive at began, unless it is unanswered.
func (l *link) noteStall(replyBytes int, began instant, unanswered bool) {
	now := l.worker.now
	l.notedAt = now
	s := &slow.Stall{Server: l.server.addr, Via: l.via, Unanswered: unanswered}
	var latest *client
	for e := range l.exchanges.all {
		b := e.batch
		if now-e.sent < stats.SlowRequest {
			break
		} else if b.client == nil { // a task notes its own
			continue
		}
		for i := e.first; ; i = b.calls[i].next {
			if s.Requests++; len(s.Suspects) < slow.MostSuspects {
				if b.client != latest {
					latest, s.Senders = b.client, append(s.Senders, b.client.sender().shown())
				}
				c, key := &b.calls[i], b.firstKey(int(i))
				s.Suspects = append(s.Suspects, slow.Suspect{
					Key: slow.Fingerprint(key), Size: c.size, Verb: c.verb, Sender: uint16(len(s.Senders) - 1), Write: c.write,
				})
				switch s.Requests {
				case 1:
					s.First = stats.Slow{
						At: clockStart.Add(e.sent), Duration: now - e.sent, Node: l.counters.name,
						Key: stats.ShowKey(key), Write: c.write, Command: c.verb.String(), Sender: s.Senders[0],
					}
					if e.batch == l.exchanges.first().batch {
						half := s.First.Duration / 2
						s.First.ReplyBytes = replyBytes
						s.Large = replyBytes >= wire.LargeRequest && now-began >= half || c.size >= wire.LargeRequest && l.sending >= half
					}
				case 2:
					s.SecondKey = stats.ShowKey(key)
				}
			}
			if i == e.last {
				break
			}
		}
	}
	if s.Requests > 0 {
		l.home.pool.slow.Add(s)
	}
}

// noteSlowTask records a task that took long without meaning to wait.
func (c *client) noteSlowTask(t *taskRecord, replyBytes int, unanswered bool) {
	s := &slow.Stall{Requests: 1, Senders: []stats.Sender{c.sender().shown()}, Unanswered: unanswered}
	s.First = stats.Slow{
		At: clockStart.Add(t.started), Duration: c.worker.now - t.started,
		Write: t.write, ReplyBytes: replyBytes, Command: t.verb.String(), Sender: s.Senders[0],
	}
	for _, m := range t.mentions {
		if s.First.Node == "" && m.Key != nil {
			s.First.Key, s.First.Node = stats.ShowKey(m.Key), c.home.ownerName(m.Key)
		}
		s.Suspects = append(s.Suspects, slow.Suspect{Key: slow.Fingerprint(m.Key), Verb: m.Verb, Write: t.write})
	}
	if len(s.Suspects) == 0 {
		s.Suspects = []slow.Suspect{{Verb: t.verb, Write: t.write}}
	}
	c.home.pool.slow.Add(s)
}

// holdWatch follows one request at a time that the proxy keeps from its node. It stands
// for all that are held with it.
type holdWatch struct {
	client  *client // nil if none is followed
	request stats.Slow
}

// watchHold takes a batch that an obstacle still keeps back.
func (h *workerPool) watchHold(b *batch, obstacle error) {
	if h.hold.client != nil {
		return
	}
	r := stats.Slow{
		At: clockStart.Add(b.began), Write: b.writes, Command: b.request.Verb.String(),
		Sender: b.client.sender().shown(), Role: stats.Waited, Behind: "a change of topology",
	}
	if len(b.keys) > 0 {
		r.Key, r.Node = stats.ShowKey(b.keys[0]), h.ownerName(b.keys[0])
	}
	switch {
	case errors.Is(obstacle, errNoLease):
		r.Behind = "the proxy's lease"
	case errors.Is(obstacle, wire.ErrLocked), errors.Is(obstacle, errUnlearnt), errors.Is(obstacle, errUnread):
		r.Behind = "a lock across nodes"
	}
	h.hold = holdWatch{b.client, r}
}

// endHold follows the end of a client's stall.
func (h *workerPool) endHold(c *client) {
	if h.hold.client != c {
		return
	}
	r := h.hold.request
	if r.Duration = clockStart.Add(h.worker.now).Sub(r.At); r.Duration >= stats.SlowRequest {
		h.pool.slow.Held(r)
	}
	h.hold = holdWatch{}
}
