package testbed

import (
	"fmt"
	"strings"

	"ringproxy/router"
)

// Dialect words the requests and replies that Redis and memcached's text
// protocol both have. It shares no code with the product, whose bytes it checks.
type Dialect router.Protocol

// Pick returns the text that is meant for this dialect.
func (d Dialect) Pick(redis, memcached string) string {
	if router.Protocol(d) == Redis {
		return redis
	}
	return memcached
}

// SetRequest stores a value that never expires.
func (d Dialect) SetRequest(key, value string) string {
	if router.Protocol(d) == Redis {
		return RESP("SET", key, value)
	}
	return fmt.Sprintf("set %s 0 0 %d\r\n%s\r\n", key, len(value), value)
}

// GetRequest reads one key.
func (d Dialect) GetRequest(key string) string { return d.Pick(RESP("GET", key), "get "+key+"\r\n") }

// GetManyRequest reads keys in one request. On Redis it is MGET even for one key.
func (d Dialect) GetManyRequest(keys ...string) string {
	return d.Pick(RESP(append([]string{"MGET"}, keys...)...), "get "+strings.Join(keys, " ")+"\r\n")
}

// DeleteRequest deletes one key.
func (d Dialect) DeleteRequest(key string) string {
	return d.Pick(RESP("DEL", key), "delete "+key+"\r\n")
}

// StoredReply answers a SetRequest that succeeded.
func (d Dialect) StoredReply() string { return d.Pick("+OK\r\n", "STORED\r\n") }

// HitReply answers a GetRequest for a key that has the value.
func (d Dialect) HitReply(key, value string) string {
	if router.Protocol(d) == Redis {
		return Bulk(value)
	}
	return fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\nEND\r\n", key, len(value), value)
}

// MissReply answers a GetRequest for a key that is absent.
func (d Dialect) MissReply() string { return d.Pick("$-1\r\n", "END\r\n") }
