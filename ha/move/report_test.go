package move

import (
	"fmt"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

func expectUnknown(t *testing.T, s Status, parts ...string) {
	t.Helper()
	if _, unknown := router.SumLosses(s.Cost.Losses); !unknown {
		t.Errorf("the loss is said to be known: %+v", s.Cost)
	}
	testbed.ExpectTextOf(t, "losses", s.Cost.Losses, parts...)
}

func TestAColdMoveFromADeadServerLosesAnUnknownNumber(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		r.servers[2].Kill()
		r.start(r.withoutC(), router.MoveOptions{Cold: true})
		s := r.await(router.MoveSwitched)
		if expectUnknown(t, s, "Its keys were lost; their number is unknown"); len(s.Cost.Losses) != 1 {
			t.Errorf("one server's loss is told as %v", s.Cost.Losses)
		}
	})
}

func TestAColdCountIsUnknownUntilOneLeaderHasMadeAllOfIt(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	switching := r.during(Switch)
	r.start(r.withoutC(), router.MoveOptions{Cold: true})
	var halfway router.Topology
	switching(func() {
		s, _ := r.mover.Status("cache")
		expectUnknown(t, s, "are being counted")
		halfway = r.Topology()
	})
	r.await(router.MoveSwitched)
	r.resign()
	r.edit(func(t *router.Topology) { *t = halfway })
	r.lead()
	expectUnknown(t, r.await(router.MoveSwitched), "the leader changed")
}

func TestAGiverThatRestartsIsReported(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		catchingUp := r.during(CatchUp)
		r.start(r.withSpare(), router.MoveOptions{})
		catchingUp(r.servers[0].Restart)
		expectUnknown(t, r.await(router.MoveSwitched), r.servers[0].Addr+" restarted")
	})
}

func TestANewServerThatRestartsLosesOnlyCopies(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	catchingUp := r.during(CatchUp)
	r.start(r.withSpare(), router.MoveOptions{})
	catchingUp(r.servers[3].Restart)
	if s := r.await(router.MoveSwitched); len(s.Cost.Losses) > 0 || r.census() != rigKeys {
		t.Errorf("%d keys are left after %+v", r.census(), s)
	}
}

func TestAFailedMoveReportsItsDeadGiver(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	catchingUp := r.during(CatchUp)
	r.start(r.withSpare(), router.MoveOptions{})
	catchingUp(r.servers[0].Kill)
	expectUnknown(t, r.await(router.MoveFailed), r.servers[0].Addr+" did not answer")
}

func TestEvictionsAreCountedAcrossAChangeOfLeader(t *testing.T) {
	r := newRig(t, router.Redis, "--maxmemory-policy", "allkeys-lru")
	r.stock("bulky:", 3000, bulkySize)
	giver := r.servers[0]
	r.start(r.withSpare(), router.MoveOptions{Rate: 100})
	testbed.Eventually(t, "a copy", func() bool { s, _ := r.mover.Status("cache"); return s.Cost.Moved > 0 })
	r.resign()
	giver.Do("CONFIG", "SET", "maxmemory", fmt.Sprint(giver.StatInt("used_memory")-1<<20))
	testbed.Eventually(t, "evictions", func() bool { return giver.StatInt("evicted_keys") > 100 })
	r.edit(func(t *router.Topology) { t.Pools[0].LastMove.Options.Rate = 0 })
	r.lead()
	s, topology := r.await(router.MoveSwitched), r.Topology()
	if evicted := giver.StatInt("evicted_keys"); s.Cost.Lost != evicted || len(topology.Losses()) > 0 {
		t.Errorf("%d keys were evicted, and the report is %+v, with the notices %v", evicted, s.Cost, topology.Losses())
	}
}

func TestThePauseCountsAProxyThatJoinsAndHoldsItsWrites(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	catchingUp := r.during(CatchUp)
	r.start(r.withSpare(), router.MoveOptions{})
	const held = 500 * time.Millisecond
	catchingUp(func() {
		r.edit(func(*router.Topology) { r.joined = []string{"p2/boot"} })
		began := time.Now()
		testbed.Eventually(t, "the mover to have been kept from noticing", func() bool { return time.Since(began) > held })
	})
	if s := r.await(router.MoveSwitched); s.Restarts != 1 || s.Cost.LongestPause < held {
		t.Errorf("the report is %+v", s)
	}
}

func TestResetStatisticsAreNoZero(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		giver := r.servers[0]
		if giver.Protocol == router.Redis {
			giver.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
			giver.Do("CONFIG", "SET", "maxmemory", "64mb")
		}
		catchingUp := r.during(CatchUp)
		r.start(r.withSpare(), router.MoveOptions{})
		catchingUp(func() {
			if giver.Protocol == router.Redis {
				giver.Do("CONFIG", "RESETSTAT")
			} else {
				giver.Dial().Exchange("stats reset\r\n", "RESET\r\n")
			}
		})
		expectUnknown(t, r.await(router.MoveSwitched), giver.Addr+" had its statistics reset")
	})
}

func TestWhatAFailoverLostDuringAMoveIsInItsReport(t *testing.T) {
	r := newRig(t, router.Redis)
	switching := r.during(Switch)
	r.start(r.withSpare(), router.MoveOptions{})
	switching(func() {
		r.edit(func(topology *router.Topology) {
			losses := map[string]router.Loss{"a": {At: time.Now()}, "b": {At: time.Now().Add(-time.Minute)}}
			testbed.Must(t, topology.SetRecord(router.FailoverRecord("cache"), map[string]any{"losses": losses}))
		})
	})
	s := r.await(router.MoveSwitched)
	if expectUnknown(t, s, "node a lost keys"); len(s.Cost.Losses) != 1 {
		t.Errorf("an earlier loss is counted: %v", s.Cost.Losses)
	}
}

func TestAColdPlanCountsTheKeysOfStandIns(t *testing.T) {
	r := newRig(t, router.Redis)
	r.edit(func(t *router.Topology) { t.Pools[0].Nodes[2].Ejected = true })
	r.servers[2].Kill()
	table, err := router.Compile(r.Topology(), router.Options{})
	testbed.Must(t, err)
	for _, name := range testbed.KeyNames("key:", 200) {
		r.servers[table.Pools[0].Owner([]byte(name))].Do("SET", name, "v")
	}
	plan, err := r.mover.Plan(t.Context(), Request{Pool: "cache", To: r.withoutC(), Options: router.MoveOptions{Cold: true}})
	testbed.Must(t, err)
	r.start(r.withoutC(), router.MoveOptions{Cold: true})
	if s := r.await(router.MoveSwitched); plan.Moving == 0 || plan.Moving != s.Cost.Lost {
		t.Errorf("foresaw %d, and lost %d", plan.Moving, s.Cost.Lost)
	}
}

func TestAServerThatIsFlushedDirectlyRestartsTheMove(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		catchingUp := r.during(CatchUp)
		r.start(r.withSpare(), router.MoveOptions{})
		catchingUp(func() {
			if spare := r.servers[3]; spare.Protocol == router.Redis {
				spare.Do("FLUSHALL")
			} else {
				spare.Dial().Exchange("flush_all\r\n", "OK\r\n")
			}
			name, _, _ := r.moving(r.withSpare(), "key:")
			r.note(name) // so that the server is not empty for the next attempt
		})
		if s := r.await(router.MoveSwitched); s.Restarts != 1 || r.census() != rigKeys {
			t.Errorf("%d keys are left after %+v", r.census(), s)
		}
	})
}

func TestAStaleItemThatCannotMoveIsCounted(t *testing.T) {
	testbed.NeedCopies(t, router.Memcached)
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		r := startRig(t, router.Memcached)
		r.servers[3] = guise.Start(t)
		name, giver, _ := r.moving(r.withSpare(), "stale:")
		giver.Dial().Exchange("ms "+name+" 1\r\nx\r\nmd "+name+" I\r\n", "HD\r\nHD\r\n")
		r.start(r.withSpare(), router.MoveOptions{})
		cost, left := r.await(router.MoveSwitched).Cost, guise.Release(t) < protocol.SinceMetaGet
		if left && (cost.Lost != 1 || cost.Losses[0].Cause != router.LostStale) || !left && cost.Moved != 1 {
			t.Errorf("the cost is %+v", cost)
		}
	})
}
