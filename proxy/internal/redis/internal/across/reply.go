package across

import (
	"bytes"

	"github.com/tidwall/redcon"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// Reply says how the client's reply follows from those to a plan's steps. It is plain
// data, since a script's record may hold it, so never rename a field.
type Reply struct {
	// Fixed is the reply, unless From has places.
	Fixed   []byte
	From    []Place
	Merge   Merge
	Dialect resp.Dialect
}

// Place names one command among some steps.
type Place struct{ Step, Command int }

func (at Place) in(replies []txn.Replies) []byte { return replies[at.Step][at.Command] }

// Merge is a way to make one reply of several. Records hold the numbers.
type Merge uint8

// The merges.
const (
	// Only passes on the one reply.
	Only Merge = iota
	// Sum adds integers.
	Sum
	// Streams joins replies of XREAD or XREADGROUP that each cover one stream.
	Streams
)

// Of returns the client's reply.
func (r Reply) Of(replies []txn.Replies) []byte {
	switch {
	case len(r.From) == 0:
		return r.Fixed
	case r.Merge == Sum:
		return r.sum(replies)
	case r.Merge == Streams:
		return r.streams(replies)
	}
	return r.From[0].in(replies)
}

func (r Reply) sum(replies []txn.Replies) []byte {
	total := 0
	for _, at := range r.From {
		n, isNumber := resp.Number(at.in(replies))
		if !isNumber {
			return at.in(replies)
		}
		total += n
	}
	return integer(total)
}

// streams leaves out a stream that has expired since it was checked, because an error
// would hide what the other streams have delivered.
func (r Reply) streams(replies []txn.Replies) []byte {
	empty, found := r.Dialect.AppendNullArray(nil), [][]byte{nil}
	for _, at := range r.From {
		if reply := at.in(replies); resp.IsError(reply) {
			empty = reply
		} else if !resp.IsNull(reply) {
			_, stream, _ := bytes.Cut(reply, []byte("\r\n"))
			found = append(found, stream)
		}
	}
	switch n := len(found) - 1; {
	case n == 0:
		return empty
	case r.Dialect == resp.RESP3:
		found[0] = r.Dialect.AppendMap(nil, n)
	default:
		found[0] = redcon.AppendArray(nil, n)
	}
	return bytes.Join(found, nil)
}

func fixed(reply []byte) Plan { return Plan{Reply: Reply{Fixed: reply}} }

func integer(n int) []byte { return redcon.AppendInt(nil, int64(n)) }

func array(values ...[]byte) []byte {
	reply := redcon.AppendArray(nil, len(values))
	for _, value := range values {
		reply = append(reply, value...)
	}
	return reply
}
