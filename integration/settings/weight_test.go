package settings_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

const (
	keyCount = 300
	// patient keeps a busy test machine from failing a request or a move.
	patient   = "timeout: 20s"
	longPause = "--max-pause=5s"
)

// fill gives every key a value of one byte, and returns a check that all still have it.
func fill(p *testbed.Proxy, protocol router.Protocol, value string) (check func()) {
	keys, valueOf := testbed.KeyNames("key:", keyCount), func(string) string { return value }
	p.Dial(pool).Speaking(protocol).SetAll(keys, valueOf)
	return func() { p.Dial(pool).Speaking(protocol).ExpectAll(keys, valueOf) }
}

func change(p *testbed.Proxy, args ...string) string {
	return p.MustCtl(append(args, "--yes", longPause)...)
}

func statusOf(t *testing.T, p *testbed.Proxy) api.Status {
	return testbed.Decode[api.Status](t, p.MustCtl("--json", "status"))
}

func TestSetWeightDrainsAndRefills(t *testing.T) {
	t.Parallel()
	for _, distribution := range []string{"ring", "slots", "ketama", "modulo"} {
		t.Run(distribution, func(t *testing.T) {
			servers := testbed.StartServers(t, testbed.Redis, 3)
			p := startStored(t, testbed.Pool(t, pool, servers, patient, "distribution: "+distribution, `rules: [{prefix: "key:1", together: true}]`))
			check := fill(p, testbed.Redis, "v")
			refused(t, p.Ctl("set-weight", "b", "0"), "--yes")
			testbed.ExpectTextOf(t, "dry run", p.MustCtl("set-weight", "b", "0", "--dry-run"), "would move")
			testbed.ExpectTextOf(t, "set-weight", change(p, "set-weight", "b", "0"), " 0 lost")
			check()
			converse(t, servers[1].Dial(), "KEYS key:*", "*0")
			converse(t, p.Dial(pool), "DBSIZE", fmt.Sprint(":", keyCount))
			testbed.ExpectTextOf(t, "a repeat", p.MustCtl("set-weight", "b", "0"), "node b already has weight 0\nnothing to do")
			testbed.ExpectTextOf(t, "status", p.MustCtl("--json", "status"), `"weight": 0`)
			testbed.ExpectTextOf(t, "status", p.MustCtl("status"), "up, drained")
			exported := p.MustCtl("export")
			testbed.ExpectTextOf(t, "export", exported, "weight: 0}")
			testbed.ExpectTextOf(t, "apply", p.MustCtl("apply", p.WriteFile("exported.yaml", exported)), "nothing to do")

			testbed.ExpectTextOf(t, "set-weight", change(p, "set-weight", "b", "2"), " 0 lost")
			check()
			if servers[1].Do("KEYS", "key:*") == "*0\r\n" {
				t.Error("no key came back to b")
			}
		})
	}
}

func TestSetWeightRefusesBadInput(t *testing.T) {
	t.Parallel()
	p := startStored(t, testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 1)))
	refused(t, p.Ctl("set-weight", "a", "0", "--yes"), `node "a" is the only one with weight`)
	refused(t, p.Ctl("set-weight", "a", "half"), `the weight is "half"; use a whole number`)
	refused(t, p.Ctl("set-weight", "--", "a", "-1"), `the weight is "-1"`)
	refused(t, p.Ctl("set-weight", "a"), "missing N")
}

func TestDrainedNodeMayBeTakenDown(t *testing.T) {
	t.Parallel()
	for _, protocol := range testbed.Protocols {
		t.Run(string(protocol), func(t *testing.T) {
			servers := testbed.StartServers(t, protocol, 3)
			p := startStored(t, testbed.Pool(t, pool, servers[:2], patient, "on_failure: rehash", "failure_limit: 1"))
			fill(p, protocol, "v")
			change(p, "set-weight", "a", "0")
			servers[0].Kill()
			testbed.Eventually(t, "a to be down", func() bool { return !p.Status().Node(pool, "a").Up })
			testbed.ExpectTextOf(t, "analyze", p.MustCtl("analyze"), fmt.Sprint(keyCount))
			p.MustCtl("purge", "--prefix", "key:1", "--yes")
			if c := p.Dial(pool); protocol == testbed.Redis {
				converse(t, c, "SCAN 0 COUNT 1000", "*2\r\n$1\r\n0\r\n", "KEYS key:2", "key:2", "FLUSHALL", "OK", "DBSIZE", ":0", "INFO", "nodes:1\r\nnodes_answering:1",
					`FUNCTION LOAD "#!lua name=l\nredis.register_function('f', function() return 7 end)"`, "$1\r\nl")
			} else {
				c.Exchange("flush_all\r\n", "OK\r\n")
			}
			check := fill(p, protocol, "w")
			testbed.ExpectTextOf(t, "add-node", change(p, "add-node", "c", servers[2].Addr), " 0 lost")
			if status := p.Status(); len(status.Problems) > 0 || status.Node(pool, "a").Ejected {
				t.Errorf("a drained node that is down is trouble: %+v", status)
			}
			refused(t, p.Ctl("set-weight", "a", "1", "--yes"), "unavailable")

			servers[0].Start()
			p.AwaitWhole()
			testbed.ExpectTextOf(t, "set-weight", change(p, "set-weight", "a", "1"), " 0 lost")
			check()
			if protocol == testbed.Redis {
				converse(t, p.Dial(pool), "FCALL f 1 "+p.KeysOn(pool, "a", 1)[0], ":7")
			}
			if problems := p.Status().Problems; len(problems) > 0 {
				t.Errorf("the restart of a drained node is trouble: %+v", problems)
			}

			change(p, "set-weight", "c", "0")
			servers[2].Kill()
			testbed.ExpectTextOf(t, "remove-node", change(p, "remove-node", "c"), "0 keys moved, 0 lost")
			check()
		})
	}
}

func TestSubscribersDoNotWaitForADrainedNode(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	p := startStored(t, testbed.Pool(t, pool, servers, patient))
	channel, subscriber := p.KeysOn(pool, "b", 1)[0], p.Dial(pool)
	converse(t, subscriber, "PSUBSCRIBE *", "psubscribe")
	heard := func() {
		t.Helper()
		converse(t, p.Dial(pool), "PUBLISH "+channel+" hello", ":1")
		testbed.ExpectTextOf(t, "message", subscriber.ReadRESP(), "hello")
	}
	change(p, "set-weight", "b", "0")
	heard()
	testbed.Eventually(t, "the subscriber to leave b", func() bool { return servers[1].Do("PUBSUB", "NUMPAT") == ":0\r\n" })
	change(p, "set-weight", "b", "1")
	heard()
}

func TestDeadNodeIsDrainedColdAndBringsNoOldValueBack(t *testing.T) {
	t.Parallel()
	for _, onFailure := range []string{"fail", "rehash"} {
		t.Run(onFailure, func(t *testing.T) {
			servers := testbed.StartServers(t, testbed.Redis, 3, testbed.RDB...)
			p := startStored(t, testbed.Pool(t, pool, servers, patient, "on_failure: "+onFailure))
			fill(p, testbed.Redis, "v")
			gone := p.KeysOn(pool, "b", 1)[0]
			converse(t, p.Dial(pool), "SET "+gone+" old", "OK")
			servers[1].Stop()
			testbed.Eventually(t, "b to be out", func() bool {
				b := p.Status().Node(pool, "b")
				return !b.Up && b.Ejected == (onFailure == "rehash")
			})
			refused(t, p.Ctl("set-weight", "b", "0", "--yes"), "--cold")
			change(p, "set-weight", "b", "0", "--cold")
			check := fill(p, testbed.Redis, "w")
			servers[1].Start()
			p.AwaitWhole()
			if onFailure == "fail" { // and so no ejection explains its keys
				refused(t, p.Ctl("set-weight", "b", "1", "--yes"), "has strays")
			}
			change(p, "set-weight", "b", "1", "--strays", "delete")
			check()
			converse(t, p.Dial(pool), "EXISTS "+gone, ":0")
		})
	}
}

func TestReloadDrains(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers)))
	testbed.Must(t, os.Rename(edited(t, p, "name: b,", "name: b, weight: 0,"), p.Config))
	p.Signal(syscall.SIGHUP)
	testbed.Eventually(t, "the reload", func() bool { return statusOf(t, p).Pools[0].Nodes[1].Weight == 0 })
	fill(p, testbed.Redis, "v")
	converse(t, servers[1].Dial(), "DBSIZE", ":0")
}

func TestPoolIsServedWithNoLeaderAndItsDrainedNodeDown(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	c := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, pool, servers, patient)))
	survivor := c.Others(c.Leader())[0]
	check := fill(survivor, testbed.Redis, "v")
	change(survivor, "set-weight", "b", "0")
	servers[1].Kill()
	for _, p := range c.Others(survivor) {
		p.Kill()
	}
	// A lease from the leader lasts a second, so the later requests need one from the markers.
	for began := time.Now(); time.Since(began) < 2*time.Second; {
		check()
	}
}

func TestDrainedNodeWithAReplicaMayBeTakenDown(t *testing.T) {
	t.Parallel()
	groups := []testbed.Group{testbed.StartGroup(t, testbed.Host{}), testbed.StartGroup(t, testbed.Host{}, testbed.Host{})}
	p := startStored(t, testbed.GroupPool(t, pool, groups, patient))
	check := fill(p, testbed.Redis, "v")
	change(p, "set-weight", "b", "0")
	for _, server := range groups[1] {
		server.Kill()
	}
	testbed.Eventually(t, "b to be down", func() bool { return !p.Status().Node(pool, "b").Up })
	converse(t, p.Dial(pool), "DBSIZE", fmt.Sprint(":", keyCount))
	change(p, "add-node", "c", testbed.StartRedis(t).Addr)
	if problems := p.Status().Problems; len(problems) > 0 {
		t.Errorf("a drained node that is down is trouble: %+v", problems)
	}
	for _, server := range groups[1] {
		server.Start()
	}
	p.AwaitWhole()
	change(p, "set-weight", "b", "1")
	check()
	testbed.Eventually(t, "the restarted replica to be in sync", func() bool {
		return !strings.Contains(p.MustCtl("status"), "is not in sync")
	})
	if problems := p.Status().Problems; len(problems) > 0 {
		t.Errorf("the restart of a drained node is trouble: %+v", problems)
	}
}

func TestClientsOfEveryProxyLoseNothingAsWeightsChange(t *testing.T) {
	t.Parallel()
	c := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 2), patient)))
	traffic := testbed.StartTraffic(t, history.Config{Protocol: testbed.Redis, Addrs: c.Addrs(pool), Timeout: testbed.Patience})
	for _, weight := range []string{"0", "3", "1"} {
		testbed.Must(t, traffic.Await(100))
		change(c.Proxies[0], "set-weight", "b", weight)
	}
	testbed.Must(t, traffic.Await(100))
	if report := traffic.Stop(); !report.Linearizable() || report.Errors > 0 {
		t.Error(report)
	}
}
