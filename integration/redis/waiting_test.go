package redis

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"ringproxy/integration/testbed"
)

// waitingRig is an atomic pool. In its clients' commands @a and @A are keys on the first
// node, @b on the second and @c on the third.
type waitingRig struct {
	*pool
	keys *strings.Replacer
}

func startWaitingRig(t *testing.T, settings ...string) waitingRig {
	p := startPool(t, append(settings, "cross_node_multi: atomic")...)
	return waitingRig{p, strings.NewReplacer("@a", p.keyOn(0, "a"), "@A", p.keyOn(0, "A"), "@b", p.keyOn(1, "b"), "@c", p.keyOn(2, "c"))}
}

func (r waitingRig) run(t *testing.T, name string, test func(t *testing.T, r waitingRig)) {
	t.Run(name, func(t *testing.T) {
		r := waitingRig{&pool{r.Proxy, t, r.nodes}, r.keys}
		c := r.client(2)
		r.awaitWaiters(c, 0)
		r.do(c, "DEL @a @A @b @c")
		test(t, r)
	})
}

// client is closed with the subtest.
func (r waitingRig) client(version int) client {
	return greet(r.t, testbed.Dial(r.t, r.Addr("cache")), version)
}

// do returns the replies to some commands.
func (r waitingRig) do(c client, commands string) (replies string) {
	r.t.Helper()
	if commands == "" {
		return ""
	}
	c.send(r.keys.Replace(commands))
	for range strings.Count(commands, "|") + 1 {
		replies += c.ReadRESP()
	}
	return replies
}

func (r waitingRig) awaitWaiters(c client, n int) {
	r.t.Helper()
	testbed.Eventually(r.t, fmt.Sprint(n, " blocked clients"), func() bool {
		return strings.Contains(c.Do("INFO", "clients"), fmt.Sprintf("\nblocked_clients:%d\r", n))
	})
}

// block returns a client for each command, once they are all blocked, in their order.
func (r waitingRig) block(commands ...string) (waiters []client) {
	r.t.Helper()
	observer := r.client(2)
	for i, command := range commands {
		waiters = append(waiters, r.client(2))
		waiters[i].send(r.keys.Replace(command))
		r.awaitWaiters(observer, i+1)
	}
	return waiters
}

func (r waitingRig) expect(c client, lines ...string) {
	r.t.Helper()
	if got := textsOf(c.ReadRESP()); !slices.Equal(got, strings.Fields(r.keys.Replace(strings.Join(lines, " ")))) {
		r.t.Fatalf("got %q, want %q", got, lines)
	}
}

// lockBriefly runs a transaction that locks @a and @b, and changes neither.
const lockBriefly = "MULTI|LTRIM @a 0 -1|LTRIM @b 0 -1|EXEC"

// waitingCases have a command that blocks until then is sent, if there is a then.
var waitingCases = []struct{ first, command, then string }{
	{"", "BLPOP @a @b 0.01", ""},
	{"", "BLMOVE @a @b LEFT LEFT 0.01", ""},
	{"", "BZMPOP 0.01 2 @a @b MIN", ""},
	{"", "XREAD BLOCK 10 STREAMS @a @b $ 0", ""},
	{"RPUSH @b x|RPUSH @c y", "BLPOP @a @b @c 0", ""},
	{"RPUSH @a x y|SET @b text", "BRPOP @a @b 0", ""},
	{"SET @b text", "BRPOP @a @b 0", ""},
	{"SET @a text", "BRPOPLPUSH @a @b 0", ""},
	{"RPUSH @b x", "BZPOPMIN @a @b 0", ""},
	{"SET @b text", "XREAD BLOCK 0 STREAMS @a @b $ $", ""},
	{"", "BLPOP @a @b -1", ""},
	{"", "BLMOVE @a @b LEFT UP 0", ""},
	{"", "BLMPOP 0 2 @a @b LEFT COUNT 0", ""},
	{"", "BLMPOP 0 2 @a @b MIN", ""},
	{"", "BZMPOP 0 2 @a @b MIN COUNT", ""},
	{"", "XREAD BLOCK 0 STREAMS @a @b 0 nonsense", ""},
	{"", "XREAD BLOCK 0 STREAMS @a @b 0 >", ""},
	{"", "XREAD COUNT many BLOCK 0 STREAMS @a @b 0 0", ""},
	{"", "XREAD NOACK BLOCK 0 STREAMS @a @b 0 0", ""},
	{"XGROUP CREATE @a g $ MKSTREAM", "XREADGROUP GROUP g me BLOCK 0 STREAMS @a @b > >", ""},
	{bothGroups, "XREADGROUP GROUP g me BLOCK 0 STREAMS @a @b > 0", ""},
	{bothGroups, "XREADGROUP GROUP g me BLOCK 0 STREAMS @a @b > $", ""},
	{bothGroups, "XREADGROUP GROUP g me BLOCK 10 STREAMS @a @b > >", ""},
	{"XADD @a 1-1 f v|XADD @b 1-1 f w", "XREAD BLOCK 0 STREAMS @a @b 0 0", ""},
	{"XADD @b 1-1 f v|XADD @b 2-1 f w", "XREAD BLOCK 0 STREAMS @a @b + +", ""},

	{"", "BLPOP @a @b 0", "RPUSH @b x y"},
	{"", "BRPOP @a @b @b @a 0", "RPUSH @a x y"},
	{"", "BLMPOP 0 2 @a @b RIGHT COUNT 2", "RPUSH @b x y z"},
	{"", "BZPOPMIN @a @b 0", "ZADD @b 1.5 x 2 y"},
	{"", "BZPOPMAX @a @b 0", "ZADD @a 1 x 2.5 y"},
	{"", "BZMPOP 0 2 @a @b MAX COUNT 2", "ZADD @b 1 x 2 y 3 z"},
	{"RPUSH @b old", "BLMOVE @a @b LEFT RIGHT 0", "RPUSH @a x y"},
	{"", "BRPOPLPUSH @a @b 0", "RPUSH @c x y|RENAME @c @a"},
	{"SET @b text", "BRPOPLPUSH @a @b 0", "RPUSH @a x"},
	{"", "BLMOVE @a @b LEFT LEFT 0", "SET @a text|GET @a|DEL @a|RPUSH @a x"},
	{"", "BLPOP @a @b 0", "MULTI|RPUSH @a x|RENAME @a @c|RPUSH @b y|DEL @b|EXEC|RPUSH @b z"},
	{"", "BLPOP @a 0", "MULTI|RPUSH @a x|RENAME @a @b|EXEC|RPUSH @a y"},
	{"", "BLPOP @a 0", "MULTI|SET @b text|RENAME @b @a|EXEC|DEL @a|RPUSH @a y"},
	{"XADD @a 1-1 f old", "XREAD BLOCK 0 STREAMS @a @b $ $", "XADD @b 1-1 f new"},
	{"XADD @a 1-1 f old", "XREAD COUNT 1 BLOCK 0 STREAMS @a @b $ 5", "XADD @b 1-1 f low|XADD @a 2-1 f new"},
	{bothGroups, "XREADGROUP GROUP g me BLOCK 0 STREAMS @a @b > >", "XADD @b 1-1 f new"},
	{bothGroups, "XREADGROUP GROUP g me BLOCK 0 STREAMS @a @b > >", "XGROUP DESTROY @b g"},
	{bothGroups, "XREADGROUP GROUP g me BLOCK 0 STREAMS @a @b > >", "DEL @b"},
	{bothGroups, "XREADGROUP GROUP g me BLOCK 0 STREAMS @a @b > >", "SET @a text"},
}

const bothGroups = "XGROUP CREATE @a g $ MKSTREAM|XGROUP CREATE @b g $ MKSTREAM"

func TestWaitingInAnAtomicPool(t *testing.T) {
	r := startWaitingRig(t)

	r.run(t, "replies as a lone server does", func(t *testing.T, r waitingRig) {
		lone := testbed.StartRedis(t)
		for _, version := range []int{2, 3} {
			sides := [][2]client{{greet(t, lone.Dial(), version), greet(t, lone.Dial(), 2)}, {r.client(version), r.client(2)}}
			for _, c := range waitingCases {
				// Redis 6 leaves the reader of a stream that is gone blocked.
				if c.first == bothGroups && c.then != "" && !strings.HasPrefix(c.then, "X") && testbed.OnRedis6(t) ||
					strings.Contains(c.command, "MPOP") && testbed.OnRedis6(t) {
					continue
				}
				var got [2]string
				for i, side := range sides {
					waiter, other := side[0], side[1]
					r.do(other, "DEL @a @b @c")
					r.do(other, c.first)
					if waiter.send(r.keys.Replace(c.command)); c.then != "" {
						r.awaitWaiters(other, 1)
					}
					got[i] = r.do(other, c.then) + waiter.ReadRESP()
					for _, key := range []string{"@a", "@b", "@c"} {
						got[i] += r.do(other, strings.ReplaceAll("LRANGE K 0 -1|ZRANGE K 0 -1|XPENDING K g", "K", key))
					}
				}
				if got[0] != got[1] {
					t.Errorf("RESP%d %+v\n got %q\nwant %q", version, c, got[1], got[0])
				}
			}
		}
	})

	r.run(t, "a key of another type ends no wait", func(_ *testing.T, r waitingRig) {
		waiters := r.block("BLPOP @a @b 0", "XREAD BLOCK 0 STREAMS @a @c $ $")
		r.do(r.client(2), "SET @a text|RPUSH @b x|XADD @c 1-1 f v")
		r.expect(waiters[0], "@b x")
		r.expect(waiters[1], "@c 1-1 f v")
	})

	for name, commands := range map[string][]string{
		"on one node":  slices.Repeat([]string{"BLPOP @a 0", "BLPOP @a @A 0"}, 4),
		"across nodes": {"BLPOP @a 0", "BLPOP @b @a 0", "BLPOP @a 0", "BLPOP @c @a 0"},
	} {
		r.run(t, "first come first served "+name, func(t *testing.T, r waitingRig) {
			waiters, other := r.block(commands...), r.client(2)
			for range 3 {
				r.do(other, lockBriefly)
				awaitBlocked(t, r.nodes[0], 1) // only the first goes back
			}
			r.do(other, "RPUSH @a 0 1 2 3 4 5 6 7")
			for i, waiter := range waiters {
				r.expect(waiter, "@a", strconv.Itoa(i))
			}
		})
	}

	r.run(t, "a push is answered once its waiters are served", func(t *testing.T, r waitingRig) {
		r.block("BLMOVE @a @b LEFT LEFT 0", "BLMOVE @b @c LEFT LEFT 0")
		if got := r.do(r.client(2), "RPUSH @a x|LLEN @c"); got != ":1\r\n:1\r\n" {
			t.Errorf("got %q", got)
		}
	})

	r.run(t, "an idle waiter takes no lock and does not poll", func(t *testing.T, r waitingRig) {
		waiter := r.client(2)
		r.do(waiter, bothGroups+"|XADD @a 1-1 f v|XDEL @a 1-1")
		r.block("BLPOP @A 0", "XREAD BLOCK 0 STREAMS @a $") // which a lock would unblock
		r.nodes[0].Do("CONFIG", "RESETSTAT")
		r.nodes[2].Do("CONFIG", "RESETSTAT")
		r.do(waiter, "XREADGROUP GROUP g me BLOCK 20 STREAMS @a @b > >|XREAD BLOCK 20 STREAMS @a @b 0 $|"+
			"BLPOP @c @A 0.02|BLMOVE @c @A LEFT LEFT 0.6")
		if stats := r.nodes[0].Do("INFO", "commandstats"); strings.Contains(stats, "unblock") {
			t.Errorf("the first node ran:\n%s", stats)
		}
		stats, looks := r.nodes[2].Do("INFO", "commandstats"), 0
		_, line, _ := strings.Cut(stats, "cmdstat_llen:")
		if _, err := fmt.Sscanf(line, "calls=%d", &looks); err != nil || looks > 12 {
			t.Errorf("the third node ran:\n%s", stats)
		}
	})

	r.run(t, "a waiter that leaves takes nothing", func(t *testing.T, r waitingRig) {
		waiters, other := r.block("BLMOVE @a @b LEFT LEFT 0", "BLPOP @c @a 0"), r.client(2)
		testbed.Must(t, waiters[0].Close())
		r.awaitWaiters(other, 1)
		r.nodes[0].Do("RPUSH", r.keys.Replace("@a"), "x") // as another proxy would
		r.expect(waiters[1], "@a x")
	})

	r.run(t, "a full node is drained", func(t *testing.T, r waitingRig) {
		c := r.client(2)
		r.do(c, "RPUSH @a x y")
		r.nodes[0].Do("CONFIG", "SET", "maxmemory", "1")
		defer r.nodes[0].Do("CONFIG", "SET", "maxmemory", "0")
		c.check(r.keys.Replace("BLPOP @a @b 0"), "*2|"+bulks(r.keys.Replace("@a"), "x"))
		c.check(r.keys.Replace("BLPOP @b @a 0"), "*2|"+bulks(r.keys.Replace("@a"), "y"))
	})

	r.run(t, "a node that denies tracking is polled", func(t *testing.T, r waitingRig) {
		r.nodes[2].Do("ACL", "SETUSER", "default", "-client")
		defer r.nodes[2].Do("ACL", "SETUSER", "default", "+client")
		waiter := r.block("BLMOVE @c @a LEFT LEFT 0")[0]
		r.nodes[2].Do("RPUSH", r.keys.Replace("@c"), "x")
		r.expect(waiter, "x")
	})

	r.run(t, "a stopping proxy answers null", func(t *testing.T, r waitingRig) {
		waiter := r.block("BLMOVE @a @b LEFT LEFT 0")[0]
		if code := r.Stop(); code != 0 {
			t.Errorf("exit code %d", code)
		}
		waiter.expect("*-1")
	})
}

func TestWaitingBehindALongLock(t *testing.T) {
	r := startWaitingRig(t)
	locker := r.client(2)
	r.do(locker, lockBriefly) // the pool's first lock needs every node
	waiters := r.block("BLPOP @a 0", "BLPOP @a @c 0", "BLPOP @a 1", "BLMOVE @a @c LEFT LEFT 1")
	r.nodes[1].Do("CLIENT", "PAUSE", "60000", "WRITE")
	locker.send(r.keys.Replace("MULTI|RPUSH @a x y|RPUSH @b z|EXEC"))
	waiters[2].expect("*-1")
	waiters[3].expect("*-1")
	r.nodes[1].Do("CLIENT", "UNPAUSE")
	locker.expect("+OK|+QUEUED|+QUEUED|*2|:2|:1")
	r.expect(waiters[0], "@a x")
	r.expect(waiters[1], "@a y")

	waiter := r.block("BLMOVE @c @a LEFT LEFT 0")[0]
	r.nodes[2].Kill()
	waiter.expect("-ERR…")
}

func TestAQueueWorkedByBLMOVELosesAndRepeatsNothing(t *testing.T) {
	r := startWaitingRig(t)
	const queues, workers, mostJobs = 6, 2, 3000
	var taken sync.Map
	var count atomic.Int64
	var stop atomic.Bool
	var working sync.WaitGroup
	for i := range queues * workers {
		c := r.client(2)
		working.Go(func() {
			for !stop.Load() {
				// The short timeout often ends while a job is being taken.
				reply := c.Do("BLMOVE", fmt.Sprint("todo", i%queues), fmt.Sprint("doing", i), "LEFT", "RIGHT", []string{"0.01", "0.3"}[i/queues])
				if reply[0] == '-' {
					t.Errorf("BLMOVE: %q", reply)
					return
				}
				for _, job := range textsOf(reply) {
					if _, repeated := taken.LoadOrStore(job, i); repeated {
						t.Errorf("job %s was taken twice", job)
					}
					count.Add(1)
				}
			}
		})
	}
	defer working.Wait()
	defer stop.Store(true)

	producer, jobs := r.client(2), 0
	produce := func() bool {
		for i := 0; i < 2*queues && jobs < mostJobs; i++ {
			producer.check(fmt.Sprintf("RPUSH todo%d %d", jobs%queues, jobs), ":…")
			jobs++
		}
		return true
	}
	produce()
	added := make(chan testbed.Result, 1)
	server := testbed.StartRedis(t)
	go func() { added <- r.Ctl("add-node", "d", server.Addr, "--yes", "--max-pause", "10s") }()
	testbed.Eventually(t, "the node to be added", func() bool { return produce() && len(added) > 0 })
	(<-added).Must(t)
	produce()
	testbed.Eventually(t, "every job to be taken", func() bool { return count.Load() >= int64(jobs) })

	kept := 0
	for i := range queues * workers {
		for _, job := range textsOf(producer.Do("LRANGE", fmt.Sprint("doing", i), "0", "-1")) {
			if worker, _ := taken.Load(job); worker != i {
				t.Errorf("job %s is in the list of worker %d, and went to %v", job, i, worker)
			}
			kept++
		}
	}
	if kept != jobs {
		t.Errorf("the workers' lists have %d of %d jobs", kept, jobs)
	}
}
