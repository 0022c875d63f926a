package protocol

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"strconv"
)

// MetaPipeline is memcached meta commands to be sent together.
type MetaPipeline struct {
	frames []byte
	count  int
}

// Add appends a command without a value. flags starts with a space.
func (p *MetaPipeline) Add(command string, key []byte, flags string) {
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

// Set appends an ms command.
func (p *MetaPipeline) Set(key, value []byte, flags string) {
	p.Add("ms", key, " "+strconv.Itoa(len(value))+flags)
	p.frames = append(append(p.frames, value...), "\r\n"...)
}

// NoOp appends the command that does nothing but reply.
func (p *MetaPipeline) NoOp() {
	p.frames = append(p.frames, "mn\r\n"...)
	p.count++
}

// Len returns the number of commands, and so of replies.
func (p *MetaPipeline) Len() int { return p.count }

// Bytes returns the commands as they are sent.
func (p *MetaPipeline) Bytes() []byte { return p.frames }

// MetaReply is the reply to one meta command.
type MetaReply struct {
	// Code is HD, VA, EN, NS, EX, NF or MN, or the whole of a SERVER_ERROR.
	Code       string
	Value      []byte
	Size, TTL  int64
	Flags, CAS uint64
	// Stale marks an item that was invalidated, and Leased one that a client
	// has been asked to fill.
	Stale, Leased bool
}

// Hit reports whether the item was found, or the command was carried out.
func (r *MetaReply) Hit() bool { return r.Code == "HD" || r.Code == "VA" }

// Failed reports whether r is a SERVER_ERROR.
func (r *MetaReply) Failed() bool { return len(r.Code) > 2 }

// ReadMeta reads one reply. Any error leaves the connection out of step.
func ReadMeta(in *bufio.Reader) (r MetaReply, err error) {
	line, err := ReadLine(in)
	if err != nil {
		return r, err
	}
	code, rest, _ := bytes.Cut(line, []byte(" "))
	switch r.Code = string(code); r.Code {
	case "SERVER_ERROR":
		r.Code = string(line)
		return r, nil
	case "OK": // what early releases say for HD
		r.Code = "HD"
	case "HD", "EN", "NS", "EX", "NF", "MN":
	case "VA":
		var size []byte
		size, rest, _ = bytes.Cut(rest, []byte(" "))
		r.Size, err = strconv.ParseInt(string(size), 10, 64)
	default:
		return r, fmt.Errorf("it answers %.80q to a meta command; moving keys needs memcached 1.6.18 or later", line)
	}
	for flag := range bytes.FieldsSeq(rest) {
		if err == nil {
			err = r.readFlag(flag[0], flag[1:])
		}
	}
	if err == nil && r.Code == "VA" {
		r.Value, err = ReadValue(in, r.Size)
	}
	return r, err
}

func (r *MetaReply) readFlag(name byte, value []byte) (err error) {
	switch name {
	case 's':
		r.Size, err = strconv.ParseInt(string(value), 10, 64)
	case 't':
		r.TTL, err = strconv.ParseInt(string(value), 10, 64)
	case 'f':
		r.Flags, err = strconv.ParseUint(string(value), 10, 64)
	case 'c':
		r.CAS, err = strconv.ParseUint(string(value), 10, 64)
	case 'X':
		r.Stale = true
	case 'Z':
		r.Leased = true
	}
	return err
}
