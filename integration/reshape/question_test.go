package reshape

// An answer holds for what the question showed.

import (
	"bufio"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"ringproxy/integration/testbed"
)

// agreeAfter runs proxyctl on a terminal, and says yes once meanwhile has run. It
// returns all that was shown.
func agreeAfter(t *testing.T, p *testbed.Proxy, meanwhile func(), args ...string) (shown string, err error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testbed.Binary(t, "proxyctl"), append([]string{"--addr", p.Admin}, args...)...)
	terminal, err := pty.Start(cmd)
	testbed.Must(t, err)
	defer func() { _ = terminal.Close() }()
	for screen := bufio.NewReader(terminal); ; {
		text, closed := screen.ReadString(']')
		if shown += text; closed != nil {
			return shown, cmd.Wait()
		} else if strings.HasSuffix(text, "[y/N]") {
			meanwhile()
			_, err = terminal.WriteString("y\n")
			testbed.Must(t, err)
		}
	}
}

func TestAnAnswerToPurgeLapsesWhenTheTopologyChanges(t *testing.T) {
	t.Parallel()
	servers, listen := testbed.StartServers(t, testbed.Redis, 2), testbed.FreeAddr(t)
	file := func(server *testbed.Server) string {
		return testbed.Topology(testbed.PoolAt(listen, pool, testbed.Redis, []string{server.Addr}, patient))
	}
	for _, s := range servers {
		s.Do("SET", "old:1", "v")
	}
	p := testbed.StartProxy(t, file(servers[0]))
	shown, err := agreeAfter(t, p, func() {
		p.WriteFile("topology.yaml", file(servers[1]))
		p.Signal(syscall.SIGHUP)
		p.AwaitLog("reloaded")
	}, "purge", "--prefix", "old:")
	if testbed.ExpectText(t, shown, "the topology has changed"); err == nil || servers[1].Do("EXISTS", "old:1") != ":1\r\n" {
		t.Fatalf("a server that was not shown was purged: %v", err)
	}

	shown, err = agreeAfter(t, p, func() {}, "purge", "--prefix", "old:")
	testbed.Must(t, err)
	testbed.ExpectText(t, shown, "deleted 1 key")
}

func TestAnAnswerToAColdMoveLapsesWhenAnUncountedServerAnswers(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers, patient)), "--data-dir", t.TempDir())
	key := p.KeysOn(pool, "b", 1)[0]
	servers[1].Kill()
	shown, err := agreeAfter(t, p, func() {
		servers[1].Start()
		servers[1].Do("SET", key, "v")
	}, "remove-node", "b", "--cold")
	if testbed.ExpectText(t, shown, servers[1].Addr+" answers now"); err == nil || servers[1].Do("EXISTS", key) != ":1\r\n" {
		t.Fatalf("a server that was not counted was erased: %v", err)
	}

	servers[1].Kill()
	shown, err = agreeAfter(t, p, func() {}, "remove-node", "b", "--cold")
	if err != nil {
		t.Fatalf("%v: %s", err, shown)
	}
}
