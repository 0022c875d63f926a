package survey

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
	"ringproxy/ring"
	"ringproxy/router"
)

// visitorOf returns a function that visits a server as a pool's primary.
func visitorOf(t *testing.T, server *testbed.Server, settings router.Settings) func() (cause, loss string) {
	v, target := new(visitor), Target{Pool: &router.Pool{Name: "p", Protocol: server.Protocol, Settings: settings}, Node: "a", Addr: server.Addr}
	t.Cleanup(v.hangUp)
	return func() (cause, loss string) {
		t.Helper()
		refusal, lost, err := v.visit(t.Context(), target)
		testbed.Must(t, err)
		if refusal != nil {
			cause = refusal.Cause
		}
		if lost != nil {
			loss = lost.What
		}
		return cause, loss
	}
}

// expect wants a text within got, or for "" that got is empty.
func expect(t *testing.T, when, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("%s: got %q, want %q", when, got, want)
	}
}

func TestRefusalsAreFoundWithoutAWrite(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		server := flavour.Start(t, testbed.RDB...)
		do := func(command string) { server.Do(strings.Fields(command)...) }
		expectCause := func(when, want string) {
			t.Helper()
			cause, _ := visitorOf(t, server, router.Settings{BackendUser: "app", BackendPassword: "secret"})() // one that remembers no refusal
			expect(t, when, cause, want)
		}
		snapshot := filepath.Join(server.Dir, "dump.rdb")
		save := func(outcome string) {
			testbed.Eventually(t, "a save to start", func() bool { return strings.HasPrefix(server.Do("BGSAVE"), "+") })
			testbed.Eventually(t, "the save", func() bool { return server.Stat("rdb_last_bgsave_status") == outcome })
		}

		for _, acl := range []string{"~* +@all", "~* +@all -multi", "~* +@all -discard", "~app:* +@all", "~* +@all -info"} {
			do("ACL SETUSER app on >secret resetkeys " + acl)
			expectCause(acl, "")
			for _, fault := range [][3]string{
				{"OOM", "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"},
				{"NOREPLICAS", "CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"},
				{"READONLY", "REPLICAOF 127.0.0.1 " + testbed.Port(testbed.FreeAddr(t)), "REPLICAOF NO ONE"},
			} {
				do(fault[1])
				expectCause(acl, fault[0])
				do(fault[2])
				expectCause(acl+" after "+fault[0], "")
			}
		}
		testbed.Must(t, os.Mkdir(snapshot, 0o700))
		save("err")
		for _, acl := range []string{"~* +@all", "~* +@all -multi", "~app:* +@all"} {
			do("ACL SETUSER app resetkeys " + acl)
			expectCause(acl, "MISCONF")
		}
		testbed.Must(t, os.Remove(snapshot))
		save("ok")
		expectCause("after a save", "")
		for _, acl := range []string{"~* +@all -@write", "%R~* +@all", "~app:* +@all -@write"} {
			do("ACL SETUSER app resetkeys " + acl)
			expectCause(acl, "NOPERM")
		}
		expect(t, "SETs", server.Stat("cmdstat_set"), "calls=0,usec=0,")
		expect(t, "changes", server.Stat("rdb_changes_since_last_save")+server.Do("DBSIZE"), "0:0\r\n")
	})
}

// Such a server has room for the probe, once it has let go of the request that it refused.
func TestServerThatRefusesOnlyLargeValuesIsFound(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		server := flavour.Start(t)
		visit, client := visitorOf(t, server, router.Settings{}), server.Dial()
		used, err := strconv.Atoi(server.Stat("used_memory"))
		testbed.Must(t, err)
		server.Do("CONFIG", "SET", "maxmemory", strconv.Itoa(used+1<<20))
		cause, _ := visit()
		expect(t, "at first", cause, "")
		expect(t, "a large value", client.Do("SET", "k", strings.Repeat("x", 2<<20)), "-OOM")
		client.Close()
		testbed.Eventually(t, "room for a small value", func() bool { return server.Do("SET", "k", "v") == "+OK\r\n" })
		cause, _ = visit()
		expect(t, "afterwards", cause, "OOM")
	})
}

func TestRedisIsListedForAWhileAfterItsLastRefusal(t *testing.T) {
	var m redisMemory
	began := time.Now()
	for _, step := range []struct {
		after   time.Duration
		refused string
		listed  bool
	}{{0, "5", false}, {time.Second, "6", true}, {refusalLife, "6", true}, {2 * refusalLife, "6", false}, {2 * refusalLife, "0", false}} {
		if got := m.refusal(protocol.Info{"errorstat_OOM": "count=" + step.refused}, began.Add(step.after)); (got != nil) != step.listed {
			t.Errorf("%+v: got %v", step, got)
		}
	}
	if got := m.refusal(protocol.Info{"errorstat_OOM": "count=1", "maxmemory": "0"}, began.Add(3*refusalLife)); got != nil {
		t.Errorf("a server with no limit is listed: %v", got)
	}
}

func TestRestartsAreJudgedByWhatCameBack(t *testing.T) {
	crash := (*testbed.Server).Kill
	wipe := func(s *testbed.Server) { s.Kill(); s.WipeDisk() }
	tests := []struct {
		name        string
		persistence []string
		stop        func(*testbed.Server)
		want        string
	}{
		{"diskless", testbed.Diskless, wipe, "restarted empty, and lost its keys: 3"},
		{"an old snapshot", testbed.RDB, crash, "fewer keys: 1, of 3"},
		{"a snapshot from before deletions", testbed.RDB, func(s *testbed.Server) { s.Do("MSET", "f", "v", "g", "v"); s.Do("SAVE"); s.Kill() }, "more keys: 5, where it had 3"},
		{"a clean stop", testbed.RDB, func(s *testbed.Server) { s.Stop() }, ""},
		{"AOF", testbed.AOF, crash, ""},
		{"AOF after deletions", testbed.AOF, func(s *testbed.Server) { s.Do("FLUSHALL"); s.Kill() }, ""},
		{"AOF on a new disk", testbed.AOF, wipe, "fewer keys: 2, of 3"},
	}
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		for _, tt := range tests {
			server := flavour.Start(t, tt.persistence...)
			visit := visitorOf(t, server, router.Settings{})
			server.Do("SET", "a", "v")
			server.Do("SAVE")
			server.Do("MSET", "b", "a longer value than those below", "c", "v")
			_, loss := visit()
			expect(t, tt.name+", at first", loss, "")
			tt.stop(server)
			server.Start()
			server.Do("MSET", "d", "v", "e", "v") // clients are quicker than the next visit
			_, loss = visit()
			expect(t, tt.name, loss, tt.want)
			_, loss = visit()
			expect(t, tt.name+", once more", loss, "")
		}
	})
}

func TestMemcachedIsFullAndThenRestarts(t *testing.T) {
	t.Parallel()
	server := testbed.StartMemcached(t, "-M", "-m", "2")
	visit, client := visitorOf(t, server, router.Settings{}), server.Dial()
	cause, _ := visit()
	expect(t, "empty", cause, "")
	for i := range 30 {
		client.Send(fmt.Sprintf("set k%d 0 0 100000\r\n%s\r\n", i, strings.Repeat("x", 100000)))
	}
	client.Send("get none\r\n")
	client.ReadThrough("END\r\n")
	cause, _ = visit()
	expect(t, "full", cause, "out of memory")
	held := server.Stat("curr_items")
	server.Restart()
	server.Dial().Exchange("set k 0 0 1\r\nv\r\n", "STORED\r\n")
	cause, loss := visit()
	expect(t, "restarted", cause, "")
	expect(t, "restarted", loss, "restarted empty, and lost its keys: "+held)
}

func TestMemcachedStaysListedUntilMemoryIsFreed(t *testing.T) {
	var m memcachedMemory
	began := time.Now()
	for _, step := range []struct {
		after          time.Duration
		refused, bytes string
		listed         bool
	}{{0, "5", "100", false}, {time.Second, "6", "100", true}, {time.Hour, "6", "100", true}, {time.Hour, "6", "50", false}, {time.Hour, "6", "100", false}} {
		got := m.refusal(protocol.Info{"store_no_memory": step.refused, "bytes": step.bytes}, began.Add(step.after))
		if (got != nil) != step.listed {
			t.Errorf("%+v: got %v", step, got)
		}
	}
}

func TestMemcachedRestartsUnderTheSamePID(t *testing.T) {
	at := func(now, uptime, items string) census {
		c, _ := takeCensus(router.Memcached, protocol.Info{"pid": "1", "time": now, "uptime": uptime, "curr_items": items, "cmd_set": items})
		return c
	}
	expect(t, "a flush", at("1001", "101", "0").lostSince(at("1000", "100", "9")), "")
	expect(t, "a restart", at("1001", "2", "0").lostSince(at("1000", "100", "9")), "lost its keys: 9")
}

func TestARestartWhileDrainedLosesNothing(t *testing.T) {
	t.Parallel()
	server, pool, drained := testbed.StartRedis(t), &router.Pool{Name: "p", Protocol: router.Redis}, new(atomic.Bool)
	s := Start(func() ([]Target, <-chan struct{}) {
		return []Target{{Pool: pool, Addr: server.Addr, Drained: drained.Load()}}, nil
	})
	t.Cleanup(s.Close)
	awaitVisit := func(succeeds bool) {
		testbed.Eventually(t, "a visit", func() bool {
			s.Refresh(t.Context())
			return (s.Finding("p", server.Addr).Unchecked == "") == succeeds
		})
	}
	awaitVisit(true)
	for losses, drains := range []bool{true, false} {
		server.Kill()
		awaitVisit(false)
		drained.Store(drains)
		s.follow()
		drained.Store(false)
		s.follow()
		server.Start()
		awaitVisit(true)
		if got := s.Losses(); len(got) != losses {
			t.Errorf("drained meanwhile: %t; the losses are %+v", drains, got)
		}
	}
}

func TestProbeKeyIsInTheSlot(t *testing.T) {
	for slot := range ring.SlotCount {
		if key := probeKey(Target{Pool: &router.Pool{Protocol: router.RedisCluster}, Slot: slot}); ring.Slot([]byte(key)) != slot || !router.Reserved([]byte(key)) {
			t.Fatalf("slot %d has the key %q", slot, key)
		}
	}
}

// manyPools makes each of count pools a target on one address.
func manyPools(t *testing.T, count int, addr string) *Survey {
	targets := make([]Target, count)
	for i := range targets {
		targets[i] = Target{Pool: &router.Pool{Name: fmt.Sprint(i), Protocol: router.Redis}, Addr: addr}
	}
	s := Start(func() ([]Target, <-chan struct{}) { return targets, nil })
	t.Cleanup(s.Close)
	return s
}

func TestAThousandServersAreVisitedOnceHoweverOftenAsked(t *testing.T) {
	t.Parallel()
	server, began := testbed.StartRedis(t), time.Now()
	s := manyPools(t, 1000, server.Addr)
	testbed.Eventually(t, "a visit to each", func() bool {
		s.Refresh(t.Context())
		for i := range 1000 {
			if s.Finding(fmt.Sprint(i), server.Addr).Unchecked != "" {
				return false
			}
		}
		return true
	})
	for range 20 {
		s.Refresh(t.Context())
	}
	visits := protocol.Info{"": server.Stat("cmdstat_multi")}.Parts("").Int("calls")
	if most := 1000 * int64(1+time.Since(began)/(1000*spacing)); visits < 1000 || visits > most {
		t.Errorf("%d visits in %v, want 1000 to %d", visits, time.Since(began), most)
	}
	testbed.Eventually(t, "the connections to close", func() bool { return server.Stat("connected_clients") == "1" })
}

func TestSilentServersHoldFewConnections(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	var accepted atomic.Int64
	var accepting sync.WaitGroup
	t.Cleanup(func() { listener.Close(); accepting.Wait() })
	accepting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			defer conn.Close()
			accepted.Add(1)
		}
	})
	began := time.Now()
	s := manyPools(t, 1000, listener.Addr().String())
	testbed.Eventually(t, "visits", func() bool { return accepted.Load() >= mostVisits })
	s.Refresh(t.Context())
	if got, most := accepted.Load(), (mostVisits+mostRetries)*int64(1+time.Since(began)/visitTimeout); got > most {
		t.Errorf("%d connections after %v, want at most %d", got, time.Since(began), most)
	}
	for i := range 1000 {
		if s.Finding(fmt.Sprint(i), listener.Addr().String()).Unchecked == "" {
			t.Fatalf("server %d counts as checked", i)
		}
	}
}
