package router

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// KeyCounts has the number of clients' keys in each database that has any.
// memcached has the one database 0.
type KeyCounts map[int]int64

// Total returns the number of keys in all databases.
func (c KeyCounts) Total() (total int64) {
	for _, n := range c {
		total += n
	}
	return total
}

// String returns a phrase such as "501 keys (database 0: 500, database 3: 1)".
func (c KeyCounts) String() string {
	total := humanize.Comma(c.Total()) + " keys"
	if c.Total() == 1 {
		total = "1 key"
	}
	var parts []string
	for _, database := range slices.Sorted(maps.Keys(c)) {
		parts = append(parts, fmt.Sprintf("database %d: %s", database, humanize.Comma(c[database])))
	}
	if parts == nil {
		return total
	}
	return total + " (" + strings.Join(parts, ", ") + ")"
}

// Consent is a server as an operator was shown it. Sent back, it is that
// operator's agreement to erase those keys.
type Consent struct {
	Addr string `json:"addr"`
	// Identity is a Redis's run_id, or a memcached's nonce.
	Identity string    `json:"identity"`
	Keys     KeyCounts `json:"keys"`
}

// Strays are keys on a server that does not own them, and which nothing on
// record explains. Their Consent counts those keys alone.
type Strays struct {
	Pool string `json:"pool"`
	Consent
	// Samples names a few of them, in quotes.
	Samples []string `json:"samples,omitempty"`
}

// String returns a sentence that says what was found.
func (s Strays) String() string {
	return fmt.Sprintf("server %s has strays: %v, such as %s", s.Addr, s.Keys, strings.Join(s.Samples, ", "))
}
