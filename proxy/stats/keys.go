package stats

import (
	"fmt"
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
	Key string `json:"key"`
	// Digest tells apart keys that were cut. It is empty for a whole one.
	Digest    string  `json:"digest,omitempty"`
	PerSecond float64 `json:"per_second"`
}

// Role says what part a request had in being slow.
type Role string

// The roles.
const (
	// Ran is a culprit: the node's own slow log has it.
	Ran Role = "ran"
	// Large is a culprit: most of its time went on carrying its own bytes, or those of its reply.
	Large Role = "large"
	// Waited was behind a culprit.
	Waited Role = "waited"
	// Unexplained had no culprit that could be found, as when a node or the network stalls.
	Unexplained Role = "unexplained"
)

// Slow is a request that was slow to be answered.
type Slow struct {
	At         time.Time     `json:"at"`
	Duration   time.Duration `json:"duration"`
	Node       string        `json:"node"`
	Key        string        `json:"key"` // the first, shown like a HotKey
	Write      bool          `json:"write"`
	ReplyBytes int           `json:"reply_bytes"`
	Command    string        `json:"command"`
	Sender
	// Role is empty in the figures of a release that had none.
	Role Role `json:"role"`
	// Others counts the requests that were held up with one that is no culprit. They are not listed.
	Others int `json:"others"`
	// Behind is the command and key of the culprit that it Waited for, or what held it in the proxy.
	Behind string `json:"behind,omitempty"`
	// Entry names a culprit in its node's slow log, and is the same on every proxy.
	Entry string `json:"entry,omitempty"`
	// Foreign marks a culprit that did not come from this proxy's clients. Client is then the address
	// that the node saw, and another proxy may have the same Entry with the real one.
	Foreign bool `json:"foreign,omitempty"`
}

// SomeProxy is the ClientName of a Foreign culprit that came from a proxy. No client can have it.
const SomeProxy = "a proxy"

// ShowKey returns a key as a HotKey or a Slow shows it.
func ShowKey(key []byte) string {
	quoted := strconv.Quote(string(key[:min(len(key), ShownKeyLength)]))
	return quoted[1 : len(quoted)-1]
}

// DigestOf returns the Digest of a key of that length and hash.
func DigestOf(length int, hash uint64) string {
	if length <= ShownKeyLength {
		return ""
	}
	return fmt.Sprintf("%08x", uint32(hash))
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
