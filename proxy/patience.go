package proxy

// A part of a script that spans nodes must not be given up while its server is still
// running it. The leader would run it again, and SCRIPT KILL would end only that try. So
// its link waits for as long as the server says that it is busy, and in the end has the
// script killed. Had another client's script been running, the link would have heard BUSY.

import (
	"context"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// busyExcuse is how long a server's word that it is busy keeps a link waiting.
const busyExcuse = 2 * time.Second

// patience is a link's wait for a call that is wire.Request.Patient.
type patience struct {
	asking bool
	// asked is when the server was last asked, and busy when it last said that it was.
	asked, busy instant
}

// patientDeadline returns when to give up the link, whose first call is patient.
func (l *link) patientDeadline(usual instant) instant {
	w, p := l.worker, &l.patience
	since := max(l.exchanges.first().sent, l.heard)
	if usual == 0 || l.unsent() || l.server.silence.goneSince(since) {
		return usual
	}
	if silent := w.now - since; silent > longestScript && !p.asking && w.now-p.asked > noticeableSilence {
		p.asking, p.asked = true, w.now
		go func() {
			running := l.server.runsScript(silent > longestSilence)
			w.loop.Post(func() {
				if p.asking = false; running {
					p.busy = w.now
				}
			})
		}()
	}
	return max(usual, since+router.SlowestCommand, p.busy+busyExcuse)
}

func (s *silence) goneSince(since instant) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hostGone > since
}

// runsScript reports whether the server says that it does or, with kill, that it has ended one.
func (s *server) runsScript(kill bool) bool {
	// A busy server refuses SELECT, so this is not the pool's default mode.
	c, err := s.dialWithin(context.Background(), wire.ConnMode{}, router.DefaultTimeout)
	if err != nil {
		return false
	}
	defer func() { _ = c.Close() }()
	_ = c.SetDeadline(time.Now().Add(router.DefaultTimeout))
	frame, shape := s.pool.protocol.Probe(wire.ConnMode{})
	if kill {
		frame = s.pool.protocol.(wire.Fencer).Kill()
	}
	if c.Send(frame) != nil {
		return false
	}
	reply, err := c.Receive(shape)
	return err == nil && (busy(reply) || kill && reply[0] == '+')
}
