package history

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/router"
)

// conn is a client that never retries, so each request is sent at most once.
type conn struct {
	protocol router.Protocol
	addr     string
	timeout  time.Duration
	dial     func(ctx context.Context, network, addr string) (net.Conn, error)

	socket net.Conn
	lines  *bufio.Reader
}

// refusal is an error reply, after which the connection is still in step.
type refusal string

func (r refusal) Error() string { return string(r) }

func (c *conn) isOpen() bool { return c.socket != nil }

func (c *conn) open() (err error) {
	if !c.isOpen() {
		ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
		defer cancel()
		if c.socket, err = c.dial(ctx, router.Network(c.addr), c.addr); err == nil {
			c.lines = bufio.NewReader(c.socket)
		}
	}
	return err
}

func (c *conn) close() {
	if c.isOpen() {
		_ = c.socket.Close()
		c.socket = nil
	}
}

// exchange returns an operation's result.
func (c *conn) exchange(verb verb, key string, value int64) (result int64, err error) {
	encode, decode := redisRequest, c.redisReply
	if c.protocol == router.Memcached {
		encode, decode = memcachedRequest, c.memcachedReply
	}
	_ = c.socket.SetDeadline(time.Now().Add(c.timeout))
	if _, err = c.socket.Write(encode(verb, key, strconv.FormatInt(value, 10))); err == nil {
		result, err = decode(verb)
	}
	if _, refused := errors.AsType[refusal](err); err != nil && !refused {
		c.close()
	}
	return result, err
}

func redisRequest(verb verb, key, value string) []byte {
	args := []string{string(verb), key}
	if verb == set {
		args = append(args, value)
	}
	request := redcon.AppendArray(nil, len(args))
	for _, arg := range args {
		request = redcon.AppendBulkString(request, arg)
	}
	return request
}

func (c *conn) redisReply(verb verb) (int64, error) {
	line, err := c.line()
	switch {
	case err != nil:
		return 0, err
	case strings.HasPrefix(line, "-"):
		return 0, refusal(line[1:])
	case verb == get && line == "$-1", verb == del && line == ":0":
		return absent, nil
	case verb == set && line == "+OK", verb == del && line == ":1":
		return 0, nil
	case verb == get && strings.HasPrefix(line, "$"):
		return c.number()
	case verb == incr && strings.HasPrefix(line, ":"):
		return strconv.ParseInt(line[1:], 10, 64)
	}
	return 0, fmt.Errorf("%q is no reply to %s", line, verb)
}

func memcachedRequest(verb verb, key, value string) []byte {
	switch verb {
	case set:
		return fmt.Appendf(nil, "set %s 0 0 %d\r\n%s\r\n", key, len(value), value)
	case del:
		return fmt.Appendf(nil, "delete %s\r\n", key)
	case incr:
		return fmt.Appendf(nil, "incr %s 1\r\n", key)
	default:
		return fmt.Appendf(nil, "get %s\r\n", key)
	}
}

func (c *conn) memcachedReply(verb verb) (int64, error) {
	line, err := c.line()
	switch {
	case err != nil:
		return 0, err
	case strings.HasPrefix(line, "SERVER_ERROR"):
		return 0, refusal(line)
	case verb == get && line == "END", (verb == del || verb == incr) && line == "NOT_FOUND":
		return absent, nil
	case verb == set && line == "STORED", verb == del && line == "DELETED":
		return 0, nil
	case verb == get && strings.HasPrefix(line, "VALUE "):
		value, err := c.number()
		if err == nil {
			_, err = c.line() // END
		}
		return value, err
	case verb == incr:
		return strconv.ParseInt(line, 10, 64)
	}
	return 0, fmt.Errorf("%q is no reply to %s", line, verb)
}

func (c *conn) line() (string, error) {
	line, err := c.lines.ReadString('\n')
	return strings.TrimSpace(line), err
}

func (c *conn) number() (int64, error) {
	line, err := c.line()
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(line, 10, 64)
}
