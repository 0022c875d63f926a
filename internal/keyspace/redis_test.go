package keyspace

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// everyType makes keys of each type, with ARGV[1] elements each.
const everyType = `local n = tonumber(ARGV[1])
local pad = string.rep('p', 100)
for i = 1, n do
  redis.call('APPEND', 'string', pad .. i)
  redis.call('RPUSH', 'list', pad .. i)
  redis.call('SADD', 'set', pad .. i)
  redis.call('ZADD', 'zset', i / 7, pad .. i)
  redis.call('HSET', 'hash', 'f' .. i, pad .. i)
  redis.call('XADD', 'stream', i .. '-1', 'f', pad .. i)
end
redis.call('SET', 'empty', '')
redis.call('ZADD', 'zset', '-inf', 'least')
redis.call('XDEL', 'stream', n .. '-1')
redis.call('XADD', 'drained', 'MAXLEN', 0, '5-5', 'f', 'v')
redis.call('XGROUP', 'CREATE', 'stream', 'workers', 0)
redis.call('XGROUP', 'CREATECONSUMER', 'stream', 'workers', 'idle')
for _, key in ipairs({'string', 'hash', 'stream'}) do redis.call('EXPIRE', key, 1000) end
return 1`

// contents returns all that a client can tell of the keys of everyType, except
// for clocks.
func contents(t *testing.T, c *testbed.Conn) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, command := range []string{
		"GET string", "GET empty", "LRANGE list 0 -1", "ZRANGE zset 0 -1 WITHSCORES", "XRANGE stream - +",
		"XINFO GROUPS stream", "XPENDING stream workers", "XLEN drained", "TTL list", "DBSIZE",
	} {
		all[command] = c.Do(strings.Fields(command)...)
	}
	for _, command := range []string{"SMEMBERS set", "HGETALL hash"} {
		all[command] = strings.Join(slices.Sorted(strings.Lines(c.Do(strings.Fields(command)...))), "")
	}
	for _, key := range []string{"stream", "drained"} {
		_, all["last id of "+key], _ = strings.Cut(c.Do("XINFO", "STREAM", key), "last-generated-id")
		all["last id of "+key], _, _ = strings.Cut(all["last id of "+key], "recorded-first")
	}
	for _, key := range []string{"string", "hash", "stream"} {
		if ttl, _ := strconv.Atoi(strings.Trim(c.Do("TTL", key), ":\r\n")); ttl < 950 || ttl > 1000 {
			t.Errorf("TTL %s = %d", key, ttl)
		}
	}
	return all
}

func TestRedisCopiesEveryType(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name           string
		elements       int
		giver, taker   []string
		restores, bigs int
	}{
		{name: "whole", elements: 20, restores: 8},
		{name: "receiver without RESTORE", elements: 1200, taker: []string{"--rename-command", "RESTORE", ""}},
		{name: "giver without DUMP or MEMORY", elements: 20, giver: []string{"--user", "default", "on", "nopass", "~*", "+@all", "-dump", "-memory"}},
		{name: "big keys in pieces", elements: 12_000, restores: 3, bigs: 6},
	} {
		t.Run(tt.name, func(t *testing.T) {
			from, to := testbed.StartRedis(t, tt.giver...), testbed.StartRedis(t, tt.taker...)
			source, target := from.Dial(), to.Dial()
			source.Do("SELECT", "5")
			target.Do("SELECT", "5")
			source.Exchange(testbed.RESP("EVAL", everyType, "0", strconv.Itoa(tt.elements)), ":1\r\n")
			source.Do("XREADGROUP", "GROUP", "workers", "busy", "COUNT", "600", "STREAMS", "stream", ">")
			target.Do("SADD", "list", "of another type")

			copied, err := connect(t, from).CopyTo(connect(t, to), openFence, 5,
				keys("string", "empty", "list", "set", "zset", "hash", "stream", "drained", "missing"))
			testbed.Must(t, err)
			if copied.Added != 7 || len(copied.Streams) != 2 || len(copied.Big) != tt.bigs {
				t.Errorf("added %d, with %d streams and %d big keys", copied.Added, len(copied.Streams), len(copied.Big))
			}
			got := contents(t, target)
			for what, want := range contents(t, source) {
				if got[what] != want || strings.HasPrefix(want, "-") {
					t.Errorf("%s:\n got %.300q\nwant %.300q", what, got[what], want)
				}
			}
			var restores int
			_, stats, _ := strings.Cut(to.Do("INFO", "commandstats"), "cmdstat_restore:")
			if _, _ = fmt.Sscanf(stats, "calls=%d", &restores); restores != tt.restores {
				t.Errorf("%d RESTOREs, want %d", restores, tt.restores)
			}
		})
	}
}

func TestOnlyPositiveOrNoTTLIsAlive(t *testing.T) {
	for ttl, want := range map[int64]bool{-2: true, -1: false, 0: true, 1: false} {
		if expired(ttl) != want {
			t.Errorf("expired(%d) = %v", ttl, !want)
		}
	}
}

func TestRedisDeletesWhileFull(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	server.Dial().Exchange(testbed.RESP("SELECT", "2")+testbed.RESP("MSET", "a", "1", "b", "2"), "+OK\r\n+OK\r\n")
	server.Do("CONFIG", "SET", "maxmemory", "1")
	s := connect(t, server)
	if deleted, err := s.Delete(openFence, 2, keys("a", "c")); deleted != 1 || err != nil {
		t.Errorf("deleted %d: %v", deleted, err)
	}
	other := testbed.StartRedis(t)
	other.Do("SET", "k", "secret")
	if _, err := connect(t, other).CopyTo(s, openFence, 0, keys("k")); err == nil || !strings.Contains(err.Error(), "OOM") {
		t.Errorf("copy to a full server: %v", err)
	}
}

func TestFollowerHearsUndeclaredWrites(t *testing.T) {
	t.Parallel()
	server, pool := testbed.StartRedis(t), &router.Pool{Protocol: router.Redis}
	feed, err := Follow(t.Context(), pool, server.Addr, func(key []byte) bool { return key[0] != 'x' })
	testbed.Must(t, err)
	client := server.Dial()
	for i := range 200 {
		name := fmt.Sprint("k", i)
		client.Do("EVAL", "redis.call('MSET', ARGV[1], 1, 'x', 1, ARGV[2], 1)", "0", name, testMarker)
		heard, lost, err := feed.Take()
		if _, ok := heard[name]; !ok || len(heard) != 1 || lost || err != nil {
			t.Fatalf("after a write to %s: %v, lost %v, %v", name, heard, lost, err)
		}
	}
	client.Do("FLUSHDB")
	if _, lost, err := feed.Take(); !lost || err != nil {
		t.Errorf("after a flush: lost %v, %v", lost, err)
	}
	client.Do("ACL", "SETUSER", "default", "-client")
	if _, err := Follow(t.Context(), pool, server.Addr, nil); !errors.Is(err, ErrCannotFollow) {
		t.Errorf("without CLIENT: %v", err)
	}
}

func TestFunctionsReachAReplica(t *testing.T) {
	t.Parallel()
	if testbed.OnRedis6(t) {
		t.Skip("Redis 6 has no functions")
	}
	servers := testbed.StartServers(t, testbed.Redis, 3, "--repl-diskless-sync-delay", "0")
	from, to, replica := connect(t, servers[0]).(*Redis), connect(t, servers[1]).(*Redis), connect(t, servers[2]).(*Redis)
	servers[0].Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function{function_name='seven', callback=function() return 7 end, flags={'no-writes'}}")
	servers[2].Do("REPLICAOF", "127.0.0.1", testbed.Port(servers[1].Addr))
	testbed.Eventually(t, "the replica's link", func() bool { up, _ := replica.Replicating(); return up })
	testbed.Must(t, from.CopyFunctionsTo(to, openFence))
	testbed.Must(t, to.AwaitReplica(replica))
	if got := servers[2].Do("FCALL_RO", "seven", "0"); got != ":7\r\n" {
		t.Errorf("FCALL on the replica: %q", got)
	}
}

// deadlineScript is PEXPIRETIME, which Redis 6 lacks.
const deadlineScript = `local now = redis.call('TIME') return now[1] * 1000 + now[2] / 1000 + redis.call('PTTL', KEYS[1])`

func TestWaitAtTheFenceDoesNotProlongKeys(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"whole": nil, "by type": {"--rename-command", "RESTORE", ""}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := testbed.StartRedis(t), testbed.StartRedis(t, args...)
			source, giver, receiver := from.Dial(), connect(t, from), connect(t, to)
			slow := Fence{Key: testMarker, Check: func(string, []byte) error {
				time.Sleep(400 * time.Millisecond)
				return nil
			}}
			source.Do("SET", "string", "v", "EX", "1000")
			source.Do("XADD", "stream", "*", "f", "v")
			source.Do("EXPIRE", "stream", "1000")
			_, err := giver.CopyTo(receiver, slow, 0, keys("string", "stream"))
			testbed.Must(t, err)
			for _, key := range []string{"string", "stream"} {
				deadline := func(s *testbed.Server) int64 {
					at, err := strconv.ParseInt(strings.Trim(s.Do("EVAL", deadlineScript, "1", key), ":\r\n"), 10, 64)
					testbed.Must(t, err)
					return at
				}
				if late := deadline(to) - deadline(from); late <= -400 || late >= 400 {
					t.Errorf("the copy of %s expires %d ms after the original", key, late)
				}
			}
		})
	}
}
