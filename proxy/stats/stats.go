// Package stats has the figures that a proxy reports, as plain types. It imports
// nothing of the request path, so a program that only reads figures does not link it.
package stats

import (
	"math/bits"
	"time"

	"ringproxy/router"
)

// Proxy has one proxy's counts since it started, and its levels now.
type Proxy struct {
	BufferedBytes int `json:"buffered_bytes"`
	// RefusedClients came when the proxy had no room for more.
	RefusedClients uint64 `json:"refused_clients"`
	Pools          []Pool `json:"pools"`
}

// Pool has the figures of one pool.
type Pool struct {
	Name    string `json:"name"`
	Clients int    `json:"clients"`
	// Leased means that the proxy has the pool's lease, or needs none.
	Leased bool `json:"leased"`
	PoolCounts
	NearCacheBytes int    `json:"near_cache_bytes"`
	Nodes          []Node `json:"nodes"`
	// HotKeys are estimated from a sample of the last few seconds, hottest first.
	HotKeys []HotKey `json:"hot_keys"`
	// Slow are the latest requests that took SlowRequest or more, newest first.
	Slow []Slow `json:"slow"`
	// ByCommand is in order of name, and Refusals in order of cause. Errors counts the same
	// errors as Refusals, by their first word, as INFO errorstats does.
	ByCommand []Command         `json:"by_command"`
	Refusals  []Refusal         `json:"refusals"`
	Errors    map[string]uint64 `json:"errors"`
	// ByClient has the busiest clients, and Biggest the largest values, both from the top.
	ByClient []Client `json:"by_client"`
	Biggest  []Value  `json:"biggest"`
	// CrossNode counts the requests that took locks, and Crossings has the busiest prefixes of late.
	CrossNode uint64     `json:"cross_node"`
	Crossings []Crossing `json:"crossings"`
	// Rates has the users that have a rate.
	Rates []Rate `json:"rates,omitempty"`
}

// PoolCounts count what a pool's clients did and saw.
type PoolCounts struct {
	Connections uint64 `json:"connections"`
	// ClientEOFs hung up in good order, ClientErrors did not, and Expelled were
	// closed for passing a buffer limit.
	ClientEOFs   uint64 `json:"client_eofs"`
	ClientErrors uint64 `json:"client_errors"`
	Expelled     uint64 `json:"expelled"`
	// NeverLoggedIn were closed for not logging in. WrongPasswords counts the logins that were refused.
	NeverLoggedIn  uint64 `json:"never_logged_in"`
	WrongPasswords uint64 `json:"wrong_passwords"`
	// Commands is all that clients sent. Failures could not be carried out.
	Commands uint64 `json:"commands"`
	Failures uint64 `json:"failures"`
	// BytesIn and BytesOut are those of the clients' requests and replies.
	BytesIn  uint64 `json:"bytes_in"`
	BytesOut uint64 `json:"bytes_out"`
	// Fragments are the requests that multi-key commands were split into.
	Fragments uint64 `json:"fragments"`
	NearHits  uint64 `json:"near_hits"`
	// FillLoads are the misses that the fill guard let through, and FillWaits
	// the reads that it made wait.
	FillLoads uint64 `json:"fill_loads"`
	FillWaits uint64 `json:"fill_waits"`
}

// Node has the figures of one node, its replicas included.
type Node struct {
	Name string `json:"name"`
	router.NodeStatus
	Links int `json:"links"`
	// InFlight requests await replies. Unsent of them, and UnsentBytes, have yet
	// to be written.
	InFlight      int `json:"in_flight"`
	InFlightBytes int `json:"in_flight_bytes"`
	Unsent        int `json:"unsent"`
	UnsentBytes   int `json:"unsent_bytes"`
	NodeCounts
}

// NodeCounts count the requests of clients to one node. Probes are left out.
type NodeCounts struct {
	Requests     uint64 `json:"requests"`
	RequestBytes uint64 `json:"request_bytes"`
	ReplyBytes   uint64 `json:"reply_bytes"`
	// Hits and Misses count the keys of lookups.
	Hits   uint64 `json:"hits"`
	Misses uint64 `json:"misses"`
	// Failures got no reply. ErrorReplies got the server's own error.
	Failures     uint64 `json:"failures"`
	ErrorReplies uint64 `json:"error_replies"`
	// How links ended.
	LinkTimeouts uint64 `json:"link_timeouts"`
	LinkEOFs     uint64 `json:"link_eofs"`
	LinkErrors   uint64 `json:"link_errors"`
	// Latency has one observation for each reply.
	Latency Histogram `json:"latency"`
}

// Histogram counts durations. Bucket i has those under LatencyBound(i) that no
// earlier bucket has, and the last has the rest.
type Histogram struct {
	Buckets [19]uint64    `json:"buckets"`
	Sum     time.Duration `json:"sum"`
}

const firstLatencyBound = 25 * time.Microsecond

// LatencyBound returns the upper bound of any bucket but the last.
func LatencyBound(bucket int) time.Duration { return firstLatencyBound << bucket }

// LatencyBucket returns the bucket that counts a duration.
func LatencyBucket(d time.Duration) int {
	return min(bits.Len64(uint64(d/firstLatencyBound)), len(Histogram{}.Buckets)-1)
}

// Observe counts n replies that each took d.
func (h *Histogram) Observe(d time.Duration, n int) {
	h.Buckets[LatencyBucket(d)] += uint64(n)
	h.Sum += d * time.Duration(n)
}

// Add adds the counts of other.
func (h *Histogram) Add(other *Histogram) {
	for i, n := range other.Buckets {
		h.Buckets[i] += n
	}
	h.Sum += other.Sum
}

// Add adds the counts of other.
func (c *NodeCounts) Add(other *NodeCounts) {
	c.Requests += other.Requests
	c.RequestBytes += other.RequestBytes
	c.ReplyBytes += other.ReplyBytes
	c.Hits += other.Hits
	c.Misses += other.Misses
	c.Failures += other.Failures
	c.ErrorReplies += other.ErrorReplies
	c.LinkTimeouts += other.LinkTimeouts
	c.LinkEOFs += other.LinkEOFs
	c.LinkErrors += other.LinkErrors
	c.Latency.Add(&other.Latency)
}

// Add adds the counts of other.
func (c *PoolCounts) Add(other *PoolCounts) {
	c.Connections += other.Connections
	c.ClientEOFs += other.ClientEOFs
	c.ClientErrors += other.ClientErrors
	c.Expelled += other.Expelled
	c.NeverLoggedIn += other.NeverLoggedIn
	c.WrongPasswords += other.WrongPasswords
	c.Commands += other.Commands
	c.Failures += other.Failures
	c.BytesIn += other.BytesIn
	c.BytesOut += other.BytesOut
	c.Fragments += other.Fragments
	c.NearHits += other.NearHits
	c.FillLoads += other.FillLoads
	c.FillWaits += other.FillWaits
}
