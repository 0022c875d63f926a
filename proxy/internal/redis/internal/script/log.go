package script

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"ringproxy/proxy/internal/redis/internal/resp"
)

// Log is the calls that a script has made. A record may hold it, so never rename a field.
type Log struct {
	Calls int
	// Data has two values of MessagePack for each call: a print of its arguments, by which
	// a later hop knows it again, and its result as Lua got it.
	Data []byte
}

// Entries returns the log as one array.
func (l *Log) Entries() msgpack.RawMessage {
	return slices.Concat(binary.BigEndian.AppendUint32([]byte{msgpcode.Array32}, uint32(2*l.Calls)), l.Data)
}

// Add adds the calls that a hop has made.
func (l *Log) Add(r Report) { l.Calls, l.Data = l.Calls+r.Calls, append(l.Data, r.Entries...) }

// AddReply adds a call that Stopped a hop, and that the proxy has made. print and modern
// are from that hop's Report.
func (l *Log) AddReply(print string, reply []byte, modern bool) error {
	var entry bytes.Buffer
	c := converter{msgpack.NewEncoder(&entry), reply, modern}
	if err := errors.Join(c.out.EncodeString(print), c.convert(0)); err != nil {
		return err
	}
	l.Calls, l.Data = l.Calls+1, append(l.Data, entry.Bytes()...)
	return nil
}

// converter turns RESP into the values that redis.pcall makes of it.
type converter struct {
	out    *msgpack.Encoder
	in     []byte
	modern bool
}

// deepestReply is more than any command's reply nests.
const deepestReply = 16

var errReply = errors.New("the reply to a script's call cannot be read")

func (c *converter) convert(depth int) error {
	line, rest, whole := bytes.Cut(c.in, []byte("\r\n"))
	if !whole || len(line) == 0 || depth > deepestReply {
		return errReply
	}
	c.in = rest
	text := string(line[1:])
	switch line[0] {
	case '_':
		return c.out.EncodeNil()
	case '#':
		return c.out.EncodeBool(text == "t")
	case '+':
		return c.field("ok", text)
	case '-':
		if c.modern && depth == 0 {
			return c.out.Encode(failedCall{text, true})
		}
		return c.field("err", text)
	case '(':
		return c.field("big_number", text)
	case ':', ',':
		number, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return errReply
		} else if line[0] == ',' {
			return c.field("double", number)
		}
		return c.out.EncodeFloat64(number)
	}
	n, err := strconv.Atoi(text)
	switch {
	case err != nil, n > len(c.in):
		return errReply
	case n < 0:
		return c.out.EncodeBool(false)
	case line[0] == '$':
		if n+2 > len(c.in) {
			return errReply
		}
		text, c.in = string(c.in[:n]), c.in[n+2:]
		return c.out.EncodeString(text)
	}
	return c.aggregate(line[0], n, depth)
}

type failedCall struct {
	Err     string `msgpack:"err"`
	Counted bool   `msgpack:"ignore_error_stats_update"`
}

// field writes a table of one field.
func (c *converter) field(name string, value any) error {
	return errors.Join(c.out.EncodeMapLen(1), c.out.EncodeString(name), c.out.Encode(value))
}

func (c *converter) aggregate(kind byte, n, depth int) (err error) {
	switch kind {
	case '*':
		err = c.out.EncodeArrayLen(n)
	case '%':
		err = errors.Join(c.out.EncodeMapLen(1), c.out.EncodeString("map"), c.out.EncodeMapLen(n))
		n *= 2
	case '~':
		err = errors.Join(c.out.EncodeMapLen(1), c.out.EncodeString("set"), c.out.EncodeMapLen(n))
	default:
		err = errReply
	}
	for ; n > 0 && err == nil; n-- {
		if err = c.convert(depth + 1); err == nil && kind == '~' {
			err = c.out.EncodeBool(true)
		}
	}
	return err
}

// Dialect returns the one in which the script makes its calls.
func (r Report) Dialect() resp.Dialect {
	if r.Version == resp.RESP3.Version() {
		return resp.RESP3
	}
	return resp.RESP2
}
