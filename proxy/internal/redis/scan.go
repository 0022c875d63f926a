package redis

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// cursor is the whole state of a SCAN, so any proxy can continue it. It takes
// 63 bits, as some clients fail on more.
type cursor struct {
	// layout is a fingerprint of where the keys were. If they have since moved
	// the scan starts over, which repeats keys, as SCAN may, and misses none.
	layout uint64
	node   int    // index among the serving nodes
	inner  uint64 // that node's own cursor, which is below its table's size
}

const (
	innerBits  = 36
	nodeBits   = 11
	layoutBits = 63 - nodeBits - innerBits
)

func unpackCursor(n uint64) cursor {
	return cursor{n >> (innerBits + nodeBits), int(n >> innerBits % (1 << nodeBits)), n % (1 << innerBits)}
}

func (c cursor) pack() uint64 {
	return c.layout<<(innerBits+nodeBits) | uint64(c.node)<<innerBits | c.inner
}

// layoutOf is never 0. It covers addresses, because a promoted replica orders
// its keys differently.
func layoutOf(pool *router.Pool) uint64 {
	text := fmt.Appendf(nil, "%q %q %q %d %v %q", pool.Distribution, pool.Hash, pool.HashTag, pool.VNodes, pool.Slots, pool.Together)
	if len(pool.TogetherWith) > 0 { // without it, a cursor is also valid on a proxy of the previous release
		text = fmt.Appendf(text, " %q", pool.TogetherWith)
	}
	for _, n := range router.Undrained(pool.Nodes) {
		text = fmt.Appendf(text, " %q %q %d %t", n.Name, n.Addr, n.Weight, n.Ejected)
	}
	return 1 + xxhash.Sum64(text)%(1<<layoutBits-1)
}

func planScan(r request, routes *router.Routes) plan {
	given, err := strconv.ParseUint(string(r.args[1]), 10, 64)
	if err != nil {
		return settled(failure(replyError("ERR invalid cursor")))
	}
	nodes, at := serving(routes), unpackCursor(given)
	if layout := layoutOf(routes.Pool); at.layout != layout || at.node >= len(nodes) {
		at = cursor{layout: layout}
	}
	node, args := nodes[at.node], slices.Clone(r.args)
	args[1] = strconv.AppendUint(nil, at.inner, 10)
	return plan{[]part{{place{node: node}, resp.AppendRequest(nil, args...)}}, func(results []wire.Result) []byte {
		if err := problem(results...); err != nil {
			return failure(err)
		}
		inner, array, ok := openScan(results[0].Reply)
		if !ok {
			return failure(errUnexpected)
		}
		next := cursor{at.layout, at.node, inner}
		if inner == 0 {
			next.node++
		}
		if next.node == len(nodes) {
			next = cursor{}
		} else if unpackCursor(next.pack()) != next {
			return failure(errorf("ERR SCAN covers at most %d nodes, with cursors below 2^%d", 1<<nodeBits, innerBits))
		}
		keys, count := keepVisible(routes, node, array)
		return append(redcon.AppendArray(redcon.AppendBulkUint(redcon.AppendArray(nil, 2), next.pack()), count), keys...)
	}}
}

func readScan(reply []byte) (next uint64, keys [][]byte, ok bool) {
	next, array, ok := openScan(reply)
	return next, resp.Elements(array), ok
}

// openScan returns a reply's cursor and its array of keys.
func openScan(reply []byte) (next uint64, array []byte, ok bool) {
	fields := resp.Elements(reply)
	if len(fields) != 2 {
		return 0, nil, false
	}
	next, err := strconv.ParseUint(string(resp.Text(fields[0])), 10, 64)
	return next, fields[1], err == nil
}
