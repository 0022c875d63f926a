package reshape

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/erase"
	"ringproxy/router"
)

// site is one proxy with a data directory, whose pool has the one node a.
type site struct {
	*testbed.Proxy
	t      *testing.T
	listen string
	a      *testbed.Server
}

const quickSync = "--repl-diskless-sync-delay"

func startSite(t *testing.T, otherPools ...string) *site {
	s := &site{t: t, listen: testbed.FreeAddr(t), a: testbed.StartRedis(t, quickSync, "0")}
	s.Proxy = testbed.StartProxy(t, testbed.Topology(append(otherPools, s.poolText())...), "--data-dir", t.TempDir())
	return s
}

func nodeText(name, addr string, replicas ...string) string {
	return fmt.Sprintf("{name: %s, addr: %q, replicas: [%s]}", name, addr, strings.Join(replicas, ", "))
}

func poolText(name, listen, node string) string {
	return fmt.Sprintf("  %s:\n    protocol: redis\n    listen: %s\n    %s\n    nodes: [%s]\n", name, listen, patient, node)
}

func (s *site) poolText(replicas ...string) string {
	return poolText(pool, s.listen, nodeText("a", s.a.Addr, replicas...))
}

func (s *site) file(pools ...string) string {
	return s.WriteFile("next.yaml", testbed.Topology(pools...))
}

// refused runs proxyctl, which must fail with each of the words.
func (s *site) refused(args []string, words ...string) {
	s.t.Helper()
	result := s.Ctl(args...)
	if testbed.ExpectText(s.t, result.Stderr, words...); result.Code != 1 {
		s.t.Errorf("want a refusal: %v", result)
	}
}

// precious starts a server with 501 keys in two databases.
func precious(t *testing.T) *testbed.Server {
	s := testbed.StartRedis(t, quickSync, "0")
	s.Do("EVAL", "for i = 1, 500 do redis.call('SET', 'precious:' .. i, 1) end redis.call('SELECT', 3) redis.call('SET', 'more', 1)", "0")
	return s
}

const preciousKeys = "501 keys (database 0: 500, database 3: 1)"

func keysOn(t *testing.T, s *testbed.Server) router.KeyCounts {
	t.Helper()
	found, err := erase.Survey(t.Context(), &router.Pool{Protocol: s.Protocol}, s.Addr)
	testbed.Must(t, err)
	return found.Keys
}

func expectIntact(t *testing.T, s *testbed.Server) {
	t.Helper()
	if keys := keysOn(t, s); keys.String() != preciousKeys {
		t.Fatalf("server %s is left with %v", s.Addr, keys)
	}
}

func TestKeysOfANewServerAreShownAndErasedOnlyWithConsent(t *testing.T) {
	t.Parallel()
	empty := func(s *site) string { return testbed.StartRedis(s.t, quickSync, "0").Addr }
	for name, command := range map[string]func(s *site, x string) []string{
		"a new node":           func(_ *site, x string) []string { return []string{"add-node", "d", x} },
		"a new node's replica": func(s *site, x string) []string { return []string{"add-node", "d", empty(s), "--replica", x} },
		"a replacement's replica": func(s *site, x string) []string {
			return []string{"replace-node", "a", empty(s), "--replica", x}
		},
		"a replica by apply": func(s *site, x string) []string { return []string{"apply", s.file(s.poolText(x))} },
		"a new pool's replica": func(s *site, x string) []string {
			return []string{"apply", s.file(s.poolText(), poolText("new", testbed.FreeAddr(s.t), nodeText("n", empty(s), x)))}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, x := startSite(t), precious(t)
			args := append(command(s, x.Addr), longPause)
			with := func(flags ...string) []string { return append(args[:len(args):len(args)], flags...) }
			shown := "server " + x.Addr + ": erase " + preciousKeys

			s.refused(with("--yes"), x.Addr, preciousKeys, "--flush")
			s.refused(with("--flush"), shown, "pass --yes")
			testbed.ExpectText(t, s.MustCtl(with("--flush", "--dry-run")...), shown)
			p := testbed.Decode[api.Plan](t, s.MustCtl(with("--flush", "--dry-run", "--json")...))
			if len(p.Erases) != 1 || p.Erases[0].Addr != x.Addr || !maps.Equal(p.Erases[0].Keys, router.KeyCounts{0: 500, 3: 1}) || !p.Destructive {
				t.Errorf("the plan is %+v", p)
			}
			expectIntact(t, x)

			testbed.ExpectText(t, s.MustCtl(with("--flush", "--yes")...), shown)
			s.AwaitLog("an operator agreed to erase " + preciousKeys)
			testbed.ExpectText(t, s.MustCtl("history", "--count", "1"), "--flush", shown)
			s.AwaitWhole()
			if keys := keysOn(t, x); len(keys) > 0 {
				t.Errorf("it still has %v", keys)
			}
		})
	}
}

func TestAColdMoveAsksAndCountsTheKeysThatEachServerLoses(t *testing.T) {
	t.Parallel()
	s, spare := startSite(t), testbed.StartRedis(t)
	s.Dial(pool).Exchange(testbed.RESP("MSET", "a", "1", "b", "2"), "+OK\r\n")
	s.refused([]string{"add-node", "d", spare.Addr, "--cold", "--weight", "1000"}, "2 keys on "+s.a.Addr+" (node a) will be lost", "pass --yes")
	s.refused([]string{"replace-node", "a", spare.Addr, "--cold"}, "server "+s.a.Addr+" leaves", "2 keys (database 0: 2)", "pass --yes")
	s.a.Kill()
	s.refused([]string{"replace-node", "a", spare.Addr, "--cold"}, s.a.Addr+" (node a) does not answer, so it is not known how many", "pass --yes")
}

func TestAWarmMoveSaysWhatIsOnTheServersThatLeave(t *testing.T) {
	t.Parallel()
	s, aside, spare := startSite(t), precious(t), testbed.StartRedis(t)
	s.Dial(pool).Exchange(testbed.RESP("MSET", "a", "1", "b", "2"), "+OK\r\n")
	aside.Freeze() // so that it is let in unchecked
	s.MustCtl("apply", "--yes", s.WriteFile("more.yaml", testbed.Topology(s.poolText(aside.Addr))))
	aside.Thaw()
	testbed.Eventually(t, "the replica to be set aside", func() bool { return len(s.Status().ProblemsOf("set-aside")) > 0 })
	s.refused([]string{"replace-node", "a", spare.Addr},
		"server "+s.a.Addr+" leaves", "then erased there; the pool has 2 keys", "server "+aside.Addr+", which is set aside, leaves too", "pass --yes")
}

func TestAQuestionCountsOnlyThePoolsKeysAndLeavesNoHistory(t *testing.T) {
	t.Parallel()
	shared, spare := precious(t), testbed.StartRedis(t)
	shared.Dial().Exchange("SELECT 5\r\nSET unclaimed 1\r\n", "+OK\r\n+OK\r\n")
	own := poolText(pool, testbed.FreeAddr(t), nodeText("a", shared.Addr)) + "    database: 3\n"
	neighbour := poolText("neighbour", testbed.FreeAddr(t), nodeText("a", shared.Addr))
	s := &site{t: t, Proxy: testbed.StartProxy(t, testbed.Topology(own, neighbour), "--data-dir", t.TempDir())}

	s.refused([]string{"replace-node", "a", spare.Addr, "--pool", pool}, "the pool has 1 key (database 3: 1) on it", "pass --yes")
	listed := strings.Replace(own, shared.Addr, spare.Addr, 1) + "    databases: [3, 5]\n"
	s.refused([]string{"apply", s.file(listed, neighbour)}, "the pool has 2 keys (database 3: 1, database 5: 1) on it", "pass --yes")
	s.refused([]string{"apply", s.file(listed, neighbour), "--cold"}, "will be lost in all, of 2 keys", "pass --yes")
	s.refused([]string{"purge", "--prefix", "m", "--pool", pool}, "pass --yes")

	s.MustCtl("apply", "--yes", s.file(own, neighbour+"    password: new\n"))
	h, err := (&api.Client{Addrs: []string{s.Admin}}).History(t.Context())
	if err != nil || len(h.Entries) != 1 || h.Entries[0].Outcome != api.EndedDone {
		t.Errorf("the history has %+v, %v; want only the change that was made", h.Entries, err)
	}
}

func TestTheAPIErasesOnlyWhatWasShown(t *testing.T) {
	t.Parallel()
	s, x := startSite(t), precious(t)
	client := &api.Client{Addrs: []string{s.Admin}, LeaderWait: testbed.Patience}
	change := api.Change{Goal: api.Goal{Op: api.AddNode, Node: "d", Addr: x.Addr}, Flush: true}
	expectRefusal := func(code api.Code, words ...string) {
		t.Helper()
		_, err := client.Change(t.Context(), change)
		if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != code {
			t.Fatalf("want %s, got %v", code, err)
		}
		testbed.ExpectText(t, err.Error(), words...)
	}
	expectRefusal(api.Refused, preciousKeys, `"erases"`)
	p, err := client.Plan(t.Context(), change)
	testbed.Must(t, err)
	change.Erases = p.Erases

	x.Do("SAVE")
	x.Do("EVAL", "redis.call('SELECT', 5) redis.call('SET', 'later', 1)", "0")
	expectRefusal(api.Stale, "database 5: 1")
	x.Restart()
	expectRefusal(api.Stale, "restarted or replaced")
	expectIntact(t, x)
}

func TestAServerInUseIsRefusedUnderAnyAddress(t *testing.T) {
	t.Parallel()
	primary, replica := precious(t), testbed.StartRedis(t)
	other := poolText("other", testbed.FreeAddr(t), nodeText("o", primary.Addr, replica.Addr))
	memcached := testbed.StartServers(t, testbed.Memcached, 2)
	s := startSite(t, other, testbed.Pool(t, "m0", memcached[:1]), testbed.Pool(t, "m1", memcached[1:]))
	s.AwaitWhole()
	alias := func(server *testbed.Server) string { return "localhost:" + testbed.Port(server.Addr) }
	force := []string{"--flush", "--yes", "--take-over"}
	spare := testbed.StartRedis(t).Addr
	for _, server := range []*testbed.Server{primary, replica} {
		s.refused(append([]string{"add-node", "z", alias(server), "--pool", pool}, force...), "same server as "+server.Addr, `"other"`)
		s.refused(append([]string{"add-node", "z", spare, "--replica", alias(server), "--pool", pool}, force...), "same server as "+server.Addr)
		s.refused(append([]string{"add-node", "z", server.Addr, "--pool", pool}, force...), "other")
	}
	s.refused(append([]string{"add-node", "z", spare, "--replica", "localhost:" + testbed.Port(spare), "--pool", pool}, force...), "same server")
	s.refused(append([]string{"add-node", "z", alias(memcached[0]), "--pool", "m1"}, force...), "same server as "+memcached[0].Addr)
	expectIntact(t, primary)
	expectIntact(t, replica)
}

func TestARunningClustersServerIsRefusedWhateverTheFlags(t *testing.T) {
	t.Parallel()
	s, x := startSite(t), precious(t)
	theirs := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "theirs", []*testbed.Server{x}, "database: 3")), "--data-dir", t.TempDir())
	third := x.Dial()
	third.Do("SELECT", "3")
	testbed.Eventually(t, "their record", func() bool { return third.Do("EXISTS", router.OwnerKey) == ":1\r\n" })
	args := []string{"apply", s.file(s.poolText(x.Addr)), "--flush", "--dry-run"}
	s.refused(args, "belongs to another cluster", "--take-over")
	s.refused([]string{"add-node", "d", x.Addr, "--flush", "--yes", "--take-over"}, "which is running")
	expectIntact(t, x)
	theirs.Kill()
	testbed.ExpectText(t, s.MustCtl(append(args, "--take-over")...), "erase "+preciousKeys)
}

func TestAServerWithAnotherClustersMarkerIsRefused(t *testing.T) {
	t.Parallel()
	s, x := startSite(t), precious(t)
	x.Do("EVAL", "redis.call('SELECT', 3) redis.call('SET', ARGV[1], 'v1 1')", "0", router.MarkerKey("theirs", "p"))
	s.refused([]string{"add-node", "d", x.Addr, "--flush", "--yes"}, "cluster")
	s.refused([]string{"apply", s.file(s.poolText(x.Addr)), "--flush", "--yes"}, "cluster")
	expectIntact(t, x)
}

func TestReplicasThatLoseNothingNeedNoFlush(t *testing.T) {
	t.Parallel()
	s, primary, replica, absent := startSite(t), precious(t), testbed.StartRedis(t), testbed.FreeAddr(t)
	replica.Do("REPLICAOF", "127.0.0.1", testbed.Port(primary.Addr))
	testbed.Eventually(t, "the link", func() bool { return replica.Stat("master_link_status") == "up" })
	apply := func(addr string, replicas ...string) []string {
		return []string{"apply", s.file(s.poolText(), poolText("new", testbed.FreeAddr(t), nodeText("n", addr, replicas...))), "--yes"}
	}
	s.refused(append(apply(replica.Addr, primary.Addr), "--flush"), "swap the two addresses")
	testbed.ExpectText(t, s.MustCtl(apply(primary.Addr, replica.Addr, absent)...), absent+" of node n does not answer", "set aside")
	expectIntact(t, primary)
}

func TestANewPrimaryMayDieRightAfterTheSwitch(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	primary, replica := testbed.StartRedis(t, quickSync, "1"), testbed.StartRedis(t)
	r := &rig{t: t, protocol: testbed.Redis, Cluster: &testbed.Cluster{Proxies: []*testbed.Proxy{s.Proxy}}}
	r.fill()
	s.MustCtl("add-node", "d", primary.Addr, "--replica", replica.Addr, longPause)
	primary.Kill()
	testbed.Eventually(t, "the failover", func() bool { n := s.Status().Node(pool, "d"); return n.Addr == replica.Addr && n.Up })
	if missing := r.misses(s.Proxy); len(missing) > 0 {
		t.Errorf("%d keys are lost", len(missing))
	}
}
