// Package api holds the messages of the admin HTTP API, version 1, and a client
// for it. proxyctl prints the same messages under --json, so add fields and
// never rename one. docs/api.md lists the routes.
package api

import (
	"fmt"
	"net/http"

	"ringproxy/internal/erase"
	"ringproxy/internal/intake"
	"ringproxy/internal/plan"
	"ringproxy/ring"
)

// About names the proxy that answered, and its version of ringproxy.
type About struct {
	ID      string `json:"id"`
	Release string `json:"release"`
}

// Status is the cluster as one proxy sees it.
type Status struct {
	About
	// Version is that of the topology.
	Version uint64 `json:"version"`
	// Leader is a proxy's id, or empty while there is none.
	Leader   string    `json:"leader"`
	VIP      *VIP      `json:"vip,omitempty"`
	Proxies  []Proxy   `json:"proxies"`
	Pools    []Pool    `json:"pools"`
	Problems []Problem `json:"problems"`
	// Format is the version of what the cluster stores and does.
	Format int `json:"format"`
	// Upgrade says what holds Format back, while an upgrade is under way.
	Upgrade string `json:"upgrade,omitempty"`
}

// VIP is the cluster's virtual address.
type VIP struct {
	Address string `json:"address"`
	// Holder is a proxy's id, or empty if the proxy that answers knows of none.
	Holder string `json:"holder"`
}

// Proxy is a member of the cluster.
type Proxy struct {
	ID    string `json:"id"`
	Peer  string `json:"peer,omitempty"`
	Voter bool   `json:"voter"`
	// InTouch means that the leader hears from it.
	InTouch bool   `json:"in_touch"`
	Version uint64 `json:"version"`
}

// Pool is a pool's part of a Status.
type Pool struct {
	Name         string `json:"name"`
	Protocol     string `json:"protocol"`
	Listen       string `json:"listen"`
	Distribution string `json:"distribution"`
	Hash         string `json:"hash"`
	Nodes        []Node `json:"nodes"`
	// Slots are those of a Redis Cluster, once the proxy has found them.
	Slots []ring.SlotRange `json:"slots,omitempty"`
	// Move is the newest move, running or not.
	Move *Move `json:"move,omitempty"`
}

// Node is a node's part of a Status.
type Node struct {
	Name     string   `json:"name"`
	Addr     string   `json:"addr"`
	Weight   int      `json:"weight"`
	Up       bool     `json:"up"`
	Error    string   `json:"error,omitempty"`
	Ejected  bool     `json:"ejected,omitempty"`
	Replicas []string `json:"replicas,omitempty"`
	InSync   []string `json:"in_sync,omitempty"`
	// SetAside has the replicas that are neither used nor erased. Only a leader can tell.
	SetAside []string `json:"set_aside,omitempty"`
}

// Problem is something that is wrong, and what to do about it.
type Problem struct {
	// Kind is for programs, since the wording may change. Not every problem has one.
	Kind    ProblemKind `json:"kind,omitempty"`
	Problem string      `json:"problem"`
	Remedy  string      `json:"remedy"`
}

// ProblemKind is a stable name for a class of problems.
type ProblemKind string

// The kinds of Problem.
const (
	// KeysLost is a recent loss of keys. It is over, and listed so that it is noticed.
	KeysLost ProblemKind = "keys-lost"
	// SetAside is a server that is not used, because it may hold the only copy of some data.
	SetAside ProblemKind = "set-aside"
	// RefusesWrites is a node whose server answers, but not to writes.
	RefusesWrites ProblemKind = "refuses-writes"
	// Unchecked is a node that seems to be up, but could not be asked whether it takes writes.
	Unchecked ProblemKind = "unchecked"
	// Waiting is a node that does not serve until a server returns or an operator acts.
	Waiting ProblemKind = "waiting"
	// Sentinel is a node whose servers Redis Sentinel manages too.
	Sentinel ProblemKind = "sentinel"
	// Replica is a replica that could not take its primary's place.
	Replica ProblemKind = "replica"
	// SecondOwner is a pool whose servers another cluster uses too.
	SecondOwner ProblemKind = "second-owner"
)

// Change asks for the topology to be changed. Its options apply to each move.
type Change struct {
	plan.Change
	Cold        bool    `json:"cold,omitempty"`
	Flush       bool    `json:"flush,omitempty"`
	DropBigKeys bool    `json:"drop_big_keys,omitempty"`
	TakeOver    bool    `json:"take_over,omitempty"`
	MaxPauseMS  float64 `json:"max_pause_ms,omitempty"`
	Rate        int     `json:"rate,omitempty"`
	// Erases is the operator's agreement to those of the change's Plan. Flush
	// erases nothing without it.
	Erases []intake.Erasure `json:"erases,omitempty"`
	// Strays is empty or DeleteStrays.
	Strays string `json:"strays,omitempty"`
	// StrayKeys is the operator's agreement to those of the change's estimate.
	// Strays erases nothing without it.
	StrayKeys []erase.Strays `json:"stray_keys,omitempty"`
}

// DeleteStrays lets a change's moves erase the strays that are in their way.
const DeleteStrays = "delete"

// VetStrays refuses any other value of Strays.
func (c Change) VetStrays() error {
	if c.Strays != "" && c.Strays != DeleteStrays {
		return &Error{Code: Invalid, Message: fmt.Sprintf("--strays cannot be %q; its only value is %s", c.Strays, DeleteStrays)}
	}
	return nil
}

// Plan is what a Change would do, or has begun to.
type Plan struct {
	// Version is that of the topology which the plan was made from.
	Version uint64 `json:"version"`
	// Changes has a line for each difference; none means nothing to do.
	Changes     []string `json:"changes"`
	Notes       []string `json:"notes,omitempty"`
	Destructive bool     `json:"destructive"`
	// Erases has each server that is emptied first, and its keys.
	Erases []intake.Erasure `json:"erases,omitempty"`
	// StrayKeys, in a plan whose keys were counted, has the strays that its moves
	// would erase. They fail a move unless the change agrees to that.
	StrayKeys []erase.Strays `json:"stray_keys,omitempty"`
	// Checked means that the leader has looked at the new servers, which one of
	// an earlier release does not.
	Checked bool `json:"checked,omitempty"`
	// Estimates are in a plan whose keys were counted.
	Estimates []Estimate `json:"estimates,omitempty"`
	// Moves are those that the change has started or found running.
	Moves []Move `json:"moves,omitempty"`
}

// VetLeader refuses a change that the leader who made its plan would carry out by
// erasing keys that nobody has been shown.
func (p Plan) VetLeader(c Change) error {
	if c.Flush && !p.Checked {
		return &Error{Code: Refused, Message: "the leader runs an earlier release, which cannot show what --flush would erase; finish the upgrade, or empty the server yourself"}
	}
	if c.Strays != "" && !p.Checked {
		return &Error{Code: Refused, Message: "the leader runs an earlier release, which cannot show what --strays would erase, and erases strays unasked; finish the upgrade first"}
	}
	return nil
}

// Estimate counts the keys that a move would transfer.
type Estimate struct {
	Pool     string           `json:"pool"`
	Keys     int64            `json:"keys"`
	Moving   int64            `json:"moving"`
	Servers  []ServerEstimate `json:"servers"`
	Warnings []string         `json:"warnings,omitempty"`
}

// ServerEstimate is one server's part in an Estimate.
type ServerEstimate struct {
	Node        string `json:"node"`
	Addr        string `json:"addr"`
	Keys        int64  `json:"keys"`
	Gives       int64  `json:"gives"`
	Receives    int64  `json:"receives"`
	Unreachable bool   `json:"unreachable,omitempty"`
}

// Move is the progress, and in the end the cost, of a move.
type Move struct {
	Pool   string `json:"pool"`
	Number uint64 `json:"number"`
	Cold   bool   `json:"cold"`
	// Step is track, clean, copy, catch-up, hold, switch, sweep or done.
	Step string `json:"step"`
	// WaitingFor names a replica whose first link the switch is waiting for.
	WaitingFor string `json:"waiting_for,omitempty"`
	// Listed of about Total keys have been looked at in this step.
	Listed        int64   `json:"listed"`
	Total         int64   `json:"total"`
	KeysPerSecond float64 `json:"keys_per_second"`
	SecondsLeft   float64 `json:"seconds_left"`
	Seconds       float64 `json:"seconds"`
	Restarts      int     `json:"restarts"`
	// Outcome is switched, aborted or failed, once that is decided.
	Outcome        string   `json:"outcome,omitempty"`
	Error          string   `json:"error,omitempty"`
	KeysMoved      int64    `json:"keys_moved"`
	KeysLost       int64    `json:"keys_lost"`
	StraysDeleted  int64    `json:"strays_deleted,omitempty"`
	Dropped        []string `json:"dropped,omitempty"`
	LongestPauseMS float64  `json:"longest_pause_ms"`
	Warnings       []string `json:"warnings,omitempty"`
}

// Done reports whether the move has no work left.
func (m Move) Done() bool { return m.Step == "done" }

// Outcome answers a request that may find its work already done.
type Outcome struct {
	Changed bool   `json:"changed"`
	Message string `json:"message"`
}

// Error is the body of every response that is not 200.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Code is a kind of Error.
type Code string

// The codes. Only Unavailable is worth trying again unchanged at once.
const (
	Invalid      Code = "invalid"
	Unauthorized Code = "unauthorized"
	Forbidden    Code = "forbidden"
	NotFound     Code = "not_found"
	TooLarge     Code = "too_large"
	Stale        Code = "stale"
	Busy         Code = "busy"
	Refused      Code = "refused"
	Unavailable  Code = "unavailable"
)

// HTTPStatus returns the status that goes with a code.
func (c Code) HTTPStatus() int {
	switch c {
	case Invalid:
		return http.StatusBadRequest
	case Unauthorized:
		return http.StatusUnauthorized
	case Forbidden:
		return http.StatusForbidden
	case NotFound:
		return http.StatusNotFound
	case TooLarge:
		return http.StatusRequestEntityTooLarge
	case Stale, Busy:
		return http.StatusConflict
	case Unavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusUnprocessableEntity
	}
}
