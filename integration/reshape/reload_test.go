package reshape

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

// counter pipelines INCRs on one connection, and checks each reply.
type counter struct {
	t      *testing.T
	count  atomic.Int64
	cancel context.CancelFunc
	done   chan error
}

func startCounter(t *testing.T, conn *testbed.Conn) *counter {
	ctx, cancel := context.WithCancel(t.Context())
	c := &counter{t: t, cancel: cancel, done: make(chan error, 1)}
	go func() { c.done <- c.run(ctx, conn) }()
	c.awaitProgress()
	return c
}

func (c *counter) run(ctx context.Context, conn io.ReadWriter) error {
	const depth = 16
	batch, replies := strings.Repeat(testbed.RESP("INCR", "n"), depth), bufio.NewReader(conn)
	for ctx.Err() == nil {
		if _, err := io.WriteString(conn, batch); err != nil {
			return err
		}
		for range depth {
			want := fmt.Sprintf(":%d\r\n", c.count.Add(1))
			if got, err := replies.ReadString('\n'); got != want {
				return fmt.Errorf("got %q (%v), want %q", got, err, want)
			}
		}
	}
	return nil
}

func (c *counter) awaitProgress() {
	from := c.count.Load()
	testbed.Eventually(c.t, "more increments", func() bool { return c.count.Load() > from+100 || len(c.done) > 0 })
}

func (c *counter) stop() {
	c.cancel()
	testbed.Must(c.t, <-c.done)
}

// alternate installs 20 versions of a file, one of them broken, while a client
// counts. A second pool comes and goes, and so do settings of the client's own.
func alternate(t *testing.T, args []string, install func(p *testbed.Proxy, round int, valid bool)) {
	servers := testbed.StartServers(t, testbed.Redis, 4)
	listen, extra := testbed.FreeAddr(t), testbed.Pool(t, "extra", servers[3:])
	version := func(round int) string {
		kept := testbed.PoolAt(listen, pool, testbed.Redis, testbed.Addrs(servers[:3]), fmt.Sprintf("timeout: %ds", 20+round))
		if round%2 == 1 {
			return testbed.Topology(kept, extra)
		}
		return testbed.Topology(kept)
	}
	p := testbed.StartProxy(t, version(0), args...)
	counter := startCounter(t, p.Dial(pool))
	var descriptors int
	for round := 1; round <= 20; round++ {
		text, valid := version(round), round != 9
		if !valid {
			text = strings.Replace(text, "nodes", "nodse", 1)
		}
		p.WriteFile("topology.yaml", text)
		install(p, round, valid)
		counter.awaitProgress()
		if round == 2 {
			descriptors = p.Descriptors()
		}
	}
	counter.stop()
	testbed.ExpectText(t, p.MustCtl("export"), "timeout: 40s")
	// The proxy's own connections to the three lasting servers may have come after round 2.
	// A leak would cost more: the second pool has come and gone eight times since.
	const late = 2 * 3
	testbed.Retry(t, "descriptors to be given back", func() error {
		if now := p.Descriptors(); now > descriptors+late {
			return fmt.Errorf("there were %d, and are %d", descriptors, now)
		}
		return nil
	})
}

func TestReloadDropsNoConnection(t *testing.T) {
	t.Parallel()
	alternate(t, nil, func(p *testbed.Proxy, round int, valid bool) {
		p.Signal(syscall.SIGHUP)
		await := func(command, text string) {
			testbed.Eventually(t, command+" to say "+text, func() bool { return strings.Contains(p.MustCtl(command), text) })
		}
		if !valid {
			await("status", "rejected its last reload")
			await("status", `did you mean "nodes"`)
			return
		}
		await("export", fmt.Sprintf("timeout: %ds", 20+round))
		if round == 10 {
			await("status", "No problems.")
		}
	})
}

func TestApplyDropsNoConnection(t *testing.T) {
	t.Parallel()
	alternate(t, []string{"--data-dir", t.TempDir()}, func(p *testbed.Proxy, _ int, valid bool) {
		if result := p.Ctl("apply", p.Config, "--yes"); (result.Code == 0) != valid {
			t.Fatal(result)
		}
	})
}

func TestWithoutADataDirTheFileIsTheTruth(t *testing.T) {
	t.Parallel()
	servers, listen := testbed.StartServers(t, testbed.Redis, 2), testbed.FreeAddr(t)
	file := func(server *testbed.Server) string {
		return testbed.Topology(testbed.PoolAt(listen, pool, testbed.Redis, []string{server.Addr}, patient))
	}
	p := testbed.StartProxy(t, file(servers[0]))
	conn := p.Dial(pool)
	conn.Exchange(testbed.RESP("SET", "k", "v"), "+OK\r\n")
	for _, args := range [][]string{{"add-node", "b", servers[1].Addr}, {"replace-node", "a", servers[1].Addr}} {
		testbed.ExpectText(t, p.Ctl(args...).Stderr, "add --data-dir")
	}

	p.WriteFile("topology.yaml", file(servers[1]))
	p.Signal(syscall.SIGHUP)
	p.AwaitLog("reloaded")
	conn.Exchange(testbed.RESP("GET", "k"), "$-1\r\n")
	if old, fresh := servers[0].Do("DBSIZE"), servers[1].Do("DBSIZE"); old != ":1\r\n" || fresh != ":0\r\n" {
		t.Errorf("a reload copies, deletes and marks nothing, yet the servers have %q and %q keys", old, fresh)
	}
}

func TestWithADataDirTheFileIsOnlyCompared(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers[:1], patient)), "--data-dir", t.TempDir())
	p.MustCtl("add-node", "b", servers[1].Addr, longPause)
	p.Signal(syscall.SIGHUP)
	p.AwaitLog("proxyctl apply " + p.Config)

	p.WriteFile("topology.yaml", "pools: [")
	p.Restart()
	p.AwaitLog("cannot use the topology file")
	if node := p.Status().Node(pool, "b"); node.Addr != servers[1].Addr {
		t.Errorf("after a restart node b is %+v", node)
	}
}
