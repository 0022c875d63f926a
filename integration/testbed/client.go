package testbed

import (
	"fmt"
	"strconv"
	"strings"

	"ringproxy/router"
)

// Client stores and reads values in either protocol. A reply that is an error
// ends the test.
type Client struct {
	*Conn
	Dialect
}

// Speaking returns a Client that uses this connection.
func (c *Conn) Speaking(protocol router.Protocol) Client { return Client{c, Dialect(protocol)} }

// Client makes a new connection to the server.
func (s *Server) Client() Client {
	s.t.Helper()
	return s.Dial().Speaking(s.Protocol)
}

// Set stores a value.
func (c Client) Set(key, value string) {
	c.t.Helper()
	c.Exchange(c.SetRequest(key, value), c.StoredReply())
}

// SetAll stores keys in one pipeline, each with the value that valueOf gives it.
func (c Client) SetAll(keys []string, valueOf func(key string) string) {
	c.t.Helper()
	var requests strings.Builder
	for _, key := range keys {
		requests.WriteString(c.SetRequest(key, valueOf(key)))
	}
	c.Exchange(requests.String(), strings.Repeat(c.StoredReply(), len(keys)))
}

// ExpectAll reads keys in one pipeline, and expects of each the value that
// valueOf gives it.
func (c Client) ExpectAll(keys []string, valueOf func(key string) string) {
	c.t.Helper()
	var requests, replies strings.Builder
	for _, key := range keys {
		requests.WriteString(c.GetRequest(key))
		replies.WriteString(c.HitReply(key, valueOf(key)))
	}
	c.Exchange(requests.String(), replies.String())
}

// Get returns a key's value, or "" if it is absent.
func (c Client) Get(key string) string {
	c.t.Helper()
	c.Send(c.GetRequest(key))
	value, _ := c.ReadValue()
	return value
}

// ReadValue reads the reply to one GetRequest.
func (c Client) ReadValue() (value string, found bool) {
	c.t.Helper()
	head := c.ReadLine()
	if head == c.MissReply() {
		return "", false
	}
	rest, isHit := strings.CutPrefix(strings.TrimSpace(head), c.Pick("$", "VALUE "))
	size, err := strconv.Atoi(rest[strings.LastIndex(rest, " ")+1:])
	if !isHit || err != nil || size < 0 {
		c.t.Fatalf("got %s, want a value or a miss", excerpt(head))
	}
	value = c.ReadN(size)
	c.Expect(c.Pick("\r\n", "\r\nEND\r\n"))
	return value, true
}

// ExpectValue reads a key that must have the value.
func (c Client) ExpectValue(key, value string) {
	c.t.Helper()
	c.Exchange(c.GetRequest(key), c.HitReply(key, value))
}

// ExpectMiss reads a key that must be absent.
func (c Client) ExpectMiss(key string) {
	c.t.Helper()
	c.Exchange(c.GetRequest(key), c.MissReply())
}

// DeleteAbsent deletes a key, and expects to be told that it was not there.
func (c Client) DeleteAbsent(key string) {
	c.t.Helper()
	c.Exchange(c.DeleteRequest(key), c.Pick(":0\r\n", "NOT_FOUND\r\n"))
}

// KeyNames returns n keys: prefix0, prefix1 and so on.
func KeyNames(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(prefix, i)
	}
	return keys
}
