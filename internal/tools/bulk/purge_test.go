package bulk_test

import (
	"log/slog"
	"net"
	"strconv"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/internal/keyspace"
	"ringproxy/internal/tools/bulk"
	"ringproxy/ring"
	"ringproxy/router"
)

func routesTo(t *testing.T, d ring.Distribution, servers ...*testbed.Server) *router.Routes {
	t.Helper()
	pool := config.NewPool("p", router.Redis, "")
	pool.Nodes = testbed.Nodes(testbed.Addrs(servers))
	pool.Placement = config.WithDistribution(pool.Placement, d, "")
	table, err := router.Compile(router.Topology{Pools: []router.Pool{pool}}, router.Options{})
	testbed.Must(t, err)
	return table.Pools[0]
}

// clientOf lets one server stand for the proxy.
func clientOf(t *testing.T, routes *router.Routes, s *testbed.Server) keyspace.Client {
	t.Helper()
	client, err := keyspace.NewClient(t.Context(), func() (net.Conn, error) { return net.Dial("tcp", s.Addr) }, routes.Pool, 0)
	testbed.Must(t, err)
	return client
}

func TestPurgeListsAgainAfterASwitch(t *testing.T) {
	swept, receiver := testbed.StartRedis(t), testbed.StartRedis(t)
	receiver.Do("MSET", "v1_a", "x", "v2_a", "x")
	routes, switched := routesTo(t, ring.VirtualNodes, swept), routesTo(t, ring.VirtualNodes, receiver)
	keys := bulk.Keys{Routes: func() *router.Routes { return routes }, Prefix: []byte("v1_")}
	testbed.Must(t, keys.Purge(t.Context(), slog.New(slog.DiscardHandler), clientOf(t, routes, receiver), func(api.PurgeCounts) error {
		routes = switched
		return nil
	}))
	if left := receiver.Do("KEYS", "*"); left != testbed.RESP("v2_a") {
		t.Errorf("left %q", left)
	}
}

func TestPurgeFindsEveryCopyUnderRandom(t *testing.T) {
	servers := testbed.StartServers(t, testbed.Redis, 2)
	for i := range 20 {
		servers[i%2].Do("SET", "k"+strconv.Itoa(i/2), "x")
	}
	routes := routesTo(t, ring.Random, servers...)
	keys := bulk.Keys{Routes: func() *router.Routes { return routes }, Prefix: []byte("k")}
	var last api.PurgeCounts
	testbed.Must(t, keys.Purge(t.Context(), slog.New(slog.DiscardHandler), clientOf(t, routes, servers[0]), func(p api.PurgeCounts) error {
		last = p
		return nil
	}))
	if last.Keys["a"] != 10 || last.Keys["b"] != 10 || servers[1].Do("DBSIZE") != ":0\r\n" {
		t.Errorf("deleted %v", last.Keys)
	}
}
