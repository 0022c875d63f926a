package owner

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func alias(s *testbed.Server) string { return "localhost:" + testbed.Port(s.Addr) }

func TestOneServerAsTwoNodes(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 3)
		twins := func() string {
			return testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), "cache", protocol, []string{servers[0].Addr, alias(servers[0]), servers[1].Addr}))
		}
		awaitTwins := func(p *testbed.Proxy, remedy string) {
			testbed.Eventually(t, "status to list the twins", func() bool {
				text := p.Ctl("status").Stdout
				return strings.Count(text, "are the same server") == 1 && strings.Contains(text, remedy)
			})
		}
		p := stored(t, twins())
		p.Launch()
		testbed.Eventually(t, "a refusal", func() bool { return !p.Running() })
		if p.Wait() != 1 || !strings.Contains(p.Log(), "are the same server") || len(testbed.Contents(t, p.DataDir)) > 0 {
			t.Fatalf("it was not refused:\n%s", p.Log())
		}
		inMemory := testbed.StartProxy(t, twins())
		awaitTwins(inMemory, "SIGHUP")
		inMemory.Stop()

		// They get past the founding while their server is down. The remedy is followed.
		servers[0].Kill()
		p.Start()
		servers[0].Start()
		awaitTwins(p, "proxyctl export")
		cluster := awaitOwner(t, "", servers[:2]...)
		p.WriteFile("topology.yaml", strings.Replace(p.MustCtl("export"), alias(servers[0]), servers[2].Addr, 1))
		p.LoseDataDir()
		refused(t, p, "--take-over="+cluster)
		p.Args = append(p.Args, "--take-over="+cluster)
		p.Start()
		p.MustCtl("remove-node", "c", "--yes")
		if problems := p.Status().Problems; len(problems) > 0 {
			t.Errorf("it reports %v", problems)
		}
	})
}

// Nodes with the very same address are no slip: validate accepts them, with a warning.
func TestTwoNodesMayNameOneAddress(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		addr := testbed.StartServers(t, protocol, 1)[0].Addr
		p := started(stored(t, testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), "cache", protocol, []string{addr, addr}))))
		if problems := p.Status().Problems; len(problems) > 0 {
			t.Errorf("it reports %v", problems)
		}
	})
}

func TestRespellingAPrimary(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	p := started(stored(t, file(t, servers[0])))
	p.Dial("cache").Exchange("SET k v\r\n", "+OK\r\n")
	if r := p.Ctl("replace-node", "a", alias(servers[0]), "--yes"); r.Code != 1 || !strings.Contains(r.Stderr, "replace-node a SPARE") {
		t.Errorf("%v", r)
	}
	p.MustCtl("replace-node", "a", servers[1].Addr, "--yes")
	p.MustCtl("replace-node", "a", alias(servers[0]), "--yes")
	p.Dial("cache").Exchange("GET k\r\n", "$1\r\nv\r\n")
}

func TestRespellingAReplica(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	listen := testbed.FreeAddr(t)
	p := started(stored(t, withReplica(listen, servers[0], servers[1].Addr)))
	p.AwaitWhole()
	p.Dial("cache").Exchange("SET k v\r\n", "+OK\r\n")
	respelt := p.WriteFile("respelt.yaml", withReplica(listen, servers[0], alias(servers[1])))
	if r := p.Ctl("apply", respelt, "--yes"); r.Code != 1 || !strings.Contains(r.Stderr, "take the replica out") {
		t.Errorf("%v", r)
	}
	p.MustCtl("apply", "--yes", p.WriteFile("without.yaml", withReplica(listen, servers[0], "")))
	p.MustCtl("apply", "--yes", "--flush", respelt)
	p.AwaitWhole()
}

func withReplica(listen string, primary *testbed.Server, replica string) string {
	if replica != "" {
		replica = fmt.Sprintf(", replicas: [%q]", replica)
	}
	return fmt.Sprintf("pools:\n  cache:\n    protocol: redis\n    listen: %q\n    nodes: [{name: a, addr: %q%s}]\n", listen, primary.Addr, replica)
}

func TestPoolOfAProxyIsNoReplica(t *testing.T) {
	t.Parallel()
	const refusal = "is a pool of a ringproxy"
	servers := testbed.StartServers(t, testbed.Redis, 2)
	p := started(stored(t, file(t, servers[0])))
	own := p.WriteFile("own.yaml", withReplica(p.Addr("cache"), servers[0], p.Addr("cache")))
	if r := p.Ctl("apply", own, "--yes", "--flush"); r.Code != 1 || !strings.Contains(r.Stderr, refusal) {
		t.Errorf("%v", r)
	}
	inMemory := testbed.StartProxy(t, file(t, servers[1]))
	inMemory.WriteFile("topology.yaml", withReplica(inMemory.Addr("cache"), servers[1], inMemory.Addr("cache")))
	inMemory.Signal(syscall.SIGHUP)
	inMemory.AwaitLog(refusal)
}
