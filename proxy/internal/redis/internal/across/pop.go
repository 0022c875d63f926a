package across

import (
	"slices"
	"strconv"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// This file pops from the first of several keys that has anything. The reply is made of
// what was read, so it holds even if the key expires before the step runs.

var endsOfPops = map[string]end{"blpop": left, "brpop": right, "bzpopmin": lowest, "bzpopmax": highest}

// popOne plans BLPOP, BRPOP, BZPOPMIN and BZPOPMAX.
func (p *planner) popOne() (Plan, error) {
	if err := p.checkTimeout(p.Args[len(p.Args)-1]); err != nil {
		return Plan{}, err
	}
	return p.pop(p.clientBatch(), endsOfPops[p.Spec.Name], 1, func(key []byte, items [][][]byte) []byte {
		return array(append([][]byte{key}, items[0]...)...)
	})
}

// popMany plans LMPOP, ZMPOP and their blocking forms.
func (p *planner) popMany() (Plan, error) {
	name, first, last := "LMPOP", left, right
	if p.Spec.Name == "zmpop" || p.Spec.Name == "bzmpop" {
		name, first, last = "ZMPOP", lowest, highest
	}
	from, count, ok := popOptions(p.Args[p.places[len(p.places)-1]+1:], first, last)
	if !ok {
		return Plan{}, p.malformed()
	} else if p.Spec.Route == command.Blocking {
		if err := p.checkTimeout(p.Args[1]); err != nil {
			return Plan{}, err
		}
	}
	probe := p.clientBatch()
	probe.add(p.Owner(p.key(0)), name, 1, scratch(0), from.name)
	return p.pop(probe, from, count, func(key []byte, items [][][]byte) []byte {
		values := make([][]byte, len(items))
		for i, item := range items {
			if values[i] = item[0]; from.sorted {
				values[i] = array(item...)
			}
		}
		return array(key, array(values...))
	})
}

func popOptions(options [][]byte, first, last end) (from end, count int64, ok bool) {
	switch {
	case len(options) == 1:
		count = 1
	case len(options) == 3 && resp.Is(options[1], "count"):
		count, _ = strconv.ParseInt(string(options[2]), 10, 64)
		if count < 1 || strconv.FormatInt(count, 10) != string(options[2]) {
			return from, 0, false
		}
	default:
		return from, 0, false
	}
	from, ok = endNamed(options[0], first, last)
	return from, count, ok
}

// pop plans to take up to count items. b may have a command by which a node shows that it
// knows the client's. word makes the reply of the key and the items, which are all RESP.
func (p *planner) pop(b *batch, from end, count int64, word func(key []byte, items [][][]byte) []byte) (Plan, error) {
	probed, keys := len(b.steps) > 0, p.keys()
	places := make([]Place, len(keys))
	for i, key := range keys {
		places[i] = from.peek(b, p.Owner(key), key, 1)
	}
	replies, err := p.Read(b.steps...)
	if err != nil {
		return Plan{}, err
	} else if probed && resp.HasCode(replies[0][0], unknownCommand) {
		return Plan{}, p.unknown()
	}
	for i, key := range keys {
		reply := places[i].in(replies)
		if n, _ := resp.Open(reply); n > 0 && count > 1 {
			b := p.clientBatch()
			at := from.peek(b, p.Owner(key), key, count)
			more, err := p.Read(b.steps...)
			if err != nil {
				return Plan{}, err
			}
			reply = at.in(more)
		}
		if resp.IsError(reply) {
			return Plan{}, answer(reply)
		} else if items := from.items(reply, p.Dialect); len(items) > 0 {
			b := p.batch()
			b.add(p.Owner(key), from.pop, key, len(items))
			return Plan{b.steps, Reply{Fixed: word(resp.AppendBulk(nil, key), items)}}, nil
		}
	}
	return fixed(p.Dialect.AppendNullArray(nil)), nil
}

// peek reads the items that popping count of them would take.
func (e end) peek(b *batch, node string, key []byte, count int64) Place {
	switch e {
	case left:
		return b.add(node, "LRANGE", key, 0, count-1)
	case right:
		return b.add(node, "LRANGE", key, -count, -1)
	case lowest:
		return b.add(node, "ZRANGE", key, 0, count-1, "WITHSCORES")
	}
	return b.add(node, "ZREVRANGE", key, 0, count-1, "WITHSCORES")
}

// items returns those in the reply to peek, in the order of popping. Each is an element,
// or a member and its score.
func (e end) items(reply []byte, dialect resp.Dialect) (items [][][]byte) {
	values := resp.Elements(reply)
	switch {
	case e == right:
		slices.Reverse(values)
	case e.sorted && dialect == resp.RESP2:
		return slices.Collect(slices.Chunk(values, 2))
	case e.sorted:
		for _, pair := range values {
			items = append(items, resp.Elements(pair))
		}
		return items
	}
	return slices.Collect(slices.Chunk(values, 1))
}
