package owner

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestRecordIsKeptOnAFlushedAndOnAFullServer(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	shared := []*testbed.Server{server}
	p := started(stored(t, testbed.Topology(
		testbed.Pool(t, "one", shared), testbed.Pool(t, "two", shared, "hash: md5"), testbed.Pool(t, "three", shared, "database: 3"))))
	awaitOwner(t, "", server)
	server.Do("FLUSHALL")
	server.Do("CONFIG", "SET", "maxmemory", "1")
	awaitOwner(t, "", server)
	if r := recordOn(server); len(r.Pools) != 2 || r.Pools[0].Placement == r.Pools[1].Placement {
		t.Errorf("database 0 has %+v", r)
	}
	third := server.Dial()
	third.Do("SELECT", "3")
	testbed.Eventually(t, "the record in database 3", func() bool { return strings.Contains(third.Do("GET", router.OwnerKey), `"three"`) })

	// A pool that is removed is free for others at once.
	p.MustCtl("apply", "--yes", p.WriteFile("less.yaml", testbed.Topology(testbed.PoolAt(p.Addr("one"), "one", testbed.Redis, testbed.Addrs(shared)))))
	testbed.Eventually(t, "the removed pool's record to go", func() bool { return third.Do("DBSIZE") == ":0\r\n" })
}

// A cluster with a stored topology is not stopped by a record, and leaves it alone.
func TestRecordOfAnotherPlacementIsNotOverwritten(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Memcached, 2)
	late := started(stored(t, file(t, servers[0])))
	late.Stop()
	servers[0].Restart()
	owner := started(stored(t, file(t, servers...)))
	cluster := awaitOwner(t, "", servers...)
	late.Start()
	awaitConflict(t, late, "belong to another cluster ("+cluster)
	awaitConflict(t, owner, "also served by another cluster")
	late.AwaitLog("second owner")

	owner.Kill()
	left := valueOn(servers[0], router.OwnerKey)
	awaitConflict(t, late, "that has stopped, and placed keys otherwise")
	late.Stop()
	if now := valueOn(servers[0], router.OwnerKey); now != left || recordOn(servers[0]).Cluster != cluster {
		t.Errorf("the record went from %s to %s", left, now)
	}
	late.Args = append(late.Args, "--take-over="+cluster)
	late.Restart()
	awaitOwner(t, cluster, servers[0])
	awaitConflict(t, late, "")
}

func TestLastProxyToStopPutsTheRecordBack(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	leader := started(founder(t, file(t, server)))
	last := started(founder(t, "", "--join", leader.Peer, "--listen", "cache="+testbed.FreeAddr(t)))
	cluster := awaitOwner(t, "", server)
	leader.Kill() // so there is no leader to write it
	server.Do("FLUSHALL")
	last.Stop()
	if r := recordOn(server); r.Cluster != cluster || len(r.Pools) != 1 || len(r.Peers) != 2 {
		t.Errorf("the record is %+v", r)
	}
}

func TestRecordIsWatchedOnAServerThatEvicts(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t, "--maxmemory", "8mb", "--maxmemory-policy", "allkeys-lru")
	started(stored(t, file(t, server)))
	awaitOwner(t, "", server)
	awaitRefresh(t, server) // so the next is 2 s away
	server.Do("DEL", router.OwnerKey)
	began := time.Now()
	if awaitOwner(t, "", server); time.Since(began) > 1500*time.Millisecond {
		t.Errorf("the rewrite took %v", time.Since(began))
	}
}

func TestRecordThatKeepsVanishingIsRewrittenSoon(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		server := testbed.StartServers(t, protocol, 1)[0]
		started(stored(t, file(t, server)))
		awaitOwner(t, "", server)
		began, c := time.Now(), server.Dial()
		const losses = 8 // which take 16 s at the usual pace
		for range losses {
			if protocol == testbed.Redis {
				c.Do("FLUSHALL")
			} else {
				c.Exchange("delete "+router.OwnerKey+"\r\n", "DELETED\r\n")
			}
			awaitOwner(t, "", server)
		}
		if took := time.Since(began); took > losses*time.Second {
			t.Errorf("%d rewrites took %v", losses, took)
		}
	})
}

func TestTakeOverIsNoticedAndHarmlessIfLeftInPlace(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	old := started(stored(t, file(t, servers...)))
	first := awaitOwner(t, "", servers...)
	refused(t, stored(t, file(t, servers[0]), "--take-over=someone-else"))

	taker := started(stored(t, file(t, servers[0]), "--take-over"))
	second := awaitOwner(t, first, servers[0])
	awaitConflict(t, old, "were taken over by another cluster ("+second)
	awaitConflict(t, taker, "also served by another cluster ("+first)

	// The old one takes them back, and the flag that was left does not undo that.
	old.Args = append(old.Args, "--take-over="+second+".1")
	old.Restart()
	awaitOwner(t, second, servers...)
	taker.Restart()
	taker.AwaitLog("--take-over has nothing left to do")
	awaitConflict(t, taker, "were taken over by another cluster ("+first)
	awaitRefresh(t, servers[0])
	if now := recordOn(servers[0]).Cluster; now != first {
		t.Errorf("the owner is %s, want %s", now, first)
	}
}

func TestTakeOverLeftInPlaceDoesNotCoverALostDirectory(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	p := started(stored(t, file(t, servers[0]), "--take-over"))
	p.MustCtl("add-node", "b", servers[1].Addr)
	cluster := awaitOwner(t, "", servers...)
	awaitRefresh(t, servers[0])
	p.LoseDataDir()
	refused(t, p, "counts only once")

	// A proxy with no directory deletes the record, so that it needs the flag once.
	testbed.StartProxy(t, file(t, servers[0]), "--take-over="+cluster)
	testbed.Eventually(t, "the record to go", func() bool { return recordOn(servers[0]).Cluster == "" })
}

func TestOldCopyOfADirectoryIsReported(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	p := started(stored(t, file(t, servers[0])))
	backup := filepath.Join(t.TempDir(), "backup")
	testbed.Must(t, os.CopyFS(backup, os.DirFS(p.DataDir)))
	p.MustCtl("add-node", "b", servers[1].Addr)
	cluster := awaitOwner(t, "", servers...)
	p.LoseDataDir()
	testbed.Must(t, os.Rename(backup, p.DataDir))
	p.Start()
	awaitConflict(t, p, "may be an old copy")
	p.Args = append(p.Args, "--take-over="+cluster)
	p.Restart()
	awaitRefresh(t, servers[0])
	awaitConflict(t, p, "")
}

func TestPoolAddedOnAnothersServers(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3)
	owner := started(founder(t, file(t, servers[0])))
	cluster := awaitOwner(t, "", servers[0])
	theirs := testbed.Pool(t, "theirs", servers[:1])

	own := testbed.Pool(t, "cache", servers[1:2])
	inMemory := testbed.StartProxy(t, testbed.Topology(own))
	inMemory.WriteFile("topology.yaml", testbed.Topology(own, theirs))
	inMemory.Signal(syscall.SIGHUP)
	inMemory.AwaitLog("belongs to another cluster (" + cluster)
	if pools := inMemory.Status().Pools; len(pools) != 1 {
		t.Errorf("after the reload it serves %+v", pools)
	}

	own = testbed.Pool(t, "cache", servers[2:])
	p := started(stored(t, testbed.Topology(own)))
	more := p.WriteFile("more.yaml", testbed.Topology(own, theirs))
	for _, args := range [][]string{{"apply", more, "--dry-run"}, {"apply", more, "--yes"}} {
		if r := p.Ctl(args...); r.Code != 1 || !strings.Contains(r.Stderr, cluster) || !strings.Contains(r.Stderr, "--take-over") {
			t.Errorf("%v", r)
		}
	}
	p.MustCtl("apply", more, "--yes", "--take-over")
	awaitOwner(t, cluster, servers[0])
	awaitConflict(t, owner, "were taken over")
}
