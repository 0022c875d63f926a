package api

import (
	"context"
	"net/http"
	"time"

	"ringproxy/router"
)

const (
	// MaxValue is the most bytes in a value that the API carries.
	MaxValue = 8 << 20
	// MaxItems is the most keys in one request.
	MaxItems = 10_000
	// MinRate is the least Read.Rate. Keys are listed about a thousand at a time.
	MinRate = 100
	// MaxTrace is the longest that traffic can be sampled for.
	MaxTrace = time.Hour
)

// Scope is a pool's keys in one database, by default the pool's own.
type Scope struct {
	Pool     string `json:"pool"`
	Database *int   `json:"database,omitempty"`
}

// Purge asks for the keys with a prefix to be deleted.
type Purge struct {
	Scope
	Prefix string `json:"prefix"`
	DryRun bool   `json:"dry_run,omitempty"`
	// IfVersion, unless 0, refuses the purge under any other topology version.
	IfVersion uint64 `json:"if_version,omitempty"`
}

// Progress is how far the listing of one node has come.
type Progress struct {
	Node string `json:"node"`
	// Listed of about Total keys have been looked at, whatever their prefix.
	Listed int64 `json:"listed"`
	Total  int64 `json:"total"`
}

// Items is some of a node's keys with their values.
type Items struct {
	Progress
	Items []router.Item `json:"items,omitempty"`
	// Usage is set in a part of its own for each node, before the keys of a sample.
	Usage *Usage `json:"usage,omitempty"`
}

// Usage is what a node's primary reports of itself.
type Usage struct {
	// Keys are those of the database that is read, and OtherKeys those of the rest.
	Keys      int64 `json:"keys"`
	OtherKeys int64 `json:"other_keys"`
	// Bytes is the memory that all of them take.
	Bytes int64 `json:"bytes"`
}

// PurgeCounts is a purge so far.
type PurgeCounts struct {
	Progress
	// Keys counts those deleted, or in a dry run found, by node.
	Keys map[string]int64 `json:"keys"`
}

// Purged is a part of the answer to a Purge.
type Purged struct {
	PurgeCounts
	// Version is the topology's when the purge began.
	Version  uint64   `json:"version"`
	Warnings []string `json:"warnings,omitempty"`
}

// Purge reports its progress to visit.
func (c *Client) Purge(ctx context.Context, p Purge, visit func(Purged) error) error {
	return stream(ctx, c, "keys/purge", p, visit)
}

// Read asks for keys with their values. Their TTLs count from the request.
type Read struct {
	Scope
	router.Reading
	Prefix string `json:"prefix,omitempty"`
	// Sample, unless 0, is about how many keys are wanted.
	Sample int `json:"sample,omitempty"`
	// Rate, unless 0, is the most keys to list in a second, whatever their prefix.
	Rate int `json:"rate,omitempty"`
}

// Read passes the items to visit, node by node.
func (c *Client) Read(ctx context.Context, r Read, visit func(Items) error) error {
	return stream(ctx, c, "keys/read", r, visit)
}

// Has asks which keys exist.
type Has struct {
	Scope
	Keys [][]byte `json:"keys"`
}

// Has answers for each key.
func (c *Client) Has(ctx context.Context, h Has) (has []bool, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodPost, "keys/has", h, &has)
	return has, err
}

// Put asks for items to be stored.
type Put struct {
	Scope
	Items     []router.Item `json:"items"`
	Overwrite bool          `json:"overwrite,omitempty"`
}

// Put answers for each item.
func (c *Client) Put(ctx context.Context, p Put) (outcomes []router.PutOutcome, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodPost, "keys/put", p, &outcomes)
	return outcomes, err
}

// Recent asks for one part of the proxies' records of recent keys.
type Recent struct {
	Scope
	// Seconds is how far back a key's last read may lie.
	Seconds int64 `json:"seconds"`
	Part    int   `json:"part"`
}

// RecentKey is what is known of a key that clients have read.
type RecentKey struct {
	Key      []byte `json:"key"`
	Database int    `json:"database,omitempty"`
	// Reads is the count as of Last, with each read's weight halving daily.
	Reads float64 `json:"reads"`
	// Last is when the key was last read, in Unix seconds.
	Last int64 `json:"last"`
}

// RecentKeys is one of Parts parts, which have no key in common.
type RecentKeys struct {
	Parts    int         `json:"parts"`
	Keys     []RecentKey `json:"keys"`
	Warnings []string    `json:"warnings,omitempty"`
}

// Recent adds up the records of all proxies.
func (c *Client) Recent(ctx context.Context, r Recent) (keys RecentKeys, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodPost, "keys/recent", r, &keys)
	return keys, err
}

// Trace asks for a pool's traffic to be sampled.
type Trace struct {
	Pool    string  `json:"pool"`
	Seconds float64 `json:"seconds"`
}

// KeyUse is one use of a key.
type KeyUse struct {
	// Key is a hash, so a trace shows no names.
	Key uint64 `json:"k"`
	// At is in microseconds from the start.
	At uint32 `json:"t,omitempty"`
	// Size is the bytes of the key and its value.
	Size uint32 `json:"s"`
	// Write marks an event that only tells the size.
	Write bool `json:"w,omitempty"`
}

// KeyUses is the uses of one key in every 2^Halvings.
type KeyUses struct {
	Events   []KeyUse `json:"events"`
	Halvings int      `json:"halvings"`
	// Reads counts those of all keys.
	Reads int64 `json:"reads"`
}

// Traced is the traffic of all proxies.
type Traced struct {
	KeyUses
	Warnings []string `json:"warnings,omitempty"`
}

// Trace returns when the time is up.
func (c *Client) Trace(ctx context.Context, t Trace) (traced Traced, err error) {
	err = c.Call(ctx, time.Duration(t.Seconds*float64(time.Second))+ChangeTimeout, http.MethodPost, "keys/trace", t, &traced)
	return traced, err
}
