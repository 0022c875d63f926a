package keyspace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/tidwall/redcon"
)

// deepestReply is well past the nesting of any reply that is asked for.
const deepestReply = 16

// pipeline is Redis commands to be sent together.
type pipeline struct {
	frames []byte
	count  int
}

// add appends a command: its name, a key, and further arguments.
func (p *pipeline) add(name string, key []byte, args ...[]byte) {
	p.frames = redcon.AppendArray(p.frames, 2+len(args))
	p.frames = redcon.AppendBulkString(p.frames, name)
	p.frames = redcon.AppendBulk(p.frames, key)
	for _, arg := range args {
		p.frames = redcon.AppendBulk(p.frames, arg)
	}
	p.count++
}

// addWords appends a command that is given as text.
func (p *pipeline) addWords(words ...string) {
	p.frames = redcon.AppendArray(p.frames, len(words))
	for _, word := range words {
		p.frames = redcon.AppendBulkString(p.frames, word)
	}
	p.count++
}

func decimal(n int64) []byte { return strconv.AppendInt(nil, n, 10) }

// reply is one Redis reply. Maps are read as arrays of twice the length.
type reply struct {
	kind  byte // its first byte, or '_' for any null
	n     int64
	text  []byte
	items []reply
}

func (r reply) failed() bool { return r.kind == '-' }
func (r reply) null() bool   { return r.kind == '_' }

// says reports whether r is an error that starts with a code.
func (r reply) says(code string) bool { return r.failed() && bytes.HasPrefix(r.text, []byte(code)) }

// unavailable reports whether r refuses the command as such, because the server
// lacks it, the user may not run it, or it cannot take such arguments.
func (r reply) unavailable() bool { return r.says("ERR") || r.says("NOPERM") || r.says("NOPROTO") }

// item returns an element of an array, or a null if there is none.
func (r reply) item(i int) reply {
	if i >= len(r.items) {
		return reply{kind: '_'}
	}
	return r.items[i]
}

// field returns the value that follows a name in an array of pairs, or a null.
func (r reply) field(name string) reply {
	for i := 0; i < len(r.items); i += 2 {
		if string(r.items[i].text) == name {
			return r.item(i + 1)
		}
	}
	return reply{kind: '_'}
}

// texts returns the strings of an array.
func (r reply) texts() [][]byte {
	texts := make([][]byte, len(r.items))
	for i := range r.items {
		texts[i] = r.items[i].text
	}
	return texts
}

// readReply reads RESP2, and as much RESP3 as HELLO and invalidations use.
func readReply(in *bufio.Reader, depth int) (r reply, err error) {
	line, err := readLine(in)
	switch {
	case err != nil:
		return r, err
	case len(line) == 0 || depth > deepestReply:
		return r, errors.New("malformed Redis reply")
	}
	switch r.kind = line[0]; r.kind {
	case '_':
		return r, nil
	case '+':
		r.text = bytes.Clone(line[1:])
		return r, nil
	case '-': // errors end up in logs, and the arguments may be a cached value
		text, _, _ := bytes.Cut(line[1:], []byte(", with args beginning with"))
		r.text = bytes.Clone(text)
		return r, nil
	case ':', '$', '*', '%', '>':
		if r.n, err = strconv.ParseInt(string(line[1:]), 10, 64); err == nil {
			return readBody(in, r, depth)
		}
	}
	return r, fmt.Errorf("%s is not a Redis reply", Quote(line))
}

func readBody(in *bufio.Reader, r reply, depth int) (_ reply, err error) {
	switch {
	case r.kind == ':':
		return r, nil
	case r.n < 0:
		return reply{kind: '_'}, nil
	case r.kind == '$':
		r.text, err = readValue(in, r.n)
		return r, err
	case r.kind == '%':
		r.n = 2 * min(r.n, longestValue)
	}
	r.items = make([]reply, 0, min(r.n, 4*batchKeys))
	for range r.n {
		item, err := readReply(in, depth+1)
		if err != nil {
			return r, err
		}
		r.items = append(r.items, item)
	}
	return r, nil
}
