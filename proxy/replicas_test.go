package proxy_test

import (
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestReadsUseOnlyATrustedReplicaAndKeepTheirOrder(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	replica := testbed.StartRedis(t) // not attached, so that each reply shows who gave it
	replica.Do("SET", "a", "replica")
	r.pool.ReadFromReplicas, r.pool.Nodes[0].Replicas = true, []string{replica.Addr}
	r.apply()
	c := r.dial()
	c.Exchange("SET a primary\r\n", "+OK\r\n")
	c.Exchange("GET a\r\n", testbed.Bulk("primary"))

	r.TrustReplica("p", replica.Addr, time.Now().Add(time.Hour))
	c.Exchange("GET a\r\nSET a later\r\nGET a\r\n", testbed.Bulk("replica")+"+OK\r\n"+testbed.Bulk("later"))

	replica.Freeze()
	c.Send("GET a\r\n")
	r.awaitArrival()
	replica.Kill()
	c.Expect(testbed.Bulk("later"))
}

func TestThePrimaryAnswersWhatAReplicaCannot(t *testing.T) {
	t.Parallel()
	const library = "#!lua name=l\nredis.register_function{function_name='f', callback=function() return 'primary' end, flags={'no-writes'}}"
	const script = "return 'primary'"
	command := func(args ...string) func(*testbed.Server) {
		return func(replica *testbed.Server) { replica.Dial().Send(testbed.RESP(args...)) }
	}
	for _, tt := range []struct {
		name  string
		spoil func(replica *testbed.Server)
		// sign is how the spoilt replica answers GET, if it does.
		sign string
	}{
		{"dead", (*testbed.Server).Kill, ""},
		{"frozen", (*testbed.Server).Freeze, ""},
		{"cut off from its primary", command("REPLICAOF", "127.0.0.1", testbed.Port(testbed.FreeAddr(t))), "-MASTERDOWN"},
		{"busy", command("EVAL", "while true do end", "0"), "-BUSY"},
		{"forbidden", command("ACL", "SETUSER", "default", "-@read"), "-NOPERM"},
		{"loading", func(replica *testbed.Server) {
			replica.Do("DEBUG", "POPULATE", "5000")
			replica.Do("CONFIG", "SET", "key-load-delay", "10000", "loading-process-events-interval-bytes", "1024")
			command("DEBUG", "RELOAD")(replica)
		}, "-LOADING"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, router.Redis, 2)
			replica := testbed.StartRedis(t, "--replica-serve-stale-data", "no", "--busy-reply-threshold", "10", "--databases", "1")
			r.pool.ReadFromReplicas, r.pool.Timeout, r.pool.Nodes[0].Replicas = true, 0, []string{replica.Addr}
			r.apply()
			r.TrustReplica("p", replica.Addr, time.Now().Add(time.Hour))
			a, b, c, primary := r.keyOn(0), r.keyOn(1), r.dial(), testbed.Bulk("primary")
			replica.Do("SET", a, "replica")
			c.Exchange(testbed.RESP("MSET", a, "primary", b, "primary"), "+OK\r\n")

			r.servers[0].Do("FUNCTION", "LOAD", library)
			sha := strings.Fields(r.servers[0].Do("SCRIPT", "LOAD", script))[1]
			c.Exchange(testbed.RESP("FCALL_RO", "f", "1", a)+testbed.RESP("EVALSHA_RO", sha, "1", a), primary+primary)
			r.dial().Exchange("SELECT 1\r\nGET "+a+"\r\n", "+OK\r\n$-1\r\n")
			c.Exchange(testbed.RESP("GET", a), testbed.Bulk("replica"))

			watcher := replica.Dial()
			if tt.spoil(replica); tt.sign != "" {
				testbed.Eventually(t, tt.sign, func() bool { return strings.HasPrefix(watcher.Do("GET", a), tt.sign) })
			}
			if tt.name == "frozen" { // it fails its probes
				r.TrustReplica("p", replica.Addr, time.Now().Add(time.Second))
			}
			reads := testbed.RESP("GET", a) + testbed.RESP("MGET", b, a) + testbed.RESP("GET", b)
			c.Exchange(strings.Repeat(reads, 5)+testbed.RESP("SET", a, "later")+testbed.RESP("GET", a),
				strings.Repeat(primary+"*2\r\n"+primary+primary+primary, 5)+"+OK\r\n"+testbed.Bulk("later"))
			replica.Kill()
		})
	}
}
