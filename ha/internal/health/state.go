package health

import (
	"cmp"
	"errors"
	"net"
	"syscall"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

const (
	defaultFailureLimit = 3
	// lagLimit is how far a replica may trail its primary.
	lagLimit = 2 * time.Second
	// sentinelLinger outlasts the gaps in which a Sentinel reconnects.
	sentinelLinger = 3 * time.Second
)

// Verdict is a proxy's judgement of a server. Higher is worse.
type Verdict int

// The verdicts. Their numbers travel between proxies.
const (
	// Up: the last probe was answered.
	Up Verdict = iota
	// Failing: it was not.
	Failing
	// Absent: none has been for as long as a replica may lag.
	Absent
	// Down: the server is dead, cut off or frozen, and not merely busy.
	Down
)

// State is what one proxy knows of one server. Before any probe it is zero.
type State struct {
	Verdict Verdict
	// Error says why the last probe failed.
	Error string
	// Ended means that the server's host refused the last probe's connection, so
	// that no process listens there.
	Ended bool
	// InDoubt means that the last probe failed, and that the server may be only slow.
	// It lasts until the server answers, if only with a refusal, or is Down.
	InDoubt bool
	// Answers means that Info is from the last probe, and not an earlier one.
	// Seen means that some probe has been answered.
	Answers, Seen bool
	Info
	// Earlier is the last that was seen of the process before the one in Info.
	Earlier *Info
	// Steady is for how long the server has answered, or failed to, as the same
	// process in the same role.
	Steady time.Duration
	// Lagging means that a replica lacks what its primary had a while ago.
	Lagging bool

	since    time.Time // the start of Steady
	probed   time.Time // when the last probe began
	failures int       // in a row, refusals aside
	silent   time.Time // when the first of those began, or the witness last heard the server
	goal     int64     // an offset of the primary's that the replica is to reach
	goalSet  time.Time
	owing    int64 // the Offset that is next to be Owed
	owingSet time.Time
	watched  time.Time // when a Sentinel was last seen
}

// probe is the outcome of one probe.
type probe struct {
	began, ended time.Time
	info         Info
	err          error
	// heard is when the server last answered the prober's witness.
	heard time.Time
}

// after returns the state that follows a probe. primary is what is known of the
// node's primary.
func (s State) after(p probe, pool *router.Pool, primary Info) State {
	if p.began.Before(s.probed) {
		return s
	}
	answers := p.err == nil
	if s.since.IsZero() || answers != s.Answers || answers && (p.info.RunID != s.RunID || p.info.Follows != s.Follows) {
		s.since = p.began
	}
	s.probed, s.Answers, s.Steady = p.began, answers, p.ended.Sub(s.since)
	s.Ended = errors.Is(p.err, syscall.ECONNREFUSED)
	if answers {
		s = s.learn(p.info, p.ended)
		s.Verdict, s.Error, s.Seen, s.InDoubt, s.failures = Up, "", true, false, 0
		return s.measureLag(p.ended, primary)
	}

	if s.failures == 0 {
		s.silent = p.began
	}
	if p.heard.After(s.silent) {
		s.silent = p.heard
	}
	if s.failures++; backend.Refused(p.err) {
		s.failures = 0
	}
	limit := cmp.Or(pool.FailureLimit, defaultFailureLimit)
	waitLimit := time.Duration(limit) * pool.BriefLimit()
	if pool.Protocol == router.Redis {
		waitLimit = max(waitLimit, router.SlowestCommand)
	}
	switch s.Error = p.err.Error(); {
	case s.failures >= limit && (s.Verdict == Down || !busy(p.err) || p.ended.Sub(s.silent) >= waitLimit):
		s.Verdict = Down
	case s.Steady >= lagLimit:
		s.Verdict = Absent
	default:
		s.Verdict = Failing
	}
	s.InDoubt = s.failures > 0 && s.Verdict != Down && !s.Ended
	return s
}

// learn replaces Info, and adds to it what takes more than one probe to know.
func (s State) learn(info Info, now time.Time) State {
	if info.RunID == s.RunID { // CONFIG RESETSTAT undoes no save
		info.Saves, info.Saved = cmp.Or(info.Saves, s.Saves), info.Saved || s.Saved
	} else if s.Seen {
		s.Earlier = new(s.Info)
	}
	switch {
	case info.History != s.History:
		s.owing, s.owingSet = info.Offset, now
	case now.Sub(s.owingSet) > lagLimit:
		info.Owed, s.owing, s.owingSet = s.owing, info.Offset, now
	default:
		info.Owed = s.Owed
	}
	if info.Sentinel {
		s.watched = now
	}
	info.Sentinel = now.Sub(s.watched) < sentinelLinger
	s.Info = info
	return s
}

// Last returns the last that was seen of a process at this address, if it was.
func (s State) Last(runID string) (Info, bool) {
	switch {
	case s.Seen && s.RunID == runID:
		return s.Info, true
	case s.Earlier != nil && s.Earlier.RunID == runID:
		return *s.Earlier, true
	}
	return Info{}, false
}

func (s State) measureLag(now time.Time, primary Info) State {
	s.Lagging = s.Linked && !s.goalSet.IsZero() && now.Sub(s.goalSet) > lagLimit
	if !s.Linked || s.Offset >= min(s.goal, primary.Offset) {
		s.goal, s.goalSet = primary.Offset, now
	}
	return s
}

// busy reports whether a probe timed out although the server's host took the
// connection, as happens during a slow command.
func busy(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return false
	}
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}

// Copies reports whether the server is a live, current replica of the primary
// at addr.
func (s State) Copies(addr string) bool {
	return s.Answers && s.Follows == addr && s.Linked && !s.Lagging
}

// differs reports whether a leader might act on the change from s to next.
func (s State) differs(next State) bool {
	return s.Verdict != next.Verdict || s.since != next.since || s.Linked != next.Linked ||
		s.Branched() != next.Branched() || s.Lagging != next.Lagging || s.Loading != next.Loading || s.Saves != next.Saves ||
		len(s.Followers) != len(next.Followers) || s.CannotSave != next.CannotSave || s.Diskless() != next.Diskless() ||
		s.Sentinel != next.Sentinel || (s.Skipped > 0) != (next.Skipped > 0) ||
		(s.Stamp == nil) != (next.Stamp == nil) || len(s.OtherStamps) != len(next.OtherStamps)
}
