package observe

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

func TestLogIsQuietWhenAllIsWell(t *testing.T) {
	t.Parallel()
	c := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 2), patient)), "--log-format", "json")
	p := c.Proxies[1]
	p.AwaitLog(`"msg":"serving"`)
	stock(t, p.Addr(pool))
	for range 50 { // what clients get wrong is their own affair
		client := p.Dial(pool)
		client.Do("NOSUCH", "command")
		client.Do("INCR", hottest)
		client.Send("*1\r\n$x\r\n")
		testbed.Must(t, client.Close())
	}
	p.Metrics()
	p.MustCtl("top", "--count", "3")
	for line := range strings.Lines(p.Log()) {
		var entry struct{ Level, Msg string }
		testbed.Must(t, json.Unmarshal([]byte(line), &entry))
		// On a busy test machine, the proxies may be slow to meet, or lose touch for a moment.
		ofStarting := slices.Contains([]string{"waiting to join a cluster", "a proxy joined", "memory budget", "serving"}, entry.Msg)
		if !ofStarting && !strings.Contains(entry.Msg, "lead") && !strings.Contains(entry.Msg, "touch") {
			t.Errorf("logged: %s", line)
		}
	}
}

func TestLogOfAFlappingNodeIsLimited(t *testing.T) {
	t.Parallel()
	relay := testbed.StartRelay(t, testbed.StartRedis(t).Addr)
	p := testbed.StartProxy(t, testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), pool, testbed.Redis, []string{relay.Addr}, patient)))
	client := p.Dial(pool)
	for range 25 {
		relay.Cut()
		testbed.Eventually(t, "the node to be down", func() bool {
			return client.Do("GET", "k")[0] == '-' && scrape(p.Metrics()).sum("node_up") == 0
		})
		relay.Restore()
		testbed.Eventually(t, "the node to be up", func() bool { return client.Do("GET", "k")[0] == '$' })
	}
	p.Stop()
	log := p.Log()
	if n := strings.Count(log, "node is down"); n > 22 || !strings.Contains(log, "repeats=") ||
		strings.LastIndex(log, "node is up") < strings.LastIndex(log, "node is down") {
		t.Errorf("%d of 25 outages were logged, or the log does not end with the node up", n)
	}
}

// Every secret and value has the word "hush" in it, and the servers are set up to
// repeat them: Redis quotes the arguments of a command that it does not know.
func TestNoValueOrSecretIsShown(t *testing.T) {
	t.Parallel()
	source := testbed.StartRedis(t, "--requirepass", "hush-backend")
	receiver := testbed.StartRedis(t, "--requirepass", "hush-backend", "--rename-command", "RESTORE", "", "--rename-command", "HSET", "", "--rename-command", "HMSET", "")
	noAuth := testbed.StartRedis(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
	topology := testbed.Topology(
		testbed.Pool(t, pool, []*testbed.Server{source}, patient, "password: hush-client", "backend_password: hush-backend"),
		testbed.Pool(t, "echo", []*testbed.Server{noAuth}, "backend_password: hush-other"),
		testbed.Pool(t, "mc", testbed.StartServers(t, testbed.Memcached, 1), "backend_user: app", "backend_password: hush-mc"),
	)
	secretFile := t.TempDir() + "/secret"
	testbed.WriteFile(t, secretFile, "hush-cluster-secret-of-some-length")
	// Without --take-over it would wait for the servers that refuse their passwords.
	p := testbed.StartProxy(t, topology, "--data-dir", t.TempDir(), "--take-over", "--secret-file", secretFile, "--log-level", "debug")

	client := p.Dial(pool)
	client.Do("AUTH", "hush-guess")
	client.Exchange(testbed.RESP("AUTH", "hush-client"), "+OK\r\n")
	client.Exchange(testbed.RESP("HSET", "k", "field", "hush-value"), ":1\r\n")
	client.Do("NOSUCH", "k", "hush-value")
	client.Send("*2\r\n$3\r\nGET\r\nhush-value\r\n")
	p.Dial("echo").Do("SET", "k", "hush-value")
	p.Dial("mc").Send("set k 0 0 1\r\nhush-value\r\n")
	get(t, p, "/api/v1/status", func(r *http.Request) {
		r.Host = adminHost
		r.Header.Set("Authorization", "Bearer hush-guess")
	})

	move := p.Ctl("replace-node", "a", receiver.Addr, "--pool", pool, "--yes")
	if move.Code == 0 {
		t.Fatalf("a server without HSET took a hash: %s", move)
	}
	p.AwaitLog("move failed")
	shown := move.String()

	// A changed password, and the ways to get one's line wrong.
	for i, line := range []string{
		"password: hush-new", "password: [hush]", "password: {hush: x}", "password: *hush", "password: !hush x", "password hush",
		"password:hush", `password: "hush`, "pasword: hush",
	} {
		before := len(p.Log())
		testbed.WriteFile(t, p.Config, strings.Replace(topology, "password: hush-client", line, 1))
		p.Signal(syscall.SIGHUP)
		testbed.Eventually(t, fmt.Sprint("reload ", i), func() bool { return strings.Contains(p.Log()[before:], "topology") })
	}

	_, view := get(t, p, "/api/v1/live")
	shown += p.MustCtl("status") + p.MustCtl("top") + view + p.Metrics()
	p.Stop()
	for line := range strings.Lines(p.Log() + shown) {
		if i := strings.Index(line, "hush"); i >= 0 {
			t.Errorf("shown: %s", line[max(i-200, 0):min(i+50, len(line))])
		}
	}
}

func TestProxyServesWhateverBecomesOfItsLogsReader(t *testing.T) {
	t.Parallel()
	fifo := t.TempDir() + "/log"
	testbed.Must(t, syscall.Mkfifo(fifo, 0o600))
	pipe, err := syscall.Open(fifo, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	testbed.Must(t, err)
	for err == nil { // until it is full
		_, err = syscall.Write(pipe, make([]byte, 4096))
	}
	host := testbed.Host{Prefix: []string{"sh", "-c", `exec "$@" 2>"$0"`, fifo}}
	servers := testbed.StartServers(t, testbed.Redis, 1)
	p := host.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers, patient))+"limits: {client_buffer: 1MiB, value_size: 1MiB}\n")

	// A worker logs that it has closed this client.
	hog := p.Dial(pool)
	hog.Do("SET", "k", strings.Repeat("v", 1<<20))
	hog.Send(strings.Repeat(testbed.RESP("GET", "k"), 30) + testbed.RESP("PERSIST", "k")) // so that no read can be left for later
	awaitMetrics(t, map[string]float64{`client_disconnects_total cause="buffer_limit"`: 1}, p)
	p.Dial(pool).Exchange(testbed.RESP("EXISTS", "k"), ":1\r\n")

	testbed.Must(t, syscall.Close(pipe))
	if code := p.Stop(); code != 0 {
		t.Errorf("with no reader of its log, it exited with %d", code)
	}
}
