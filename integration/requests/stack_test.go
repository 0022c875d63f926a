package requests

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

const pool = "cache"

// Most tests should never see a timeout, however busy the machine is.
const (
	patient   = "timeout: 25s"
	impatient = "timeout: 1s"
)

// Indexes of the nodes. Tests break a, and leave c to the bystander.
const (
	nodeA = iota
	nodeB
	nodeC
)

var all = flag.Bool("all", false, "run the tests of volume at their full size")

// sized picks between the size that CI can afford and that of -all.
func sized(sample, whole int) int {
	if *all {
		return whole
	}
	return sample
}

// These tests spend more time waiting for timeouts than computing.
func TestMain(m *testing.M) { testbed.RunParallel(m, 4) }

// stack is one proxy in front of three servers.
type stack struct {
	dialect
	t         *testing.T
	transport string
	nodes     []*testbed.Server
	proxy     *testbed.Proxy

	// These may be set before prepare.
	nodeAddrs []string // where the proxy is told that the nodes are
	limits    string   // the inside of the topology's limits

	dismissBystander func()
}

func eachStack(t *testing.T, test func(*testing.T, *stack)) {
	runStacks(t, test, redisDialect, memcachedDialect)
}

func redisStacks(t *testing.T, test func(*testing.T, *stack)) { runStacks(t, test, redisDialect) }

func memcachedStacks(t *testing.T, test func(*testing.T, *stack)) {
	runStacks(t, test, memcachedDialect)
}

func runStacks(t *testing.T, test func(*testing.T, *stack), dialects ...dialect) {
	t.Parallel()
	for _, d := range dialects {
		for _, transport := range []string{"default", "goroutines"} {
			t.Run(string(d.protocol)+"/"+transport, func(t *testing.T) {
				t.Parallel()
				test(t, &stack{dialect: d, t: t, transport: transport})
			})
		}
	}
}

func (s *stack) startNodes(args ...string) {
	s.nodes = testbed.StartServers(s.t, s.protocol, 3, args...)
	s.nodeAddrs = testbed.Addrs(s.nodes)
}

// prepare makes the proxy, with one worker so that all clients share its
// links, and does not start it.
func (s *stack) prepare(settings ...string) {
	if s.nodes == nil {
		s.startNodes()
	}
	topology := testbed.Topology(testbed.PoolAt(testbed.FreeAddr(s.t), pool, s.protocol, s.nodeAddrs, settings...))
	if s.limits != "" {
		topology += "limits: {" + s.limits + "}\n"
	}
	s.proxy = s.host().NewProxy(s.t, topology, "--workers", "1")
}

func (s *stack) host() testbed.Host {
	if s.transport == "default" {
		return testbed.Host{}
	}
	return testbed.Host{Env: []string{"RINGPROXY_TRANSPORT=" + s.transport}}
}

// launch starts the prepared proxy and the bystander.
func (s *stack) launch() {
	s.proxy.Start()
	s.startBystander(s.dial())
}

func (s *stack) start(settings ...string) {
	s.prepare(settings...)
	s.launch()
}

// startWithoutRace is start for a test of memory or of great volume.
func (s *stack) startWithoutRace(settings ...string) {
	s.prepare(settings...)
	s.proxy.WithoutRace()
	s.launch()
}

func (s *stack) dial() *testbed.Conn { return s.proxy.Dial(pool) }

func (s *stack) startBystander(c *testbed.Conn) {
	key := s.keysOn(nodeC)[2]
	s.store(c, key, "first")
	stop := make(chan struct{})
	var bystander sync.WaitGroup
	bystander.Go(func() {
		for i := 0; ; i++ {
			stopping := false
			select {
			case <-stop:
				stopping = true // after one last request
			case <-time.After(20 * time.Millisecond):
			}
			value := fmt.Sprint(i)
			if err := exchange(c, s.set(key, value)+s.get(key), s.stored+s.hit(key, value)); err != nil {
				s.t.Errorf("a bystander on a healthy node: %v", err)
				return
			}
			if stopping {
				return
			}
		}
	})
	s.dismissBystander = sync.OnceFunc(func() { close(stop); bystander.Wait() })
	s.t.Cleanup(s.dismissBystander)
}

// exchange is Conn.Exchange for another goroutine, or for a failure that is expected.
func exchange(c io.ReadWriter, send, want string) error {
	if _, err := io.WriteString(c, send); err != nil {
		return err
	}
	got := make([]byte, len(want))
	if n, err := io.ReadFull(c, got); err != nil || string(got) != want {
		return fmt.Errorf("got %.200q and error %v, want %.200q", got[:n], err, want)
	}
	return nil
}

// awaitValue waits until a read through the proxy gives want, and allows
// nothing but failures before that.
func (s *stack) awaitValue(c *testbed.Conn, key, want string) {
	s.t.Helper()
	testbed.Retry(s.t, "a node to serve "+key, func() error {
		got := s.read(c, key)
		if strings.HasPrefix(got, s.failure) {
			return fmt.Errorf("got %q", got)
		}
		if got != want {
			s.t.Fatalf("got %.80q, want %.80q", got, want)
		}
		return nil
	})
}

// awaitDown waits until status says so of a node.
func (s *stack) awaitDown(node int) {
	s.t.Helper()
	name := testbed.NodeName(node)
	testbed.Eventually(s.t, "status to show "+name+" down", func() bool { return !s.proxy.Status().Node(pool, name).Up })
}

// owners maps node names to keys, for each size of pool. That holds for every
// stack of the size, since placement depends on names alone.
var owners = struct {
	sync.Mutex
	keys map[int]map[string][]string
}{keys: map[int]map[string][]string{}}

// keysOn returns some keys that a node owns.
func (s *stack) keysOn(node int) []string {
	owners.Lock()
	defer owners.Unlock()
	size := len(s.nodeAddrs)
	if owners.keys[size] == nil {
		args := []string{"locate", "--config", s.proxy.Config}
		for i := range 60 {
			args = append(args, fmt.Sprint("key", i))
		}
		found := map[string][]string{}
		for pair := range slices.Chunk(strings.Fields(testbed.Ctl(s.t, args...).Must(s.t)), 2) {
			found[pair[0]] = append(found[pair[0]], pair[1])
		}
		owners.keys[size] = found
	}
	return owners.keys[size][testbed.NodeName(node)]
}

func (s *stack) keyOn(node int) string { return s.keysOn(node)[0] }

// filler returns n bytes in which no shifted or repeated stretch goes unnoticed.
func filler(n int) string {
	filled.Lock()
	defer filled.Unlock()
	for filled.Len() < n {
		filled.WriteString(strconv.Itoa(filled.Len()) + ",")
	}
	return filled.String()[:n]
}

// filled is the longest filler so far. Megabytes of it take seconds to make under the race detector.
var filled struct {
	sync.Mutex
	strings.Builder
}
