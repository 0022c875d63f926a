package redis

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
)

// A cursor of HSCAN, SSCAN or ZSCAN is a position in one process's hash table, and
// every process seeds its hashes differently. So the cursor that a client gets has a
// tag for the server above the server's own bits. If another server answers the next
// call, the scan starts over, which repeats elements, as it may, and misses none.
//
// A cursor with no tag is passed on as it is. It comes from a proxy of a release that
// knows no tags, and such a proxy can go on from ours, as servers ignore a cursor's
// high bits. Cursors stay below 2^53, which a JavaScript number holds.
const (
	positionBits = 33
	tagBits      = 53 - positionBits
)

// serverTag is the same on every proxy, and never 0.
func serverTag(routes *router.Routes, addr string) uint64 {
	if routes.Pool.Distribution == ring.Random {
		return 1 // a scan would start over at almost every call, and never end
	}
	return 1 + xxhash.Sum64String(addr+" "+routes.RunIDs[addr])%(1<<tagBits-1)
}

// untagged returns the request as a server should get it, and its cursor's tag.
func (r request) untagged() (frame []byte, tag uint64) {
	given, err := strconv.ParseUint(string(r.args[2]), 10, positionBits+tagBits)
	if err != nil || given>>positionBits == 0 {
		return r.frame, 0
	}
	args := slices.Clone(r.args)
	args[2] = strconv.AppendUint(nil, given%(1<<positionBits), 10)
	if given%(1<<positionBits) == 0 { // any server can begin
		return resp.AppendRequest(nil, args...), 0
	}
	return resp.AppendRequest(nil, args...), given >> positionBits
}

// appendTagged appends the client's reply, given the tag in its request and that
// of the server which answered.
func appendTagged(dst, reply []byte, asked, answered uint64) []byte {
	count, fields := resp.Open(reply)
	next, elements := resp.Cut(fields)
	position, err := strconv.ParseUint(string(resp.Text(next)), 10, positionBits)
	switch {
	case resp.IsError(reply):
		return append(dst, reply...)
	case count != 2 || err != nil:
		return appendFailure(dst, errUnexpected)
	case asked != 0 && asked != answered:
		position, elements = 0, redcon.AppendArray(nil, 0)
	case position == 0:
		return append(dst, reply...)
	}
	return append(redcon.AppendBulkUint(redcon.AppendArray(dst, 2), answered<<positionBits|position), elements...)
}

// forwardElementScan makes a Forward command of HSCAN, SSCAN or ZSCAN keep its tag
// as its Memo. Which server answers is known only with the reply.
func (k *codec) forwardElementScan(r request, c *wire.Command) {
	frame, tag := r.untagged()
	k.memo = binary.BigEndian.AppendUint64(k.memo[:0], tag)
	c.Frame, c.Shape, c.Rewrite, c.Memo = frame, shapeElementScan, true, k.memo
}

func (k *codec) appendElementScan(dst []byte, t *wire.Ticket, reply []byte) []byte {
	return appendTagged(dst, reply, binary.BigEndian.Uint64(t.Memo), serverTag(k.env.Routes, t.Server))
}

func planElementScan(r request, routes *router.Routes, at place) plan {
	frame, tag := r.untagged()
	return plan{[]part{{at, frame}}, func(results []wire.Result) []byte {
		return appendTagged(nil, replyOf(results[0]), tag, serverTag(routes, routes.Pool.Nodes[at.node].Addr))
	}}
}
