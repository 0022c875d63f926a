package move

import (
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestWritesThatNoProxyNotes(t *testing.T) {
	r := newRig(t, router.Redis)
	name, giver, receiver := r.moving(r.withSpare(), "k")
	old, moved := giver.Dial(), receiver.Dial()
	old.Do("XADD", name, "1-1", "job", "1")
	r.edit(func(t *router.Topology) { t.Pools[0].Databases = []int{0, 4, 9} })
	old.Do("SELECT", "4")
	old.Do("SET", name, "to be deleted")
	stream, streamGiver, _ := r.moving(r.withSpare(), "stream")
	streamGiver.Do("XADD", stream, "1-1", "job", "1")
	for _, s := range r.servers[:3] {
		s.Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('seven', function() return 7 end)")
	}

	catchingUp, holding := r.during(CatchUp), r.during(Hold)
	r.start(r.withSpare(), router.MoveOptions{})
	catchingUp(func() {
		streamGiver.Do("XGROUP", "CREATE", stream, "workers", "0")
		streamGiver.Do("XREADGROUP", "GROUP", "workers", "w", "STREAMS", stream, ">")
	})
	holding(func() {
		old.Do("DEL", name)
		old.Do("EVAL", "redis.call('SELECT', 9) redis.call('SET', ARGV[1], 'undeclared')", "0", name)
	})
	r.await(router.MoveSwitched)

	testbed.ExpectTextOf(t, "pending entries", moved.Do("XPENDING", stream, "workers"), ":1\r\n", "1-1")
	moved.Exchange(testbed.RESP("XLEN", name), ":1\r\n")
	if !testbed.OnRedis6(t) { // which has no functions
		moved.Exchange(testbed.RESP("FCALL", "seven", "0"), ":7\r\n")
	}
	moved.Exchange(testbed.RESP("SELECT", "4")+testbed.RESP("EXISTS", name), "+OK\r\n:0\r\n")
	moved.Exchange(testbed.RESP("SELECT", "9")+testbed.RESP("GET", name), "+OK\r\n"+testbed.Bulk("undeclared"))
}

func TestNotesSufficeWithoutTracking(t *testing.T) {
	r := newRig(t, router.Redis, "--rename-command", "CLIENT", "")
	name, giver, receiver := r.moving(r.withSpare(), "k")
	holding := r.during(Hold)
	r.start(r.withSpare(), router.MoveOptions{})
	holding(func() {
		giver.Do("SET", name, "late")
		r.note(name)
	})
	testbed.ExpectTextOf(t, "warnings", r.await(router.MoveSwitched).Warnings, "CLIENT TRACKING")
	testbed.ExpectTextOf(t, "the key", receiver.Do("GET", name), "late")
}

func TestFlushesRestartAndThenFailTheMove(t *testing.T) {
	r := newRig(t, router.Redis)
	giver := r.servers[0].Dial()
	r.at[CatchUp] = func() { _, _ = giver.Write([]byte(testbed.RESP("FLUSHDB"))); _, _ = giver.Read(make([]byte, 16)) }
	r.start(r.withSpare(), router.MoveOptions{})
	testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, "3 attempts", "flushed")
}

func TestAnotherPoolsDatabaseIsLeftAlone(t *testing.T) {
	r := newRig(t, router.Redis)
	shared := r.withSpare()
	r.edit(func(t *router.Topology) {
		t.Pools = append(t.Pools, router.Pool{Name: "other", Placement: shared, Settings: router.Settings{Database: 1}})
	})
	name, giver, receiver := r.moving(r.withSpare(), "k")
	conns := []*testbed.Conn{giver.Dial(), receiver.Dial()}
	for _, c := range conns {
		c.Do("SELECT", "1")
		c.Do("SET", name, c.RemoteAddr().String())
	}
	r.start(r.withSpare(), router.MoveOptions{Flush: true})
	r.await(router.MoveSwitched)
	for _, c := range conns {
		c.Exchange(testbed.RESP("GET", name), testbed.Bulk(c.RemoteAddr().String()))
	}
}

func TestFullGiversAreRelieved(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	for _, s := range r.servers[:3] {
		s.Do("CONFIG", "SET", "maxmemory", "1")
	}
	r.start(r.withSpare(), router.MoveOptions{})
	if r.await(router.MoveSwitched); r.census() != rigKeys {
		t.Errorf("%d keys are left", r.census())
	}
}

func TestMoveFollowsAFailover(t *testing.T) {
	r := newRig(t, router.Redis, "--repl-diskless-sync-delay", "0")
	primary, replica := r.servers[0], r.servers[3]
	r.fill()
	replica.Do("REPLICAOF", "127.0.0.1", testbed.Port(primary.Addr))
	testbed.Eventually(t, "the replica's link", func() bool { return replica.Stat("master_link_status") == "up" })
	r.edit(func(t *router.Topology) {
		t.Pools[0].Nodes[0].Replicas, t.Pools[0].Nodes[0].InSync = []string{replica.Addr}, []string{replica.Addr}
	})
	_, err := r.mover.Start(t.Context(), Request{Pool: "cache", To: r.withSpare(), Options: router.MoveOptions{Flush: true}})
	testbed.ExpectTextOf(t, "a replica as a node", err, "is a replica")

	holding := r.during(Hold)
	r.start(r.withoutC(), router.MoveOptions{})
	holding(func() {
		replica.Do("REPLICAOF", "NO", "ONE")
		primary.Kill()
		r.edit(func(t *router.Topology) {
			t.Pools[0].Nodes[0] = router.Node{Name: "a", Addr: replica.Addr, Weight: 1, Replicas: []string{primary.Addr}}
			t.Pools[0].Epoch++
		})
	})
	if status := r.await(router.MoveSwitched); status.Restarts != 1 || r.pool().Nodes[0].Addr != replica.Addr || r.census() != rigKeys {
		t.Errorf("%d keys on %+v after %+v", r.census(), r.pool().Nodes, status)
	}
}
