package memcached_test

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

func token(client *testbed.Conn, key string) string {
	client.Send(lines("gets " + key + "|"))
	return strings.Fields(client.ReadThrough("END\r\n"))[4]
}

func TestTokensHoldOnEveryProxyButNotOnAnotherServer(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Memcached, 2)
	first := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", servers[:1], patient))).Dial("cache")
	second := testbed.StartProxy(t, testbed.Topology(
		testbed.Pool(t, "same", servers[:1], patient), testbed.Pool(t, "moved", servers[1:], patient)))
	for _, server := range servers {
		server.Dial().Exchange(lines("set a 0 0 1|x|"), lines("STORED|"))
	}
	if a, b := token(servers[0].Dial(), "a"), token(servers[1].Dial(), "a"); a != b {
		t.Fatalf("the servers' CAS values, %s and %s, were meant to be equal", a, b)
	}
	old := token(first, "a")
	var number uint64
	_, err := fmt.Sscan(old, &number)
	testbed.Must(t, err)

	second.Dial("moved").Exchange(lines("cas a 0 0 1 "+old+"|y|ms a 1 I C"+old+"|y|md a C"+old+"|"), lines("EXISTS|"+ifMeta(t, "EX|EX|", "ERROR|ERROR|")))
	if got := second.Dial("moved").DoPacket(packet{Opcode: opDelete, Key: "a", CAS: number}); got.Status != 2 {
		t.Errorf("a binary delete with the old token gave %+v", got)
	}
	second.Dial("same").Exchange(lines("cas a 0 0 1 "+old+"|y|"), lines("STORED|"))
}

func TestFlushKeepsTheMarker(t *testing.T) {
	t.Parallel()
	node := testbed.StartMemcached(t)
	cluster := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, "cache", []*testbed.Server{node}, patient)))
	var marker string
	testbed.Eventually(t, "a marker on the node", func() bool {
		conn := node.Dial()
		defer conn.Close()
		conn.Send(lines("lru_crawler metadump all|"))
		for {
			line := conn.ReadLine()
			if _, err := fmt.Sscanf(strings.ReplaceAll(line, "%3A", ":"), "key=%s", &marker); err != nil && line != "OK\r\n" {
				return false
			}
			if _, isMarker := router.MarkerCluster(marker); isMarker {
				return true
			}
		}
	})

	// With no leader to restore it, the marker is all that gives the proxy a lease.
	last := cluster.Others(cluster.Leader())[0]
	for _, other := range cluster.Others(last) {
		other.Kill()
	}
	last.Dial("cache").Exchange(lines("set a 0 0 1|x|flush_all|get a|"), lines("STORED|OK|END|"))
	if !holds(node, marker) {
		t.Errorf("the flush took %s", marker)
	}
}

func TestEveryKindOfKeySurvivesAMove(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceHashWalk, "a move that copies keys")
	nodes := testbed.StartServers(t, testbed.Memcached, 3)
	topology := testbed.Topology(testbed.Pool(t, "cache", nodes[:2], patient, "long_keys: hash"))
	proxy := testbed.StartProxy(t, topology, "--data-dir", t.TempDir())
	client, tokens := proxy.Dial("cache"), map[string]uint64{}
	for i := range 30 {
		for _, end := range []string{"", "é%20+", " \x00\r\n", longKey[:240], longKey, " " + longKey} {
			key := fmt.Sprint(i, end)
			tokens[key] = client.DoPacket(packet{Opcode: opSet, Extras: "flag\x00\x00\x00\x00", Key: key, Value: key}).CAS
		}
	}

	proxy.MustCtl("add-node", "c", nodes[2].Addr, "--max-pause", "5s")
	moved := 0
	for key, token := range tokens {
		got := client.DoPacket(packet{Opcode: opGetK, Key: key})
		if got.Key != key || got.Value != key || got.Extras != "flag" {
			t.Fatalf("%q is now %+v", key, got)
		}
		// The token of a key that stayed is as good as ever.
		want := uint16(0)
		if got.CAS != token {
			want, moved = 2, moved+1
		}
		if got := client.DoPacket(packet{Opcode: opSet, Extras: setExtras, Key: key, CAS: token}); got.Status != want {
			t.Errorf("a swap of %q with its old token gave %+v, want status %d", key, got, want)
		}
	}
	if moved < len(tokens)/6 || moved > len(tokens)/2 {
		t.Errorf("%d of %d keys have new tokens, want about a third", moved, len(tokens))
	}
}
