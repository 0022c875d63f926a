package requests

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

const smallHost = 256 * mib

var underRlimit = flag.Bool("rlimit", false, "limit memory with RLIMIT_DATA even where a cgroup can be made")

// startWithin starts a proxy with two workers, under a prefix that limits its memory.
func (s *stack) startWithin(prefix []string, env ...string) {
	if s.protocol == testbed.Memcached {
		s.startNodes("-I", "16m", "-m", "256")
	}
	s.prepare(patient)
	s.proxy.WithoutRace()
	s.proxy.Args = append(s.proxy.Args, "--workers", "2")
	s.proxy.Host.Prefix, s.proxy.Host.Env = prefix, append(s.proxy.Host.Env, env...)
	s.launch()
}

func (s *stack) metric(name string) int {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.proxy.Metrics(), "\n"+name+" ")
	var value float64
	_, err := fmt.Sscan(rest, &value)
	testbed.Must(s.t, err)
	return int(value)
}

// together runs a script on each of n new clients at once, and waits for them.
// Their connections stay open.
func (s *stack) together(n int, script func(c *testbed.Conn) error) {
	s.t.Helper()
	var clients sync.WaitGroup
	failures := make([]error, n)
	for i := range n {
		c := s.dial()
		clients.Go(func() { failures[i] = script(c) })
	}
	clients.Wait()
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
		s.t.Errorf("%d of %d clients failed, the first with: %v", len(failures), n, failures[0])
	}
}

// turnPatience is how long a client may wait while all the others have their turn.
const turnPatience = 4 * testbed.Patience

// offers returns a script that sends a request and never reads. The proxy may
// close the client.
func offers(request string) func(*testbed.Conn) error {
	bytes := []byte(request)
	return func(c *testbed.Conn) error {
		_ = c.SetDeadline(time.Now().Add(turnPatience))
		if _, err := c.Conn.Write(bytes); errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the proxy neither reads nor closes: %w", err)
		}
		return nil
	}
}

// asks returns a script that sends a request and must get the reply.
func asks(request, reply string) func(*testbed.Conn) error {
	bytes := []byte(request)
	return func(c *testbed.Conn) error {
		_ = c.SetDeadline(time.Now().Add(turnPatience))
		if _, err := c.Conn.Write(bytes); err != nil {
			return err
		}
		return exchange(c.Conn, "", reply)
	}
}

// largeValue has the size that must work on a small host.
var largeValue = sync.OnceValue(func() string { return filler(8 * mib) })

// memoryCases are the rows of the table in docs/memory.md. Without -all, the
// slowest have fewer clients or keys.
var memoryCases = []struct {
	name    string
	dialect dialect
	run     func(*stack)
}{
	{"past the limits", redisDialect, passLimits},
	{"unfinished values", redisDialect, leaveValuesUnfinished},
	{"whole values", redisDialect, sendWholeValues},
	{"whole memcached values", memcachedDialect, sendWholeValues},
	{"unread replies", redisDialect, leaveRepliesUnread},
	{"pops of large values", redisDialect, popLargeValues},
	{"wide multi-gets", redisDialect, sendWideMultiGets},
	{"wide memcached gets", memcachedDialect, sendWideMultiGets},
	{"transactions", redisDialect, queueTransactions},
	{"input behind a blocking command", redisDialect, pileBehindBlockingCommands},
	{"writers that leave a frozen node", redisDialect, leaveWritesOnAFrozenNode},
	{"200 subscribers", redisDialect, func(s *stack) { publishUnread(s, sized(40, 200)) }},
	{"5 subscribers", redisDialect, func(s *stack) { publishUnread(s, 5) }},
	{"tracking", redisDialect, trackManyKeys},
	{"scripts", redisDialect, loadManyScripts},
	{"one value named 300 times", memcachedDialect, nameOneValueOften},
}

func TestASmallHostNeedsNoSetting(t *testing.T) {
	t.Parallel()
	for _, tt := range memoryCases {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			s := &stack{dialect: tt.dialect, t: t, transport: "default"}
			if *underRlimit {
				s.startWithin(testbed.LimitData(smallHost))
			} else {
				s.startWithin(testbed.Confine(t, smallHost))
			}
			budget := s.metric("ringproxy_memory_budget_bytes")
			if budget == 0 || budget > smallHost {
				t.Fatalf("the budget is %d MiB", budget/mib)
			}
			tt.run(s)

			// There is still room for a large value, whatever the others left behind.
			key := s.keysOn(nodeC)[1]
			s.together(1, asks(s.set(key, largeValue())+s.get(key), s.stored+s.hit(key, largeValue())))
			s.dismissBystander()
			if !s.proxy.Running() {
				t.Fatal("the proxy has died")
			}
			t.Logf("%s: the peak is %d MiB of %d", tt.name, s.proxy.PeakMemory()/mib, budget/mib)
			s.expectPeakMemoryBelow(budget)
		})
	}
}

func passLimits(s *stack) {
	for _, request := range []string{"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$104857600\r\n", "*1000000\r\n", strings.Repeat("x", 70_000)} {
		s.together(10, asks(request, "-ERR Protocol error"))
	}
}

func leaveValuesUnfinished(s *stack) {
	request := s.set("k", largeValue())
	s.together(sized(35, 100), offers(request[:len(request)-10]))
	s.proxy.AwaitLog("raise limits.total_buffer")
}

func sendWholeValues(s *stack) {
	s.together(sized(35, 100), asks(s.set("k", largeValue()), s.stored))
}

func leaveRepliesUnread(s *stack) {
	// Replies come in order on a link, so the last request of all waits for these.
	key := s.keyOn(nodeC)
	s.store(s.dial(), key, filler(1_000_000))
	s.together(sized(20, 100), offers(strings.Repeat(s.get(key), 64)))
}

// A pop's reply cannot be fetched again, so closing its client would lose the element.
func popLargeValues(s *stack) {
	const workers = 40
	queue, job := s.keyOn(nodeC), filler(4*mib)
	for range workers {
		s.nodes[nodeC].Do("RPUSH", queue, job)
	}
	request, reply := []byte(resp("LPOP", queue)), testbed.Bulk(job)
	s.together(workers, func(c *testbed.Conn) error {
		if _, err := c.Conn.Write(request); err != nil {
			return err
		}
		_ = c.SetDeadline(time.Now().Add(turnPatience))
		_, err := io.CopyN(io.Discard, c.Conn, int64(len(reply)))
		return err
	})
}

func sendWideMultiGets(s *stack) {
	keys := make([]string, 99_999)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
	}
	s.together(sized(8, 100), asks(s.getMany(keys...), s.hits(keys, make([]string, len(keys)))))
}

func queueTransactions(s *stack) {
	s.together(sized(12, 50), offers(resp("MULTI")+strings.Repeat(s.set("k", filler(1_000_000)), 30)))
}

func pileBehindBlockingCommands(s *stack) {
	s.together(sized(25, 100), offers(resp("BLPOP", "absent", "0")+strings.Repeat(s.set("k", filler(mib)), 18)))
}

func leaveWritesOnAFrozenNode(s *stack) {
	request := []byte(s.set(s.keyOn(nodeA), filler(4*mib)) + resp("PING"))
	s.store(s.dial(), s.keyOn(nodeA), "v")
	s.nodes[nodeA].Freeze()
	for range 10 {
		s.together(10, func(c *testbed.Conn) error {
			_ = c.SetDeadline(time.Now().Add(100 * time.Millisecond))
			_, _ = c.Conn.Write(request) // the proxy may have no room for it
			// A reset has the proxy close the client without waiting for its replies.
			return errors.Join(c.Conn.(interface{ SetLinger(int) error }).SetLinger(0), c.Close())
		})
	}
	s.nodes[nodeA].Thaw()
}

func publishUnread(s *stack, subscribers int) {
	s.together(subscribers, asks(resp("SUBSCRIBE", "news"), "*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n"))
	publisher, message := s.dial(), filler(mib)
	for range 100 {
		if reply := publisher.Do("PUBLISH", "news", message); reply[0] != ':' {
			s.t.Fatalf("PUBLISH got %q", reply)
		}
	}
	s.proxy.AwaitLog("closed a client")
}

func trackManyKeys(s *stack) {
	c := s.dial()
	c.Do("HELLO", "3")
	c.Exchange(resp("CLIENT", "TRACKING", "ON"), "+OK\r\n")
	keys := make([]string, 500)
	for batch := range sized(40_000, 600_000) / len(keys) {
		for i := range keys {
			keys[i] = fmt.Sprintf("%0500d", batch*len(keys)+i)
		}
		c.Send(s.getMany(keys...))
		c.ReadThrough(fmt.Sprintf("*%d\r\n", len(keys))) // after the keys that are invalidated early
	}
}

func loadManyScripts(s *stack) {
	c, comment := s.dial(), filler(mib)
	for i := range sized(50, 300) {
		if reply := c.Do("EVAL", fmt.Sprintf("return %d --%s", i, comment), "1", "k"); reply != fmt.Sprintf(":%d\r\n", i) {
			s.t.Fatalf("EVAL got %q", reply)
		}
	}
}

func nameOneValueOften(s *stack) {
	key := s.keyOn(nodeC)
	s.store(s.dial(), key, filler(900_000))
	c, hit := s.dial(), strings.TrimSuffix(s.hit(key, filler(900_000)), "END\r\n")
	before := s.proxy.PeakMemory()
	c.Send(s.getMany(slices.Repeat([]string{key}, 300)...))
	c.Expect(hit)
	clientBuffer := router.Limits{}.Within(smallHost).ClientBuffer
	if grown := s.proxy.PeakMemory() - before; grown > clientBuffer {
		s.t.Errorf("the proxy has grown by %d MiB", grown/mib)
	}
	for range 299 { // which come once the client reads
		c.Expect(hit)
	}
	c.Expect("END\r\n")
}

func TestTheBudgetFollowsEachLimit(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		source      string
		prefix, env []string
		least, most int
	}{
		{source: "RLIMIT_DATA", prefix: testbed.LimitData(smallHost), least: 100 * mib, most: smallHost},
		{source: "RLIMIT_AS", prefix: []string{"sh", "-c", `ulimit -v 2097152 && exec "$@"`, "sh"}, least: 100 * mib, most: 1024 * mib},
		{source: "GOMEMLIMIT", env: []string{"GOMEMLIMIT=300MiB"}, least: 400 * mib, most: 400 * mib},
	} {
		t.Run(tt.source, func(t *testing.T) {
			t.Parallel()
			s := &stack{dialect: redisDialect, t: t, transport: "default", limits: "clients: 1000000"}
			s.startWithin(tt.prefix, tt.env...)
			s.proxy.AwaitLog("from=" + tt.source)
			s.proxy.AwaitLog("setting=limits.clients")
			budget, goLimit := s.metric("ringproxy_memory_budget_bytes"), s.metric("go_gc_gomemlimit_bytes")
			if budget < tt.least || budget > tt.most || goLimit >= budget || tt.env != nil && goLimit != 300*mib {
				t.Errorf("the budget is %d MiB, and Go's limit %d", budget/mib, goLimit/mib)
			}
			s.together(10, asks(s.set("k", largeValue()), s.stored))
		})
	}
}

func TestTotalBufferBoundsResidentMemory(t *testing.T) {
	t.Parallel()
	const total = 32 * mib
	for _, transport := range []string{"default", "goroutines"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			s := &stack{dialect: redisDialect, t: t, transport: transport}
			s.limits = fmt.Sprintf("total_buffer: %d, client_buffer: 8MiB, value_size: 8MiB", total)
			s.startWithin(nil)
			s.together(40, asks(s.set("k", largeValue()), s.stored))
			t.Logf("peak: %d MiB", s.proxy.PeakMemory()/mib)
			s.expectPeakMemoryBelow(3*total + 64*mib)
		})
	}
}
