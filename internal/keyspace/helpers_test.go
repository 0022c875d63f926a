package keyspace

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

const testMarker = router.ReservedPrefix + "cluster:pool"

// openFence lets every batch pass.
var openFence = Fence{Key: testMarker, Check: func(string, []byte) error { return nil }}

func connect(t *testing.T, s *testbed.Server) Server {
	t.Helper()
	server, err := Dial(t.Context(), &router.Pool{Protocol: s.Protocol}, s.Addr)
	testbed.Must(t, err)
	return server
}

func keys(names ...string) [][]byte {
	list := make([][]byte, len(names))
	for i, name := range names {
		list[i] = []byte(name)
	}
	return list
}

func mustCopy(t *testing.T, from, to Server, names ...string) Copied {
	t.Helper()
	copied, err := from.CopyTo(to, openFence, 0, keys(names...))
	testbed.Must(t, err)
	return copied
}

// drain returns a listing's client keys as DATABASE/KEY, and its reserved keys.
func drain(t *testing.T, listing Listing) (found, reserved map[string]bool) {
	t.Helper()
	defer listing.Close()
	found, reserved = map[string]bool{}, map[string]bool{}
	for {
		batch, err := listing.Next()
		if errors.Is(err, io.EOF) {
			return found, reserved
		}
		testbed.Must(t, err)
		for _, key := range batch.Keys {
			found[fmt.Sprintf("%d/%s", batch.Database, key)] = true
		}
		for _, key := range batch.Reserved {
			reserved[string(key)] = true
		}
	}
}

func set(c *testbed.Conn, protocol router.Protocol, key, value string) {
	if protocol == router.Redis {
		c.Exchange(testbed.RESP("SET", key, value), "+OK\r\n")
	} else {
		c.Exchange(fmt.Sprintf("set %s 0 0 %d\r\n%s\r\n", key, len(value), value), "STORED\r\n")
	}
}

// expectValue takes "" for a missing key.
func expectValue(c *testbed.Conn, protocol router.Protocol, key, value string) {
	switch {
	case protocol == router.Redis && value == "":
		c.Exchange(testbed.RESP("GET", key), "$-1\r\n")
	case protocol == router.Redis:
		c.Exchange(testbed.RESP("GET", key), testbed.Bulk(value))
	case value == "":
		c.Exchange("get "+key+"\r\n", "END\r\n")
	default:
		c.Exchange("get "+key+"\r\n", fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\nEND\r\n", key, len(value), value))
	}
}

func eachProtocol(t *testing.T, test func(t *testing.T, protocol router.Protocol)) {
	t.Parallel()
	for _, protocol := range []router.Protocol{router.Redis, router.Memcached} {
		t.Run(string(protocol), func(t *testing.T) { test(t, protocol) })
	}
}
