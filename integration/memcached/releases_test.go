package memcached_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
)

// noLinkLost matches metrics in which each cause of a lost link has a count of 0.
var noLinkLost = regexp.MustCompile(`(\nringproxy_node_disconnects_total\{.*\} 0){3}\n`)

func TestNoValueRunsAsACommandAndNoLinkIsLost(t *testing.T) {
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		node, release := guise.Start(t), guise.Release(t)
		node.Dial().Exchange(lines("set other 0 0 1|x|"), lines("STORED|"))
		proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", []*testbed.Server{node}, patient)), "--workers", "1")
		client := proxy.Dial("cache")
		forged := base64.StdEncoding.EncodeToString([]byte("a\r\nEN"))
		for _, tt := range []struct {
			since      protocol.Release
			send, want string
		}{
			// The first is queued while the link connects.
			{protocol.SinceMetaSet, "ms k +12 T+100|delete other|", "HD|"},
			{protocol.SinceMetaSet, "ms k 12|delete other|", "HD|"},
			{0, "set k 0 0 +12|delete other|set k 0 0 000000000012|delete other|", "STORED|STORED|"},
			{0, "set a 0 0 1|1|incr a +1|touch a +100|", "STORED|2|TOUCHED|"},
			{protocol.SinceGat, "gat +100 a|", "VALUE a 0 1|2|END|"},
			{protocol.SinceGat, "gats 100" + strings.Repeat(" "+longKey[1:], 8) + "|", "END|"},
			{0, "touch a -2000000000|get a|", "TOUCHED|END|"},
			{0, "set noreply 0 0 1|x|get a noreply|delete noreply|", "STORED|VALUE noreply 0 1|x|END|DELETED|"},
			{protocol.SinceMetaSet, "mg " + forged + " b k N30|", "HD k" + forged + " b W|"},
			{0, "me " + forged + " b|", "CLIENT_ERROR me cannot report a key that has a line feed|"},
		} {
			if release < tt.since {
				tt.want = "ERROR|"
			}
			client.Exchange(lines(tt.send+"get other|"), lines(tt.want+"VALUE other 0 1|x|END|"))
		}
		if release >= protocol.SinceMetaSet {
			client.Send(lines("me b3RoZXI= b|"))
			client.ExpectLine("ME other ")
		}
		if !noLinkLost.MatchString(proxy.Metrics()) {
			t.Error("a link was lost")
		}
	})
}

// oddKeys returns testbed.OddKeys, often enough for each node to have some.
func oddKeys(prefix string) (keys []string) {
	for i := range 4 {
		keys = append(keys, testbed.OddKeys(fmt.Sprint(prefix, i))...)
	}
	return keys
}

func storeAll(conn *testbed.Conn, keys []string, value string) {
	for _, key := range keys {
		conn.Binary(protocol.Packet{Opcode: protocol.OpSet, Key: []byte(key), Value: []byte(value), Flags: 7, Expiry: 1000})
	}
}

// countValue counts the keys that have a value, and the flags of storeAll.
func countValue(conn *testbed.Conn, keys []string, value string) (n int) {
	for _, key := range keys {
		if got := conn.Binary(protocol.Packet{Opcode: protocol.OpGet, Key: []byte(key)}); string(got.Value) == value && got.Flags == 7 {
			n++
		}
	}
	return n
}

func TestWarmAnalyzeAndPurgeTakeEveryKey(t *testing.T) {
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		source, nodes := guise.Start(t), []*testbed.Server{guise.Start(t), guise.Start(t)}
		proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, patient, "password: sesame")))
		client, keys := proxy.Dial("cache"), oddKeys("odd:")
		client.DoPacket(packet{Opcode: opAuth, Key: "PLAIN", Value: "\x00\x00sesame"})
		storeAll(source.Dial(), keys, "v")
		run := func(args ...string) (counts struct{ Stored, Present, Sampled int }) {
			testbed.Must(t, json.Unmarshal([]byte(proxy.MustCtl(append(args, "--json")...)), &counts))
			return counts
		}

		warm := []string{"warm", "--from-server", "memcached://" + source.Addr}
		if first, again := run(warm...), run(warm...); first.Stored != len(keys) || again.Present != len(keys) || countValue(client, keys, "v") != len(keys) {
			t.Errorf("of %d keys, warm counted %+v and then %+v, and left %d", len(keys), first, again, countValue(client, keys, "v"))
		}
		if got := run("analyze", "--prefix", "odd:"); got.Sampled != len(keys) {
			t.Errorf("analyze found %d of %d keys", got.Sampled, len(keys))
		}
		proxy.MustCtl("purge", "--prefix", "odd:", "--yes")
		if left := countValue(client, keys, "v"); left > 0 {
			t.Errorf("purge left %d keys", left)
		}
	})
}

func TestMovesOnEveryRelease(t *testing.T) {
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		nodes := []*testbed.Server{guise.Start(t), guise.Start(t)}
		proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes[:1], patient)), "--data-dir", t.TempDir())
		client, keys := proxy.Dial("cache"), oddKeys("odd:")
		storeAll(client, keys, "old")

		if result := proxy.Ctl("add-node", "b", nodes[1].Addr); guise.Release(t) >= protocol.SinceHashWalk {
			result.Must(t)
			if kept := countValue(client, keys, "old"); kept != len(keys) || countValue(nodes[1].Dial(), keys, "old") == 0 {
				t.Errorf("the move kept %d of %d keys, or moved none", kept, len(keys))
			}
		} else {
			if result.Code != 1 || !strings.Contains(result.Stderr, "1.6.9 or later") || countValue(client, keys, "old") != len(keys) {
				t.Errorf("a move from a server that cannot list every key: %v", result)
			}
			proxy.MustCtl("add-node", "b", nodes[1].Addr, "--cold", "--yes")
		}
		storeAll(client, keys, "new")
		proxy.MustCtl("remove-node", "b", "--cold", "--yes")
		if old, kept := countValue(client, keys, "old"), countValue(client, keys, "new"); old > 0 || kept == 0 || kept == len(keys) {
			t.Errorf("after a cold move back, %d keys are old and %d of %d new", old, kept, len(keys))
		}
	})
}

func TestAnEjectedNodeReturnsWithNoOldValue(t *testing.T) {
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		relay := testbed.StartRelay(t, guise.Start(t).Addr)
		proxy := testbed.StartProxy(t, fmt.Sprintf(`cache:
  listen: %s
  distribution: modula
  timeout: 5000
  auto_eject_hosts: true
  server_failure_limit: 2
  server_retry_timeout: 100
  servers: ["%s:1 a", "%s:1 b"]
`, testbed.FreeAddr(t), relay.Addr, guise.Start(t).Addr))
		awaitEjected := func(ejected bool) {
			testbed.Eventually(t, fmt.Sprint("ejected to be ", ejected), func() bool {
				status, err := proxy.TryStatus()
				node := status.Node("cache", "a")
				return err == nil && node.Ejected == ejected && (ejected || node.Up)
			})
		}
		keys := oddKeys("odd:")
		// A proxy that restarts has lost its notes, so the node is emptied.
		for _, restart := range []bool{false, true} {
			storeAll(proxy.Dial("cache"), keys, "old")
			relay.Cut()
			awaitEjected(true)
			storeAll(proxy.Dial("cache"), keys, "new")
			if restart {
				proxy.Kill()
				proxy.Launch()
				awaitEjected(true)
			}
			relay.Restore()
			awaitEjected(false)
			if old := countValue(proxy.Dial("cache"), keys, "old"); old > 0 {
				t.Errorf("restart %t: %d old values are back", restart, old)
			}
		}
	})
}
