// Package protocol writes commands for Redis and memcached, and reads their
// replies, for everything but the request path. It opens no connections. Its
// readers take memory only as bytes arrive, and any error from one means that
// the stream is out of step and must be closed:
//
//	var p protocol.Pipeline
//	p.Add("GET", "user:42")
//	_, err := socket.Write(p.Bytes())
//	reply, err := protocol.ReadReply(in)
package protocol

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

const (
	// longestValue is past the largest value that either server can be set to hold.
	longestValue = 4 << 30
	// firstPiece is how much memory a value gets on the word of its header alone.
	firstPiece = 4 << 20
)

// ReadLine returns a line without its ending, valid until the next read. The
// size of in's buffer is the limit of a line.
func ReadLine(in *bufio.Reader) ([]byte, error) {
	line, err := in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return nil, fmt.Errorf("a reply has a line of over %d bytes", in.Size())
	} else if err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(line[:len(line)-1], []byte("\r")), nil
}

// ReadValue returns the next n bytes, and skips the line ending after them.
func ReadValue(in *bufio.Reader, n int64) ([]byte, error) {
	if n < 0 || n > longestValue {
		return nil, fmt.Errorf("a reply announces a value of %d bytes", n)
	}
	value := make([]byte, min(n, firstPiece))
	_, err := io.ReadFull(in, value)
	for err == nil && int64(len(value)) < n {
		have := len(value)
		value = append(value, make([]byte, min(n-int64(have), int64(have)))...)
		_, err = io.ReadFull(in, value[have:])
	}
	if err != nil {
		return nil, err
	}
	rest, err := ReadLine(in)
	if err == nil && len(rest) > 0 {
		err = errors.New("a value is longer than announced")
	}
	return value, err
}

// Code returns the word in capitals that opens the text of an error, such as
// OOM or SERVER_ERROR, or "" if there is none. Unlike the rest of the text, it
// cannot repeat a password or a value.
func Code(text []byte) string {
	const longest = 32
	word, _, _ := bytes.Cut(text, []byte(" "))
	if len(word) > longest || bytes.ContainsFunc(word, func(r rune) bool { return (r < 'A' || r > 'Z') && r != '_' }) {
		return ""
	}
	return string(word)
}
