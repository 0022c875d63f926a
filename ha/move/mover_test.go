package move

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/ring"
	"ringproxy/router"
)

func TestMovesKeepEveryKeyAndMatchTheirPlans(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		testbed.NeedCopies(t, r.pool().Protocol)
		r.fill()
		for i, change := range []func(*router.Placement){
			func(p *router.Placement) { *p = r.withSpare() },
			func(p *router.Placement) { p.Distribution, p.VNodes = ring.Modulo, 0 },
			func(p *router.Placement) { p.Nodes = p.Nodes[1:] },
			func(p *router.Placement) { p.Nodes[0].Addr = r.servers[0].Addr },
		} {
			to := r.pool().Placement
			change(&to)
			plan, err := r.mover.Plan(t.Context(), Request{Pool: "cache", To: to})
			testbed.Must(t, err)
			r.start(to, router.MoveOptions{})
			status := r.await(router.MoveSwitched)
			if plan.Keys != rigKeys || plan.Moving == 0 || status.Cost.Moved != plan.Moving || status.Cost.Lost != 0 || status.Restarts != 0 {
				t.Errorf("move %d:\nplanned %+v\n    got %+v", i, plan, status)
			}
			if hits := r.census(); hits != rigKeys || (len(status.Warnings) == 2) != (i == 0) {
				t.Errorf("move %d kept %d of %d keys, and warns %q", i, hits, rigKeys, status.Warnings)
			}
		}
		if left := r.servers[1]; left.Client().Get(router.MarkerKey("ours", "cache")) != "" {
			t.Error("a server that left the pool still has its marker")
		}
	})
}

func TestColdMoveCountsWhatItLosesAndRevivesNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		name, _, receiver := r.moving(r.withoutC(), "key:")
		receiver.Client().Set(name, "from long ago")
		r.startAgreed(r.withoutC(), router.MoveOptions{Cold: true}, r.strays(r.withoutC()))
		cost := r.await(router.MoveSwitched).Cost
		if hits := r.census(); cost.Moved != 0 || cost.Lost == 0 || hits+cost.Lost != rigKeys {
			t.Errorf("%d hits after %+v", hits, cost)
		}
	})
}

func TestDeadServersNeedCold(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		r.servers[0].Kill()
		r.servers[2].Kill()
		before := r.census()
		to := r.pool().Placement
		to.Nodes[0].Addr = r.servers[3].Addr
		_, err := r.mover.Start(t.Context(), Request{Pool: "cache", To: to})
		testbed.ExpectTextOf(t, "a warm replacement", err, r.servers[0].Addr, "--cold")

		r.start(to, router.MoveOptions{Cold: true}) // the other dead server does not matter
		testbed.ExpectTextOf(t, "warnings", r.await(router.MoveSwitched).Warnings, r.servers[0].Addr)
		r.start(r.withoutC(), router.MoveOptions{Cold: true})
		if r.await(router.MoveSwitched); r.census() != before {
			t.Errorf("%d keys are left of the %d on live servers", r.census(), before)
		}
	})
}

func TestRemovingAnEjectedNodeSweepsItsStandIns(t *testing.T) {
	r := newRig(t, router.Redis)
	r.servers[2].Kill()
	r.edit(func(t *router.Topology) { t.Pools[0].Nodes[2].Ejected = true })
	table, err := router.Compile(r.Topology(), router.Options{})
	testbed.Must(t, err)
	for i := range 100 {
		name := fmt.Sprint("key:", i)
		r.servers[table.Pools[0].Owner([]byte(name))].Do("SET", name, name)
	}
	_, err = r.mover.Start(t.Context(), Request{Pool: "cache", To: r.withSpare(), Options: router.MoveOptions{Cold: true}})
	testbed.ExpectTextOf(t, "a move that keeps it", err, `"c" is ejected`)
	r.start(r.withoutC(), router.MoveOptions{Cold: true})
	if lost := r.await(router.MoveSwitched).Cost.Lost; lost == 0 || r.census()+lost != 100 {
		t.Errorf("lost %d, kept %d", lost, r.census())
	}
}

func TestRefusals(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		testbed.NeedCopies(t, r.pool().Protocol)
		spare := r.servers[3]
		refused := func(what string, to router.Placement, options router.MoveOptions, parts ...string) {
			t.Helper()
			before := r.Topology().Version
			_, err := r.mover.Start(t.Context(), Request{Pool: "cache", To: to, Options: options})
			if testbed.ExpectTextOf(t, what, err, parts...); !errors.Is(err, ErrRefused) || r.Topology().Version != before {
				t.Errorf("%s: %v is not a plain refusal", what, err)
			}
		}
		at := func(addr string) router.Placement {
			to := r.withSpare()
			to.Nodes[3].Addr = addr
			return to
		}
		flush := router.MoveOptions{Flush: true}
		refused("address in use", at(r.servers[0].Addr), flush, "same address")
		refused("second address", at(testbed.StartRelay(t, r.servers[0].Addr).Addr), flush, "same server")
		refused("nobody there", at(testbed.FreeAddr(t)), flush, "unavailable")
		refused("no nodes", router.Placement{}, flush, "invalid")
		refused("random", router.Placement{Nodes: r.pool().Nodes, Distribution: ring.Random}, flush, "random")
		refused("negative pause", r.withSpare(), router.MoveOptions{MaxPause: -1}, "--max-pause")
		spare.Client().Set("key:1", "someone's")
		refused("not empty", r.withSpare(), router.MoveOptions{}, "not empty", "--flush")
		spare.Client().Set(router.MarkerKey("theirs", "cache"), "v1 9")
		refused("marked", r.withSpare(), flush, "theirs", "--take-over")
		r.edit(func(t *router.Topology) {
			t.Pools = append(t.Pools, router.Pool{Name: "other", Placement: t.Pools[0].Placement})
		})
		refused("shared database", r.withSpare(), flush, `"other" share`)
		r.edit(func(t *router.Topology) { t.Pools = t.Pools[:1] })
		if _, err := r.mover.Start(t.Context(), Request{Pool: "cache", To: r.withSpare(), Version: 1}); !errors.Is(err, ErrStale) {
			t.Errorf("an old version: %v", err)
		}

		refused("not emptied beforehand", r.withSpare(), router.MoveOptions{Flush: true, TakeOver: true}, "not empty")

		spare.Restart()
		spare.Client().Set(router.MarkerKey("theirs", "cache"), "v1 9")
		r.start(r.withSpare(), router.MoveOptions{Flush: true, TakeOver: true})
		if r.await(router.MoveSwitched).Options.Flush {
			t.Error("the record would have an older leader erase the new server")
		}
		if spare.Client().Get(router.MarkerKey("theirs", "cache")) != "" {
			t.Error("the other cluster's marker is still there")
		}
	})
}

func TestForeignMarkerOnAPoolsOwnServerSavesItsKeys(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		name, _, receiver := r.moving(r.withoutC(), "theirs:")
		c := receiver.Client()
		c.Set(name, "precious")
		c.Set(router.MarkerKey("theirs", "cache"), "v1 9")
		r.start(r.withoutC(), router.MoveOptions{})
		testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, "--take-over")
		if c.Get(name) != "precious" {
			t.Error("another cluster's key was deleted")
		}
	})
}

func TestAbortDuringHoldLeavesNoTrace(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		holding := r.during(Hold)
		r.start(r.withSpare(), router.MoveOptions{})
		holding(func() {
			if _, err := r.mover.Start(t.Context(), Request{Pool: "cache", To: r.withoutC()}); !errors.Is(err, ErrBusy) {
				t.Errorf("a second move: %v", err)
			}
			testbed.Must(t, r.mover.Abort(t.Context(), "cache"))
		})
		if r.await(router.MoveAborted); r.census() != rigKeys || len(r.pool().Nodes) != 3 {
			t.Errorf("%d keys in %+v", r.census(), r.pool())
		}
		if err := r.mover.Abort(t.Context(), "cache"); !errors.Is(err, ErrNoMove) {
			t.Errorf("a second abort: %v", err)
		}
	})
}

func TestRestartedReceiverIsFilledAgain(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		holding := r.during(Hold)
		r.start(r.withSpare(), router.MoveOptions{})
		holding(r.servers[3].Restart)
		if status := r.await(router.MoveSwitched); status.Restarts != 1 || r.census() != rigKeys {
			t.Errorf("%d keys after %+v", r.census(), status)
		}
	})
}

func TestNewLeaderRestartsARateLimitedMove(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	r.start(r.withSpare(), router.MoveOptions{Rate: 200})
	testbed.Eventually(t, "progress", func() bool {
		s, _ := r.mover.Status("cache")
		return s.Step == Copy && s.Cost.Moved > 0 && s.Rate > 0 && s.Total >= rigKeys
	})
	r.resign()
	if _, err := r.mover.Status("cache"); !errors.Is(err, ErrNotLeader) {
		t.Errorf("Status without the leadership: %v", err)
	}
	r.lead()
	status := r.await(router.MoveSwitched)
	if least := time.Duration(status.Cost.Moved-21) * time.Second / 200; status.Restarts != 1 || status.Elapsed < least || r.census() != rigKeys {
		t.Errorf("%d keys after %+v", r.census(), status)
	}
}

func TestEvictedMarkerIsRestored(t *testing.T) {
	r := newRig(t, router.Redis)
	name, giver, receiver := r.moving(r.withSpare(), "k")
	holding := r.during(Hold)
	r.start(r.withSpare(), router.MoveOptions{})
	holding(func() {
		receiver.Dial().Exchange(testbed.RESP("DEL", router.MarkerKey("ours", "cache")), ":1\r\n")
		giver.Do("SET", name, "late")
	})
	if status := r.await(router.MoveSwitched); status.Restarts != 0 || receiver.Do("GET", name) != testbed.Bulk("late") {
		t.Errorf("%q after %+v", receiver.Do("GET", name), status)
	}
}

func TestItemTooLargeForItsReceiver(t *testing.T) {
	r := newRig(t, router.Memcached, "-I", "2m")
	r.servers[3] = testbed.StartMemcached(t)
	name, giver, _ := r.moving(r.withSpare(), "huge")
	giver.Client().Set(name, strings.Repeat("x", 1500_000))
	r.start(r.withSpare(), router.MoveOptions{AllowEviction: true}) // so that nothing is measured beforehand
	testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, name, "--drop-big-keys")
	r.start(r.withSpare(), router.MoveOptions{DropBigKeys: true})
	if cost := r.await(router.MoveSwitched).Cost; cost.Lost != 1 || fmt.Sprint(cost.Dropped) != fmt.Sprintf("[%q]", name) {
		t.Errorf("cost %+v", cost)
	}
}
