package proxy

import (
	"bytes"
	"net"
	"slices"

	"ringproxy/proxy/internal/wire"
)

// conn is a blocking connection to a server, for a handshake or a task.
type conn struct {
	net.Conn
	identity string
	scanner  wire.Scanner
	limit    int // the most bytes in a reply
	input    []byte
}

func (c *conn) Send(frame []byte) error {
	_, err := c.Write(frame)
	return err
}

func (c *conn) Receive(shape wire.Shape) ([]byte, error) {
	const leastRead, worthKeeping = 4 << 10, 64 << 10
	for scanned := 0; ; {
		if scanned < len(c.input) {
			n, done, err := c.scanner.Scan(c.input[scanned:], shape)
			if err != nil {
				return nil, err
			}
			if scanned += n; done {
				reply := bytes.Clone(c.input[:scanned])
				if c.input = c.input[scanned:]; scanned > worthKeeping {
					c.input = bytes.Clone(c.input)
				}
				return reply, nil
			}
		}
		if len(c.input) > c.limit {
			return nil, wire.ErrTooLarge
		}
		c.input = slices.Grow(c.input, leastRead)
		n, err := c.Read(c.input[len(c.input):cap(c.input)])
		if c.input = c.input[:len(c.input)+n]; n == 0 && err != nil {
			return nil, err
		}
	}
}
