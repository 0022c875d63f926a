// Package memcached_test checks the built proxy's memcached protocols, in front
// of real servers and against one of them.
package memcached_test

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
)

// pool is a proxy with one pool of three servers.
type pool struct {
	*testbed.Proxy
	nodes []*testbed.Server
}

// The machine may be busy, and only tests of failures want a timeout to pass.
const patient = "timeout: 20s"

func startPool(t *testing.T, settings ...string) pool {
	t.Helper()
	nodes := testbed.StartServers(t, testbed.Memcached, 3)
	return pool{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, settings...))), nodes}
}

func (p pool) addr() string { return p.Addr("cache") }

// keysByNode stores keys with the value "x" until each node has one, and
// returns one for each.
func (p pool) keysByNode(t *testing.T) []string {
	t.Helper()
	client, keys := testbed.Dial(t, p.addr()), make([]string, len(p.nodes))
	for i, found := 0, 0; found < len(keys); i++ {
		key := fmt.Sprint("placed", i)
		client.Exchange(lines("set "+key+" 0 0 1|x|"), lines("STORED|"))
		for n, node := range p.nodes {
			if keys[n] == "" && holds(node, key) {
				keys[n], found = key, found+1
			}
		}
	}
	return keys
}

func holds(node *testbed.Server, key string) bool {
	conn := node.Dial()
	defer conn.Close()
	conn.Send(lines("get " + key + "|"))
	return strings.HasPrefix(conn.ReadLine(), "VALUE ")
}

// ifMeta chooses by whether the nodes take meta commands.
func ifMeta(t *testing.T, with, without string) string {
	if testbed.MemcachedRelease(t) < protocol.SinceMetaSet {
		return without
	}
	return with
}

// lines turns each "|" into CRLF.
func lines(text string) string { return strings.ReplaceAll(text, "|", "\r\n") }

// Opcodes that tests name.
const (
	opGet     = 0x00
	opSet     = 0x01
	opAdd     = 0x02
	opDelete  = 0x04
	opFlush   = 0x08
	opNoop    = 0x0a
	opGetK    = 0x0c
	opGetKQ   = 0x0d
	opAppend  = 0x0e
	opStat    = 0x10
	opSetQ    = 0x11
	opAuth    = 0x21
	setExtras = "\x00\x00\x00\x00\x00\x00\x00\x00"
)

// packet is short for the tables of binary requests.
type packet = testbed.Packet
