package vip

import (
	"bytes"
	"net"
	"time"
)

const (
	// beat is how often a holder renews and announces the address, and how
	// often a proxy with no leader probes for it.
	beat = 250 * time.Millisecond
	// silence is how long without an announcement means that nobody holds the address.
	silence = time.Second
	// probeTime is how long probes must go unanswered: time for two.
	probeTime = beat * 3 / 2
	// lifetime is how long the kernel keeps an address that is not renewed.
	lifetime = 2 * time.Second
	// orderLife is how long a leader's word stands.
	orderLife = time.Second
	// unreadyGrace lets a holder ride out a moment of not being ready, since
	// moving the address breaks every client's connection.
	unreadyGrace = time.Second
)

// claim is a packet in which a host says that it has the address.
type claim struct {
	mac net.HardwareAddr
	// announced marks a holder's heartbeat. Any other claim is a kernel's
	// answer, and may come from a host whose proxy is dead.
	announced bool
	assigned  bool // by a leader
}

// outranks orders two holders the same way on both: the one that a leader
// assigned, or else the lower MAC address.
func (c claim) outranks(other claim) bool {
	if c.assigned != other.assigned {
		return c.assigned
	}
	return bytes.Compare(c.mac, other.mac) < 0
}

// assignment is what a leader's order means for one proxy.
type assignment int

const (
	undecided assignment = iota
	mine
	theirs
)

// action is what a proxy does on the link at one step.
type action int

const (
	release  action = iota // be without the address
	probe                  // be without it, and ask who has it
	abandon                // leave it to lapse, so that replies under way still get out
	retain                 // have it, in silence
	announce               // have it, and say so
)

// holder is one proxy's part in the protocol. It does no I/O and reads no
// clock: events come in with their time, and step says what to do.
type holder struct {
	mac     net.HardwareAddr
	holding bool
	leaving bool

	assignment assignment
	ordered    time.Time // when the leader last spoke
	heard      time.Time // the last announcement, or when listening began
	probing    time.Time // since when probes have gone unanswered; zero if not probing
	ready      time.Time // when the proxy was last ready
	stepped    time.Time
	woke       time.Time        // when the process last came back from a stall
	former     net.HardwareAddr // who made the last announcement
	beaten     bool             // a better claim was heard while holding
}

func newHolder(now time.Time, mac net.HardwareAddr) *holder {
	return &holder{mac: mac, heard: now, stepped: now}
}

// advance notices that the process has been stalled for long enough that
// another proxy may have taken over, and forgets what it knew before.
func (h *holder) advance(now time.Time) {
	if now.Sub(h.stepped) > silence {
		h.woke, h.heard, h.ordered, h.probing = now, now, time.Time{}, time.Time{}
	}
	h.stepped = now
}

func (h *holder) led(now time.Time) bool { return now.Sub(h.ordered) < orderLife }

// quiet reports that no other proxy is announcing the address.
func (h *holder) quiet(now time.Time) bool { return now.Sub(h.heard) >= silence }

// groggy is the moment after a stall, in which a holder listens before it speaks.
func (h *holder) groggy(now time.Time) bool { return now.Sub(h.woke) < beat }

// claim returns what the proxy's announcements say.
func (h *holder) claim(now time.Time) claim {
	return claim{mac: h.mac, announced: true, assigned: h.led(now) && h.assignment == mine}
}

func (h *holder) obey(now time.Time, a assignment) {
	h.advance(now)
	h.assignment, h.ordered = a, now
}

// report is what the leader is told. A holder counts as ready until it lets go.
func (h *holder) report(now time.Time, ready bool) report {
	return report{Ready: !h.leaving && (ready || h.holding), Holding: h.holding, Quiet: h.quiet(now)}
}

// hear takes in another host's claim. The kernel of a holder that has fallen
// silent answers probes until the address lapses, and that counts for nothing.
func (h *holder) hear(now time.Time, c claim) {
	h.advance(now)
	if c.announced || !bytes.Equal(c.mac, h.former) {
		h.probing = time.Time{}
	}
	if c.announced {
		h.heard, h.former = now, c.mac
		h.beaten = h.beaten || h.holding && (h.leaving || h.groggy(now) || c.outranks(h.claim(now)))
	}
}

// step decides what to do, at every beat and whenever an event calls for haste.
func (h *holder) step(now time.Time, ready bool) action {
	h.advance(now)
	if ready {
		h.ready = now
	}
	led, probing := h.led(now), h.probing
	free := ready && !h.leaving && h.quiet(now)
	switch {
	case h.holding && h.leaving:
		h.holding = !h.beaten
	case h.holding:
		h.holding = !h.beaten && (!led || h.assignment != theirs) && now.Sub(h.ready) < unreadyGrace
	case led:
		h.holding = free && h.assignment == mine
	default:
		h.holding = free && !probing.IsZero() && now.Sub(probing) >= probeTime
	}
	h.beaten, h.probing = false, time.Time{}

	switch {
	case h.holding && (h.leaving || h.groggy(now)):
		return retain
	case h.holding:
		return announce
	case h.leaving:
		return abandon
	case free && !led:
		if h.probing = probing; probing.IsZero() {
			h.probing = now
		}
		return probe
	}
	return release
}
