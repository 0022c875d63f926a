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
