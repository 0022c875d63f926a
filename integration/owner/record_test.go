package owner

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"ringproxy/internal/testbed"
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

func TestOwnerOfAServerThatWasDownIsNotOverwritten(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Memcached, 2)
	owner := started(stored(t, file(t, servers...)))
	cluster := awaitOwner(t, "", servers...)
	servers[0].Freeze()
	late, inMemory := started(stored(t, file(t, servers[0]))), testbed.StartProxy(t, file(t, servers[0]))
	servers[0].Thaw()
	awaitConflict(t, late, "belong to another cluster ("+cluster)
	awaitConflict(t, inMemory, "belong to another cluster ("+cluster)
	awaitConflict(t, owner, "also served by another cluster")
	late.AwaitLog("second owner")

	owner.Kill()
	inMemory.Kill()
	left, rival := valueOn(servers[0], router.OwnerKey), ""
	for range 2 {
		rival = valueOn(servers[0], router.RivalKey)
		testbed.Eventually(t, "another visit", func() bool { return valueOn(servers[0], router.RivalKey) != rival })
	}
	if now := valueOn(servers[0], router.OwnerKey); now != left || recordOn(servers[0]).Cluster != cluster {
		t.Errorf("the record went from %s to %s", left, now)
	}
	late.Args = append(late.Args, "--take-over="+cluster)
	late.Restart()
	awaitOwner(t, cluster, servers[0])
	awaitConflict(t, late, "")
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
	loseDirectory(t, p)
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
	loseDirectory(t, p)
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
