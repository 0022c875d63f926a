package move

import (
	"errors"
	"time"

	"ringproxy/router"
)

// DefaultMaxPause is the MaxPause of a move that states none.
const DefaultMaxPause = 250 * time.Millisecond

// Why a call was refused. Nothing has changed.
var (
	// ErrNotLeader means that this proxy does not lead, or not yet.
	ErrNotLeader = errors.New("this proxy is not the leader")
	// ErrStale means that the topology is no longer at Request.Version.
	ErrStale = errors.New("the topology has changed since the plan was made")
	// ErrBusy means that the pool's previous move has not finished.
	ErrBusy = errors.New("a move is under way")
	// ErrNoMove means that there is no move to abort or report on.
	ErrNoMove = errors.New("no move is under way")
	// ErrOtherMove means that the move to abort is not the pool's newest.
	ErrOtherMove = errors.New("that is not the pool's newest move")
	// ErrRefused matches every refusal of the move itself: a server that is
	// not empty, cannot be reached or is shared, an invalid placement.
	ErrRefused = errors.New("move refused")
)

// Request asks for a pool to be given another placement.
type Request struct {
	Pool string `json:"pool"`
	// To is the whole new placement. Its nodes' InSync, Ejected and Held are
	// ignored: the move carries them over from the nodes that stay.
	To      router.Placement   `json:"to"`
	Options router.MoveOptions `json:"options"`
	// Changes say in words what the move is for, a line each.
	Changes []string `json:"changes,omitempty"`
	// Strays is the operator's agreement to lose those of the move's Plan.
	Strays []router.Consent `json:"strays,omitempty"`
	// Databases, unless nil, is the pool's setting as it will be when the move starts.
	// It is for a plan or a check of a change that also edits the pool.
	Databases *[]int `json:"databases,omitempty"`
	// Promised has, by address, the bytes that a change's other moves bring first. It is for a plan.
	Promised map[string]int64 `json:"promised,omitempty"`
	// Evictions has, by address, a server's count from when the request arrived. Even
	// the connections that check a request make a full server evict.
	Evictions map[string]int64 `json:"evictions,omitempty"`
	// Version, unless 0, is the topology version that To was derived from.
	Version uint64 `json:"version,omitempty"`
}

// Plan is what a move would do if it were started now.
type Plan struct {
	// Keys counts the pool's keys on the servers that were listed, and Moving
	// those that would change server.
	Keys   int64 `json:"keys"`
	Moving int64 `json:"moving"`
	// Servers has the servers of the present placement, then the new ones.
	Servers  []ServerPlan `json:"servers"`
	Warnings []string     `json:"warnings,omitempty"`
	// Strays fail the move, unless its Request agrees to their loss.
	Strays []router.Strays `json:"strays,omitempty"`
	// NoRoom is the refusal that the move would meet because its keys do not fit, if any.
	NoRoom string `json:"no_room,omitempty"`
}

// ServerPlan is one server's part in a Plan. A node that is replaced has two.
type ServerPlan struct {
	Node     string `json:"node"`
	Addr     string `json:"addr"`
	Keys     int64  `json:"keys"`
	Gives    int64  `json:"gives"`
	Receives int64  `json:"receives"`
	// Unreachable means that Keys and Gives are unknown.
	Unreachable bool `json:"unreachable,omitempty"`
	// Memory is nil if it is unreachable.
	Memory *router.Outlook `json:"memory,omitempty"`
}

// Step is how far a move has come.
type Step string

// The steps, in order. A cold move has no Copy or CatchUp.
const (
	Track   Step = "track"    // the proxies start to note writes to moving keys
	Clean   Step = "clean"    // old copies are deleted from the receivers
	Copy    Step = "copy"     // every moving key is copied
	CatchUp Step = "catch-up" // the noted keys are copied again
	Hold    Step = "hold"     // requests wait while the last ones are copied
	Switch  Step = "switch"   // the new placement is committed
	Sweep   Step = "sweep"    // the copies that are not in use are deleted
	Done    Step = "done"
)

// Status is the progress, or the outcome and cost, of a pool's newest move.
type Status struct {
	Pool    string             `json:"pool"`
	Number  uint64             `json:"number"`
	Options router.MoveOptions `json:"options"`
	// ID names the move to AbortNamed. Unlike Number, it does not recur in a new pool or cluster.
	ID string `json:"id"`
	// Changes are the first few of the Request's.
	Changes []string `json:"changes,omitempty"`
	Step    Step     `json:"step"`
	// Listed of about Total keys have been looked at in this step, if it is
	// Clean, Copy or Sweep. Both are 0 in the others.
	Listed int64 `json:"listed"`
	Total  int64 `json:"total"`
	// WaitingFor names a replica's first link, or another pool's move, that this one is waiting for.
	WaitingFor string `json:"waiting_for,omitempty"`
	// Rate is the keys copied a second, and Left the time that the step
	// still needs. Each is 0 when unknown.
	Rate float64       `json:"rate"`
	Left time.Duration `json:"left"`
	// Elapsed runs from the request until Done.
	Elapsed  time.Duration `json:"elapsed"`
	Restarts int           `json:"restarts"`
	// Outcome is set from Sweep on, and Error with router.MoveFailed.
	Outcome router.MoveOutcome `json:"outcome,omitempty"`
	Error   string             `json:"error,omitempty"`
	// Cost is the cost so far, and final once Done.
	Cost     router.MoveCost `json:"cost"`
	Warnings []string        `json:"warnings,omitempty"`
	// StraysDeleted and StraysRehomed are as in router.MoveRecord.
	StraysDeleted int64 `json:"strays_deleted,omitempty"`
	StraysRehomed int64 `json:"strays_rehomed,omitempty"`
	// StraysUncounted means that there may have been more of either.
	StraysUncounted bool `json:"strays_uncounted,omitempty"`
}
