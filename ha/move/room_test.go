package move

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// Two servers of 24 MiB each hold half of these, and one cannot hold all.
const (
	bulkyKeys = 8000
	bulkySize = 3900
)

// newFullRig returns a pool of nodes a and b with bulkyKeys. A policy of
// noeviction is -M on memcached, and any other its default.
func newFullRig(t *testing.T, protocol router.Protocol, policy string) *rig {
	testbed.NeedCopies(t, protocol)
	args := []string{"--maxmemory", "24mb", "--maxmemory-policy", policy}
	if protocol == router.Memcached && policy == "noeviction" {
		args = []string{"-m", "24", "-M"}
	} else if protocol == router.Memcached {
		args = []string{"-m", "24"}
	}
	r := newRig(t, protocol, args...)
	r.edit(func(t *router.Topology) { t.Pools[0].Nodes, t.Pools[0].VNodes = t.Pools[0].Nodes[:2], 1024 })
	r.stock("bulky:", bulkyKeys, bulkySize)
	return r
}

// stock gives the pool keys whose values have one size.
func (r *rig) stock(prefix string, keys, size int) {
	p := r.pool().Placement
	locator, err := router.NewLocator(p)
	testbed.Must(r.t, err)
	owned := make([][]string, len(p.Nodes))
	for _, name := range testbed.KeyNames(prefix, keys) {
		owner := locator.Owner([]byte(name))
		owned[owner] = append(owned[owner], name)
	}
	for i, node := range p.Nodes {
		r.stockServer(r.server(node.Addr), owned[i], size)
	}
}

func (r *rig) stockServer(s *testbed.Server, names []string, size int) {
	c, value := s.Client(), strings.Repeat("v", size)
	defer c.Close()
	// Batches are small, so that the server's buffer for them takes none of the room that a test counts on.
	for batch := range slices.Chunk(names, max(1, (128<<10)/size)) {
		c.SetAll(batch, func(string) string { return value })
	}
}

func (r *rig) onlyA() router.Placement {
	to := r.pool().Placement
	to.Nodes = to.Nodes[:1]
	return to
}

// poolKeys counts the keys on the pool's servers.
func (r *rig) poolKeys() (keys int64) {
	for _, node := range r.pool().Nodes {
		keys += r.keysOn(r.server(node.Addr)).Total()
	}
	return keys
}

func eachPolicy(t *testing.T, test func(t *testing.T, r *rig, evicts bool)) {
	t.Parallel()
	for _, c := range []struct {
		protocol router.Protocol
		policy   string
	}{{router.Redis, "allkeys-lru"}, {router.Redis, "noeviction"}, {router.Memcached, "lru"}, {router.Memcached, "noeviction"}} {
		t.Run(string(c.protocol)+" "+c.policy, func(t *testing.T) { test(t, newFullRig(t, c.protocol, c.policy), c.policy != "noeviction") })
	}
}

func TestAMoveThatDoesNotFitIsRefusedWithTheFigures(t *testing.T) {
	eachPolicy(t, func(t *testing.T, r *rig, evicts bool) {
		figures := []string{"do not fit", "server " + r.servers[0].Addr + " holds 1", "would be given 1", "its limit is 24.0 MiB", "--allow-eviction"}
		request := Request{Pool: "cache", To: r.onlyA(), Options: router.MoveOptions{AllowEviction: !evicts}}
		plan, err := r.mover.Plan(t.Context(), request)
		testbed.Must(t, err)
		testbed.ExpectTextOf(t, "the plan", plan.NoRoom, figures...)
		a, b := plan.Servers[0].Memory, plan.Servers[1].Memory
		if all := int64(bulkyKeys * bulkySize); !a.Short || a.Limit != 24<<20 || a.After < all || a.After > all*12/10 || b.After > 2<<20 || b.Peak != b.Bytes {
			t.Errorf("the outlook is %+v and %+v", a, b)
		}

		_, err = r.mover.Start(t.Context(), request)
		if !errors.Is(err, ErrRefused) || r.pool().LastMove != nil {
			t.Errorf("a small move was begun: %v", err)
		}
		testbed.ExpectTextOf(t, "the refusal", err, figures...)

		r.mover.quickKeys = 0
		r.start(request.To, request.Options)
		s := r.await(router.MoveFailed)
		testbed.ExpectTextOf(t, "a large move's error", s.Error, figures...)
		if s.Restarts > 0 || len(s.Cost.Losses) > 0 || r.poolKeys() != bulkyKeys {
			t.Errorf("%d keys are left after %+v", r.poolKeys(), s)
		}
	})
}

func TestAllowedEvictionsAreAllCounted(t *testing.T) {
	t.Parallel()
	for _, protocol := range testbed.Protocols {
		for _, outcome := range []router.MoveOutcome{router.MoveSwitched, router.MoveAborted} {
			t.Run(fmt.Sprint(protocol, " ", outcome), func(t *testing.T) {
				r := newFullRig(t, protocol, "allkeys-lru")
				catchingUp := r.during(CatchUp)
				r.start(r.onlyA(), router.MoveOptions{AllowEviction: true})
				catchingUp(func() {
					if outcome == router.MoveAborted {
						testbed.Must(t, r.mover.Abort(t.Context(), "cache"))
					}
				})
				s := r.await(outcome)
				// A server also counts our own keys, and copies that an abort would have deleted.
				gone := bulkyKeys - r.poolKeys()
				if gone < 500 || s.Cost.Lost < gone || outcome == router.MoveSwitched && s.Cost.Lost > gone+5 || s.Cost.Losses[0].Cause != router.LostEvicted {
					t.Errorf("%d keys are gone after %+v", gone, s)
				}
				if topology := r.Topology(); len(topology.Losses()) != 1 {
					t.Errorf("status would list %v", topology.Losses())
				}
			})
		}
	}
}

func TestTheCopyStopsWhenClientsTakeTheRoom(t *testing.T) {
	eachPolicy(t, func(t *testing.T, r *rig, _ bool) {
		spare, to := r.servers[3], r.pool().Placement
		to.Nodes[1].Addr = spare.Addr
		r.start(to, router.MoveOptions{Rate: 1500})
		testbed.Eventually(t, "a copy", func() bool { s, _ := r.mover.Status("cache"); return s.Cost.Moved > 0 })
		r.stockServer(spare, testbed.KeyNames(router.ReservedPrefix+"ballast", 30), 300<<10)
		s := r.await(router.MoveFailed)
		testbed.ExpectTextOf(t, "error", s.Error, "do not fit", "server "+spare.Addr+" holds ")
		evictions := map[router.Protocol]string{router.Redis: "evicted_keys", router.Memcached: "evictions"}[spare.Protocol]
		if s.Restarts > 0 || spare.StatInt(evictions) > 0 || strings.Contains(spare.Stat("errorstat_OOM"), "count") {
			t.Errorf("%d evictions after %+v", spare.StatInt(evictions), s)
		}
	})
}

func TestKeysThatLeaveAtTheSweepTakeRoomUntilThen(t *testing.T) {
	r := newFullRig(t, router.Redis, "allkeys-lru")
	to := r.pool().Placement
	to.Nodes[0].Addr, to.Nodes[1].Addr = to.Nodes[1].Addr, to.Nodes[0].Addr
	plan, err := r.mover.Plan(t.Context(), Request{Pool: "cache", To: to})
	testbed.Must(t, err)
	if a := plan.Servers[0].Memory; plan.NoRoom == "" || a.Peak <= a.Limit || a.After >= a.Limit {
		t.Errorf("the outlook is %+v, and the verdict %q", a, plan.NoRoom)
	}
}

func TestAKeyCopiedAgainNeedsNoSecondRoom(t *testing.T) {
	r := newRig(t, router.Redis)
	name, giver, receiver := r.moving(r.withSpare(), "big:")
	receiver.Do("CONFIG", "SET", "maxmemory", "16mb")
	giver.Do("SET", name, strings.Repeat("v", 9<<20))
	catchingUp := r.during(CatchUp)
	r.start(r.withSpare(), router.MoveOptions{})
	catchingUp(func() { r.note(name) })
	if r.await(router.MoveSwitched); receiver.Do("STRLEN", name) != fmt.Sprintf(":%d\r\n", 9<<20) {
		t.Error("the key is not whole")
	}
}

func TestMemoryInOtherSlabClassesIsNoRoom(t *testing.T) {
	testbed.NeedCopies(t, router.Memcached)
	r := newRig(t, router.Memcached, "-m", "16", "-o", "slab_automove=0")
	spare := r.servers[3]
	r.stockServer(spare, testbed.KeyNames("old:", 70), 200<<10)
	c := spare.Dial()
	for _, name := range testbed.KeyNames("old:", 70) {
		c.Send("delete " + name + "\r\n")
		c.ReadLine()
	}
	r.stock("bulky:", 4000, bulkySize)
	_, err := r.mover.Start(t.Context(), Request{Pool: "cache", To: r.withSpare()})
	testbed.ExpectTextOf(t, "the refusal", err, "slab pages")
}

func TestAReceiverThatEvictsAfterTheCopyStopsTheSwitch(t *testing.T) {
	r := newRig(t, router.Redis, "--maxmemory-policy", "allkeys-lru")
	r.stock("bulky:", 2000, bulkySize)
	spare, catchingUp := r.servers[3], r.during(CatchUp)
	r.start(r.withSpare(), router.MoveOptions{})
	catchingUp(func() {
		spare.Do("CONFIG", "SET", "maxmemory", fmt.Sprint(spare.StatInt("used_memory")-300<<10))
		testbed.Eventually(t, "evictions", func() bool { return spare.StatInt("evicted_keys") > 0 })
		spare.Do("CONFIG", "SET", "maxmemory", "1gb")
	})
	s := r.await(router.MoveFailed)
	if testbed.ExpectTextOf(t, "error", s.Error, spare.Addr+" has evicted"); len(s.Cost.Losses) > 0 || r.poolKeys() != 2000 {
		t.Errorf("%d keys are left after %+v", r.poolKeys(), s)
	}
}

func TestKeysThatGrowOnTheirReceiverStopTheCopyInTime(t *testing.T) {
	r := newRig(t, router.Redis)
	r.edit(func(t *router.Topology) { t.Pools[0].Nodes = t.Pools[0].Nodes[:1] })
	giver, spare, to := r.servers[0], r.servers[3], r.pool().Placement
	giver.Do("EVAL", "for i = 1, 3000 do for j = 1, 100 do redis.call('SADD', 'set:' .. i, j) end end", "0")
	spare.Do("CONFIG", "SET", "set-max-intset-entries", "0")
	spare.Do("CONFIG", "SET", "set-max-listpack-entries", "0") // where it has them
	spare.Do("CONFIG", "SET", "maxmemory", "8mb")
	to.Nodes[0].Addr = spare.Addr
	r.start(to, router.MoveOptions{})
	testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, "stopped before its next batch")
	if refused := spare.Stat("errorstat_OOM"); refused != "" || spare.StatInt("used_memory_peak") > 8<<20 {
		t.Errorf("it held %s bytes, and refused %q", spare.Stat("used_memory_peak"), refused)
	}
}

func TestAVolatilePolicyCannotMakeRoomForLastingKeys(t *testing.T) {
	r := newFullRig(t, router.Redis, "volatile-lru")
	r.servers[0].Do("EVAL", "for _, key in ipairs(redis.call('KEYS', 'bulky:1?')) do redis.call('EXPIRE', key, 9000) end", "0")
	_, err := r.mover.Start(t.Context(), Request{Pool: "cache", To: r.onlyA(), Options: router.MoveOptions{AllowEviction: true}})
	testbed.ExpectTextOf(t, "the refusal", err, "keys with no deadline", "does not help")

	for _, s := range r.servers[:2] {
		s.Do("EVAL", "for _, key in ipairs(redis.call('KEYS', 'bulky:*')) do redis.call('EXPIRE', key, 9000) end", "0")
	}
	r.start(r.onlyA(), router.MoveOptions{AllowEviction: true})
	if s := r.await(router.MoveSwitched); s.Cost.Lost < bulkyKeys-r.poolKeys() {
		t.Errorf("%d keys are left after %+v", r.poolKeys(), s)
	}
}

func TestAFullMemcachedThatMayNotEvictCanGiveKeys(t *testing.T) {
	testbed.NeedCopies(t, router.Memcached)
	r := newRig(t, router.Memcached)
	r.servers[0] = testbed.StartMemcached(t, "-m", "2", "-M", "-I", "512k", "-o", "slab_chunk_max=128", "-n", "400")
	r.edit(func(t *router.Topology) {
		t.Pools[0].Nodes = []router.Node{{Name: "a", Addr: r.servers[0].Addr, Weight: 1}}
	})
	c, stored := r.servers[0].Dial(), int64(0)
	for ; ; stored++ {
		if c.Send(fmt.Sprintf("set key:%d 0 0 1\r\nx\r\n", stored)); c.ReadLine() != "STORED\r\n" {
			break
		}
	}
	r.start(r.withSpare(), router.MoveOptions{})
	if s := r.await(router.MoveSwitched); len(s.Cost.Losses) > 0 || r.poolKeys() != stored {
		t.Errorf("%d of %d keys are left after %+v", r.poolKeys(), stored, s)
	}
}

func TestAPlanNamesAnItemThatItsReceiverWouldRefuse(t *testing.T) {
	testbed.NeedCopies(t, router.Memcached)
	r := newRig(t, router.Memcached, "-I", "4m")
	r.servers[3] = testbed.StartMemcached(t)
	name, giver, _ := r.moving(r.withSpare(), "big:")
	r.stockServer(giver, []string{name}, 2<<20)
	request := Request{Pool: "cache", To: r.withSpare()}
	plan, err := r.mover.Plan(t.Context(), request)
	testbed.ExpectTextOf(t, "the plan", fmt.Sprint(plan.NoRoom, err), name, "too large")
	request.Options.DropBigKeys = true
	plan, err = r.mover.Plan(t.Context(), request)
	testbed.ExpectTextOf(t, "the plan", fmt.Sprint(plan.Warnings, err), "would lose 1 key")
}

func TestStraysThatWillBeDeletedTakeNoRoom(t *testing.T) {
	r := newRig(t, router.Redis, "--maxmemory", "16mb")
	r.edit(func(t *router.Topology) { t.Pools[0].Nodes = t.Pools[0].Nodes[:2] })
	r.stock("bulky:", 2400, bulkySize)
	theirs := slices.DeleteFunc(testbed.KeyNames("old:", 60), func(name string) bool { return r.owner(r.pool().Placement, name) == r.servers[0] })
	r.stockServer(r.servers[0], theirs, 7<<20/len(theirs))
	plan, err := r.mover.Plan(t.Context(), Request{Pool: "cache", To: r.onlyA(), Options: router.MoveOptions{Strays: router.DeleteStrays}})
	if err != nil || plan.NoRoom != "" {
		t.Fatal(plan.NoRoom, err)
	}
	r.startAgreed(r.onlyA(), router.MoveOptions{}, plan.Strays)
	r.await(router.MoveSwitched)
}

func TestMovesThatShareAReceiverTakeTurns(t *testing.T) {
	r := newRig(t, router.Redis, "--maxmemory", "12mb", "--maxmemory-policy", "allkeys-lru")
	r.edit(func(t *router.Topology) {
		t.Pools[0].Nodes = t.Pools[0].Nodes[:1]
		t.Pools = append(t.Pools, t.Pools[0].Clone())
		t.Pools[1].Name, t.Pools[1].Database, t.Pools[1].Nodes[0].Addr = "other", 1, r.servers[1].Addr
	})
	r.stock("bulky:", 1700, bulkySize)
	r.servers[1].Do("EVAL", "redis.call('SELECT', 1) for i = 1, 1700 do redis.call('SET', i, string.rep('v', 3900)) end", "0")
	spare, to := r.servers[3], r.pool().Placement
	to.Nodes[0].Addr = spare.Addr
	plan, err := r.mover.Plan(t.Context(), Request{Pool: "other", To: to, Promised: map[string]int64{spare.Addr: 1700 * bulkySize}})
	testbed.ExpectTextOf(t, "the second plan", fmt.Sprint(plan.NoRoom, err), "do not fit")

	r.mover.quickKeys = 0
	r.start(to, router.MoveOptions{Rate: 1000})
	testbed.Eventually(t, "a copy", func() bool { s, _ := r.mover.Status("cache"); return s.Cost.Moved > 0 })
	_, err = r.mover.Start(t.Context(), Request{Pool: "other", To: to})
	testbed.Must(t, err)
	testbed.Eventually(t, "the second move to wait", func() bool { s, _ := r.mover.Status("other"); return s.WaitingFor != "" || s.Step == Done })
	// Redis announces writes without their database, so these look like changes to both pools.
	r.servers[1].Do("EVAL", "for i = 1, 1700 do redis.call('SET', i, 1) redis.call('DEL', i) end", "0")
	r.await(router.MoveSwitched)
	var second Status
	testbed.Eventually(t, "the second move", func() bool { second, _ = r.mover.Status("other"); return second.Step == Done })
	if testbed.ExpectTextOf(t, "its error", second.Error, "the keys do not fit\n"); spare.StatInt("evicted_keys") > 0 {
		t.Error("the receiver has evicted")
	}
}

func TestAPlanCountsTheStraysThatItWouldRehome(t *testing.T) {
	r := newRig(t, router.Redis)
	theirs := slices.DeleteFunc(testbed.KeyNames("old:", 3000), func(name string) bool { return r.owner(r.pool().Placement, name) != r.servers[1] })
	r.stockServer(r.servers[0], theirs, bulkySize)
	r.servers[1].Do("CONFIG", "SET", "maxmemory", "4mb")
	plan, err := r.mover.Plan(t.Context(), Request{Pool: "cache", To: r.pool().Placement, Options: router.MoveOptions{StraysOnly: true, Strays: router.RehomeStrays}})
	testbed.ExpectTextOf(t, "the plan", fmt.Sprint(plan.NoRoom, err), "server "+r.servers[1].Addr+" holds", "that counts the strays")
}
