package proxy_test

import (
	"strings"
	"testing"
	"time"

	"ringproxy/internal/testbed"
	"ringproxy/router"
)

func TestSyncWritesWaitForTheReplicasThatTheTableNames(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	primary := r.servers[0]
	primary.Do("CONFIG", "SET", "repl-diskless-sync-delay", "0")
	replica := testbed.StartRedis(t, "--replicaof", "127.0.0.1", testbed.Port(primary.Addr))
	node := &r.pool.Nodes[0]
	r.pool.SyncReplication, node.Replicas, node.InSync = true, []string{replica.Addr}, []string{replica.Addr}
	r.apply()
	testbed.Eventually(t, "the replica to attach", func() bool { return replica.Stat("master_link_status") == "up" })
	c := r.dial()
	c.Exchange(strings.Repeat("SET a 1\r\n", 500)+"SET a 2\r\n", strings.Repeat("+OK\r\n", 501))
	if got := replica.Do("GET", "a"); got != testbed.Bulk("2") {
		t.Fatalf("the replica has %q of an acknowledged write", got)
	}

	replica.Freeze()
	c.Send("SET a 3\r\n")
	r.dial().Exchange("GET b\r\n", "$-1\r\n")
	node.InSync = nil
	r.apply()
	c.Expect("+OK\r\n")

	node.InSync, r.pool.Timeout = node.Replicas, 300*time.Millisecond
	r.apply()
	r.drain()
	c.Send("SET a 4\r\n")
	c.ExpectLine("-")
}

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
