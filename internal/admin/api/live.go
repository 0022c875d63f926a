package api

import (
	"context"
	"net/http"
	"time"
)

// Live is what the whole cluster is doing now.
type Live struct {
	Status Status    `json:"status"`
	At     time.Time `json:"at"`
	// ReadOnly means that a file is the truth, so changes are refused.
	ReadOnly bool `json:"read_only"`
	// Proxies are those whose traffic is counted. Without a leader that is only
	// the one that answers.
	Proxies []ProxyTraffic `json:"proxies"`
	Pools   []PoolTraffic  `json:"pools"`
	// Events are newest first.
	Events []Event `json:"events"`
}

// Traffic is measured over the last second or so. Rates are per second.
type Traffic struct {
	Requests float64 `json:"requests"`
	// Hits and Misses are of keys looked up.
	Hits   float64 `json:"hits"`
	Misses float64 `json:"misses"`
	// Errors are, for a pool, all that its clients got. For a node they are its error
	// replies and the requests that it did not answer.
	Errors float64 `json:"errors"`
	// The percentiles are of the nodes' replies, and 0 if there were none.
	P50MS float64 `json:"p50_ms"`
	P99MS float64 `json:"p99_ms"`
}

// ProxyTraffic is one proxy's part, over all pools.
type ProxyTraffic struct {
	ID            string  `json:"id"`
	Requests      float64 `json:"requests"`
	Clients       int     `json:"clients"`
	BufferedBytes int     `json:"buffered_bytes"`
	// Itemized is false if the proxy, or the leader that passed its figures on, runs an earlier
	// release. Its traffic is then in the totals, but not among the busiest clients and commands,
	// the biggest values or the refusals.
	Itemized bool `json:"itemized"`
}

// PoolTraffic is one pool's part, over all proxies.
type PoolTraffic struct {
	Name string `json:"name"`
	Traffic
	Clients int           `json:"clients"`
	Nodes   []NodeTraffic `json:"nodes"`
	// HotKeys are hottest first, and Slow newest first.
	HotKeys []HotKey `json:"hot_keys"`
	Slow    []Slow   `json:"slow"`
	// These are in order, from the top.
	BusiestClients  []ClientTraffic  `json:"busiest_clients"`
	BusiestCommands []CommandTraffic `json:"busiest_commands"`
	BiggestValues   []BigValue       `json:"biggest_values"`
	Refusals        []Refusal        `json:"refusals"`
}

// ClientTraffic is the part of the connections from one host that share a name, over all proxies.
type ClientTraffic struct {
	Host string `json:"host"`
	// Name is what the connections have called themselves, if anything.
	Name string `json:"name"`
	// Connections counts those that sent anything.
	Connections  int     `json:"connections"`
	Requests     float64 `json:"requests"`
	Errors       float64 `json:"errors"`
	RequestBytes float64 `json:"request_bytes"`
	ReplyBytes   float64 `json:"reply_bytes"`
	// Busiest is the address of the busiest connection, Proxy the one that serves it, and Command its latest.
	Busiest string `json:"busiest"`
	Proxy   string `json:"proxy"`
	Command string `json:"command"`
}

// CommandTraffic is one command's part, over all proxies. Its times are those that clients saw.
type CommandTraffic struct {
	Name     string  `json:"name"`
	Requests float64 `json:"requests"`
	Errors   float64 `json:"errors"`
	MeanMS   float64 `json:"mean_ms"`
	P99MS    float64 `json:"p99_ms"`
}

// Sender says where a request came from.
type Sender struct {
	Proxy string `json:"proxy"`
	// Client is an address with its port, and ClientName what that connection has called itself.
	Client     string `json:"client"`
	ClientName string `json:"client_name"`
}

// BigValue is a value of 1 KiB or more that was written or read in the last ten minutes.
type BigValue struct {
	Key    string `json:"key"` // like a HotKey's, as is Digest
	Digest string `json:"digest,omitempty"`
	Node   string `json:"node"`
	// Bytes includes the protocol's framing.
	Bytes   int       `json:"bytes"`
	At      time.Time `json:"at"`
	Command string    `json:"command"`
	Sender
}

// Refusal counts the errors of one cause that clients got.
type Refusal struct {
	Cause     string  `json:"cause"`
	PerSecond float64 `json:"per_second"`
	// Total is since the proxies started.
	Total uint64 `json:"total"`
	// The rest describe the latest one.
	At      time.Time `json:"at"`
	Command string    `json:"command"`
	Sender
}

// NodeTraffic is one node's part, over all proxies.
type NodeTraffic struct {
	Name string `json:"name"`
	// Share is the part of all possible keys that the node owns, from 0 to 1.
	// It is 0 until a Redis Cluster's slots are known.
	Share float64 `json:"share"`
	Traffic
}

// HotKey is a key in much use.
type HotKey struct {
	// Key is cut at 128 bytes, and escaped as inside a Go string.
	Key string `json:"key"`
	// Digest tells apart keys that were cut. It is empty for a whole one.
	Digest string `json:"digest,omitempty"`
	// Node is empty if it is not known, as for a key that was cut.
	Node      string  `json:"node"`
	PerSecond float64 `json:"per_second"`
}

// Slow is a request that a node was slow to answer.
type Slow struct {
	At         time.Time `json:"at"`
	MS         float64   `json:"ms"`
	Node       string    `json:"node"`
	Key        string    `json:"key"` // like a HotKey's
	Write      bool      `json:"write"`
	ReplyBytes int       `json:"reply_bytes"`
	Command    string    `json:"command"`
	Sender
	// Role is "ran" or "large" for a culprit, "waited" for one behind a culprit, and otherwise "unexplained".
	// It is empty, as are Command and Client, from a proxy that is not Itemized.
	Role string `json:"role"`
	// Others counts the requests that were held up with one that is no culprit. They are not listed.
	Others int `json:"others"`
	// Behind is the command and key of the culprit that it waited for.
	Behind string `json:"behind,omitempty"`
	// Foreign marks a culprit that no proxy knows as its client's. Client is the address that the node saw,
	// and ClientName is "a proxy" if that is one's.
	Foreign bool `json:"foreign,omitempty"`
}

// Culprit reports whether the request is known to have been slow by its own doing.
func (s Slow) Culprit() bool { return s.Role == "ran" || s.Role == "large" }

// Shortlist returns n of some slow requests, in their order. The first culprits get
// half of the places, however many others come before them, and the rest go by order.
func Shortlist[S interface{ Culprit() bool }](all []S, n int) []S {
	reserved := 0
	for _, s := range all {
		if s.Culprit() && reserved < (n+1)/2 {
			reserved++
		}
	}
	kept, open := []S{}, n-reserved
	for _, s := range all {
		if s.Culprit() && reserved > 0 {
			kept, reserved = append(kept, s), reserved-1
		} else if open > 0 {
			kept, open = append(kept, s), open-1
		}
	}
	return kept
}

// Event is a line that one or more proxies logged.
type Event struct {
	At      time.Time `json:"at"`
	Level   string    `json:"level"` // INFO, WARN or ERROR
	Proxies []string  `json:"proxies"`
	Message string    `json:"message"`
	Details string    `json:"details"`
}

// Live needs no quorum.
func (c *Client) Live(ctx context.Context) (l Live, err error) {
	err = c.Call(ctx, QuickTimeout, http.MethodGet, "live", nil, &l)
	return l, err
}
