package owner

import (
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// grown returns three Redis servers that keep their data, the file of the first two,
// and a dead cluster that had grown to all three.
func grown(t *testing.T) (servers []*testbed.Server, oldFile, cluster string) {
	servers = testbed.StartServers(t, testbed.Redis, 3, "--appendonly", "yes")
	oldFile = file(t, servers[:2]...)
	p := started(stored(t, oldFile))
	p.MustCtl("add-node", "c", servers[2].Addr)
	cluster = awaitOwner(t, "", servers...)
	p.Stop()
	return servers, oldFile, cluster
}

func awaitWaiting(t *testing.T, p *testbed.Proxy) {
	t.Helper()
	testbed.Eventually(t, "status to say why it waits", func() bool {
		return strings.Contains(p.Ctl("status").Stderr, `no server of pool "cache" has answered`)
	})
	if p.Ready() || len(testbed.Contents(t, p.DataDir)) > 0 {
		t.Errorf("it is ready (%v), or has stored %v", p.Ready(), testbed.Contents(t, p.DataDir))
	}
}

func TestOldFileBootsBeforeItsServers(t *testing.T) {
	t.Parallel()
	servers, oldFile, cluster := grown(t)
	for _, s := range servers {
		s.Stop()
	}
	// A name left in the flag is no consent to replace an owner that nobody has seen.
	waiting := []*testbed.Proxy{stored(t, oldFile, "--take-over=earlier"), founder(t, oldFile)}
	for _, p := range waiting {
		p.Launch()
		awaitWaiting(t, p)
		p.AwaitLog("waiting to found a cluster")
	}
	inMemory := testbed.StartProxy(t, file(t, servers[:2]...))
	servers[1].Start()
	for _, p := range append(waiting, inMemory) {
		awaitExit(t, p, "places keys otherwise", "c at "+servers[2].Addr)
	}
	started(stored(t, file(t, servers...)))
	awaitOwner(t, cluster, servers[1])
}

func TestClusterUnderExpectWaitsForOneServer(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	servers[0].Kill()
	servers[1].Kill()
	c := testbed.NewCluster(t, file(t, servers...), testbed.Host{}, testbed.Host{}, testbed.Host{})
	for _, p := range c.Proxies {
		p.Launch()
	}
	for _, p := range c.Proxies {
		awaitWaiting(t, p)
	}
	servers[0].Start()
	for _, p := range c.Proxies {
		p.AwaitReady()
	}
	servers[1].Start()
	awaitOwner(t, "", servers...)
}

func TestWaitEndsWithASignalOrAPlainTakeOver(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	server.Kill()
	p := stored(t, file(t, server))
	socket := filepath.Join(t.TempDir(), "notify")
	systemd, err := net.ListenPacket("unixgram", socket)
	testbed.Must(t, err)
	defer systemd.Close()
	p.Host.Env = []string{"NOTIFY_SOCKET=" + socket}
	p.Launch()
	awaitWaiting(t, p)
	notice := make([]byte, 100)
	testbed.Must(t, systemd.SetReadDeadline(time.Now().Add(testbed.Patience)))
	if n, _, err := systemd.ReadFrom(notice); string(notice[:n]) != "READY=1" {
		t.Errorf("systemd was told %q (%v), so it would kill the proxy", notice[:n], err)
	}
	if code := p.Stop(); code != 0 {
		t.Errorf("it ended with %d", code)
	}
	p.Args = append(p.Args, "--take-over")
	p.Start()
	server.Start()
	awaitOwner(t, "", server)
}

func TestRecordOnAServerThatAnswersLateStopsEveryProxy(t *testing.T) {
	t.Parallel()
	servers, oldFile, cluster := grown(t)
	servers[0].Do("FLUSHALL") // as one without a disk comes back
	servers[1].Stop()
	first := started(founder(t, oldFile))
	second := started(founder(t, "", "--join", first.Peer, "--listen", "cache="+testbed.FreeAddr(t)))
	mistaken := awaitOwner(t, cluster, servers[0])
	servers[1].Start()
	awaitExit(t, first, "places keys otherwise", "empty "+first.DataDir)
	awaitExit(t, second, "places keys otherwise")

	before := len(first.Log())
	first.Launch()
	if awaitExit(t, first); strings.Contains(first.Log()[before:], "msg=serving") {
		t.Errorf("it served after a restart:\n%s", first.Log()[before:])
	}
	if left := valueOn(servers[0], router.MarkerKey(mistaken, "cache")); left != "" {
		t.Errorf("it left the marker %q", left)
	}
	first.LoseDataDir()
	heir := started(stored(t, file(t, servers...)))
	awaitOwner(t, cluster, servers...)
	awaitConflict(t, heir, "")
}

func TestLateServerCanBeTakenOver(t *testing.T) {
	t.Parallel()
	servers, oldFile, cluster := grown(t)
	servers[0].Do("FLUSHALL")
	servers[1].Stop()
	p := started(stored(t, oldFile))
	servers[1].Start()
	awaitExit(t, p, "--take-over="+cluster)
	p.Args = append(p.Args, "--take-over="+cluster)
	p.Start()
	awaitOwner(t, cluster, servers[:2]...)
	awaitConflict(t, p, "")
}

// Once a server has been heard, a second owner is a problem, and stops nothing.
func TestServerThatWasLateAndFreeIsLikeAnyOther(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	servers[1].Kill()
	p := started(stored(t, file(t, servers...)))
	servers[1].Start()
	awaitOwner(t, "", servers...)
	awaitRefresh(t, servers[1])
	p.Stop()
	servers[1].Do("SET", router.OwnerKey, `{"cluster":"stranger"}`)
	p.Start()
	awaitConflict(t, p, "stranger")
}

func TestProxyWithoutADirectoryStopsWhenAClusterMovesItsKeys(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 3)
		inMemory := testbed.StartProxy(t, file(t, servers[:2]...))
		p := started(stored(t, file(t, servers[:2]...)))
		awaitConflict(t, inMemory, "belong to another cluster")
		awaitConflict(t, p, "also served by")
		p.MustCtl("add-node", "c", servers[2].Addr)
		awaitExit(t, inMemory, "places keys otherwise")
	})
}

func TestProxyWithoutADirectoryOutlastsALaterClusterWithAWrongFile(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	inMemory := testbed.StartProxy(t, file(t, servers...))
	mistaken := started(stored(t, file(t, servers[0])))
	awaitConflict(t, inMemory, "belong to another cluster")
	awaitConflict(t, mistaken, "also served by")
	mistaken.Kill()
	servers[0].Do("DEL", router.OwnerKey)
	awaitConflict(t, inMemory, "")
}
