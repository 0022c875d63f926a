package stats

import (
	"strconv"
	"time"
)

const (
	// ShownKeyLength is how many bytes of a key are reported.
	ShownKeyLength = 128
	// SlowRequest is the time from which a node's reply counts as slow.
	SlowRequest = 10 * time.Millisecond
)

// HotKey is a key in much use.
type HotKey struct {
	// Key is cut at 128 bytes, and escaped as inside a Go string.
	Key       string  `json:"key"`
	PerSecond float64 `json:"per_second"`
}

// Slow is a request that a node was slow to answer.
type Slow struct {
	At         time.Time     `json:"at"`
	Duration   time.Duration `json:"duration"`
	Node       string        `json:"node"`
	Key        string        `json:"key"` // the first, shown like a HotKey
	Write      bool          `json:"write"`
	ReplyBytes int           `json:"reply_bytes"`
}

// ShowKey returns a key as a HotKey or a Slow shows it.
func ShowKey(key []byte) string {
	quoted := strconv.Quote(string(key[:min(len(key), ShownKeyLength)]))
	return quoted[1 : len(quoted)-1]
}

// ParseShownKey returns the key that a HotKey shows, unless it may have been cut.
func ParseShownKey(shown string) (key []byte, whole bool) {
	text, err := strconv.Unquote(`"` + shown + `"`)
	return []byte(text), err == nil && len(text) < ShownKeyLength
}

// Use is one key of an answered command.
type Use struct {
	// Key is valid only during the call.
	Key      []byte
	Database int
	// Read and Write are both set for a lookup that changes its key's expiry.
	Read, Write bool
	// Size is the key's share of the reply to a read, and otherwise of the
	// request, framing included.
	Size int
}
