package stats

import "time"

// TailRate is the most requests a second that one proxy gives one tail.
const TailRate = 1000

// Filter picks requests. A request must match every field that is set.
type Filter struct {
	Pool string `json:"pool,omitempty"`
	// Prefix starts one of the request's keys.
	Prefix []byte `json:"prefix,omitempty"`
	// Client is a host, a host and port, or a client's name.
	Client string `json:"client,omitempty"`
	// Commands are names in lower case. "client" also picks "client|list".
	Commands []string `json:"commands,omitempty"`
	// Node owns one of the request's keys.
	Node string `json:"node,omitempty"`
	// Slower is the least duration.
	Slower time.Duration `json:"slower,omitempty"`
}

// Request is one request that has been answered. It holds no value.
type Request struct {
	// At is when the proxy read it, and Duration how long its reply took.
	At       time.Time     `json:"at"`
	Duration time.Duration `json:"duration"`
	Pool     string        `json:"pool"`
	Sender
	Command string `json:"command"`
	// Key is the first that matches the filter, shown like a HotKey, and Node is its owner.
	// Both are empty if Keys, the number of keys, is 0.
	Key          string `json:"key"`
	Node         string `json:"node"`
	Keys         int    `json:"keys"`
	RequestBytes int    `json:"request_bytes"`
	ReplyBytes   int    `json:"reply_bytes"`
	// Outcome is "ok", "hit", "miss" or a Cause.
	Outcome string `json:"outcome"`
}

// Tailed is what a tail has gathered since it was last asked.
type Tailed struct {
	Requests []Request `json:"requests"`
	// Dropped counts the requests that matched and were left out, to keep within TailRate
	// or because nobody asked in time.
	Dropped uint64 `json:"dropped"`
}
