package shield

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

var protocols = []router.Protocol{testbed.Redis, testbed.Memcached}

func eachProtocol(t *testing.T, test func(*testing.T, router.Protocol)) {
	t.Helper()
	for _, protocol := range protocols {
		t.Run(string(protocol), func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

// client does the same in either protocol.
type client struct {
	*testbed.Conn
	t        *testing.T
	protocol router.Protocol
}

func dial(t *testing.T, protocol router.Protocol, addr string) client {
	return client{testbed.Dial(t, addr), t, protocol}
}

func (c client) pick(redis, memcached string) string {
	if c.protocol == testbed.Redis {
		return redis
	}
	return memcached
}

func (c client) getRequest(keys ...string) string {
	return c.pick(testbed.RESP(append([]string{"MGET"}, keys...)...), "get "+strings.Join(keys, " ")+"\r\n")
}

func (c client) setRequest(key, value string) string {
	return c.pick(testbed.RESP("SET", key, value), fmt.Sprintf("set %s 0 0 %d\r\n%s\r\n", key, len(value), value))
}

func (c client) stored() string { return c.pick("+OK\r\n", "STORED\r\n") }

func (c client) set(key, value string) { c.Exchange(c.setRequest(key, value), c.stored()) }

// get returns "" for a miss.
func (c client) get(key string) string {
	c.Send(c.pick(testbed.RESP("GET", key), c.getRequest(key)))
	return c.readValue()
}

func (c client) readValue() string {
	head := strings.Fields(strings.TrimPrefix(c.ReadLine(), "$"))
	if head[0] == "-1" || head[0] == "END" {
		return ""
	}
	size, err := strconv.Atoi(head[len(head)-1])
	if err != nil {
		c.t.Fatalf("the reply is %q", head)
	}
	value := c.ReadN(size)
	c.Expect(c.pick("\r\n", "\r\nEND\r\n"))
	return value
}

// ttl returns seconds, or -1 for a key that never expires.
func (c client) ttl(key string) int {
	c.Send(c.pick(testbed.RESP("TTL", key), "mg "+key+" t\r\n"))
	line := c.ReadLine()
	n, err := strconv.Atoi(regexp.MustCompile(`-?\d+`).FindString(line))
	if err != nil {
		c.t.Fatalf("the TTL of %s is %q", key, line)
	}
	return n
}

// fill stores prefix0, prefix1 and so on.
func (c client) fill(prefix string, n int) {
	var requests strings.Builder
	for i := range n {
		requests.WriteString(c.setRequest(prefix+strconv.Itoa(i), "v"))
	}
	c.Exchange(requests.String(), strings.Repeat(c.stored(), n))
}

// count returns how many of the keys that fill made are there.
func (c client) count(prefix string, n int) int {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	if c.Send(c.getRequest(keys...)); c.protocol == testbed.Redis {
		return strings.Count(c.ReadRESP(), "\r\nv\r\n")
	}
	return strings.Count(c.ReadThrough("END\r\n"), "\r\nv\r\n")
}

func decode[T any](t *testing.T, text string) (result T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &result); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return result
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}
