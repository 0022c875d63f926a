package requests

import (
	"fmt"
	"strings"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

var resp = testbed.RESP

// dialect words the requests and replies that both protocols have.
type dialect struct {
	protocol router.Protocol

	set            func(key, value string) string
	get, del, incr func(key string) string
	hit            func(key, value string) string
	// getMany asks for keys, and hits answers it; "" is a miss.
	getMany func(keys ...string) string
	hits    func(keys, values []string) string

	stored, deleted, miss string
	// failure begins the reply to a request that could not be carried out.
	failure        string
	tooManyClients string
	// connections names the server's count of connections accepted.
	connections string
}

const (
	redisWords     = testbed.Dialect(testbed.Redis)
	memcachedWords = testbed.Dialect(testbed.Memcached)
)

var redisDialect = dialect{
	protocol: testbed.Redis,
	set:      redisWords.SetRequest,
	get:      redisWords.GetRequest,
	del:      redisWords.DeleteRequest,
	incr:     func(key string) string { return resp("INCR", key) },
	hit:      redisWords.HitReply,
	getMany:  redisWords.GetManyRequest,
	hits: func(_, values []string) string {
		var reply strings.Builder
		fmt.Fprintf(&reply, "*%d\r\n", len(values))
		for _, value := range values {
			if value == "" {
				reply.WriteString("$-1\r\n")
			} else {
				reply.WriteString(testbed.Bulk(value))
			}
		}
		return reply.String()
	},
	stored: "+OK\r\n", deleted: ":1\r\n", miss: "$-1\r\n",
	failure:        "-",
	tooManyClients: "-ERR max number of clients reached\r\n",
	connections:    "total_connections_received",
}

var memcachedDialect = dialect{
	protocol: testbed.Memcached,
	set:      memcachedWords.SetRequest,
	get:      memcachedWords.GetRequest,
	del:      memcachedWords.DeleteRequest,
	incr:     func(key string) string { return "incr " + key + " 1\r\n" },
	hit:      memcachedWords.HitReply,
	getMany:  memcachedWords.GetManyRequest,
	hits: func(keys, values []string) string {
		var reply strings.Builder
		for i, value := range values {
			if value != "" {
				reply.WriteString(item(keys[i], value))
			}
		}
		return reply.String() + "END\r\n"
	},
	stored: "STORED\r\n", deleted: "DELETED\r\n", miss: "END\r\n",
	failure:        "SERVER_ERROR ",
	tooManyClients: "ERROR Too many open connections\r\n",
	connections:    "total_connections",
}

func item(key, value string) string {
	return fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\n", key, len(value), value)
}

// store sets a key and expects success.
func (d dialect) store(c *testbed.Conn, key, value string) {
	c.Exchange(d.set(key, value), d.stored)
}

// fetch gets a key and expects the value.
func (d dialect) fetch(c *testbed.Conn, key, value string) {
	c.Exchange(d.get(key), d.hit(key, value))
}

// read returns the whole reply to a get of one key, whatever it is.
func (d dialect) read(c *testbed.Conn, key string) string {
	c.Send(d.get(key))
	if d.protocol == testbed.Redis {
		return c.ReadRESP()
	}
	reply := c.ReadLine()
	if strings.HasPrefix(reply, "VALUE ") {
		reply += c.ReadThrough("END\r\n")
	}
	return reply
}
