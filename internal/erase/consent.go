package erase

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// ErrLapsed means that a server is no longer what the operator was shown.
var ErrLapsed = errors.New("is no longer what was agreed to")

// Counts has the number of clients' keys in each database that has any.
// memcached has the one database 0.
type Counts map[int]int64

// Total returns the number of keys in all databases.
func (c Counts) Total() (total int64) {
	for _, n := range c {
		total += n
	}
	return total
}

// String returns a phrase such as "501 keys (database 0: 500, database 3: 1)".
func (c Counts) String() string {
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
	Identity string `json:"identity"`
	Keys     Counts `json:"keys"`
}

// Covers returns ErrLapsed unless a server is the process that was shown, and
// none of its databases has grown by more than a hundredth.
func (c Consent) Covers(now Contents) error {
	switch {
	case now.Addr != c.Addr:
		return fmt.Errorf("server %s %w: that was %s", now.Addr, ErrLapsed, c.Addr)
	case c.Identity == "" || now.Identity != c.Identity:
		return fmt.Errorf("server %s %w: it has been restarted or replaced, and has %v", now.Addr, ErrLapsed, now.Keys)
	}
	for database, n := range now.Keys {
		if outgrows(n, c.Keys[database]) {
			return fmt.Errorf("server %s %w: it had %v, and now has %v", now.Addr, ErrLapsed, c.Keys, now.Keys)
		}
	}
	return nil
}

func outgrows(now, shown int64) bool { return now-shown > shown/100 }
