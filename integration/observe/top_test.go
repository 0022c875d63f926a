package observe

import (
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

func TestTopCoversTheWholeCluster(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	c := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, pool, servers, patient)))
	followers := c.Others(c.Leader())
	asked, busy := followers[0], followers[1]
	stock(t, busy.Addr(pool))
	browse(t, []string{busy.Addr(pool)}, 10)

	owner, _, _ := strings.Cut(asked.MustCtl("locate", hottest), "\t")
	testbed.Retry(t, "another follower's traffic", func() error {
		view := liveView(t, asked)
		traffic := view.Pools[0]
		if len(view.Proxies) != 3 || traffic.Requests == 0 || traffic.Hits < 5*traffic.Misses || traffic.P99MS == 0 ||
			len(traffic.HotKeys) == 0 || traffic.HotKeys[0].Key != hottest || traffic.HotKeys[0].Node != owner ||
			math.Abs(traffic.Nodes[0].Share-0.5) > 0.03 {
			return fmt.Errorf("%+v", view)
		}
		return nil
	})

	slowKey, writer := asked.KeysOn(pool, "a", 1)[0], asked.Dial(pool)
	testbed.Retry(t, "the slow write", func() error {
		servers[0].Do("CLIENT", "PAUSE", "300", "WRITE")
		writer.Do("SET", slowKey, "v")
		slow := liveView(t, asked).Pools[0].Slow
		if !slices.ContainsFunc(slow, func(s api.Slow) bool {
			return s.Proxy == asked.ID && s.Node == "a" && s.Key == slowKey && s.Write && s.Command == "set" && s.Client == writer.LocalAddr().String()
		}) {
			return fmt.Errorf("%+v", slow)
		}
		return nil
	})
	asked.AwaitOutput("top", "traffic of 3 of 3 proxies", "leader", hottest, "SLOW", "leading the cluster")
	t.Log(asked.MustCtl("top"))

	// A frozen leader, and then no quorum, leave the proxy's own view.
	for _, p := range c.Others(asked) {
		p.Freeze()
	}
	if view := liveView(t, asked); len(view.Proxies) != 1 || view.Proxies[0].ID != asked.ID {
		t.Errorf("the view covers %+v", view.Proxies)
	}
	asked.AwaitOutput("top", "traffic of 1 of 3 proxies", "not counted", "there is no leader")
}

func TestTopOnATerminal(t *testing.T) {
	t.Parallel()
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 1), patient)))
	browse(t, []string{p.Addr(pool)}, 2, "evil\x1b]0;title\a")

	const rows = 14
	top := exec.CommandContext(t.Context(), testbed.Binary(t, "proxyctl"), "--addr", p.Admin, "top", "--interval", "500ms")
	terminal, err := pty.StartWithSize(top, &pty.Winsize{Rows: rows, Cols: 80})
	testbed.Must(t, err)
	defer terminal.Close()
	screen, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	testbed.Must(t, err)
	defer screen.Close()
	go func() { _, _ = io.Copy(screen, terminal) }() // ends with an error when top does
	await := func(text string) {
		t.Helper()
		testbed.Retry(t, "the screen", func() error { return testbed.CheckText(testbed.ReadFile(t, screen.Name()), text) })
	}

	await("6 hot")
	_, err = terminal.WriteString("6")
	testbed.Must(t, err)
	await(`evil\x1b]0;title\a`)
	p.Kill()
	await("STALE: no proxy answered")
	_, err = terminal.WriteString("q")
	testbed.Must(t, err)
	await("\x1b[?1049l") // the screen that it found
	testbed.Must(t, top.Wait())
	for frame := range strings.SplitSeq(testbed.ReadFile(t, screen.Name()), "\x1b[H") {
		if strings.Count(frame, "\n") >= rows || strings.Contains(frame, "\a") {
			t.Errorf("a frame overflows %d rows or obeys a key: %q", rows, frame)
		}
	}
}

func TestTopRefusesBadUsage(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--interval=1ms", "--count=-1"} {
		if result := testbed.Ctl(t, "--addr", testbed.FreeAddr(t), "top", flag); result.Code != 2 {
			t.Error(result)
		}
	}
}

// slowly sends a command that its server is late to answer, and waits until its
// first key is listed as slow.
func slowly(t *testing.T, p *testbed.Proxy, server *testbed.Server, command ...string) {
	t.Helper()
	client := p.Dial(pool)
	testbed.Eventually(t, command[1]+" to be listed as slow", func() bool {
		server.Do("CLIENT", "PAUSE", "100")
		client.Do(command...)
		return slices.ContainsFunc(liveView(t, p).Pools[0].Slow, func(s api.Slow) bool { return s.Key == command[1] })
	})
}

func TestSlowReadUnderARuleIsListed(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 1)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers, patient, `rules: [{prefix: "product:", near_cache: 1s}]`)))
	slowly(t, p, servers[0], "GET", hottest)
}
