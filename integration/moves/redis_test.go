package moves_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

var newerRedis = flag.String("newer-redis", "", "a redis-server `program` whose DUMP the usual one cannot RESTORE, such as Redis 8")

// specimens each make a key, which replaces KEY, and read all of it back.
var specimens = map[string]struct{ make, read []string }{
	"string": {[]string{"SET KEY \x00\xffv"}, []string{"GET KEY", "TTL KEY"}},
	"bitmap": {[]string{"SETBIT KEY 100000 1"}, []string{"BITPOS KEY 1", "STRLEN KEY"}},
	"hll":    {[]string{"PFADD KEY a b c"}, []string{"PFCOUNT KEY"}},
	"list":   {[]string{"RPUSH KEY c a b a"}, []string{"LRANGE KEY 0 -1"}},
	"set":    {[]string{"SADD KEY a b c"}, []string{"SCARD KEY", "SMISMEMBER KEY a b c"}},
	"intset": {[]string{"SADD KEY 1 2 3"}, []string{"SMEMBERS KEY"}},
	"hash":   {[]string{"HSET KEY f 1 g 2", "EXPIRE KEY 1000"}, []string{"HLEN KEY", "HMGET KEY f g", "EXPIRE KEY 1000 XX"}},
	"zset":   {[]string{"ZADD KEY 0.25 a -inf b 3 c"}, []string{"ZRANGE KEY 0 -1 WITHSCORES"}},
	"geo":    {[]string{"GEOADD KEY 13.36 38.11 a 15.08 37.5 b"}, []string{"GEOHASH KEY a b"}},
	"stream": {
		[]string{"XADD KEY 1-1 f v", "XADD KEY 2-1 f w", "XGROUP CREATE KEY g 0", "XREADGROUP GROUP g c COUNT 1 STREAMS KEY >"},
		[]string{"XRANGE KEY - +", "XPENDING KEY g", "XINFO GROUPS KEY"},
	},
}

// eachSpecimen runs the commands that pick returns on a specimen of each type
// in each database, and returns the replies.
func eachSpecimen(c *testbed.Conn, pick func(name string) []string) map[string]string {
	replies := map[string]string{}
	for database := range 16 {
		c.Exchange(testbed.RESP("SELECT", fmt.Sprint(database)), "+OK\r\n")
		var sent []string
		for name := range specimens {
			for _, command := range pick(name) {
				command = strings.ReplaceAll(command, "KEY", fmt.Sprint(name, ":", database))
				c.Send(testbed.RESP(strings.Split(command, " ")...))
				sent = append(sent, command)
			}
		}
		for _, command := range sent {
			replies[command] = c.ReadRESP()
		}
	}
	return replies
}

func TestEveryTypeAndDatabaseMoves(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"by RESTORE", "by type"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			giver := testbed.Host{}.NewServer(t, testbed.Redis, testbed.FreeAddr(t))
			var receiverArgs []string
			if way == "by type" && *newerRedis != "" {
				giver.Args[0] = *newerRedis
			} else if way == "by type" {
				receiverArgs = []string{"--rename-command", "RESTORE", ""}
			}
			giver.Start()
			r := startRedisRig(t, testbed.Pool(t, pool, []*testbed.Server{giver}, patient, "databases: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]"))
			r.spare = testbed.StartRedis(t, receiverArgs...)
			t.Logf("Redis %s to %s", giver.Stat("redis_version"), r.spare.Stat("redis_version"))

			app := r.Proxies[0].Dial(pool)
			for command, reply := range eachSpecimen(app, func(name string) []string { return specimens[name].make }) {
				if reply[0] == '-' {
					t.Fatalf("%s: %s", command, reply)
				}
			}
			read := func(name string) []string { return specimens[name].read }
			before := eachSpecimen(app, read)
			if m := r.move(r.replaceA()...); m.KeysMoved != int64(16*len(specimens)) {
				t.Errorf("%d keys moved, want %d", m.KeysMoved, 16*len(specimens))
			}
			for command, got := range eachSpecimen(app, read) {
				if got != before[command] {
					t.Errorf("%s\n got %q\nwant %q", command, got, before[command])
				}
			}
			if byType := r.spare.Stat("cmdstat_rpush") != ""; byType != (way == "by type") {
				t.Errorf("the keys were not copied %s", way)
			}
			if left := giver.Do("INFO", "keyspace"); strings.Contains(left, "keys=") {
				t.Errorf("the old server still has\n%s", left)
			}
		})
	}
}

func TestRedisSessionsCrossTheSwitch(t *testing.T) {
	t.Parallel()
	r := startRig(t, testbed.Redis, 1, patient)
	app, subscriber, waiter, watcher := r.Proxies[0].Dial(pool), r.Proxies[1].Dial(pool), r.Proxies[2].Dial(pool), r.Proxies[1].Dial(pool)
	subscriber.Do("SUBSCRIBE", "news")
	waiter.Send(testbed.RESP("BLPOP", "jobs", "0"))
	testbed.Eventually(t, "BLPOP to block", func() bool { return r.nodes[0].Stat("blocked_clients") == "1" })
	watcher.Exchange(testbed.RESP("WATCH", "w"), "+OK\r\n")

	r.move(r.replaceA()...)
	r.nodes[0].Kill()

	app.Exchange(testbed.RESP("RPUSH", "jobs", "j"), ":1\r\n")
	waiter.Expect(testbed.RESP("jobs", "j"))
	watcher.Exchange(testbed.RESP("MULTI")+testbed.RESP("SET", "w", "v")+testbed.RESP("EXEC"), "+OK\r\n+QUEUED\r\n*-1\r\n")
	testbed.Eventually(t, "a subscriber", func() bool { return app.Do("PUBLISH", "news", "n") != ":0\r\n" })
	subscriber.Expect(testbed.RESP("message", "news", "n"))
}

const growHash = `for i = tonumber(ARGV[1]), ARGV[1] + ARGV[2] - 1 do redis.call('HSET', KEYS[1], i, 'v') end`

func TestBigKeyEndsTheMoveOneWayOrAnother(t *testing.T) {
	t.Parallel()
	const piece = 10_000
	fields, pause := 300_000, "50ms"
	if *all {
		fields, pause = 5_000_000, "250ms"
	}
	giver := testbed.StartGroup(t, testbed.Host{}, testbed.Host{})
	r := &rig{t: t, protocol: testbed.Redis, bulky: true}
	r.start(testbed.GroupPool(t, pool, []testbed.Group{giver}, patient, "replication: async"), make([]testbed.Host, 3))
	r.spare = testbed.StartRedis(t)
	r.Proxies[0].AwaitWhole()
	app := r.Proxies[0].Dial(pool)
	for first := 0; first < fields; first += piece {
		app.Exchange(testbed.RESP("EVAL", growHash, "1", "big", fmt.Sprint(first), fmt.Sprint(piece)), "$-1\r\n")
	}
	app.Exchange(testbed.RESP("SET", "small", "v"), "+OK\r\n")
	whole := fmt.Sprintf(":%d\r\n", fields)
	// whileWritten waits for a move, and keeps writing the big key.
	whileWritten := func(args ...string) *change {
		c := r.begin(append(args, "--max-pause", pause)...)
		for pace := time.Tick(2 * time.Millisecond); ; {
			select {
			case <-c.done:
				return c
			case <-pace:
				app.Send(testbed.RESP("HSET", "big", "0", "w"))
				app.ExpectLine(":")
			}
		}
	}

	m := whileWritten(r.replaceA()...).ended()
	if m.Outcome != "failed" || !strings.Contains(m.Error, `"big"`) || !strings.Contains(m.Error, "--drop-big-keys") {
		t.Errorf("with the key in use, the move ended as %+v", m)
	}
	if a := r.Status().Node(pool, "a"); a.Addr != giver[0].Addr {
		t.Errorf("the node was failed over: %+v", a)
	}
	app.Exchange(testbed.RESP("HLEN", "big"), whole)

	t.Logf("at rest: %+v", r.begin(r.replaceA()...).switched())
	app.Exchange(testbed.RESP("HLEN", "big"), whole)

	m = whileWritten("replace-node", "a", testbed.StartRedis(t).Addr, "--drop-big-keys").ended()
	if m.Outcome != "switched" || m.KeysLost == nil || *m.KeysLost != 1 || !slices.Equal(m.Dropped, []string{`"big"`}) {
		t.Errorf("allowed to drop the key, the move ended as %+v", m)
	}
	app.Exchange(testbed.RESP("HEXISTS", "big", "1")+testbed.RESP("GET", "small"), ":0\r\n"+testbed.Bulk("v"))
}
