package router

import (
	"fmt"
	"strings"
	"time"
)

// UnsweptWarning starts the warning of a move that could not sweep a server, and
// so has not counted what it left there.
const UnsweptWarning = "unused keys may remain: "

// MoveCost is what a move did to the pool's keys and clients.
type MoveCost struct {
	// Moved is how many keys were copied to their new servers by the switch.
	Moved int64 `json:"moved"`
	// Lost is the sum of the Keys of Losses, some of which may be unknown.
	Lost   int64      `json:"lost"`
	Losses []MoveLoss `json:"losses,omitempty"`
	// Dropped names the first of the keys lost to DropBigKeys, in quotes.
	Dropped []string `json:"dropped,omitempty"`
	// LongestPause is the longest that requests for moving keys were held.
	LongestPause time.Duration `json:"longest_pause"`
}

// MoveLoss is some keys that the pool had before a move, and lacks after it.
type MoveLoss struct {
	Cause LossCause `json:"cause"`
	// Addr is the server that had them, if they were all on one.
	Addr string `json:"addr,omitempty"`
	// Keys is how many were counted. Unknown means that there may be any number more.
	Keys    int64 `json:"keys"`
	Unknown bool  `json:"unknown,omitempty"`
	// Routine marks what needs no notice, above all the evictions of a server that
	// was given no keys, which a full cache has at any time.
	Routine bool `json:"routine,omitempty"`
	// What is a sentence for the operator.
	What string `json:"what"`
}

// LossCause is why a move's report lists some keys.
type LossCause string

// The causes.
const (
	// LostEvicted goes by a server's own count, which includes what clients' writes pushed out.
	LostEvicted LossCause = "evicted"
	// LostCold are the keys that changed server in a cold move.
	LostCold LossCause = "cold"
	// LostTooBig are those that MoveOptions.DropBigKeys left behind.
	LostTooBig LossCause = "too-big"
	// LostStale are the stale items whose new memcached would have served them as fresh.
	LostStale LossCause = "stale"
	// LostServer is a server that restarted, or did not answer.
	LostServer LossCause = "server"
)

// CountedCauses are those whose keys can be counted.
var CountedCauses = []LossCause{LostEvicted, LostCold, LostTooBig, LostStale}

// Meter follows one server through a move.
type Meter struct {
	// Process and Started tell one run of the server from another. Evictions is its
	// count at the last reading, and Input one that falls only when both are reset.
	Process   string `json:"process,omitempty"`
	Started   int64  `json:"started,omitempty"`
	Evictions int64  `json:"evictions,omitempty"`
	Input     int64  `json:"input,omitempty"`
	// Evicts means that it has a limit and evicts at it.
	Evicts bool `json:"evicts,omitempty"`
	// Replicated means that a failover keeps all its keys, and Received that it was given some.
	Replicated bool `json:"replicated,omitempty"`
	Received   bool `json:"received,omitempty"`
	// Evicted is by how much the count has risen since the move began.
	Evicted int64 `json:"evicted,omitempty"`
	// Gap says what kept the server from being followed throughout, as in "restarted".
	Gap string `json:"gap,omitempty"`
}

// Run names the run of the server that was last read, or is empty.
func (m Meter) Run() string {
	if m.Process == "" {
		return ""
	}
	return fmt.Sprint(m.Process, "@", m.Started)
}

// Losses returns those of Cost. r may be nil.
func (r *MoveRecord) Losses() []MoveLoss {
	switch {
	case r == nil:
		return nil
	case r.Accounted || r.Outcome == "":
		return r.Cost.Losses
	}
	return UnaccountedLosses(r.Cost.Lost, r.Options.Cold && r.Outcome == MoveSwitched)
}

// UnaccountedLosses returns the losses of a move as a proxy of the first release
// reports it: with a count that leaves out evictions and dead servers.
func UnaccountedLosses(counted int64, cold bool) []MoveLoss {
	loss := MoveLoss{Cause: LostTooBig, Keys: counted, Unknown: true, Routine: counted == 0 && !cold}
	loss.What = fmt.Sprintf("a proxy of an earlier release counted the lost keys as %d, which leaves out evictions and dead servers", counted)
	if cold {
		loss.Cause = LostCold
	}
	return []MoveLoss{loss}
}

// SumLosses returns how many keys were counted, and whether there may be more.
func SumLosses(losses []MoveLoss) (counted int64, unknown bool) {
	for _, loss := range losses {
		counted, unknown = counted+loss.Keys, unknown || loss.Unknown
	}
	return counted, unknown
}

// Loss returns what a move has lost, if that is worth a notice: routine evictions
// are not, and a server's failure gets its own. It goes by the time of Finished,
// or by now until then. r may be nil.
func (r *MoveRecord) Loss(pool string, now time.Time) (loss Loss, lost bool) {
	const mostShown = 3
	var parts []string
	for _, l := range r.Losses() {
		if !l.Routine && l.Cause != LostServer {
			parts = append(parts, l.What)
		}
	}
	if len(parts) == 0 || r.Outcome == "" {
		return loss, false
	}
	if more := len(parts) - mostShown; more > 0 {
		parts = append(parts[:mostShown], fmt.Sprintf("and %d more, which status --json lists", more))
	}
	kind := "a move"
	if r.Options.Cold {
		kind = "a cold move"
	}
	if !r.Running() {
		now = r.Finished
	}
	return Loss{
		Pool: pool, ID: fmt.Sprint("move ", r.Number), At: now, What: "during " + kind + ", " + strings.Join(parts, "; "),
		Remedy: "restore or refill the keys if they matter; proxyctl warm can fill a cache",
	}, true
}
