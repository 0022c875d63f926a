package resp

import (
	"strconv"

	"github.com/tidwall/redcon"
)

// Dialect is a version of the protocol. Its methods write the values that
// differ between the two; redcon writes the rest.
type Dialect uint8

// The dialects.
const (
	RESP2 Dialect = iota
	RESP3
)

// Version returns the dialect's number in HELLO.
func (d Dialect) Version() int { return int(d) + 2 }

func (d Dialect) pick(resp2, resp3 string) string {
	if d == RESP3 {
		return resp3
	}
	return resp2
}

// AppendNull appends a missing string.
func (d Dialect) AppendNull(dst []byte) []byte { return append(dst, d.pick("$-1\r\n", "_\r\n")...) }

// AppendNullArray appends a missing array.
func (d Dialect) AppendNullArray(dst []byte) []byte {
	return append(dst, d.pick("*-1\r\n", "_\r\n")...)
}

// AppendMap appends the header of a map.
func (d Dialect) AppendMap(dst []byte, pairs int) []byte {
	if d == RESP2 {
		return redcon.AppendArray(dst, 2*pairs)
	}
	return appendHeader(dst, "%", pairs)
}

// AppendSet appends the header of a set.
func (d Dialect) AppendSet(dst []byte, n int) []byte { return appendHeader(dst, d.pick("*", "~"), n) }

// AppendPush appends the header of a message that answers no request.
func (d Dialect) AppendPush(dst []byte, n int) []byte { return appendHeader(dst, d.pick("*", ">"), n) }

// AppendVerbatim appends text meant for people to read.
func (d Dialect) AppendVerbatim(dst, text []byte) []byte {
	format := d.pick("", "txt:")
	dst = appendHeader(dst, d.pick("$", "="), len(format)+len(text))
	return append(append(append(dst, format...), text...), "\r\n"...)
}

func appendHeader(dst []byte, kind string, n int) []byte {
	return append(strconv.AppendInt(append(dst, kind...), int64(n), 10), "\r\n"...)
}
