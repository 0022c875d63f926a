package move

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// plant gives a server someone else's keys, and returns a check that it has them.
func (r *rig) plant(s *testbed.Server, names ...string) (expectKept func()) {
	c := s.Client()
	for _, name := range names {
		c.Set(name, "precious")
	}
	return func() {
		r.t.Helper()
		for _, name := range names {
			if c.Get(name) != "precious" {
				r.t.Fatalf("key %s of server %s was erased", name, s.Addr)
			}
		}
	}
}

// incoming returns a key that would move to the spare server.
func (r *rig) incoming() string {
	name, _, _ := r.moving(r.withSpare(), "theirs:")
	return name
}

func TestKeysThatArriveBetweenTheCheckAndTheCleanAreKept(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		tracking := r.during(Track)
		r.start(r.withSpare(), router.MoveOptions{Flush: true})
		var expectKept func()
		tracking(func() { expectKept = r.plant(r.servers[3], r.incoming()) })
		status := r.await(router.MoveFailed)
		testbed.ExpectTextOf(t, "error", status.Error, r.servers[3].Addr, r.incoming(), "--flush")
		expectKept()
	})
}

func TestAReplacedNewServerIsNeitherCleanedNorSwept(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		holding := r.during(Hold)
		r.start(r.withSpare(), router.MoveOptions{})
		var expectKept func()
		holding(func() {
			r.servers[3].Restart()
			expectKept = r.plant(r.servers[3], r.incoming())
		})
		r.await(router.MoveFailed)
		if expectKept(); r.census() != rigKeys {
			t.Errorf("%d keys are left", r.census())
		}
	})
}

func TestANewLeaderErasesOnlyWhatItCanShowToBeCopies(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(*rig) (expectKept func()){
		"someone writes to the new server": func(r *rig) func() { return r.plant(r.servers[3], testbed.KeyNames("theirs:", 40)...) },
		"an older leader began the move with --flush": func(r *rig) func() {
			r.edit(func(t *router.Topology) { t.Pools[0].LastMove.Processes, t.Pools[0].LastMove.Options.Flush = nil, true })
			return r.plant(r.servers[3], r.incoming())
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, router.Redis)
			r.fill()
			r.start(r.withSpare(), router.MoveOptions{Rate: 20})
			testbed.Eventually(t, "a copy", func() bool { s, _ := r.mover.Status("cache"); return s.Cost.Moved > 0 })
			r.resign()
			expectKept := meanwhile(r)
			r.lead()
			testbed.ExpectTextOf(t, "warnings", r.await(router.MoveFailed).Warnings, "unused keys may remain")
			expectKept()
		})
	}
}

func TestAServerReplacedAfterTheSwitchIsNotSwept(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		switching := r.during(Switch)
		r.start(r.withoutC(), router.MoveOptions{})
		var expectKept func()
		switching(func() {
			r.servers[2].Restart()
			expectKept = r.plant(r.servers[2], testbed.KeyNames("theirs:", 40)...)
		})
		testbed.ExpectTextOf(t, "warnings", r.await(router.MoveSwitched).Warnings, r.servers[2].Addr, "left alone")
		expectKept()
	})
}

func TestALeavingServerIsSweptOfEverythingAndLoggedOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill()
		leaver := r.servers[2]
		r.plant(leaver, router.ReservedPrefix+"stamp", router.ReservedPrefix+"owner.cache", router.ReservedPrefix+"fill:0:ab")
		r.start(r.withoutC(), router.MoveOptions{})
		moved := r.await(router.MoveSwitched).Cost.Moved
		left, err := erase.Survey(t.Context(), r.pool(), leaver.Addr)
		testbed.Must(t, err)
		if len(left.Keys) > 0 || slices.ContainsFunc(left.Reserved[0], func(key string) bool { return key != keyspace.IdentityKey }) {
			t.Errorf("left %+v", left)
		}
		log := r.logged()
		if strings.Count(log, "erased keys") != 1 {
			t.Errorf("want one erasure in:\n%s", log)
		}
		testbed.ExpectTextOf(t, "the log", log, fmt.Sprintf("addr=%s keys=%d", leaver.Addr, moved), "reason=")
	})
}

// replicateOnRecord gives a node a replica, and records the process of its primary.
func (r *rig) replicateOnRecord(node int) (accept func()) {
	primary := r.servers[node]
	r.edit(func(t *router.Topology) { t.Pools[0].Nodes[node].Replicas = []string{testbed.FreeAddr(r.t)} })
	accept = func() {
		runID := primary.Stat("run_id")
		r.edit(func(t *router.Topology) {
			testbed.Must(r.t, t.ChangePrimaries("cache", func(p *router.Primaries) { p.RunIDs[primary.Addr] = runID }))
		})
	}
	accept()
	return accept
}

func TestARestartedPrimaryTakesNoPartUntilItIsAccepted(t *testing.T) {
	r := newRig(t, router.Redis)
	accept := r.replicateOnRecord(0)
	holding := r.during(Hold)
	r.start(r.withSpare(), router.MoveOptions{})
	holding(r.servers[0].Restart)
	testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, r.servers[0].Addr, "has restarted")
	_, err := r.mover.Start(t.Context(), Request{Pool: "cache", To: r.withoutC()})
	testbed.ExpectTextOf(t, "a move to it", err, r.servers[0].Addr, "has restarted")

	accept()
	switching := r.during(Switch)
	r.start(r.withSpare(), router.MoveOptions{})
	var expectKept func()
	switching(func() {
		r.servers[0].Restart()
		expectKept = r.plant(r.servers[0], testbed.KeyNames("theirs:", 40)...)
	})
	testbed.ExpectTextOf(t, "warnings", r.await(router.MoveSwitched).Warnings, "has restarted")
	expectKept()
}

func TestTheRecordOfALeaverDoesNotOutlastIt(t *testing.T) {
	r := newRig(t, router.Redis)
	r.replicateOnRecord(2)
	r.start(r.withoutC(), router.MoveOptions{})
	r.await(router.MoveSwitched)
	if recorded := new(r.Topology()).Primaries("cache"); !recorded.Accepts(r.servers[2].Addr, "a later server") {
		t.Errorf("on record: %+v", recorded)
	}
}
