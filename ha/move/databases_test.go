package move

import (
	"fmt"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// fillFifth gives database 5 of a server 100 keys, whichever node owns them.
func fillFifth(s *testbed.Server) {
	s.Do("EVAL", "redis.call('SELECT', 5) for i = 1, 100 do redis.call('SET', 'theirs:' .. i, 1) end", "0")
}

func (r *rig) expectFifth(want ...int64) {
	r.t.Helper()
	for i, keys := range want {
		c := r.servers[i].Dial()
		c.Do("SELECT", "5")
		c.Exchange(testbed.RESP("DBSIZE"), fmt.Sprintf(":%d\r\n", keys))
	}
}

func TestKeysInAnotherDatabaseStopAMoveUntilThePoolSaysWhoseTheyAre(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill()
	fillFifth(r.servers[0])
	asks := []string{r.servers[0].Addr + " has 100 keys (database 5: 100)", "`databases: [0, 5]`", "`databases: [0]`"}
	_, err := r.mover.Plan(t.Context(), Request{Pool: "cache", To: r.withSpare()})
	testbed.ExpectTextOf(t, "a dry run", err, asks...)
	_, err = r.mover.Start(t.Context(), Request{Pool: "cache", To: r.withSpare()})
	testbed.ExpectTextOf(t, "a small move", err, asks...)
	r.mover.quickKeys = 0
	for _, cold := range []bool{false, true} {
		r.start(r.withSpare(), router.MoveOptions{Cold: cold})
		testbed.ExpectTextOf(t, "a large move", r.await(router.MoveFailed).Error, asks...)
	}

	r.edit(func(t *router.Topology) { t.Pools[0].Databases = []int{0} })
	fillFifth(r.servers[3])
	r.start(r.withSpare(), router.MoveOptions{})
	r.await(router.MoveSwitched)
	to := r.pool().Placement
	to.Nodes = to.Nodes[1:]
	r.start(to, router.MoveOptions{})
	r.await(router.MoveSwitched)
	if r.expectFifth(100, 0, 0, 100); r.census() != rigKeys {
		t.Errorf("%d keys are left", r.census())
	}
}

func TestKeysThatAppearInAnotherDatabaseAreNeverTaken(t *testing.T) {
	t.Parallel()
	for step, outcome := range map[Step]router.MoveOutcome{CatchUp: router.MoveFailed, Switch: router.MoveSwitched} {
		t.Run(string(step), func(t *testing.T) {
			r := newRig(t, router.Redis)
			r.fill()
			at := r.during(step)
			r.start(r.withoutC(), router.MoveOptions{})
			at(func() { fillFifth(r.servers[2]) })
			r.await(outcome)
			r.expectFifth(0, 0, 100)
		})
	}
}

func TestANewServerMustHaveEveryDatabaseOfThePool(t *testing.T) {
	r := newRig(t, router.Redis)
	r.servers[3] = testbed.StartRedis(t, "--databases", "2")
	r.edit(func(t *router.Topology) { t.Pools[0].Databases = []int{0, 5} })
	_, err := r.mover.Start(t.Context(), Request{Pool: "cache", To: r.withSpare()})
	testbed.ExpectTextOf(t, "the refusal", err, "SELECT 5", "more `databases`")
}
