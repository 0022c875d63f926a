package redis

import (
	"math"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

const (
	defaultScanCount = 10
	// scanSlack is added to the COUNT of a node's first step, for its reserved keys.
	scanSlack = 8
	// keysAhead is about how many keys one round asks for on the chance that nodes are small.
	keysAhead = 16_000
	// nodesAhead is how many nodes a later call asks, if it has only one round.
	nodesAhead = 8
)

// scanCall is one SCAN. It takes a step on the node of its cursor. While that finishes
// nodes, and the keys fit its COUNT, it adds the first step of each next node.
type scanCall struct {
	cursors
	args [][]byte
	// count is the COUNT, and countAt its place in args. That is 0 if args must stay as they are.
	count, countAt int

	at    cursor
	first bool // the scan begins with this call
	// moved says that some step has been taken.
	moved bool
	keys  [][]byte
	found int
	err   error
}

func newScanCall(r request, routes *router.Routes) *scanCall {
	given, err := strconv.ParseUint(string(r.args[1]), 10, 64)
	if err != nil {
		return &scanCall{err: replyError("ERR invalid cursor")}
	}
	c := &scanCall{cursors: cursorsOf(routes), args: slices.Clone(r.args), count: defaultScanCount}
	c.at = c.unpack(given)
	c.first = c.at == cursor{}
	valid := len(c.args)%2 == 0
	for i := 2; valid && i < len(c.args); i += 2 {
		if resp.Is(c.args[i], "count") { // of which the last holds
			c.countAt = i + 1
			c.count, valid = resp.Integer(c.args[c.countAt])
			valid = valid && c.count > 0
		}
	}
	if !valid { // the node will say what is wrong, unless COUNT is merely huge
		c.count, c.countAt = math.MaxInt, 0
	} else if c.countAt == 0 {
		c.args, c.countAt = append(c.args, []byte("COUNT"), nil), len(c.args)+1
	}
	return c
}

// steps returns the next step on each of so many nodes. In the middle of a node it returns
// only that one's, since most such steps do not finish it.
func (c *scanCall) steps(nodes int) (parts []part) {
	count := c.count + scanSlack
	if c.at.inner != 0 {
		nodes, count = 1, c.count
	}
	if c.args[1] = strconv.AppendUint(nil, c.at.inner, 10); c.countAt != 0 {
		c.args[c.countAt] = strconv.AppendInt(nil, int64(count), 10)
	}
	frame := resp.AppendRequest(nil, c.args...)
	for _, node := range c.nodes[c.at.node:min(c.at.node+nodes, len(c.nodes))] {
		parts = append(parts, part{place{node: node}, frame})
	}
	return parts
}

// take adds the outcomes of steps as far as they fit, and reports whether there is room for more.
func (c *scanCall) take(results []wire.Result) (more bool) {
	for _, result := range results {
		inner, array, ok := openScan(result.Reply)
		err := problem(result)
		if err == nil && !ok {
			err = errUnexpected
		}
		if err != nil {
			if !c.moved { // otherwise the next call meets it
				c.err = err
			}
			return false
		}
		keys, found := keepVisible(c.routes, c.nodes[c.at.node], array)
		if c.found > 0 && found > 0 && c.found+found > c.count {
			return false
		}
		c.keys, c.found, c.moved = append(c.keys, keys), c.found+found, true
		if c.at.inner = inner; inner != 0 {
			return false
		}
		c.at.node++
	}
	return c.at.node < len(c.nodes) && c.found <= c.count
}

func (c *scanCall) reply() []byte {
	if c.err != nil {
		return failure(c.err)
	}
	next, err := c.pack(c.at)
	if err != nil {
		return failure(err)
	}
	head := redcon.AppendArray(redcon.AppendBulkUint(redcon.AppendArray(nil, 2), next), c.found)
	return slices.Concat(slices.Insert(c.keys, 0, head)...)
}

// scan asks one node, and then more at a time for as long as they prove small.
func (s *session) scan(permit wire.Permit, r request) []byte {
	c := newScanCall(r, permit.Routes())
	for nodes := 1; c.err == nil && c.take(s.send(permit, c.steps(nodes))); {
		if closed(permit.Superseded()) || closed(permit.Wanted()) {
			break
		}
		nodes = max(min(4*nodes, keysAhead/c.count), 1)
	}
	return c.reply()
}

// planScan is for a transaction or a script, whose SCAN has one round. The first call asks
// all nodes, which costs no more than a KEYS in its place.
func planScan(r request, routes *router.Routes) plan {
	c, nodes := newScanCall(r, routes), nodesAhead
	switch {
	case c.err != nil:
		return settled(c.reply())
	case routes.Pool.RefuseCrossNodeMulti:
		nodes = 1
	case c.first:
		nodes = len(c.nodes)
	}
	return plan{c.steps(nodes), func(results []wire.Result) []byte {
		c.take(results)
		return c.reply()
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
