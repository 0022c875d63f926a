package proxy_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/acks"
	"ringproxy/router"
)

// newSyncRig serves two nodes under sync, of which the first has a replica in
// sync. tags spells out the shorthand of kindsOfWrite.
func newSyncRig(t *testing.T, flavour testbed.Flavour) (r *rig, replica *testbed.Server, tags *strings.Replacer) {
	r = newRig(t, router.Redis, 2)
	r.servers[0] = flavour.Start(t, "--notify-keyspace-events", "KEA")
	replica = flavour.Start(t, "--replicaof", "127.0.0.1", testbed.Port(r.servers[0].Addr))
	node := &r.pool.Nodes[0]
	node.Addr, node.Replicas, node.InSync = r.servers[0].Addr, []string{replica.Addr}, []string{replica.Addr}
	r.pool.SyncReplication, r.pool.HashTag = true, "{}"
	r.apply()
	direct := r.servers[0].Dial()
	testbed.Eventually(t, "the replica to attach", func() bool {
		direct.Do("INCR", "attached")
		return direct.Do("WAIT", "1", "100") == ":1\r\n"
	})
	return r, replica, strings.NewReplacer("@", "{"+r.keyOn(0)+"}", "%", "{"+r.keyOn(1)+"}", ";", "\r\n")
}

// expectSilence fails if anything arrives within d.
func expectSilence(t *testing.T, c *testbed.Conn, what string, d time.Duration) {
	t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(d))
	got := make([]byte, 200)
	if n, err := c.Conn.Read(got); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("%s: got %q, %v, while the replica was behind", what, got[:n], err)
	}
}

// kindsOfWrite has every path that a write can take. In each text, @ starts a key
// on the node with the replica, % one on the other node, and ; ends a line.
var kindsOfWrite = []kindOfWrite{
	{name: "a plain write", send: "SET @plain v;", want: "+OK;"},
	{name: "DEL of a missing key", send: "DEL @none;", want: ":0;"},
	{name: "SETNX that fails", before: "SET @nx v;", got: "+OK;", send: "SETNX @nx w;", want: ":0;"},
	{name: "GETDEL of a missing key", send: "GETDEL @none;", want: "$-1;"},
	{name: "GETEX of a missing key", send: "GETEX @none EX 9;", want: "$-1;"},
	{name: "a split DEL", send: "DEL @none %none;", want: ":0;"},
	{name: "another database", before: "SELECT 3;", got: "+OK;", send: "DEL @none;", want: ":0;"},
	{name: "MOVE", send: "MOVE @none 2;", want: ":0;"},
	{name: "a script that writes nothing", send: `EVAL "return 7" 1 @none;`, want: ":7;"},
	{name: "a script that fails after writing", send: `EVAL "redis.call('SET',KEYS[1],1) return {err='NO luck'}" 1 @lua;`, want: "-NO luck;"},
	{name: "FUNCTION LOAD", send: `FUNCTION LOAD "#!lua name=l\nredis.register_function('f', function() return 7 end)";`, want: "$1;l;"},
	{name: "a transaction", before: "MULTI;DEL @none;", got: "+OK;+QUEUED;", send: "EXEC;", want: "*1;:0;"},
	{name: "one across nodes", before: "MULTI;DEL @none;DEL %none;", got: "+OK;+QUEUED;+QUEUED;", send: "EXEC;", want: "*2;:0;:0;"},
	{name: "one with WATCH", before: "WATCH @w;MULTI;DEL @w;", got: "+OK;+OK;+QUEUED;", send: "EXEC;", want: "*1;:0;"},
	{name: "a pop at once", before: "RPUSH @l x;", got: ":1;", send: "BLPOP @l 0;", want: "*2;"},
	{name: "a pop that times out", send: "BLPOP @none 0.01;", want: "*-1;"},
	{name: "one across nodes that does", send: "BLPOP @none %none 0.01;", want: "*-1;"},
	{name: "a pop across nodes", before: "RPUSH @m x;", got: ":1;", send: "BLPOP %none @m 0;", want: "*2;"},
	{name: "BLMOVE that is served while blocked", send: "BLMOVE @from @to LEFT LEFT 0;", wake: "RPUSH @from x;", want: "$1;x;"},
	{
		name: "XREADGROUP that is", before: "XGROUP CREATE @s g $ MKSTREAM;", got: "+OK;",
		send: "XREADGROUP GROUP g c BLOCK 0 STREAMS @s >;", wake: "XADD @s * f v;", want: "*1;*2;",
	},
}

type kindOfWrite struct {
	name, before, got, send string
	// wake is sent to the primary once the command has blocked.
	wake  string
	want  string
	resp3 bool
}

func (k kindOfWrite) prepare(r *rig, tags *strings.Replacer) *testbed.Conn {
	c := r.dial()
	if k.resp3 {
		c.Do("HELLO", "3")
	}
	if k.before != "" {
		c.Exchange(tags.Replace(k.before), tags.Replace(k.got))
	}
	return c
}

func (k kindOfWrite) start(r *rig, tags *strings.Replacer, c *testbed.Conn) {
	if c.Send(tags.Replace(k.send)); k.wake == "" {
		return
	}
	direct, name := r.servers[0].Dial(), strings.ToLower(strings.Fields(k.send)[0])
	testbed.Eventually(r.t, k.name+" to block", func() bool { return strings.Contains(direct.Do("CLIENT", "LIST"), "cmd="+name) })
	direct.Send(tags.Replace(k.wake))
	direct.ReadRESP()
}

func TestNoWriteIsAcknowledgedWhileTheReplicaIsBehind(t *testing.T) {
	t.Parallel()
	for _, flavour := range testbed.Flavours {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			r, replica, tags := newSyncRig(t, flavour)
			primary := r.servers[0]
			check := func(k kindOfWrite) {
				c := k.prepare(r, tags)
				replica.Freeze()
				primary.Do("PUBLISH", "what the replica lacks", "")
				k.start(r, tags, c)
				expectSilence(t, c, k.name, 130*time.Millisecond)
				replica.Thaw()
				c.Expect(tags.Replace(k.want))
			}
			for _, k := range kindsOfWrite {
				check(k)
			}
			check(kindOfWrite{name: "FCALL", send: "FCALL f 1 @none;", want: ":7;"})
			check(kindOfWrite{name: "RESP3", resp3: true, send: "DEL @none;", want: ":0;"})
			check(kindOfWrite{name: "FLUSHALL", send: "FLUSHALL;", want: "+OK;"})

			noChange := kindOfWrite{name: "DEL", send: "DEL @none;", want: ":0;"}
			primary.Do("CONFIG", "SET", "maxmemory", "1")
			check(noChange)
			primary.Do("CONFIG", "SET", "maxmemory", "0")

			// Confirming shows in no channel, and in no key.
			listener, c := primary.Dial(), r.dial()
			listener.Do("PSUBSCRIBE", "*")
			shard := r.dial()
			shard.Do("SSUBSCRIBE", acks.Channel)
			check(noChange)
			listener.Expect(testbed.RESP("pmessage", "*", "what the replica lacks", ""))
			listener.Exchange("PING\r\n", "*2\r\n$4\r\npong\r\n")
			shard.Exchange("PING\r\n", "*2\r\n$4\r\npong\r\n")
			c.Exchange("DBSIZE\r\n", ":0\r\n")

			for _, denied := range []string{"-spublish", "-wait"} {
				primary.Do("ACL", "SETUSER", "default", denied)
				check(noChange)
			}
		})
	}
}

func TestAStalledReplicaCostsAPauseAndDelaysNoChange(t *testing.T) {
	t.Parallel()
	r, replica, tags := newSyncRig(t, testbed.Redis8)
	r.leased, r.pool.Timeout = true, 700*time.Millisecond
	r.apply()
	r.Lease("p", 1, time.Now().Add(time.Hour))
	var clients []*testbed.Conn
	for _, k := range kindsOfWrite {
		clients = append(clients, k.prepare(r, tags))
	}
	replica.Freeze()
	r.servers[0].Do("PUBLISH", "what the replica lacks", "")
	for i, k := range kindsOfWrite {
		k.start(r, tags, clients[i])
	}
	expectSilence(t, clients[0], "past the timeout", r.pool.Timeout+200*time.Millisecond)
	r.dial().Exchange(tags.Replace("GET @plain;"), testbed.Bulk("v"))

	// Another node's failover ends the epoch. A request that then waits its turn
	// for longer than the timeout may still wait for the hold.
	r.Lease("p", 1, time.Now().Add(r.pool.Timeout))
	r.pool.Epoch, r.pool.Nodes[1].Held = 2, true
	r.apply()
	r.Lease("p", 2, time.Now().Add(time.Hour))
	r.drain()
	clients[0].Send(tags.Replace("GET %none;"))
	expectSilence(t, clients[0], "after the change", r.pool.Timeout+100*time.Millisecond)

	r.pool.Nodes[0].InSync = nil
	r.apply()
	clients[0].Expect("+OK\r\n")
	r.pool.Nodes[1].Held = false
	r.apply()
	clients[0].Expect("$-1\r\n")
	for i, k := range kindsOfWrite[1:] {
		clients[i+1].Expect(tags.Replace(k.want))
	}
	if status := r.Status("p")[0]; !status.Up {
		t.Errorf("the primary is %+v", status)
	}
}

func TestAMoveIsToldOfWithheldWritesAndNeedNotWaitForThem(t *testing.T) {
	t.Parallel()
	r, replica, tags := newSyncRig(t, testbed.Redis7)
	replica.Freeze()
	plain, task, direct := r.dial(), r.dial(), r.servers[0].Dial()
	plain.Send(tags.Replace("SET @a 1;"))
	task.Exchange(tags.Replace("MULTI;SET @b 1;SET @c 1;EXEC;"), "+OK\r\n+QUEUED\r\n+QUEUED\r\n")
	testbed.Eventually(t, "the writes", func() bool { return direct.Do(strings.Fields(tags.Replace("EXISTS @a @b @c"))...) == ":3\r\n" })
	to := r.pool.Placement.Clone()
	to.Nodes = to.Nodes[1:]
	r.pool.Move = &router.Move{ID: 7, To: to, Hold: true, Participants: []string{"me"}}
	r.apply()
	r.drain()
	if notes := r.TakeMoveNotes("p", 7); len(notes.Keys) != 3 {
		t.Errorf("notes = %+v, want the three keys", notes)
	}
	expectSilence(t, plain, "after the drain", 20*time.Millisecond)
	replica.Thaw()
	plain.Expect("+OK\r\n")
	task.Expect("*2\r\n+OK\r\n+OK\r\n")
}

func TestWritesFailIfAStalledReplicaIsNeverDropped(t *testing.T) {
	t.Parallel()
	r, replica, tags := newSyncRig(t, testbed.Redis7)
	shared, private := r.dial(), r.dial()
	shared.Exchange(tags.Replace(strings.Repeat("SET @a 1;", 500)+"SET @a 2;"), strings.Repeat("+OK\r\n", 501))
	replica.Dial().Exchange(tags.Replace("GET @a;"), testbed.Bulk("2"))
	private.Exchange(tags.Replace("RPUSH @l x;"), ":1\r\n")

	r.pool.Timeout = 500 * time.Millisecond
	r.apply()
	r.drain()
	replica.Freeze()
	shared.Send(tags.Replace("SET @a 3;"))
	private.Send(tags.Replace("BLPOP @l 0;"))
	for _, c := range []*testbed.Conn{shared, private} {
		if line := c.ExpectLine("-"); !strings.Contains(line, "replicas did not confirm") {
			t.Errorf("got %q", line)
		}
	}
	replica.Thaw()
	shared.Exchange(tags.Replace("SET @a 4;"), "+OK\r\n")
}
