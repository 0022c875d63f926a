package router

import (
	"maps"
	"slices"
	"time"
)

// MoveRecord is what the cluster remembers of a pool's newest move, from the
// request to the outcome, so that any leader can carry it on or report it.
// Routing never reads it.
type MoveRecord struct {
	// Number counts the pool's moves from 1.
	Number  uint64      `json:"number"`
	Options MoveOptions `json:"options"`
	// Changes say in words what the move is for. A proxy of the first release drops them.
	Changes []string `json:"changes,omitempty"`
	// Kept names the nodes that the move leaves on their server, and which
	// therefore follow a failover.
	Kept     []string  `json:"kept,omitempty"`
	Started  time.Time `json:"started"`
	Restarts int       `json:"restarts,omitempty"`
	// Processes has, by address, the identity of each server that the move copies
	// from and then leaves, and of each new one that it found empty. It erases
	// nothing on such a server without this, which an older leader drops.
	Processes map[string]string `json:"processes,omitempty"`
	// Copying means that the receivers were rid of strays and copying began, so the
	// moving keys on them are the move's copies. Like Agreed and Unswept it allows
	// erasing, so less is erased once an older leader has dropped it.
	Copying bool `json:"copying,omitempty"`
	// Spared are the databases of other pools and clusters, which the move leaves alone.
	Spared []int `json:"spared,omitempty"`
	// Agreed has the strays that the operator was shown, and has agreed to lose.
	Agreed []AgreedStrays `json:"agreed,omitempty"`
	// StraysDeleted counts those that were erased, and StraysRehomed those that went to their owners.
	StraysDeleted int64 `json:"strays_deleted,omitempty"`
	StraysRehomed int64 `json:"strays_rehomed,omitempty"`
	// OpenStrayCounts is how many attempts are adding to those, or were interrupted while they did.
	OpenStrayCounts int `json:"open_stray_counts,omitempty"`
	// Accounted means that Cost.Losses is complete, which it is not under a leader of the first release.
	Accounted bool `json:"accounted,omitempty"`
	// Meters follow the move's servers, by address, until it has finished.
	Meters map[string]Meter `json:"meters,omitempty"`
	// Unswept has the sweeps that are still owed. The next move inherits them.
	Unswept []Unswept `json:"unswept,omitempty"`

	// Outcome is empty for as long as the pool has a Move.
	Outcome MoveOutcome `json:"outcome,omitempty"`
	// Error says why the move failed.
	Error string `json:"error,omitempty"`
	// Leftovers is the placement that lost: the old one after a switch, and
	// the new one otherwise. It is set until the copies of keys that it left on
	// the servers have been deleted.
	Leftovers *Placement `json:"leftovers,omitempty"`
	// Finished is zero until there is an Outcome and there are no Leftovers.
	Finished time.Time `json:"finished,omitzero"`
	Cost     MoveCost  `json:"cost"`
	Warnings []string  `json:"warnings,omitempty"`
}

// AgreedStrays is a server process, and its number of strays in each database.
type AgreedStrays struct {
	Addr     string        `json:"addr"`
	Identity string        `json:"identity"`
	Keys     map[int]int64 `json:"keys"`
}

// MoveOptions are the operator's choices for one move.
type MoveOptions struct {
	// Cold copies nothing, so the keys that change server are lost. It works
	// when a server that only gives keys away is dead.
	Cold bool `json:"cold,omitempty"`
	// Flush lets a plan or a check take the new servers for empty, as they will be
	// once the operator has agreed. A move itself never empties one.
	Flush bool `json:"flush,omitempty"`
	// MaxPause bounds the copying done while requests are held; 0 means 250 ms.
	MaxPause time.Duration `json:"max_pause,omitempty"`
	// DropBigKeys loses a key that is too big to copy within MaxPause, or for
	// its new server, where otherwise the move would fail.
	DropBigKeys bool `json:"drop_big_keys,omitempty"`
	// TakeOver goes ahead on servers that carry another cluster's marker.
	TakeOver bool `json:"take_over,omitempty"`
	// Rate is the most keys copied a second; 0 means no limit.
	Rate int `json:"rate,omitempty"`
	// AllowEviction goes ahead although the keys do not fit, on servers that evict.
	AllowEviction bool `json:"allow_eviction,omitempty"`
	// Strays is what to do with those that nothing explains. Without it they stop the move.
	Strays StrayAction `json:"strays,omitempty"`
	// StraysOnly keeps the placement, and looks for strays on every server.
	StraysOnly bool `json:"strays_only,omitempty"`
}

// StrayAction is what an operator wants done with keys on a server that does not own them.
type StrayAction string

// The actions. The first two need a MoveRecord's Agreed.
const (
	DeleteStrays StrayAction = "delete"
	// RehomeStrays first copies each to its owner, unless that has the key.
	RehomeStrays StrayAction = "rehome"
	// KeepStrays leaves them, unless the new placement would serve them from there.
	KeepStrays StrayAction = "keep"
)

// Erases reports whether the action takes strays off their servers.
func (a StrayAction) Erases() bool { return a == DeleteStrays || a == RehomeStrays }

// MoveOutcome is how a move ended.
type MoveOutcome string

// The outcomes. Only MoveSwitched changes the placement.
const (
	MoveSwitched MoveOutcome = "switched"
	MoveAborted  MoveOutcome = "aborted"
	MoveFailed   MoveOutcome = "failed"
)

// Running reports whether the move has work left. r may be nil.
func (r *MoveRecord) Running() bool { return r != nil && r.Finished.IsZero() }

func (r *MoveRecord) clone() *MoveRecord {
	if r = clonePointer(r); r == nil {
		return nil
	}
	r.Kept, r.Warnings, r.Cost.Dropped = slices.Clone(r.Kept), slices.Clone(r.Warnings), slices.Clone(r.Cost.Dropped)
	r.Processes, r.Spared, r.Changes = maps.Clone(r.Processes), slices.Clone(r.Spared), slices.Clone(r.Changes)
	r.Meters, r.Cost.Losses = maps.Clone(r.Meters), slices.Clone(r.Cost.Losses)
	r.Agreed, r.Unswept = slices.Clone(r.Agreed), slices.Clone(r.Unswept)
	for i := range r.Agreed {
		r.Agreed[i].Keys = maps.Clone(r.Agreed[i].Keys)
	}
	for i := range r.Unswept {
		r.Unswept[i] = r.Unswept[i].Clone()
	}
	if r.Leftovers != nil {
		r.Leftovers = new(r.Leftovers.Clone())
	}
	return r
}
