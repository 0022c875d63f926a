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
	// Node is empty if it is not known, as for a key that was cut.
	Node      string  `json:"node"`
	PerSecond float64 `json:"per_second"`
}

// Slow is a request that a node was slow to answer.
type Slow struct {
	At         time.Time `json:"at"`
	MS         float64   `json:"ms"`
	Proxy      string    `json:"proxy"`
	Node       string    `json:"node"`
	Key        string    `json:"key"` // like a HotKey's
	Write      bool      `json:"write"`
	ReplyBytes int       `json:"reply_bytes"`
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
