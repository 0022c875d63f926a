package protocol

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"strconv"
)

// LongestEncodedKey is the most bytes that a key in base64 can stand for.
const LongestEncodedKey = 186

// PlainKey reports whether a command line can hold a memcached key as it is.
// Any other key needs base64 or the binary protocol.
func PlainKey(key []byte) bool {
	return bytes.IndexByte(key, ' ') < 0 && bytes.IndexByte(key, '\n') < 0 && bytes.IndexByte(key, 0) < 0
}

// AppendLine appends a text or meta command. rest is empty or starts with a
// space. Only a meta command can have its key encoded.
func AppendLine(dst []byte, command string, key []byte, encoded bool, rest string) []byte {
	dst = append(append(dst, command...), ' ')
	if !encoded {
		return append(append(append(dst, key...), rest...), "\r\n"...)
	}
	dst = append(base64.StdEncoding.AppendEncode(dst, key), rest...)
	if command == "me" {
		dst = append(dst, " b"...) // from 1.6.40 on, me overlooks a b that ends its line
	}
	return append(dst, " b\r\n"...)
}

// MetaReply is memcached's reply to a command on one key, in the terms of the
// meta protocol whichever protocol it came in.
type MetaReply struct {
	// Code is HD, VA, ME, EN, NS, EX or NF, or the whole line of an error.
	Code  string
	Value []byte
	// Size is the value's, but after ME the whole item's.
	Size, TTL  int64
	Flags, CAS uint64
	// Stale marks an item that was invalidated, and Leased one that a client
	// has been asked to fill. Won means that this very command was asked to.
	Stale, Leased, Won bool
	// Base64 marks an item whose key the server reports in base64.
	Base64 bool
}

// Hit reports whether the item was found, or the command was carried out.
func (r *MetaReply) Hit() bool { return r.Code == "HD" || r.Code == "VA" || r.Code == "ME" }

// Failed reports whether r is an error.
func (r *MetaReply) Failed() bool { return len(r.Code) > 2 }

// ReadMeta reads the reply to a meta command on a key, or to a text command on
// that one key. An ERROR or CLIENT_ERROR is an ErrorLine, since memcached may
// have gone on to run a value as commands.
func ReadMeta(in *bufio.Reader, key []byte) (r MetaReply, err error) {
	line, err := readMetaLine(in, key)
	if err != nil {
		return r, err
	}
	code, rest, _ := bytes.Cut(line, []byte(" "))
	switch string(code) {
	case "HD", "OK", "STORED", "DELETED", "TOUCHED", "VERSION": // OK is HD before 1.6.10
		if r.Code = "HD"; len(code) > 2 {
			return r, nil
		}
	case "EN", "END":
		return MetaReply{Code: "EN"}, nil
	case "NS", "NOT_STORED":
		return MetaReply{Code: "NS"}, nil
	case "EX", "EXISTS":
		return MetaReply{Code: "EX"}, nil
	case "NF", "NOT_FOUND":
		return MetaReply{Code: "NF"}, nil
	case "SERVER_ERROR":
		return MetaReply{Code: string(line)}, nil
	case "VALUE":
		item, err := readItem(in, line)
		return MetaReply{Code: "VA", Value: item.Value, Size: int64(len(item.Value)), Flags: item.Flags, CAS: item.CAS}, err
	case "ME":
		_, size, _ := bytes.Cut(rest, []byte(" size="))
		size, _, _ = bytes.Cut(size, []byte(" "))
		r.Code = "ME"
		r.Size, err = strconv.ParseInt(string(size), 10, 64)
		return r, err
	case "VA":
		var size []byte
		size, rest, _ = bytes.Cut(rest, []byte(" "))
		r.Code = "VA"
		r.Size, err = strconv.ParseInt(string(size), 10, 64)
	default:
		return r, unexpected(line, "a command on a key")
	}
	for flag := range bytes.SplitSeq(rest, []byte(" ")) {
		if err == nil && len(flag) > 0 {
			err = r.readFlag(flag[0], flag[1:])
		}
	}
	if err == nil && r.Code == "VA" {
		r.Value, err = ReadValue(in, r.Size)
	}
	return r, err
}

// readMetaLine returns a reply's first line. memcached repeats a key as it is,
// with any spaces and line feeds, unless the item was stored in base64. Such a
// key is left out.
func readMetaLine(in *bufio.Reader, key []byte) ([]byte, error) {
	if PlainKey(key) {
		return ReadLine(in)
	}
	line, err := in.ReadSlice('\n')
	if err != nil {
		return nil, err
	}
	start := len("ME ")
	if !bytes.HasPrefix(line, []byte("ME ")) {
		start = bytes.Index(line, []byte(" k")) + len(" k")
	}
	switch echo := line[min(start, len(line)):]; {
	case start < len(" k"): // there is no key
	case len(echo) > len(key) && bytes.HasPrefix(echo, key):
		line = append(bytes.Clone(line[:start]), echo[len(key):]...)
	case bytes.HasPrefix(key, echo):
		line = bytes.Clone(line[:start])
		if _, err := in.Discard(len(key) - len(echo)); err != nil {
			return nil, fmt.Errorf("a reply ends within its key: %w", err)
		}
		rest, err := ReadLine(in)
		return append(line, rest...), err
	}
	return bytes.TrimSuffix(line[:len(line)-1], []byte("\r")), nil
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
	case 'b':
		r.Base64 = true
	case 'X':
		r.Stale = true
	case 'Z':
		r.Leased = true
	case 'W':
		r.Won = true
	}
	return err
}
