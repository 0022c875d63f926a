package devnode

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

var errLongLine = errors.New("line is too long")

// client is a connection with its buffers.
type client struct {
	node *Node
	id   uint64
	addr string
	conn io.ReadWriteCloser
	in   *bufio.Reader
	out  []byte
	// killed, under the node's lock, keeps commands already read from running.
	killed bool
}

// Read sends the replies so far before it waits for more commands.
func (c *client) Read(p []byte) (int, error) {
	if err := c.flush(); err != nil {
		return 0, err
	}
	return c.conn.Read(p)
}

func (c *client) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	_, err := c.conn.Write(c.out)
	if c.out = c.out[:0]; cap(c.out) > 2*flushAt {
		c.out = nil
	}
	return err
}

func (c *client) kill() {
	c.killed = true
	_ = c.conn.Close()
}

// exclusively runs a command with the node to itself.
func (c *client) exclusively(command func()) error {
	c.node.mu.Lock()
	defer c.node.mu.Unlock()
	if c.killed {
		return io.EOF
	}
	command()
	return nil
}

// line reads a line of at most limit bytes, and drops its ending.
func (c *client) line(limit int) (string, error) {
	var long []byte
	for {
		part, err := c.in.ReadSlice('\n')
		if len(long)+len(part) > limit {
			return "", errLongLine
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			long = append(long, part...)
			continue
		} else if err != nil {
			return "", err
		}
		if long != nil {
			part = append(long, part...)
		}
		return string(bytes.TrimSuffix(part[:len(part)-1], []byte("\r"))), nil
	}
}

// block reads size bytes and the two after them, and reports whether those
// are CRLF. Memory is spent only as the bytes arrive.
func (c *client) block(size int) (data []byte, ended bool, err error) {
	for total := size + 2; len(data) < total; {
		grown := make([]byte, min(total, max(flushAt, 4*len(data))))
		if _, err := io.ReadFull(c.in, grown[copy(grown, data):]); err != nil {
			return nil, false, err
		}
		data = grown
	}
	return data[:size:size], string(data[size:]) == "\r\n", nil
}

func (c *client) printf(format string, args ...any) { c.out = fmt.Appendf(c.out, format, args...) }
