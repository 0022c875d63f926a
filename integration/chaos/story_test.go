package chaos_test

import (
	"slices"
	"testing"
	"time"
)

// effect is what a fault does to one server.
type effect int

const (
	// silenced: frozen, or cut off from others.
	silenced effect = iota
	killed
	// stopped: asked to shut down, which lets its replicas catch up.
	stopped
	// handedOver: a planned failover of its node, which silences nobody.
	handedOver
)

// hit is a fault's part on one server.
type hit struct {
	addr   string
	effect effect
	// destroys means that the server comes back with less than it had.
	destroys bool
	// cutsAOF means that what it comes back with is its AOF of a moment before.
	cutsAOF bool
	// It took effect between began and done.
	began, done time.Time
}

// noticed returns the earliest that the cluster could go on without the server.
func (h hit) noticed() time.Time {
	switch h.effect {
	case silenced:
		return h.began.Add(300 * time.Millisecond)
	case killed, stopped:
		return h.began.Add(20 * time.Millisecond)
	default:
		return h.began
	}
}

// story is what an episode did to a node, all of whose servers were in sync
// before. What may be lost follows from it alone, and from nothing that the
// cluster says.
type story struct {
	primary string
	servers []string
	hits    []hit // in order
}

func (s story) mayDepose(h hit) bool { return h.addr == s.primary || h.effect == handedOver }

// mayHaveDestroyed reports whether all the servers that had to hold a write, sent
// and acknowledged at those times, may have been destroyed since.
func (s story) mayHaveDestroyed(sent, acknowledged time.Time) bool {
	holders, deposing := slices.Clone(s.servers), -1
	for i, h := range s.hits {
		if !h.noticed().Before(acknowledged) {
			continue
		}
		if deposing < 0 && s.mayDepose(h) {
			deposing = i
		}
		if h.effect != handedOver {
			holders = slices.DeleteFunc(holders, func(addr string) bool { return addr == h.addr })
		}
	}
	destroyedAny := false
	for i, h := range s.hits {
		if !h.destroys || h.done.Before(sent) {
			continue
		}
		if deposing >= 0 && i != deposing {
			return true // it may have been the new primary, with no replica in sync yet
		}
		holders, destroyedAny = slices.DeleteFunc(holders, func(addr string) bool { return addr == h.addr }), true
	}
	return destroyedAny && len(holders) == 0
}

// exposed reports whether the node's last current copy may have been destroyed.
func (s story) exposed() bool {
	return slices.ContainsFunc(s.hits, func(h hit) bool { return h.destroys && s.mayHaveDestroyed(h.done, h.done) })
}

// stampInterval is more than the time between two stamps.
const stampInterval = 1500 * time.Millisecond

// mayHide reports whether a write may have been cut from an AOF with no stamp to show that.
func (s story) mayHide(acknowledged time.Time) bool {
	return slices.ContainsFunc(s.hits, func(h hit) bool { return h.cutsAOF && h.began.Sub(acknowledged).Abs() < stampInterval })
}

// The bounds on what a failover under async may lose.
const (
	// healthyLag is far more than a replica trails when nothing is wrong with it.
	healthyLag = 300 * time.Millisecond
	// inSyncLag is how far one may trail and still count as in sync, with time to notice.
	inSyncLag = 3500 * time.Millisecond
	// leaseTail is how long a proxy that is cut off with a primary may still write to it.
	leaseTail = 2 * time.Second
)

// tails returns the spans in which writes may have been acknowledged that a
// failover under async then lost. leaderless is for how long the cluster may
// have been unable to act.
func (s story) tails(leaderless time.Duration) (spans [][2]time.Time) {
	deposed := false
	for i, h := range s.hits {
		deposed = deposed || s.mayDepose(h)
		lagging := slices.ContainsFunc(s.hits, func(other hit) bool { return other != s.hits[i] && other.began.Before(h.done.Add(leaseTail)) })
		switch {
		case !deposed, h.effect == handedOver:
		case lagging:
			spans = append(spans, [2]time.Time{h.began.Add(-inSyncLag - leaderless), h.done.Add(leaseTail + leaderless)})
		case h.effect != stopped:
			spans = append(spans, [2]time.Time{h.began.Add(-healthyLag), h.done.Add(leaseTail)})
		}
	}
	return spans
}

// The checks are only as strict as these excuses are narrow.
func TestWhatAStoryExcuses(t *testing.T) {
	at := func(ms int) time.Time { return time.UnixMilli(int64(ms)) }
	on := func(addr string, effect effect, destroys bool, ms int) hit {
		return hit{addr: addr, effect: effect, destroys: destroys, began: at(ms), done: at(ms + 1)}
	}
	two, three := []string{"p", "r"}, []string{"p", "r", "s"}
	tests := []struct {
		name    string
		servers []string
		hits    []hit
		// excused has an x for each of the writes at -5 s, 0.5 s and 5 s that may be gone.
		excused string
	}{
		{"the primary is destroyed", two, []hit{on("p", killed, true, 0)}, "..."},
		{"both are killed, and one has its disk", two, []hit{on("p", killed, true, 0), on("r", killed, false, 2)}, "..."},
		{"both are destroyed", two, []hit{on("p", killed, true, 0), on("r", killed, true, 2)}, "x.."},
		{"the replica is destroyed", two, []hit{on("r", killed, true, 0), on("p", killed, false, 1000)}, "..."},
		{"the replica has only just frozen", two, []hit{on("r", silenced, false, 0), on("p", killed, true, 100)}, "..."},
		{"the replica is behind", two, []hit{on("r", silenced, false, 0), on("p", killed, true, 3000)}, ".x."},
		{"another replica is not", three, []hit{on("r", silenced, false, 0), on("p", killed, true, 3000)}, "..."},
		{"the successor is destroyed", two, []hit{on("p", killed, false, 0), on("r", killed, true, 1000)}, ".x."},
	}
	for _, tt := range tests {
		s, got := story{"p", tt.servers, tt.hits}, []byte("...")
		for i, ms := range []int{-5000, 500, 5000} {
			if s.mayHaveDestroyed(at(ms), at(ms)) {
				got[i] = 'x'
			}
		}
		if string(got) != tt.excused || s.exposed() != (tt.excused != "...") {
			t.Errorf("%s: excuses %s, want %s; exposed: %v", tt.name, got, tt.excused, s.exposed())
		}
	}
	for _, h := range []hit{on("r", killed, true, 0), on("p", stopped, true, 0), on("p", handedOver, false, 0)} {
		if tails := (story{"p", two, []hit{h}}).tails(0); tails != nil {
			t.Errorf("%+v alone may lose nothing under async, but has the tails %v", h, tails)
		}
	}
}
