package redis

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

func routesOfNodes(n int, host string) *router.Routes {
	pool := new(router.Pool)
	for i := range n {
		pool.Nodes = append(pool.Nodes, router.Node{Name: fmt.Sprint(i), Addr: fmt.Sprint(host, ":", i), Weight: 1})
	}
	return &router.Routes{Pool: pool}
}

func FuzzScanCursor(f *testing.F) {
	f.Add(uint16(2), uint16(1), uint64(0), uint64(1))
	f.Add(uint16(0), uint16(0), uint64(1<<42-1), uint64(1<<64-1))
	f.Add(uint16(2047), uint16(2047), uint64(1<<31-1), uint64(1<<53-1))
	f.Add(uint16(2), uint16(0), uint64(1<<63), uint64(0))
	f.Fuzz(func(t *testing.T, size, node uint16, inner, given uint64) {
		c := cursorsOf(routesOfNodes(1+int(size%2048), "a"))
		at := cursor{int(node) % len(c.nodes), inner}
		switch n, err := c.pack(at); {
		case err != nil && inner < 1<<42/uint64(len(c.nodes)):
			t.Fatalf("%v is refused: %v", at, err)
		case err == nil && (n == 0 || n >= 1<<53 || c.unpack(n) != at):
			t.Fatalf("%v became %d, and then %v", at, n, c.unpack(n))
		}
		if at := c.unpack(given); at.node >= len(c.nodes) {
			t.Fatalf("%d leads to %v", given, at)
		}
	})
}

func TestAForeignCursorStartsOver(t *testing.T) {
	const nodes = 10
	restarted := routesOfNodes(nodes, "a")
	restarted.RunIDs = map[string]string{"a:3": "new"}
	ours, random := cursorsOf(routesOfNodes(nodes, "a")), rand.New(rand.NewPCG(1, 2))
	others := []cursors{cursorsOf(routesOfNodes(nodes, "b")), cursorsOf(routesOfNodes(nodes+1, "a")), cursorsOf(restarted)}
	for range 2000 {
		at := cursor{3, 1 + random.Uint64N(1<<24)}
		n, _ := ours.pack(at)
		for i, other := range others {
			if got := other.unpack(n); got != (cursor{}) {
				t.Fatalf("layout %d goes on from %v at %v", i, at, got)
			}
		}
		// Release 52d3b66 has 16 bits of layout, 11 of node and 36 of the node's cursor.
		if node := n >> 36 % (1 << 11); node < 1024 {
			t.Fatalf("the first release may take %d for a place on node %d", n, node)
		} else if got := ours.unpack(n &^ (1 << 46)); got != (cursor{}) {
			t.Fatalf("a cursor of the first release leads to %v", got)
		}
	}
}

// fakeNodes answers each SCAN with one step of a node of so many keys.
type fakeNodes struct {
	wire.Permit
	routes           *router.Routes
	sizes            []int
	rounds, requests int
}

func (f *fakeNodes) Routes() *router.Routes    { return f.routes }
func (*fakeNodes) Superseded() <-chan struct{} { return nil }
func (*fakeNodes) Wanted() <-chan struct{}     { return nil }

func (f *fakeNodes) Send(requests ...wire.Request) (results []wire.Result) {
	f.rounds, f.requests = f.rounds+1, f.requests+len(requests)
	for _, r := range requests {
		args := resp.Arguments(nil, r.Frame)
		from, _ := resp.Integer(args[1])
		count, _ := resp.Integer(args[3])
		var keys []string
		for i := from; i < min(from+count, f.sizes[r.Node]); i++ {
			keys = append(keys, fmt.Sprint(r.Node, ".", i))
		}
		if from += count; from >= f.sizes[r.Node] {
			from = 0
		}
		results = append(results, wire.Result{Reply: append(appendStrings([]byte("*2\r\n"), fmt.Sprint(from)), resp.Request(keys...)...)})
	}
	return results
}

func TestWhatAScanCosts(t *testing.T) {
	sparse := make([]int, 500)
	sparse[7], sparse[499] = 4, 6
	for _, tt := range []struct {
		name                    string
		sizes                   []int
		calls, rounds, requests int
	}{
		{"small", []int{3, 4, 3}, 1, 2, 3},
		{"mostly empty", sparse, 1, 6, 500},
		{"large", []int{1000, 1000, 1000}, 300, 302, 308},
	} {
		f := &fakeNodes{routes: routesOfNodes(len(tt.sizes), "a"), sizes: tt.sizes}
		f.routes.Pool.Protocol = router.RedisCluster // which hides no key by its owner
		seen, calls, total := map[string]bool{}, 0, 0
		for next := uint64(0); calls == 0 || next != 0; calls++ {
			var keys [][]byte
			next, keys, _ = readScan(new(session).scan(f, request{args: resp.Arguments(nil, resp.Request(strings.Fields(fmt.Sprint("SCAN ", next))...))}))
			if len(keys) > defaultScanCount+scanSlack {
				t.Errorf("%s: a reply has %d keys", tt.name, len(keys))
			}
			for _, key := range keys {
				seen[string(key)] = true
			}
		}
		for _, size := range tt.sizes {
			total += size
		}
		if len(seen) != total || calls > tt.calls || f.rounds > tt.rounds || f.requests > tt.requests {
			t.Errorf("%s: %d of %d keys in %d calls, %d rounds and %d requests", tt.name, len(seen), total, calls, f.rounds, f.requests)
		}
	}
}
