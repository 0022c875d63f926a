// Package lastcopy words the notice that a move publishes on each of its servers
// after the last copy, and before it tries to switch. Proxies learn of a switch at
// different times, but all their subscribers get the notice at the same place among
// a server's keyspace events: those before it happened under the epoch that it
// names, and those after it belong to the next.
package lastcopy

import (
	"strconv"
	"strings"

	"ringproxy/router"
)

// Channel is where the notices are published.
const Channel = router.ReservedPrefix + "last-copy"

// Notice returns the message for an epoch of the pool that has this marker key.
func Notice(marker string, epoch uint64) string {
	return strconv.FormatUint(epoch, 10) + " " + marker
}

// Epoch returns the epoch in a message, if that is a notice for the pool.
func Epoch(marker string, message []byte) (epoch uint64, ok bool) {
	number, _, _ := strings.Cut(string(message), " ")
	epoch, err := strconv.ParseUint(number, 10, 64)
	return epoch, err == nil && string(message) == Notice(marker, epoch)
}
