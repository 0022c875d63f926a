// Package leaving_test runs proxyctl release on real servers that proxies have used.
package leaving_test

import (
	"encoding/json"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/internal/tools/release"
	"ringproxy/router"
)

func TestMain(m *testing.M) { testbed.RunParallel(m, 8) }

const none = "*0\r\n"

func same(key string) string { return key }

// login connects to a Redis whose password is "inner".
func login(s *testbed.Server) *testbed.Conn {
	c := s.Dial()
	c.Exchange(testbed.RESP("AUTH", "inner"), "+OK\r\n")
	return c
}

func refused(t *testing.T, r testbed.Result, want ...string) {
	t.Helper()
	if r.Code == 0 {
		t.Errorf("want a failure, got %v", r)
	}
	testbed.ExpectText(t, r.Stdout+r.Stderr, want...)
}

func awaitCopy(t *testing.T, primary, replica *testbed.Conn, value string) {
	t.Helper()
	primary.Exchange(testbed.RESP("SET", "copied", value), "+OK\r\n")
	testbed.Eventually(t, "the replica to follow", func() bool { return replica.Do("GET", "copied") == testbed.Bulk(value) })
}

func TestRelease(t *testing.T) {
	t.Parallel()
	redis := testbed.StartServers(t, testbed.Redis, 3, "--requirepass", "inner", "--repl-diskless-sync-delay", "0")
	memcached := testbed.StartServers(t, testbed.Memcached, 2)
	p := testbed.StartProxy(t, testbed.Topology(
		testbed.GroupPool(t, "r", []testbed.Group{redis[:2], redis[2:]}, "backend_password: inner"), testbed.Pool(t, "m", memcached),
	), "--data-dir", t.TempDir())
	p.AwaitWhole()
	keys := append(testbed.KeyNames("key", 50), "__ringproxy", "__ringproxy_mine")
	p.Dial("r").Speaking(testbed.Redis).SetAll(keys, same)
	p.Dial("m").Speaking(testbed.Memcached).SetAll(keys, same)
	p.Dial("r").Exchange(testbed.RESP("MSETNX", p.KeysOn("r", "a", 1)[0], "1", p.KeysOn("r", "b", 1)[0], "1"), ":1\r\n")
	p.MustCtl("failover", "a", "--pool", "r")
	p.AwaitWhole()
	replica, primary, single := login(redis[0]), login(redis[1]), login(redis[2])
	ours := func(c *testbed.Conn) string {
		return c.Do("KEYS", router.ReservedPrefix+"*") + c.Do("ACL", "USERS") + c.Do("CONFIG", "GET", "masteruser")
	}
	testbed.Retry(t, "the proxy to mark the servers", func() error {
		return testbed.CheckText(ours(primary), router.OwnerKey, router.StampKey, router.JournalKey, router.ReplicationUser)
	})

	args := []string{"release", "--config", p.Config}
	refused(t, p.Ctl(append(args, "--yes")...), "still use these servers", "stop every proxy")
	// With no admin address to ask, the servers show it.
	refused(t, testbed.Ctl(t, append(args, "--yes", "--addr", testbed.FreeAddr(t))...), "one is connected to")
	onlyMemcached := p.WriteFile("m.yaml", testbed.Topology(testbed.Pool(t, "m", memcached)))
	refused(t, testbed.Ctl(t, "release", "--config", onlyMemcached, "--yes", "--addr", testbed.FreeAddr(t)), "has just been renewed")

	p.Stop()
	userKeys := func(c *testbed.Conn) string { return c.Do("EVAL", countUserKeys, "0") }
	before, counts := ours(primary), userKeys(primary)+userKeys(single)
	testbed.ExpectText(t, p.MustCtl(append(args, "--dry-run")...), "remove the user", "the primary is "+redis[1].Addr)
	refused(t, p.Ctl(args...), "pass --yes")
	if now := ours(primary); now != before {
		t.Fatalf("without agreement, %q became %q", before, now)
	}

	memcached[1].Kill()
	result := p.Ctl(append(args, "--yes", "--json")...)
	refused(t, result, "could not reach "+memcached[1].Addr)
	for _, s := range testbed.Decode[release.Report](t, result.Stdout).Servers {
		if down := s.Addr == memcached[1].Addr; down != (s.Error != "") || down != (s.Keys == 0) || len(s.Left) > 0 {
			t.Errorf("reported %+v", s)
		}
	}
	for _, c := range []*testbed.Conn{primary, replica, single} {
		if left := ours(c); !strings.HasPrefix(left, none) || strings.Contains(left, router.ReplicationUser) {
			t.Errorf("left %q", left)
		}
	}
	if now := userKeys(primary) + userKeys(single); now != counts {
		t.Errorf("the clients had %q keys, and have %q", counts, now)
	}
	c, kept := memcached[0].Client(), int64(0)
	for _, key := range keys {
		if c.Get(key) == key {
			kept++
		}
	}
	if items := memcached[0].StatInt("curr_items"); kept == 0 || items != kept {
		t.Errorf("memcached has %d items, of which %d are the clients'", items, kept)
	}
	awaitCopy(t, primary, replica, "released")
	primary.Do("CLIENT", "KILL", "TYPE", "replica")
	awaitCopy(t, primary, replica, "after logging in again")

	memcached[1].Start()
	testbed.ExpectText(t, p.MustCtl(args...), "nothing to do")
}

const countUserKeys = `return #redis.call('KEYS', '*') - #redis.call('KEYS', '__ringproxy:*')`

// fleet is a primary and a replica, set up as the proxies leave them, with a file that lists them.
type fleet struct {
	t                *testing.T
	servers          []*testbed.Server
	primary, replica *testbed.Conn
}

func startFleet(t *testing.T, flavour testbed.Flavour) *fleet {
	t.Parallel()
	f := &fleet{t: t, servers: testbed.StartGroup(t, testbed.Host{Flavour: flavour}, testbed.Host{Flavour: flavour})}
	f.primary, f.replica = f.servers[0].Dial(), f.servers[1].Dial()
	for _, c := range []*testbed.Conn{f.primary, f.replica} {
		c.Do("ACL", "SETUSER", router.ReplicationUser, "on", "+psync", "+sync", "+replconf", "+ping", ">derived")
		c.Do("CONFIG", "SET", "masterauth", "derived")
		c.Do("CONFIG", "SET", "masteruser", router.ReplicationUser)
	}
	f.replica.Do("REPLICAOF", "127.0.0.1", testbed.Port(f.servers[0].Addr))
	f.primary.Do("SET", router.StampKey, "1")
	awaitCopy(t, f.primary, f.replica, "first")
	return f
}

func (f *fleet) release(pool string) (release.Report, error) {
	topology, _, err := config.Parse("f", []byte(testbed.Topology(pool)))
	testbed.Must(f.t, err)
	job, err := release.Inspect(f.t.Context(), &topology)
	if err != nil {
		return release.Report{}, err
	}
	return job.Run(f.t.Context(), slog.New(slog.DiscardHandler))
}

func (f *fleet) pool(settings ...string) string {
	return testbed.GroupPool(f.t, "p", []testbed.Group{f.servers}, settings...)
}

// expectLeft releases a pool, and expects the report to give a reason for leaving something.
func (f *fleet) expectLeft(pool string, reasons ...string) {
	f.t.Helper()
	report, err := f.release(pool)
	testbed.Must(f.t, err)
	testbed.ExpectTextOf(f.t, "the report", report, reasons...)
	if report.Complete {
		f.t.Errorf("claims to be complete: %+v", report)
	}
}

func (f *fleet) expectReplication() {
	f.t.Helper()
	f.primary.Do("CLIENT", "KILL", "TYPE", "replica")
	awaitCopy(f.t, f.primary, f.replica, "afterwards")
}

func TestReplicationGoesOn(t *testing.T) {
	t.Parallel()
	for _, flavour := range testbed.AllFlavours {
		t.Run(string(flavour)+" that needs no password", func(t *testing.T) {
			f := startFleet(t, flavour)
			if report, err := f.release(f.pool("backend_password: needless")); err != nil || !report.Complete {
				t.Errorf("got %+v, %v", report, err)
			}
			if users := f.primary.Do("ACL", "USERS") + f.replica.Do("ACL", "USERS"); strings.Contains(users, router.ReplicationUser) {
				t.Errorf("the users are %q", users)
			}
			f.expectReplication()
		})
	}
	for _, flavour := range []testbed.Flavour{testbed.Redis6, testbed.Redis7} {
		t.Run(string(flavour)+" with a login that may not replicate", func(t *testing.T) {
			f := startFleet(t, flavour)
			for _, c := range []*testbed.Conn{f.primary, f.replica} {
				c.Do("ACL", "SETUSER", "app", "on", ">inner", "~*", "+@all", "-psync", "-sync")
			}
			f.expectLeft(f.pool("backend_user: app", "backend_password: inner"), "does not let the pool's backend login replicate")
			f.expectReplication()
		})
	}
	t.Run("a replica that is not in the file", func(t *testing.T) {
		f := startFleet(t, "")
		f.expectLeft(testbed.Pool(t, "p", f.servers[:1]), "a replica that is not in the file")
		f.expectReplication()
	})
	t.Run("a pool that is not in the file", func(t *testing.T) {
		f := startFleet(t, "")
		f.primary.Exchange("SELECT 2\r\nSET "+router.OwnerKey+" theirs\r\n", "+OK\r\n+OK\r\n")
		f.expectLeft(f.pool(), "database 2", "a pool that is not in the file")
		f.primary.Exchange("DBSIZE\r\nSELECT 0\r\n", ":1\r\n+OK\r\n")
		testbed.ExpectText(t, f.primary.Do("ACL", "USERS"), router.ReplicationUser)
	})
}

func TestAReplicaWithTheOnlyCopyKeepsIt(t *testing.T) {
	f := startFleet(t, "")
	f.servers[0].Kill()
	f.servers[0].WipeDisk()
	f.servers[0].Start()
	f.expectLeft(f.pool(), "could replace the only copy")
	testbed.ExpectText(t, f.replica.Do("GET", "copied")+f.replica.Do("CONFIG", "GET", "masteruser"), "first", router.ReplicationUser)
}

func TestUnfinishedWorkIsNotReleased(t *testing.T) {
	encode := func(entry map[string]any) string {
		data, err := msgpack.Marshal(entry)
		testbed.Must(t, err)
		return string(data)
	}
	t.Run("a transaction", func(t *testing.T) {
		t.Parallel()
		f := &fleet{t: t, servers: testbed.StartServers(t, testbed.Redis, 2)}
		a, b := f.servers[0], f.servers[1]
		for _, s := range f.servers {
			s.Do("HSET", router.JournalKey, "fence", "1 x", "members", encode(map[string]any{"Number": 1, "Since": 1}))
		}
		a.Do("HSET", router.JournalKey, "x/mark", encode(map[string]any{"Round": 1, "Writers": []string{"a", "b"}, "Under": 1}))
		b.Do("HSET", router.JournalKey, "x/pending", encode(map[string]any{"Round": 1, "Home": "a", "Under": 1}))
		for _, pool := range []string{testbed.Pool(t, "p", f.servers), testbed.Pool(t, "p", f.servers[:1])} {
			_, err := f.release(pool)
			testbed.ExpectTextOf(t, "the error", err, "a request that spans nodes")
		}
		b.Do("HDEL", router.JournalKey, "x/pending") // as when the step has run
		if report, err := f.release(testbed.Pool(t, "p", f.servers)); err != nil || a.Do("KEYS", "*") != none {
			t.Errorf("once it is whole: %+v, %v", report, err)
		}
	})
	t.Run("a move", func(t *testing.T) {
		t.Parallel()
		servers := testbed.StartServers(t, testbed.Redis, 2)
		hooks := testbed.NewMoveHooks(t)
		p := hooks.Attach(testbed.Host{}).StartProxy(t, testbed.Topology(testbed.Pool(t, "p", servers[:1])), "--data-dir", t.TempDir())
		p.AwaitWhole()
		hooks.PauseAt("catch-up")
		_, err := (&api.Client{Addrs: []string{p.Admin}}).Change(t.Context(), api.Change{Goal: api.Goal{Op: api.AddNode, Node: "b", Addr: servers[1].Addr}})
		testbed.Must(t, err)
		testbed.Retry(t, "the move to be on record", func() error { return testbed.CheckText(servers[0].Do("GET", router.OwnerKey), "moving") })
		p.Kill()
		refused(t, p.Ctl("release", "--config", p.Config, "--yes"), "was moving keys", "Start the proxies again")
		testbed.ExpectText(t, servers[0].Do("KEYS", "*"), router.OwnerKey)
	})
}

func TestAnUnpurgedEjectionIsNotReleased(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 2)
		relay := testbed.StartRelay(t, servers[0].Addr)
		pool := strings.Replace(testbed.Pool(t, "p", servers, "on_failure: rehash"), servers[0].Addr, relay.Addr, 1)
		p := testbed.StartProxy(t, testbed.Topology(pool), "--data-dir", t.TempDir())
		p.AwaitWhole()
		c, key := p.Dial("p").Speaking(protocol), p.KeysOn("p", "a", 1)[0]
		c.Set(key, "old")
		version := func(s *testbed.Server) uint64 {
			var record struct{ Version uint64 }
			_ = json.Unmarshal([]byte(s.Client().Get(router.OwnerKey)), &record) // it may not be there yet
			return record.Version
		}
		testbed.Eventually(t, "an owner record", func() bool { return version(servers[0]) > 0 })
		relay.Cut()
		testbed.Eventually(t, "the ejection", func() bool { return p.Status().Node("p", "a").Ejected })
		c.Set(key, "new")
		testbed.Eventually(t, "a newer owner record", func() bool { return version(servers[1]) > version(servers[0]) })
		p.Stop()

		remove := func(s *testbed.Server) {
			if protocol == router.Redis {
				s.Do("DEL", key)
			} else {
				s.Dial().Exchange("delete "+key+"\r\n", "DELETED\r\n")
			}
		}
		args := []string{"release", "--config", p.Config, "--yes"}
		refused(t, p.Ctl(args...), "may have been ejected", "cannot be looked at")
		relay.Restore()
		refused(t, p.Ctl(args...), "may have been ejected", key, "Start the proxies again")
		remove(servers[1]) // which leaves what a client's delete would have
		refused(t, p.Ctl(args...), "may have been ejected", "missed the proxies' last change")
		remove(servers[0])
		testbed.ExpectText(t, p.MustCtl("release", "--config", p.Config, "--dry-run"), "could not check")
	})
}

func TestAWrongPasswordIsNamed(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "ringproxy.yaml")
	servers := testbed.StartServers(t, testbed.Redis, 1, "--requirepass", "inner")
	testbed.WriteFile(t, file, testbed.Topology(testbed.Pool(t, "p", servers, "backend_password: wrong")))
	result := testbed.Ctl(t, "release", "--config", file, "--yes", "--addr", testbed.FreeAddr(t))
	if refused(t, result, "refused backend_password"); strings.Contains(result.Stdout+result.Stderr, "reach") {
		t.Errorf("the server was reached: %v", result)
	}
}
