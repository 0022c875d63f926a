package router

import (
	"encoding/json"
	"net/url"
	"strings"
	"time"
)

// ReservedPrefix starts the keys that the proxies keep on the servers for
// themselves. Clients can neither see nor name them, and they never move.
const ReservedPrefix = "__ringproxy:"

// In each database that a cluster uses on a server, OwnerKey has the record of
// that cluster, and RivalKey that of any other which uses it all the same. They
// have no second colon, which would make them markers.
const (
	OwnerKey = ReservedPrefix + "owner"
	RivalKey = ReservedPrefix + "owner-rival"
)

const (
	// OwnerRefresh is how often a running cluster writes such a record again.
	OwnerRefresh = 2 * time.Second
	// OwnerSilence is how long one stays unchanged before its cluster counts as stopped.
	OwnerSilence = 3*OwnerRefresh + time.Second
)

// OwnerCluster returns the cluster that such a record names, or "" if it cannot be read.
func OwnerCluster(record []byte) string {
	var owner struct {
		Cluster string `json:"cluster"`
	}
	if json.Unmarshal(record, &owner) != nil {
		return ""
	}
	return owner.Cluster
}

// StampKey has, on a primary with replicas, the stamp of its data.
const StampKey = ReservedPrefix + "stamp"

// JournalKey is a hash in the pool's database, with the fence and the records of the
// transactions that span nodes. It exists once the pool has had one.
const JournalKey = ReservedPrefix + "journal"

// LastingKeys returns the reserved keys that the pool keeps in its database with
// no expiry. A client's flush leaves them. There are none outside a cluster.
func (r *Routes) LastingKeys() []string {
	if r.Marker == "" {
		return nil
	}
	return []string{r.Marker, OwnerKey, StampKey}
}

// Reserved reports whether a key belongs to the proxies.
func Reserved(key []byte) bool { return hasPrefix(key, ReservedPrefix) }

// MarkerKey returns the key under which a cluster writes a pool's epoch.
func MarkerKey(cluster, pool string) string {
	return ReservedPrefix + cluster + ":" + url.QueryEscape(pool)
}

// MarkerCluster returns the cluster whose marker a key is, if it is a marker.
func MarkerCluster(key string) (cluster string, isMarker bool) {
	rest, reserved := strings.CutPrefix(key, ReservedPrefix)
	cluster, _, _ = strings.Cut(rest, ":")
	return cluster, reserved && strings.Count(rest, ":") == 1 // a fill guard's key has two
}
