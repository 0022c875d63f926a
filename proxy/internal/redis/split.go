package redis

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// split sends each node its share of a command's keys.
func (s *session) split(r request, c *wire.Command) {
	if err := checkPairs(r); err != nil {
		s.fail(c, err)
		return
	}
	k := s.codec
	c.Action, c.Frame, c.Keys, c.Args, c.Shape = wire.Split, r.frame, r.args[1:], r.args, splitShape(r.spec)
	if r.spec.Stride() > 1 {
		k.keys = r.spec.AppendKeys(slices.Grow(k.keys[:0], len(r.args)), r.args)
		c.Keys = k.keys
		for i := range c.Keys {
			if size := len(r.args[2+2*i]); size > c.LargestValue {
				c.LargestValue, c.LargestKey = size, i
			}
		}
	}
	if len(c.Keys) == 1 {
		c.Action = wire.Forward
	} else if r.spec.Lookup {
		c.Args = r.args[:1] // the rest are its keys, which the worker need not keep twice
	}
	s.describe(c, r.spec)
}

// checkPairs refuses an MSET whose last key has no value.
func checkPairs(r request) error {
	if (len(r.args)-1)%r.spec.Stride() != 0 {
		return errArity(r.spec.Name)
	}
	return nil
}

func splitShape(spec *command.Spec) wire.Shape {
	switch spec.Name {
	case "mget":
		return shapeValues
	case "mset":
		return shapeOK
	}
	return shapeSum
}

func (k *codec) AppendPart(dst []byte, c *wire.Command, keys []int32) []byte {
	if len(c.Args) == 1 {
		return appendPart(dst, c.Args[0], c.Keys, 1, keys)
	}
	return appendPart(dst, c.Args[0], c.Args[1:], (len(c.Args)-1)/len(c.Keys), keys)
}

// appendPart appends the command name for some keys, each of which has stride of the args.
func appendPart(dst, name []byte, args [][]byte, stride int, keys []int32) []byte {
	dst = redcon.AppendBulk(redcon.AppendArray(dst, 1+stride*len(keys)), name)
	for _, key := range keys {
		for i := int(key) * stride; i < int(key+1)*stride; i++ {
			dst = resp.AppendBulk(dst, args[i])
		}
	}
	return dst
}

func (k *codec) AppendMerged(dst []byte, t *wire.Ticket, m *wire.Merge) []byte {
	k.forgiveMisses(t, m)
	return appendMerged(dst, t.Shape, resp.Dialect(t.Mode.Dialect), m)
}

func (k *codec) AppendSlice(dst []byte, t *wire.Ticket, s wire.Slice) (_ []byte, ended bool) {
	k.forgiveMisses(t, s.Merge)
	switch err := problem(s.Parts...); {
	case err != nil && s.Before == 0:
		return appendFailure(dst, err), true
	case err != nil: // the array has begun, so each key that remains gets the error
		return append(dst, bytes.Repeat(failure(err), len(s.PartOf)+s.After)...), true
	case s.Before == 0:
		dst = redcon.AppendArray(dst, len(s.PartOf)+s.After)
	}
	return appendValues(dst, resp.Dialect(t.Mode.Dialect), s.Merge), s.After == 0
}

// forgiveMisses empties the parts whose failure counts as a miss. No reply reads as
// nulls, or as 0.
func (k *codec) forgiveMisses(t *wire.Ticket, m *wire.Merge) {
	for i, part := range m.Parts {
		if part.Err != nil && k.missable(t, part.Err) {
			m.Parts[i] = wire.Result{}
		}
	}
}

func appendMerged(dst []byte, shape wire.Shape, d resp.Dialect, m *wire.Merge) []byte {
	if err := problem(m.Parts...); err != nil {
		return appendFailure(dst, err)
	}
	switch shape {
	case shapeOK:
		return redcon.AppendOK(dst)
	case shapeSum:
		return redcon.AppendInt(dst, int64(sum(m.Parts)))
	}
	return appendValues(redcon.AppendArray(dst, len(m.PartOf)), d, m)
}

// appendValues appends the parts' values in the order of their keys.
func appendValues(dst []byte, d resp.Dialect, m *wire.Merge) []byte {
	for i := range m.Parts {
		_, m.Parts[i].Reply = resp.Open(m.Parts[i].Reply)
	}
	for _, i := range m.PartOf {
		rest := &m.Parts[i].Reply
		if size := resp.ShortBulk(*rest); size > 0 {
			dst, *rest = append(dst, (*rest)[:size]...), (*rest)[size:]
			continue
		}
		var value []byte
		if value, *rest = resp.Cut(*rest); value == nil {
			dst = d.AppendNull(dst)
		}
		dst = append(dst, value...)
	}
	return dst
}

func sum(results []wire.Result) (total int) {
	for _, r := range results {
		n, _ := resp.Number(r.Reply)
		total += n
	}
	return total
}

// planSplit does within a transaction what the worker does outside one.
func (s *session) planSplit(r request, routes *router.Routes) plan {
	if err := checkPairs(r); err != nil {
		return settled(failure(err))
	}
	var p plan
	var partOf []int32
	var shares [][]int32
	partAt := map[place]int{}
	for i, key := range r.spec.AppendKeys(nil, r.args) {
		at := placeOf(routes, key)
		n, known := partAt[at]
		if !known {
			n, partAt[at] = len(shares), len(shares)
			p.parts, shares = append(p.parts, part{place: at}), append(shares, nil)
		}
		partOf, shares[n] = append(partOf, int32(n)), append(shares[n], int32(i))
	}
	for i, share := range shares {
		p.parts[i].frame = appendPart(nil, r.args[0], r.args[1:], r.spec.Stride(), share)
	}
	shape := splitShape(r.spec) // the merge must not keep the request's bytes
	p.merge = func(results []wire.Result) []byte {
		return appendMerged(nil, shape, s.dialect(), &wire.Merge{PartOf: partOf, Parts: results})
	}
	return p
}
