package proxy

import (
	"cmp"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

const (
	keptValues = 20
	// searchRest is how long a worker leaves replies of several values unsearched, for each
	// KiB that it has just searched. That keeps the search to about 1% of its time.
	searchRest = 50 * time.Microsecond
)

// biggest is the largest values that one worker has lately seen of a pool.
type biggest struct {
	values []bigValue
	// floor is the size that a value must pass to be among them.
	floor int
	// searched is the size of the last reply that was searched, and restEnd when the next may be.
	searched int
	restEnd  instant
}

type bigValue struct {
	hash uint64
	at   instant
	stats.Value
}

// sawValue takes the size of one key's part of a request or a reply.
func (c *client) sawValue(verb wire.Verb, key []byte, size int) {
	big, now := &c.home.activity.biggest, c.worker.now
	if size <= big.floor {
		return
	}
	hash := xxhash.Sum64(key)
	i := slices.IndexFunc(big.values, func(v bigValue) bool { return v.hash == hash })
	switch {
	case i >= 0 && size <= big.values[i].Bytes:
		// The key's framing differs from command to command, so a size near the old one confirms that.
		if v := &big.values[i]; size >= v.Bytes-v.Bytes/8 {
			v.at = now
		}
		return
	case i >= 0:
	case len(big.values) < keptValues:
		i, big.values = len(big.values), append(big.values, bigValue{})
	default:
		i = slices.IndexFunc(big.values, func(v bigValue) bool { return v.Bytes == big.floor })
	}
	big.values[i] = bigValue{hash, now, stats.Value{
		Key: stats.ShowKey(key), Digest: stats.DigestOf(len(key), hash), Node: c.home.ownerName(key),
		Bytes: size, Command: verb.String(), Sender: c.sender().shown(),
	}}
	big.setFloor()
}

// largestIn returns the place and size of the largest value in a reply of several, or a size
// of 0. Under load it searches only a sample, and each reply that is much larger than the last.
func (c *client) largestIn(reply []byte, keys [][]byte) (place, size int) {
	big, now := &c.home.activity.biggest, c.worker.now
	if len(reply) <= big.floor || now < big.restEnd && len(reply) <= big.searched+big.searched/2 {
		return 0, 0
	}
	big.searched, big.restEnd = len(reply), now+searchRest*time.Duration(len(reply)>>10)
	return c.home.codec.LargestValue(reply, keys)
}

func (big *biggest) setFloor() {
	big.floor = stats.BigValue - 1
	if len(big.values) == keptValues {
		big.floor = slices.MinFunc(big.values, func(a, b bigValue) int { return cmp.Compare(a.Bytes, b.Bytes) }).Bytes
	}
}

func (big *biggest) expire(now instant) {
	big.values = slices.DeleteFunc(big.values, func(v bigValue) bool { return now-v.at > stats.BigValueLife })
	big.setFloor()
}

// biggestOf returns the largest of the workers' values, each key once.
func biggestOf(all []bigValue) (values []stats.Value) {
	slices.SortFunc(all, func(a, b bigValue) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.at, a.at)) })
	seen := make(map[uint64]bool)
	for _, v := range all {
		if !seen[v.hash] && len(values) < keptValues {
			v.At, seen[v.hash] = clockStart.Add(v.at), true
			values = append(values, v.Value)
		}
	}
	return values
}

// ownerName returns the name of a key's node.
func (h *workerPool) ownerName(key []byte) string {
	routes := h.table.routes
	return routes.Pool.Nodes[routes.Owner(key)].Name
}
