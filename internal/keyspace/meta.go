package keyspace

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"strconv"
)

// metaPipeline is memcached meta commands to be sent together.
type metaPipeline struct {
	frames []byte
	count  int
}

// add appends a command without a value. flags starts with a space.
func (p *metaPipeline) add(command string, key []byte, flags string) {
	p.frames = append(append(p.frames, command...), ' ')
	if bytes.ContainsAny(key, " \r\n\x00") { // only base64 can have stored such a key
		p.frames = append(base64.StdEncoding.AppendEncode(p.frames, key), flags...)
		p.frames = append(p.frames, " b"...)
	} else {
		p.frames = append(append(p.frames, key...), flags...)
	}
	p.frames = append(p.frames, "\r\n"...)
	p.count++
}

// set appends an ms command.
func (p *metaPipeline) set(key, value []byte, flags string) {
	p.add("ms", key, " "+strconv.Itoa(len(value))+flags)
	p.frames = append(append(p.frames, value...), "\r\n"...)
}

// metaReply is the reply to one meta command.
type metaReply struct {
	// code is HD, VA, EN, NS, EX, NF or MN, or the whole of a SERVER_ERROR.
	code       string
	value      []byte
	size, ttl  int64
	flags, cas uint64
	// stale marks an item that was invalidated, and leased one that a client
	// has been asked to fill.
	stale, leased bool
}

func (r *metaReply) hit() bool    { return r.code == "HD" || r.code == "VA" }
func (r *metaReply) failed() bool { return len(r.code) > 2 }

// readMeta reads one reply. Any error leaves the connection out of step.
func readMeta(in *bufio.Reader) (r metaReply, err error) {
	line, err := readLine(in)
	if err != nil {
		return r, err
	}
	code, rest, _ := bytes.Cut(line, []byte(" "))
	switch r.code = string(code); r.code {
	case "SERVER_ERROR":
		r.code = string(line)
		return r, nil
	case "OK": // what early releases say for HD
		r.code = "HD"
	case "HD", "EN", "NS", "EX", "NF", "MN":
	case "VA":
		var size []byte
		size, rest, _ = bytes.Cut(rest, []byte(" "))
		r.size, err = strconv.ParseInt(string(size), 10, 64)
	default:
		return r, fmt.Errorf("it answers %s to a meta command; moving keys needs memcached 1.6.18 or later", Quote(line))
	}
	for flag := range bytes.FieldsSeq(rest) {
		if err == nil {
			err = r.readFlag(flag[0], flag[1:])
		}
	}
	if err == nil && r.code == "VA" {
		r.value, err = readValue(in, r.size)
	}
	return r, err
}

func (r *metaReply) readFlag(name byte, value []byte) (err error) {
	switch name {
	case 's':
		r.size, err = strconv.ParseInt(string(value), 10, 64)
	case 't':
		r.ttl, err = strconv.ParseInt(string(value), 10, 64)
	case 'f':
		r.flags, err = strconv.ParseUint(string(value), 10, 64)
	case 'c':
		r.cas, err = strconv.ParseUint(string(value), 10, 64)
	case 'X':
		r.stale = true
	case 'Z':
		r.leased = true
	}
	return err
}
