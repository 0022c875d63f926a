package redis

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// settings returns the answer to CONFIG GET.
func settings(c *testbed.Conn, patterns ...string) map[string]string {
	byName := map[string]string{}
	for pair := range slices.Chunk(textsOf(c.Do(append([]string{"CONFIG", "GET"}, patterns...)...)), 2) {
		byName[pair[0]] = pair[1]
	}
	return byName
}

func TestConfig(t *testing.T) {
	t.Parallel()
	const secret = "s3cret"
	var nodes []*testbed.Server
	flavours := []testbed.Flavour{testbed.Redis7, testbed.Redis8, testbed.Valkey, testbed.Redis6}
	for _, flavour := range flavours {
		nodes = append(nodes, flavour.Start(t, "--requirepass", secret, "--masterauth", secret, "--masteruser", secret,
			"--maxmemory", "1gb", "--notify-keyspace-events", "Egx", "--timeout", "900"))
	}
	direct := make([]*testbed.Conn, len(nodes))
	for i, node := range nodes {
		direct[i] = node.Dial()
		direct[i].Exchange(testbed.RESP("AUTH", secret), ok)
	}
	proxy := testbed.StartProxy(t, "limits: {clients: 77, value_size: 2MiB}\n"+testbed.Topology(
		testbed.Pool(t, "cache", nodes, "timeout: 10s", "backend_password: "+secret, "databases: [0, 2]")), "--data-dir", t.TempDir())
	connect := func(t *testing.T, version int) client { return greet(t, testbed.Dial(t, proxy.Addr("cache")), version) }
	const failed = "-ERR CONFIG SET failed (possibly related to argument "

	t.Run("the common value", func(t *testing.T) {
		connect(t, 2).check("CONFIG GET maxmemory|CONFIG GET nope|CONFIG GET MaxMemory-Policy maxmemory-p* maxmemory-polic[xy]",
			"*2|"+bulks("maxmemory", "1073741824")+"|*0|*2|"+bulks("MaxMemory-Policy", "noeviction"))
		connect(t, 3).check("CONFIG GET notify-*|CONFIG GET nope", "%1|"+bulks("notify-keyspace-events", "gxE")+"|%0")
	})

	t.Run("the proxy's side", func(t *testing.T) {
		c := connect(t, 2)
		want := map[string]string{"port": testbed.Port(proxy.Addr("cache")), "bind": "127.0.0.1", "maxclients": "77", "timeout": "0",
			"databases": "3", "slowlog-max-len": "256", "proto-max-bulk-len": "2097152"}
		if got := settings(c.Conn, slices.Collect(maps.Keys(want))...); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		c.check("CONFIG SET maxclients 77 proto-max-bulk-len 2mb|CONFIG SET timeout 900", "+OK|"+failed+`'timeout') - through ringproxy it is "0"…`)
	})

	t.Run("no credential", func(t *testing.T) {
		c := connect(t, 2)
		all := c.Do("CONFIG", "GET", "*", "requirepass", "MASTERAUTH", "primaryauth", "dir")
		for _, hidden := range []string{secret, "pass", "auth", nodes[0].Dir, testbed.Bulk(testbed.Port(nodes[0].Addr))} {
			if strings.Contains(all, hidden) {
				t.Errorf("CONFIG GET shows %q: %q", hidden, all)
			}
		}
		for _, name := range []string{"requirepass", "masterauth", "masteruser", "primaryauth", "tls-key-file-pass"} {
			right := c.Do("CONFIG", "SET", name, secret)
			if right[0] != '-' || right != c.Do("CONFIG", "SET", name, "wrong") || right != c.Do("CONFIG", "SET", name, "") {
				t.Errorf("a guess of %s can be tested: %q", name, right)
			}
		}
	})

	t.Run("a change of nothing succeeds", func(t *testing.T) {
		c := connect(t, 2)
		c.check("CONFIG SET notify-keyspace-events xEg MAXMEMORY 1024MB appendonly NO", "+OK")
		for name, value := range settings(c.Conn, "*") {
			c.Exchange(testbed.RESP("CONFIG", "SET", name, value), ok)
		}
	})

	t.Run("any other is refused", func(t *testing.T) {
		c := connect(t, 2)
		testbed.ExpectText(t, c.Do("CONFIG", "SET", "maxmemory", "1gb", "notify-keyspace-events", "KEA"),
			failed+"'notify-keyspace-events')", `node a has "gxE"`, `run CONFIG SET notify-keyspace-events "KEA" on each server`)
		c.check("CONFIG SET daemonize yes", failed+"'daemonize') - can't set immutable config…")
		c.check("CONFIG GET "+strings.Repeat("*a", 100), "-ERR the command takes up to 512 names of up to 128 bytes")
		lone := testbed.Redis7.Start(t).Dial()
		for _, args := range []string{"SET", "SET hz", "SET hz 10 save", "SET hz 10 HZ 10", "SET hz 11 nope 1", "SET h* 10", "GET", "NOPE"} {
			words := strings.Fields("CONFIG " + args)
			c.Exchange(testbed.RESP(words...), lone.Do(words...))
		}
	})

	t.Run("in a transaction", func(t *testing.T) {
		c := connect(t, 2)
		const queued, replies = "CONFIG GET hz|CONFIG SET hz 10|CONFIG SET hz 11", "*2|$2|hz|$2|10|+OK|" + failed + "'hz')…"
		c.check("MULTI|"+queued+"|EXEC", "+OK|+QUEUED|+QUEUED|+QUEUED|*3|"+replies)
		// A node that is sent CONFIG SET at all, even to be discarded, now refuses the transaction.
		for _, node := range direct[:3] { // Redis 6 cannot deny a subcommand
			node.Exchange(testbed.RESP("ACL", "SETUSER", "default", "-config|set"), ok)
			defer node.Exchange(testbed.RESP("ACL", "SETUSER", "default", "+config|set"), ok)
		}
		for _, keys := range []string{"a 1 b 2 c 3 d 4 e 5", "f 1", "g 1", "h 1", "i 1"} {
			c.check("MULTI|MSET "+keys+"|"+queued+"|RENAME "+keys[:1]+" z|EXEC", "+OK"+strings.Repeat("|+QUEUED", 5)+"|*5|+OK|"+replies+"|+OK")
		}
	})

	t.Run("nodes that differ", func(t *testing.T) {
		c := connect(t, 2)
		direct[1].Exchange(testbed.RESP("CONFIG", "SET", "maxmemory-samples", "7"), ok)
		c.check("CONFIG GET maxmemory-s*|CONFIG GET maxmemory-samples|CONFIG SET maxmemory-samples 5",
			`*0|-ERR the nodes differ in 'maxmemory-samples': node a has "5", and node b has "7"|`+failed+"'maxmemory-samples')…")
		testbed.ExpectText(t, c.Do("CONFIG", "GET", "maxmemory-clients"), "has no such setting")
	})

	t.Run("a node is down", func(t *testing.T) {
		nodes[0].Kill()
		connect(t, 2).check("CONFIG GET hz|CONFIG SET hz 10", "*2|"+bulks("hz", "10")+"|"+failed+"'hz') - the nodes' settings could not be read…")
	})
}

func TestARedisClusterReportsAsOneServer(t *testing.T) {
	c := startRedisCluster(t, 3).client(2)
	c.check("CONFIG GET cluster-enabled databases|MULTI|CONFIG SET notify-keyspace-events lK|EXEC",
		"*4|"+bulks("cluster-enabled", "no", "databases", "1")+"|+OK|+QUEUED|*1|+OK")
	expectFields(t, c.info(), map[string]string{"redis_mode": "standalone$", "cluster_enabled": "0$", "nodes_answering": "3$"})
}

func TestAReportDoesNotMakeATransactionSpanNodes(t *testing.T) {
	p := startPool(t, "cross_node_multi: refuse")
	c, a, b := p.client(2), p.keyOn(0, "k"), p.keyOn(1, "k")
	const queued, hz = "+OK|+QUEUED|+QUEUED|", "*2|$2|hz|$2|10"
	c.check("MULTI|INCR "+a+"|CONFIG GET hz|EXEC", queued+"*2|:1|"+hz)
	c.check("WATCH "+a+"|MULTI|INCR "+a+"|CONFIG SET hz 10|EXEC", "+OK|"+queued+"*2|:2|+OK")
	c.check("WATCH "+a+"|INCR "+a+"|MULTI|INCR "+a+"|CONFIG GET hz|EXEC", "+OK|:3|"+queued+"*-1")
	c.check("MULTI|MSET "+a+" 1 "+b+" 1|CONFIG GET hz|EXEC", queued+"-CROSSSLOT…")
	c.check("WATCH "+a+"|MULTI|INCR "+b+"|CONFIG GET hz|EXEC", "+OK|"+queued+"-CROSSSLOT…")
	p.nodes[0].Kill()
	c.check("MULTI|INCR "+b+"|CONFIG GET hz|EXEC", queued+"*2|:1|"+hz)
	c.check("MULTI|INCR "+a+"|CONFIG GET hz|EXEC", queued+"-ERR…")
}
