package health

import (
	"cmp"
	"errors"
	"net"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

const (
	defaultFailureLimit = 3
	// slowestCommand is how long a Redis may accept connections and yet say
	// nothing. It is past the 5 s after which a script makes it answer BUSY.
	slowestCommand = 6 * time.Second
	// lagLimit is how far a replica may trail its primary.
	lagLimit = 2 * time.Second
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
	// Answers means that Info is from the last probe, and not an earlier one.
	// Seen means that some probe has been answered.
	Answers, Seen bool
	Info
	// Steady is for how long the server has answered, or failed to, as the same
	// process in the same role.
	Steady time.Duration
	// Lagging means that a replica lacks what its primary had a while ago.
	Lagging bool

	since    time.Time // the start of Steady
	probed   time.Time // when the last probe began
	failures int       // in a row, refusals aside
	silent   time.Time // when the first of those began
	goal     int64     // an offset of the primary's that the replica is to reach
	goalSet  time.Time
}

// probe is the outcome of one probe.
type probe struct {
	began, ended time.Time
	info         Info
	err          error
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
	if answers {
		if p.info.RunID == s.RunID { // CONFIG RESETSTAT undoes no save
			p.info.Saves = cmp.Or(p.info.Saves, s.Saves)
		}
		s.Verdict, s.Error, s.Info, s.Seen, s.failures = Up, "", p.info, true, 0
		return s.measureLag(p.ended, primary)
	}

	if s.failures == 0 {
		s.silent = p.began
	}
	if s.failures++; backend.Refused(p.err) {
		s.failures = 0
	}
	limit := cmp.Or(pool.FailureLimit, defaultFailureLimit)
	patience := time.Duration(limit) * pool.Patience()
	if pool.Protocol == router.Redis {
		patience = max(patience, slowestCommand)
	}
	switch s.Error = p.err.Error(); {
	case s.failures >= limit && (s.Verdict == Down || !busy(p.err) || p.ended.Sub(s.silent) >= patience):
		s.Verdict = Down
	case s.Steady >= lagLimit:
		s.Verdict = Absent
	default:
		s.Verdict = Failing
	}
	return s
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
		s.Lagging != next.Lagging || s.Loading != next.Loading || s.Saves != next.Saves || len(s.Followers) != len(next.Followers)
}
