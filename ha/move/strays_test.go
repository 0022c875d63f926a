package move

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/erase"
	"ringproxy/router"
)

// strays returns those that a dry run shows.
func (r *rig) strays(to router.Placement) []router.Strays {
	r.t.Helper()
	plan, err := r.mover.Plan(r.t.Context(), Request{Pool: "cache", To: to, Options: router.MoveOptions{Cold: true}})
	testbed.Must(r.t, err)
	return plan.Strays
}

func (r *rig) startAgreed(to router.Placement, options router.MoveOptions, shown []router.Strays) {
	r.t.Helper()
	options.MaxPause = testbed.Patience
	options.Strays = cmp.Or(options.Strays, router.DeleteStrays)
	request := Request{Pool: "cache", To: to, Options: options}
	for _, strays := range shown {
		request.Strays = append(request.Strays, strays.Consent)
	}
	_, err := r.mover.Start(r.t.Context(), request)
	testbed.Must(r.t, err)
}

// cross swaps the servers of nodes a and b, as a wrong first file would, and
// returns the right placement.
func (r *rig) cross() router.Placement {
	right := r.pool().Placement
	r.edit(func(t *router.Topology) {
		nodes := t.Pools[0].Nodes
		nodes[0].Addr, nodes[1].Addr = nodes[1].Addr, nodes[0].Addr
	})
	return right
}

func (r *rig) keysOn(s *testbed.Server) router.KeyCounts {
	r.t.Helper()
	found, err := erase.Survey(r.t.Context(), r.pool(), s.Addr)
	testbed.Must(r.t, err)
	return found.Keys
}

// expectWhole gives the pool a placement, under which it must have every key.
func (r *rig) expectWhole(p router.Placement) {
	r.t.Helper()
	r.edit(func(t *router.Topology) { t.Pools[0].Placement = p })
	if hits := r.census(); hits != rigKeys {
		r.t.Errorf("%d of %d keys are left", hits, rigKeys)
	}
}

func TestStraysStopAMoveAndOutliveIt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		a, b := r.keysOn(r.servers[0]), r.keysOn(r.servers[1])
		right := r.cross()
		for _, cold := range []bool{false, true} {
			r.start(right, router.MoveOptions{Cold: cold})
			testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, `such as "key:`, "--strays delete", "--strays rehome",
				fmt.Sprint(r.servers[0].Addr, " has strays: ", a), fmt.Sprint(r.servers[1].Addr, " has strays: ", b))
		}
		r.expectWhole(right)
	})
}

func TestAnAbortBeforeTheCleanSweepsNoStray(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	right := r.cross()
	tracking := r.during(Track)
	r.startAgreed(right, router.MoveOptions{}, r.strays(right))
	tracking(func() { testbed.Must(t, r.mover.Abort(t.Context(), "cache")) })
	r.await(router.MoveAborted)
	r.expectWhole(right)
}

func TestAgreedStraysAreDeletedCountedAndLogged(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		testbed.NeedCopies(t, r.pool().Protocol)
		r.fill()
		a, b := r.keysOn(r.servers[0]), r.keysOn(r.servers[1])
		right := r.cross()
		shown := r.strays(right)
		r.startAgreed(right, router.MoveOptions{}, shown[:1])
		testbed.ExpectTextOf(t, "agreement for one server", r.await(router.MoveFailed).Error, "nobody has agreed")

		r.startAgreed(right, router.MoveOptions{}, shown)
		if deleted := r.await(router.MoveSwitched).StraysDeleted; deleted != a.Total()+b.Total() || r.census() != rigKeys-deleted {
			t.Errorf("deleted %d of %v and %v, and kept %d", deleted, a, b, r.census())
		}
		testbed.ExpectTextOf(t, "the log", r.logged(), fmt.Sprintf("addr=%s keys=%d", r.servers[0].Addr, a.Total()), "an operator agreed to erase "+a.String())
	})
}

func TestConsentLapsesWhenStraysMultiply(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	right := r.cross()
	shown := r.strays(right)
	expectKept := r.plant(r.servers[0], testbed.KeyNames("later:", 60)...)
	r.startAgreed(right, router.MoveOptions{}, shown)
	testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, "no longer what was agreed to")
	expectKept()
	r.expectWhole(right)
}

func TestStraysOnAGiverStopAMoveUnlessKept(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		aside := slices.DeleteFunc(testbed.KeyNames("jobs:", 60), func(name string) bool { return r.owner(r.pool().Placement, name) == r.servers[0] })
		expectKept := r.plant(r.servers[0], aside...)
		r.start(r.withSpare(), router.MoveOptions{})
		testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, fmt.Sprint(r.servers[0].Addr, " has strays: ", len(aside), " keys"))
		r.start(r.withSpare(), router.MoveOptions{Strays: router.KeepStrays})
		testbed.ExpectTextOf(t, "warnings", r.await(router.MoveSwitched).Warnings, fmt.Sprint("strays stay where they are, even if the keys that they belong with move: ", len(aside)))
		expectKept()
	})
}

func TestAStrayInTheWayCannotBeKept(t *testing.T) {
	r := newRig(t, router.Redis)
	name, _, receiver := r.moving(r.withoutC(), "old:")
	expectKept := r.plant(receiver, name)
	r.start(r.withoutC(), router.MoveOptions{Strays: router.KeepStrays})
	testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, name, "cannot be kept")
	expectKept()
}

func TestRehomingKeepsEveryStrayButOverwritesNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		testbed.NeedCopies(t, r.pool().Protocol)
		r.fill()
		misplaced := r.keysOn(r.servers[0]).Total() + r.keysOn(r.servers[1]).Total()
		right := r.cross()
		newer, owner, holder := r.moving(right, "key:")
		holder.Client().Set(newer, "older")
		owner.Client().Set(newer, newer)

		// An abort finds the keys at their owners, where its sweep leaves them.
		holding := r.during(Hold)
		r.startAgreed(right, router.MoveOptions{Strays: router.RehomeStrays}, r.strays(right))
		holding(func() { testbed.Must(t, r.mover.Abort(t.Context(), "cache")) })
		if s := r.await(router.MoveAborted); s.StraysRehomed != misplaced-1 || s.StraysDeleted != 1 || r.census() != rigKeys {
			t.Errorf("%d keys are left of %d, %d of them misplaced, after %+v", r.census(), rigKeys, misplaced, s)
		}
	})
}

func TestAMovesOwnCopiesNeedNoConsent(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		r.start(r.withoutC(), router.MoveOptions{Rate: 100})
		testbed.Eventually(t, "a copy", func() bool { s, _ := r.mover.Status("cache"); return s.Cost.Moved > 0 })
		r.resign()
		r.edit(func(t *router.Topology) { t.Pools[0].LastMove.Options.Rate = 0 })
		r.lead()
		if status := r.await(router.MoveSwitched); status.Restarts != 1 || status.StraysDeleted != 0 || r.census() != rigKeys {
			t.Errorf("%d keys after %+v", r.census(), status)
		}
	})
}

// failSweep has a server refuse to list its keys, until the result is called.
func failSweep(s *testbed.Server) (mend func()) {
	s.Do("ACL", "SETUSER", "default", "-scan")
	return func() { s.Do("ACL", "SETUSER", "default", "+scan") }
}

func TestAFailedSweepIsMadeUpForByALaterMove(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	before := r.pool().Placement
	switching := r.during(Switch)
	r.start(r.withSpare(), router.MoveOptions{})
	var mend func()
	switching(func() { mend = failSweep(r.servers[0]) })
	testbed.ExpectTextOf(t, "warnings", r.await(router.MoveSwitched).Warnings, router.UnsweptWarning)
	mend()

	// The record outlasts a move in which the server has no part.
	r.servers = append(r.servers, testbed.StartRedis(t))
	elsewhere := r.pool().Placement
	elsewhere.Nodes[3].Addr = r.servers[4].Addr
	r.start(elsewhere, router.MoveOptions{})
	r.await(router.MoveSwitched)

	r.start(before, router.MoveOptions{})
	if r.await(router.MoveSwitched); r.census() != rigKeys || len(r.pool().LastMove.Unswept) > 0 {
		t.Errorf("%d keys after %+v", r.census(), r.pool().LastMove)
	}
}

func TestTheCopiesOfAnUnsweptAbortNeedNoConsent(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	holding := r.during(Hold)
	r.start(r.withoutC(), router.MoveOptions{})
	var mend func()
	holding(func() {
		mend = failSweep(r.servers[0])
		testbed.Must(t, r.mover.Abort(t.Context(), "cache"))
	})
	testbed.ExpectTextOf(t, "warnings", r.await(router.MoveAborted).Warnings, router.UnsweptWarning)
	mend()
	r.start(r.withoutC(), router.MoveOptions{})
	if r.await(router.MoveSwitched); r.census() != rigKeys {
		t.Errorf("%d keys are left", r.census())
	}
}

func TestAnEjectionExplainsCopiesOnlyWhereStandInsWrote(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	name, _, receiver := r.moving(r.withoutC(), "key:")
	r.plant(receiver, name)
	r.edit(func(topology *router.Topology) {
		testbed.Must(t, topology.SetRecord(router.FailoverRecord("cache"), router.StandIns{Returned: []string{"c"}}))
	})
	r.edit(func(t *router.Topology) { t.Pools[0].Databases = []int{0, 3} })
	third := receiver.Dial()
	third.Do("SELECT", "3")
	third.Do("SET", name, "precious")
	r.start(r.withoutC(), router.MoveOptions{})
	testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, "1 key (database 3: 1)")
	third.Exchange(testbed.RESP("DEL", name), ":1\r\n")
	r.start(r.withoutC(), router.MoveOptions{})
	if r.await(router.MoveSwitched); r.census() != rigKeys {
		t.Errorf("%d keys are left", r.census())
	}
}

func TestAnotherClustersDatabaseIsLeftAlone(t *testing.T) {
	t.Parallel()
	for name, sign := range map[string][2]string{
		"owner record": {router.OwnerKey, `{"cluster":"theirs"}`},
		"marker":       {router.MarkerKey("theirs", "cache"), "v1 9"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, router.Redis)
			r.fill()
			for _, s := range r.servers[:3] {
				s.Do("EVAL", "redis.call('SELECT', 1) for i = 1, 100 do redis.call('SET', 'theirs:' .. i, 1) end", "0")
			}
			r.servers[1].Do("EVAL", "redis.call('SELECT', 1) redis.call('SET', ARGV[1], ARGV[2])", "0", sign[0], sign[1])
			plan, err := r.mover.Plan(t.Context(), Request{Pool: "cache", To: r.withoutC()})
			if err != nil || plan.Keys != rigKeys || len(plan.Strays) > 0 {
				t.Errorf("planned %+v, %v", plan, err)
			}
			r.start(r.withSpare(), router.MoveOptions{})
			testbed.ExpectTextOf(t, "warnings", r.await(router.MoveSwitched).Warnings, "database 1")
			for i, want := range []int64{100, 100, 100, 0} {
				if have := r.keysOn(r.servers[i])[1]; have != want {
					t.Errorf("server %d has %d keys in their database", i, have)
				}
			}
			if r.census() != rigKeys {
				t.Errorf("%d keys are left", r.census())
			}
		})
	}
}

func TestTheOldMarkerOfAPoolInAnotherDatabaseIsIgnored(t *testing.T) {
	r := newRig(t, router.Redis)
	r.edit(func(t *router.Topology) {
		t.Pools = append(t.Pools, router.Pool{Name: "other", Placement: t.Pools[0].Placement, Settings: router.Settings{Database: 1}})
	})
	r.plant(r.servers[0], router.MarkerKey("ours", "other"))
	r.start(r.withoutC(), router.MoveOptions{})
	r.await(router.MoveSwitched)
}

func TestARecordedSweepExplainsNothingOnAnotherProcess(t *testing.T) {
	r := newRig(t, router.Redis)
	before, drained := r.pool().Placement, r.pool().Placement
	drained.Nodes[2].Drained = true
	name, c, _ := r.moving(drained, "key:")
	c.Kill()
	r.start(drained, router.MoveOptions{Cold: true})
	r.await(router.MoveSwitched)
	c.Start()
	expectKept := r.plant(c, name)
	r.start(before, router.MoveOptions{})
	testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, c.Addr+" has strays: 1 key")
	expectKept()
}

func TestLookingForStraysShowsLeftoversAndErasesNoneUnasked(t *testing.T) {
	r := newRig(t, router.Redis)
	r.edit(func(topology *router.Topology) {
		topology.Pools = append(topology.Pools, router.Pool{Name: "other", Placement: router.Placement{Nodes: []router.Node{{Name: "x", Addr: "127.0.0.1:1"}}}})
	})
	r.fill()
	switching := r.during(Switch)
	r.start(r.withSpare(), router.MoveOptions{})
	var mend func()
	switching(func() { mend = failSweep(r.servers[0]) })
	r.await(router.MoveSwitched)
	mend()
	before := r.keysOn(r.servers[0]).Total()
	r.start(r.pool().Placement, router.MoveOptions{StraysOnly: true, Strays: router.RehomeStrays})
	testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, r.servers[0].Addr+" has strays")
	if now := r.keysOn(r.servers[0]).Total(); now != before {
		t.Errorf("%d of %d keys are left", now, before)
	}
}

func TestStraysThatAppearOnALeavingServerAreReported(t *testing.T) {
	r := newRig(t, router.Redis)
	name, _, _ := r.moving(r.withSpare(), "late:")
	for r.owner(r.pool().Placement, name) == r.servers[2] {
		name += "x"
	}
	catchingUp := r.during(CatchUp)
	r.start(r.withoutC(), router.MoveOptions{})
	catchingUp(func() { r.plant(r.servers[2], name) })
	testbed.ExpectTextOf(t, "warnings", r.await(router.MoveSwitched).Warnings, "has left the pool with strays, which were neither moved nor erased: 1 key")
}

func TestAFailedRehomingClaimsNoDeletion(t *testing.T) {
	r := newRig(t, router.Redis)
	name, owner, holder := r.moving(r.withoutC(), "old:")
	expectKept := r.plant(holder, name)
	shown := r.strays(r.withoutC())
	owner.Do("CONFIG", "SET", "maxmemory", "1")
	r.startAgreed(r.withoutC(), router.MoveOptions{Strays: router.RehomeStrays}, shown)
	if s := r.await(router.MoveFailed); s.StraysDeleted != 0 || s.StraysRehomed != 0 {
		t.Errorf("the report is %+v", s)
	}
	expectKept()
}

func TestAnInterruptedRehomingClaimsNoDeletionAndNoExactCount(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	right := r.cross()
	shown := r.strays(right)
	for _, s := range r.servers[:2] {
		s.Do("CLIENT", "PAUSE", "30000", "WRITE")
	}
	r.startAgreed(r.pool().Placement, router.MoveOptions{Strays: router.RehomeStrays, StraysOnly: true}, shown)
	testbed.Eventually(t, "the rehoming", func() bool { s, _ := r.mover.Status("cache"); return s.StraysUncounted })
	testbed.Must(t, r.mover.Abort(t.Context(), "cache"))
	for _, s := range r.servers[:2] {
		s.Do("CLIENT", "UNPAUSE")
	}
	if s := r.await(router.MoveAborted); s.StraysDeleted != 0 || !s.StraysUncounted {
		t.Errorf("the report is %+v", s)
	}
}
