package router

import "net/url"

// ReservedPrefix starts the keys that the proxies keep on the servers for
// themselves. Clients can neither see nor name them, and they never move.
const ReservedPrefix = "__ringproxy:"

// Reserved reports whether a key belongs to the proxies.
func Reserved(key []byte) bool { return hasPrefix(key, ReservedPrefix) }

// MarkerKey returns the key under which a cluster writes a pool's epoch.
func MarkerKey(cluster, pool string) string {
	return ReservedPrefix + cluster + ":" + url.QueryEscape(pool)
}
