package shield

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/tools/analyze"
	"ringproxy/internal/tools/warm"
	"ringproxy/router"
)

func TestCommandsOnData(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 3)
		s := shop{protocol, servers, testbed.StartProxy(t, testbed.Topology(
			testbed.Pool(t, "p", servers[:2], "timeout: 20s", "password: sesame", `rules: [{prefix: "web:", fill_guard: 1h}]`),
			testbed.Pool(t, "old", servers[2:], "timeout: 20s"),
		)+"limits: {value_size: 1200KiB}\n")}
		t.Run("warm from a file", s.fromFile)
		t.Run("warm from another cache", s.fromCache)
		t.Run("warm from a service", s.fromService)
		t.Run("analyze", s.analyze)
		t.Run("a node is down", s.nodeDown)
	})
}

// shop is a proxy with the pool p, which has a password, and the pool old.
type shop struct {
	protocol router.Protocol
	servers  []*testbed.Server
	*testbed.Proxy
}

func (s shop) login(t *testing.T) client {
	c := dial(t, s.protocol, s.Addr("p"))
	c.Exchange(c.Pick("AUTH sesame\r\n", c.SetRequest("login", "me sesame")), c.StoredReply())
	return c
}

// warm runs the command, and compares its counts with want.
func (s shop) warm(t *testing.T, want warm.Summary, args ...string) string {
	t.Helper()
	result := s.Ctl(append([]string{"warm", "--pool", "p", "--json"}, args...)...)
	got := testbed.Decode[warm.Summary](t, result.Stdout)
	if got.Stored != want.Stored || got.Present != want.Present || got.Absent != want.Absent || got.Failed != want.Failed ||
		result.Code != int(min(want.Failed, 1)) {
		t.Errorf("want %+v of %v", want, result)
	}
	return result.Stdout
}

func (c client) expect(key, value string, ttl int) {
	c.t.Helper()
	const behind = 2 // seconds by which memcached's clock can trail, and so lengthen a deadline
	if got, left := c.Get(key), c.ttl(key); got != value || left > ttl+behind || left < ttl-60 || ttl < 0 && left != ttl {
		c.t.Errorf("%s is %q with the TTL %d; want %q and %d", key, got, left, value, ttl)
	}
}

func (s shop) fromFile(t *testing.T) {
	c := s.login(t)
	c.Set("f:there", "mine")
	file := s.WriteFile("values.csv", "key,value,ttl\nf:a,\"x,y\",600\nf:b,z,\nf:there,theirs,\nf:long,z,40d\nf:bad,z,soon\n")
	testbed.ExpectText(t, s.warm(t, warm.Summary{Stored: 3, Present: 1, Failed: 1}, file, "--ttl", "1h"), "line 6")
	c.expect("f:a", "x,y", 600)
	c.expect("f:b", "z", 3600)
	c.expect("f:long", "z", 40*24*3600)
	s.warm(t, warm.Summary{Present: 4, Failed: 1}, file)

	// The first is too large for the proxy, and the second for memcached.
	huge := s.WriteFile("huge.csv", "key,value\nf:huge,"+strings.Repeat("x", 1300<<10)+"\nf:there,"+strings.Repeat("x", 1100<<10))
	testbed.ExpectText(t, s.warm(t, warm.Summary{Present: 1, Failed: 1}, huge), "value_size", "line 2")
	c.expect("f:there", "mine", -1)
	s.warm(t, warm.Summary{Stored: 4, Failed: 1}, file, "--overwrite")
	c.expect("f:there", "theirs", -1)

	start := time.Now()
	s.warm(t, warm.Summary{Stored: 1, Present: 29}, s.WriteFile("many.csv", "key,value\n"+strings.Repeat("f:same,v\n", 30)), "--rate", "50")
	if took := time.Since(start); took < 400*time.Millisecond {
		t.Errorf("30 keys at 50 a second took %v", took)
	}
}

func (s shop) fromCache(t *testing.T) {
	c, old := s.login(t), dial(t, s.protocol, s.Addr("old"))
	old.fill("c:", 1200)
	old.Set("other", "v")
	old.Exchange(old.Pick("HSET c:special f v\r\nEXPIRE c:special 500\r\n", "ms c:special 1 F7 T500\r\nv\r\n"), old.Pick(":1\r\n:1\r\n", "HD\r\n"))
	s.warm(t, warm.Summary{Stored: 1201}, "--from-pool", "old", "--prefix", "c:")
	s.warm(t, warm.Summary{Stored: 1, Present: 1201}, "--from-server", string(s.protocol)+"://"+s.servers[2].Addr)
	c.expect("c:7", "v", -1)
	c.Exchange(c.Pick("HGET c:special f\r\n", "mg c:special f\r\n"), c.Pick("$1\r\nv\r\n", "HD f7\r\n"))
	if ttl := c.ttl("c:special"); ttl > 501 || ttl < 440 {
		t.Errorf("the copy's TTL is %d", ttl)
	}
}

func (s shop) fromService(t *testing.T) {
	var mu sync.Mutex
	asked := map[string]int{}
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		id := r.URL.Query().Get("id")
		switch asked[id]++; {
		case id == "gone":
			http.NotFound(w, r)
		case id == "broken", id == "flaky" && asked[id] < 3:
			w.WriteHeader(http.StatusServiceUnavailable)
		case id == "moved":
			http.Redirect(w, r, "/?id=login", http.StatusFound)
		default:
			fmt.Fprint(w, r.Header.Get("X-Shop"), id)
		}
	}))
	defer service.Close()
	c := s.login(t)
	c.Set("web:there", "mine")
	keys := s.WriteFile("keys", "web:a&id=b#\nweb:there\nweb:gone\nweb:flaky\nweb:broken\nweb:moved\nelse:1\n")
	summary := s.warm(t, warm.Summary{Stored: 2, Present: 1, Absent: 1, Failed: 2},
		"--keys", keys, "--prefix", "web:", "--url", service.URL+"/?id={id}", "--header", "X-Shop: my ", "--retries", "2", "--ttl", "10m")
	testbed.ExpectText(t, summary, "503 Service Unavailable", "302 Found", "web:broken")
	c.expect("web:a&id=b#", "mya&id=b#", 600)
	c.expect("web:flaky", "myflaky", 600)
	mu.Lock()
	defer mu.Unlock()
	if got, want := fmt.Sprint(asked), "map[a&id=b#:1 broken:3 flaky:3 gone:1 moved:1]"; got != want {
		t.Errorf("the service was asked %s, want %s", got, want)
	}
}

func (s shop) analyze(t *testing.T) {
	const user = `{"id":1000,"name":"Alice","logined_at":"2018-04-01T12:00:00Z"}`
	var file strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&file, `{"key": "a:info_v1_%d", "value": %s, "ttl": %d}`+"\n", i, user, 600*min(i%4, 1))
	}
	fmt.Fprintf(&file, `{"key": "a:info_v1_big", "value": "%s"}`, strings.Repeat("x", 5000))
	s.warm(t, warm.Summary{Stored: 1001}, s.WriteFile("users.jsonl", file.String()))

	r := testbed.Decode[analyze.Report](t, s.MustCtl("analyze", "--pool", "p", "--prefix", "a:", "--json"))
	if g := r.Prefixes[0]; !r.Exact || len(r.Prefixes) != 1 || g.Prefix != "a:info_v1_" || g.Keys != 1001 || g.NoTTL != 251.0/1001 ||
		g.JSONBytes != 62_000 || g.Saving != 47_000 || g.Biggest[0].Key != "a:info_v1_big" {
		t.Errorf("got %+v", r)
	}
	r = testbed.Decode[analyze.Report](t, s.MustCtl("analyze", "--pool", "p", "--prefix", "a:", "--sample", "500", "--json"))
	if r.Exact || r.Sampled != 500 || r.Total.Keys < 750 || r.Total.Keys > 1250 {
		t.Errorf("a sample gives %+v", r)
	}
	testbed.ExpectText(t, s.MustCtl("analyze", "--pool", "p"), "a:info_v1_ ", "46 KiB (75%)")
}

func (s shop) nodeDown(t *testing.T) {
	s.login(t).fill("d:", 100)
	if r := s.Ctl("purge", "--pool", "p", "--prefix", "d:"); r.Code != 1 || s.login(t).count("d:", 100) != 100 ||
		!strings.Contains(r.Stderr, `would delete 100 keys with the prefix "d:" (a: `) {
		t.Errorf("a purge without --yes: %v", r)
	}
	if r := s.Ctl("purge", "--pool", "p", "--prefix", "d:\xff", "--yes"); r.Code != 2 {
		t.Errorf("a prefix that is not UTF-8: %v", r)
	}
	s.servers[0].Kill()
	r := s.Ctl("purge", "--pool", "p", "--prefix", "d:")
	if testbed.ExpectText(t, r.Stderr, "any that could not be counted", `node "a"`, "nothing was changed"); r.Code != 1 || dial(t, s.protocol, s.servers[1].Addr).count("d:", 100) == 0 {
		t.Errorf("a purge without --yes, with a node down: %v", r)
	}
	r = s.Ctl("purge", "--pool", "p", "--prefix", "d:", "--yes")
	if testbed.ExpectText(t, r.Stderr, `node "a"`, "run the command again"); r.Code != 1 || dial(t, s.protocol, s.servers[1].Addr).count("d:", 100) > 0 {
		t.Errorf("a purge with a node down: %v", r)
	}
	file := s.WriteFile("late.csv", "key,value\n"+s.KeysOn("p", "a", 1)[0]+",v\n")
	if r = s.Ctl("warm", "--pool", "p", file, "--retries", "1"); r.Code != 1 || !strings.Contains(r.Stdout+r.Stderr, "unavailable") {
		t.Errorf("a warm-up with a node down: %v", r)
	}
	done := make(chan testbed.Result)
	go func() { done <- s.Ctl("warm", "--pool", "p", file, "--retries", "8") }()
	s.servers[0].Start()
	testbed.ExpectText(t, (<-done).Must(t), "1 stored")
}

func TestWarmFromAServerWithTLSAndAPassword(t *testing.T) {
	t.Parallel()
	ca, addr := testbed.NewIdentity(t, "ca", nil), testbed.FreeAddr(t)
	id, me := testbed.NewIdentity(t, "source", ca), testbed.NewIdentity(t, "me", ca)
	source := testbed.StartRedis(t, "--tls-port", testbed.Port(addr),
		"--tls-cert-file", id.CertFile, "--tls-key-file", id.KeyFile, "--tls-ca-cert-file", ca.CertFile)
	source.Dial().Exchange("SET k v EX 600\r\nACL SETUSER me on >sesame ~* +@all\r\nCONFIG SET requirepass other\r\n", strings.Repeat("+OK\r\n", 3))
	s := shop{Proxy: testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "p", testbed.StartServers(t, testbed.Redis, 1), "timeout: 20s")))}

	from := func(password string, more ...string) []string {
		return append([]string{
			"--from-server", "rediss://me@" + addr, "--password-file", s.WriteFile("password", password),
			"--tls-cert", me.CertFile, "--tls-key", me.KeyFile,
		}, more...)
	}
	refusal := func(args []string) string { return s.Ctl(append([]string{"warm"}, args...)...).Stderr }
	testbed.ExpectText(t, refusal(from("sesame")), "name its CA with --tls-ca")
	testbed.ExpectText(t, refusal(from("other", "--tls-ca", ca.CertFile)), "proxyctl: server "+addr+" refuses the user or the password")
	s.warm(t, warm.Summary{Stored: 1}, from("\uFEFFsesame\r\n", "--tls-ca", ca.CertFile)...)
	dial(t, testbed.Redis, s.Addr("p")).expect("k", "v", 600)
}

func TestLocateAndPurgeFindHashedKeys(t *testing.T) {
	t.Parallel()
	const n = 20
	servers, prefix := testbed.StartServers(t, testbed.Memcached, 2), strings.Repeat("x", 300)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "p", servers, "timeout: 20s", "long_keys: hash")))
	c, args := dial(t, testbed.Memcached, p.Addr("p")), []string{"locate"}
	var want strings.Builder
	for i := range n {
		key, before := fmt.Sprint(prefix, i), servers[0].Stat("cmd_set")
		c.Set(key, "v")
		node := 0
		if servers[0].Stat("cmd_set") == before {
			node = 1
		}
		args = append(args, key)
		fmt.Fprintf(&want, "%s\t%s\n", testbed.NodeName(node), key)
	}
	testbed.ExpectText(t, p.MustCtl(args...), want.String())
	testbed.ExpectText(t, p.MustCtl("purge", "--prefix", "xx", "--yes"), "deleted 20 keys")
}
