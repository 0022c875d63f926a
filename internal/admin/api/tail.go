package api

import (
	"context"
	"net/http"
	"time"
)

// TailInterval is how often a tail's reader should ask.
const TailInterval = 200 * time.Millisecond

// Tail asks for the requests that all proxies have answered since the last call. A
// request must match every filter that is set. The first call starts the tail, which
// ends by itself a few seconds after the last.
type Tail struct {
	// Pool is empty for all pools.
	Pool string `json:"pool,omitempty"`
	// Prefix starts one of the request's keys, and Node owns one.
	Prefix string `json:"prefix,omitempty"`
	Node   string `json:"node,omitempty"`
	// Client is a host, a host and port, or a client's name.
	Client   string   `json:"client,omitempty"`
	Commands []string `json:"commands,omitempty"`
	SlowerMS float64  `json:"slower_ms,omitempty"`
	// Cursor is that of the last answer, and empty at first.
	Cursor string `json:"cursor,omitempty"`
	// Stop makes this call the last.
	Stop bool `json:"stop,omitempty"`
}

// Tailed answers a Tail.
type Tailed struct {
	Cursor string `json:"cursor"`
	// Requests are in the order in which they were answered.
	Requests []Request `json:"requests"`
	// Proxies has every member of the cluster.
	Proxies []TailedProxy `json:"proxies"`
}

// TailedProxy says how complete one proxy's part of a Tailed is.
type TailedProxy struct {
	ID string `json:"id"`
	// Dropped counts the requests that matched, and are in no answer up to this one.
	// Each is counted once.
	Dropped uint64 `json:"dropped"`
	// Uncovered says why this answer has nothing from the proxy.
	Uncovered string `json:"uncovered,omitempty"`
	// Gap means that the proxy began late or began again, and has missed an unknown number.
	Gap bool `json:"gap,omitempty"`
}

// Request is a client's request that has been answered. It holds no value.
type Request struct {
	// At is when the proxy read it, and MS how long its reply took.
	At   time.Time `json:"at"`
	MS   float64   `json:"ms"`
	Pool string    `json:"pool"`
	Sender
	Command string `json:"command"`
	// Key is the first of its Keys that matches, shown like a HotKey's, and Node is its owner.
	Key          string `json:"key"`
	Node         string `json:"node"`
	Keys         int    `json:"keys"`
	RequestBytes int    `json:"request_bytes"`
	ReplyBytes   int    `json:"reply_bytes"`
	// Outcome is "ok", "hit", "miss" or the cause of a Refusal.
	Outcome string `json:"outcome"`
}

// Tail needs no quorum, but covers only the proxy that answers without one. Each
// call may go to another proxy.
func (c *Client) Tail(ctx context.Context, tail Tail) (t Tailed, err error) {
	err = c.Call(ctx, QuickTimeout, http.MethodPost, "tails", tail, &t)
	return t, err
}
