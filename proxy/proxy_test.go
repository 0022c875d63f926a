package proxy_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy"
	"ringproxy/ring"
	"ringproxy/router"
)

// rig is a proxy in this process, with one pool whose tables the test writes.
type rig struct {
	*proxy.Proxy
	t       *testing.T
	servers []*testbed.Server
	pool    router.Pool
	limits  router.Limits
	leased  bool
	routes  *router.Routes
	log     logBuffer
}

func newRig(t *testing.T, protocol router.Protocol, nodes int) *rig {
	t.Helper()
	r := &rig{t: t, servers: testbed.StartServers(t, protocol, nodes)}
	var err error
	r.Proxy, err = proxy.New(proxy.Options{Workers: 2, Logger: slog.New(slog.NewTextHandler(&r.log, nil))})
	testbed.Must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = r.Shutdown(ctx) // tests leave requests unanswered on purpose
	})
	r.pool = router.Pool{Name: "p", Protocol: protocol, Listen: "127.0.0.1:0", Epoch: 1}
	r.pool.Distribution, r.pool.Timeout = ring.VirtualNodes, 20*time.Second
	r.pool.Nodes = testbed.Nodes(testbed.Addrs(r.servers))
	return r
}

func (r *rig) tryApply(pools ...router.Pool) error {
	table, err := router.Compile(router.Topology{Limits: r.limits, Pools: pools}, router.Options{Participant: "me", Leased: r.leased})
	testbed.Must(r.t, err)
	r.routes = table.Pools[0]
	return r.Apply(table)
}

func (r *rig) apply() {
	r.t.Helper()
	testbed.Must(r.t, r.tryApply(r.pool))
}

func (r *rig) dial() *testbed.Conn { return testbed.Dial(r.t, r.Addr("p")) }

func (r *rig) keyOn(node int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("key", i); r.routes.Home([]byte(key)) == node {
			return key
		}
	}
}

// awaitArrival returns once both workers have read all that was sent before.
func (r *rig) awaitArrival() {
	for range 2 {
		c := r.dial()
		c.Exchange("PING\r\n", "+PONG\r\n")
		c.Exchange("PING\r\n", "+PONG\r\n")
	}
}

func TestPlainRequestsAllocateNothing(t *testing.T) {
	value := strings.Repeat("v", 100)
	tests := []struct {
		protocol   router.Protocol
		send, want string
	}{
		{router.Redis, testbed.RESP("SET", "k", value) + testbed.RESP("GET", "k"), "+OK\r\n" + testbed.Bulk(value)},
		{router.Memcached, "set k 0 0 100\r\n" + value + "\r\nget k\r\n", "STORED\r\nVALUE k 0 100\r\n" + value + "\r\nEND\r\n"},
	}
	if _, err := os.Stat("/proc/self"); err != nil {
		t.Skip("only the epoll transport, on Linux, promises to allocate nothing")
	}
	t.Setenv("RINGPROXY_TRANSPORT", "epoll")
	for _, tt := range tests {
		t.Run(string(tt.protocol), func(t *testing.T) {
			r := newRig(t, tt.protocol, 3)
			r.leased = true
			r.apply()
			r.Lease("p", 1, time.Now().Add(time.Hour))
			conn, err := net.Dial("tcp", r.Addr("p"))
			testbed.Must(t, err)
			defer func() { _ = conn.Close() }()
			send, got := []byte(tt.send), make([]byte, len(tt.want))
			allocations := testing.AllocsPerRun(200, func() {
				_, _ = conn.Write(send)
				_, err = io.ReadFull(conn, got)
			})
			if allocations != 0 || err != nil || string(got) != tt.want {
				t.Errorf("%v allocations for each exchange, which ended in %q, %v", allocations, got, err)
			}
		})
	}
}

func TestNoRequestSentAfterApplyUsesTheOldTable(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	for i, s := range r.servers {
		s.Do("SET", "server", fmt.Sprint(i))
	}
	use := func(server int) {
		r.pool.Nodes = []router.Node{{Name: "a", Addr: r.servers[server].Addr, Weight: 1}}
		r.apply()
	}
	use(0)
	clients := []*testbed.Conn{r.dial(), r.dial()} // one on each worker
	for round := range 100 {
		server := round % 2
		use(server)
		clients[round/2%2].Exchange("GET server\r\n", testbed.Bulk(fmt.Sprint(server)))
	}
}

func TestAFailedApplyKeepsTheOldTable(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	r.apply()
	c := r.dial()
	free, taken := r.pool, r.pool
	free.Name, free.Listen = "free", testbed.FreeAddr(t)
	taken.Name, taken.Listen = "taken", r.servers[0].Addr
	if err := r.tryApply(free, taken); err == nil || !strings.Contains(err.Error(), `pool "taken"`) {
		t.Fatalf("applying a taken address gave %v", err)
	}
	c.Exchange("SET a 1\r\n", "+OK\r\n")

	testbed.Must(t, r.tryApply(free))
	c.ExpectEOF()
	testbed.Dial(t, free.Listen).Exchange("GET a\r\n", "$1\r\n1\r\n")
}

func TestAnAbandonedSocketFileIsReplacedAndAnyOtherFileKept(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	r.pool.Listen, r.pool.ListenMode = filepath.Join(t.TempDir(), "s"), 0o600
	testbed.Must(t, os.WriteFile(r.pool.Listen, []byte("precious"), 0o600))
	if err := r.tryApply(r.pool); err == nil {
		t.Fatal("listened in place of a regular file")
	}
	testbed.Must(t, os.Remove(r.pool.Listen))

	old, err := net.ListenUnix("unix", &net.UnixAddr{Name: r.pool.Listen})
	testbed.Must(t, err)
	if err := r.tryApply(r.pool); err == nil {
		t.Fatal("took the socket of a running server")
	}
	old.SetUnlinkOnClose(false)
	testbed.Must(t, old.Close())
	r.apply()
	r.dial().Exchange("SET a 1\r\n", "+OK\r\n")
	if info, err := os.Stat(r.pool.Listen); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v; want mode 0600", info, err)
	}
}
