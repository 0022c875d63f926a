// Package api holds the messages of the admin HTTP API, version 1, and a client
// for it. proxyctl prints the same messages under --json, so add fields and
// never rename one. docs/api.md lists the routes.
package api

import (
	"net/http"

	"ringproxy/router"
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
	Advice   []Advice  `json:"advice"`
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
	ID   string `json:"id"`
	Peer string `json:"peer,omitempty"`
	// Admin is its admin address, if it has one and has just told the leader. A
	// loopback address is of use only on its own host.
	Admin string `json:"admin,omitempty"`
	// AdminTLS means that Admin has a certificate, and so also answers https://.
	AdminTLS bool `json:"admin_tls,omitempty"`
	Voter    bool `json:"voter"`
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
	Slots []router.SlotRange `json:"slots,omitempty"`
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
	// These are the primary's own figures, each absent while it is not known. A
	// MemoryLimit of 0 means none, and Evictions count from the server's start.
	MemoryUsed  *int64 `json:"memory_used_bytes,omitempty"`
	MemoryLimit *int64 `json:"memory_limit_bytes,omitempty"`
	Evictions   *int64 `json:"evictions,omitempty"`
}

// Drained reports whether the node has weight 0, and so no keys.
func (n Node) Drained() bool { return n.Weight == 0 }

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
	// Transactions is a pool whose requests that span nodes are refused or unfinished.
	Transactions ProblemKind = "transactions"
	// Readdressed is a server whose host name no longer leads to where a proxy is connected.
	Readdressed ProblemKind = "readdressed"
	// Strays is a pool with many of its keys on servers that do not own them.
	Strays ProblemKind = "strays"
)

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
	Unconfirmed  Code = "unconfirmed"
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
