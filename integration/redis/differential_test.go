package redis

import (
	"crypto/sha1"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// In a template K is any key, T a key of the command's one hash tag, V a value,
// N a small number and I a stream id. Keys of all types mix, so that errors are
// compared too.
var templates = strings.Split(`GET K|SET K V|SET K N|SET K V NX GET|SET K V XX KEEPTTL|SETNX K V|GETSET K V|GETDEL K|APPEND K V
STRLEN K|INCR K|DECRBY K N|INCRBYFLOAT K 1.5|GETRANGE K N N|SETBIT K 9 1|BITCOUNT K|BITFIELD K INCRBY u4 0 N|BITOP OR T T T|LCS T T
MGET K K K K K|MGET K|MSET K V K V K V|MSET K V K|MSETNX T V T V|DEL K K K|DEL K|UNLINK K K|EXISTS K K K K|TOUCH K K K
TYPE K|EXPIREAT K 4102444800|EXPIRETIME K|PERSIST K|RENAME T T|RENAMENX T T|COPY T T REPLACE|COPY T T DB 1|MOVE K 1|MOVE K 0|OBJECT ENCODING K
HSET K V V V N|HGET K V|HMGET K V V|HGETALL K|HDEL K V|HINCRBY K V N|HLEN K|HSCAN K 0
LPUSH K V V|RPUSH K N N|LPOP K|RPOP K 2|LRANGE K 0 -1|LMOVE T T LEFT RIGHT|LMPOP 2 T T LEFT|LPOS K V|SORT K ALPHA|SORT T BY nosort STORE T
SADD K N N N|SREM K N|SMEMBERS K|SISMEMBER K N|SINTERSTORE T T T|SINTERCARD 2 T T|SMOVE T T N
ZADD K N V N V|ZSCORE K V|ZMSCORE K V V|ZRANGE K 0 -1 WITHSCORES|ZPOPMIN K|ZUNIONSTORE T 2 T T|ZDIFF 2 T T WITHSCORES|ZINCRBY K 0.5 V
PFADD K V V|PFCOUNT T T|GEOADD K N N V|GEOPOS K V|GEORADIUS T 0 0 900 km STORE T
XADD K I V V|XRANGE K - +|XLEN K|XREAD COUNT 2 STREAMS T T 0 0|XGROUP CREATE K g 0|XREADGROUP GROUP g c STREAMS K >|XACK K g I
EVAL SCRIPT 1 K V|SCRIPT LOAD SCRIPT|EVALSHA SHA 1 K V|SCRIPT EXISTS SHA 00|SCRIPT FLUSH|EVAL SCRIPT N|FCALL none 1 K
PING|PING V|PING V V|ECHO V|DBSIZE|PUBLISH K V|PUBSUB NUMSUB K|CLIENT SETNAME V|CLIENT GETNAME|CLUSTER SLOTS|COMMAND GETKEYS GET K
GET|GET K K|NOPE K V|OBJECT NOPE K|SCAN V0|FLUSHDB V0|UNWATCH`, "\n")

// Commands that do not mix with MULTI. Those that block wait seldom, as that
// takes Redis up to 100 ms.
var (
	outside = strings.Split("KEYS *|KEYS k1*|SELECT 0|SELECT 1|SELECT 99|SELECT V0|EXEC|DISCARD|HELLO 4|AUTH V|CLIENT TRACKINGINFO|BLPOP K V0", "|")
	rare    = strings.Split("FLUSHDB|FLUSHALL ASYNC|BLPOP K K K 0.01|BZPOPMIN K K 0.01|BLMOVE T T LEFT LEFT 0.01|BLMPOP 0.01 2 K K RIGHT COUNT 2|XREAD BLOCK 5 STREAMS K 0", "|")
)

const script = "return {redis.call('TYPE', KEYS[1]), ARGV[1], false, {1.5, {err='E x'}}}"

type generator struct {
	*rand.Rand
	queueable, outside, rare []string
	watches                  bool
	ids                      int
	space                    string // a suffix that gives the keys other slots
}

func newGenerator(t *testing.T, version int) *generator {
	return &generator{
		Rand:      rand.New(rand.NewPCG(2026, uint64(version))),
		queueable: supported(t, strings.Split(strings.Join(templates, "|"), "|")), outside: outside, rare: supported(t, rare), watches: true,
	}
}

const plainKeys, tags = 30, 4

func (g *generator) plainKey(i int) string { return fmt.Sprintf("k%d%s", i, g.space) }
func (g *generator) tag(i int) string      { return fmt.Sprintf("{t%d%s}", i, g.space) }

// places returns a key for each place that the commands use.
func (g *generator) places() (keys []string) {
	for i := range plainKeys {
		keys = append(keys, g.plainKey(i))
	}
	for i := range tags {
		keys = append(keys, g.tag(i))
	}
	return keys
}

func (g *generator) pick(from []string) string { return from[g.IntN(len(from))] }

func (g *generator) fill(template string, tag int) []string {
	args := strings.Fields(template)
	for i, arg := range args[1:] {
		switch arg {
		case "K":
			if arg = g.plainKey(g.IntN(plainKeys)); g.IntN(2) == 0 {
				arg = fmt.Sprint(g.tag(g.IntN(tags)), g.IntN(4))
			}
		case "T":
			arg = fmt.Sprint(g.tag(tag), g.IntN(4))
		case "V":
			arg = g.pick([]string{"a", "b", "c", "", "7", "x y", "\r\n$1\r\n"})
		case "N":
			arg = strconv.Itoa(g.IntN(7) - 1)
		case "I":
			g.ids++
			arg = strconv.Itoa(g.ids)
		case "SCRIPT":
			arg = script
		case "SHA":
			arg = fmt.Sprintf("%x", sha1.Sum([]byte(script)))
		}
		args[i+1] = arg
	}
	return args
}

// batch returns commands to be sent in one write.
func (g *generator) batch() (commands [][]string) {
	add := func(template string) { commands = append(commands, g.fill(template, g.IntN(tags))) }
	for range 1 + g.IntN(12) {
		switch n := g.IntN(200); {
		case n < 12:
			add("MULTI")
			for range g.IntN(6) {
				add(g.pick(g.queueable))
			}
			add(g.pick([]string{"EXEC", "EXEC", "EXEC", "DISCARD"}))
		case n < 16 && g.watches:
			tag := g.IntN(tags)
			for template := range strings.SplitSeq("WATCH T T|SET T V|MULTI|INCR T|MGET T T|EXEC", "|") {
				commands = append(commands, g.fill(template, tag))
			}
		case n < 26:
			add(g.pick(g.outside))
		case n < 28:
			add(g.pick(g.rare))
		default:
			add(g.pick(g.queueable))
		}
	}
	return commands
}

// TestSameRepliesAsALoneRedis keeps clear of the differences that
// docs/redis.md lists.
func TestSameRepliesAsALoneRedis(t *testing.T) {
	for _, version := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", version), func(t *testing.T) {
			proxy, lone := startPool(t).client(version), greet(t, testbed.StartRedis(t).Dial(), version)
			g := newGenerator(t, version)
			for range 1200 {
				compare(t, proxy, lone, g.batch())
			}
		})
	}
}

func compare(t *testing.T, proxy, lone client, commands [][]string) {
	var frames string
	for _, args := range commands {
		frames += testbed.RESP(args...)
	}
	proxy.Send(frames)
	lone.Send(frames)
	for i, args := range commands {
		got, want := proxy.ReadRESP(), lone.ReadRESP()
		if args[0] == "KEYS" {
			got, want = fmt.Sprint(slices.Sorted(slices.Values(textsOf(got)))), fmt.Sprint(slices.Sorted(slices.Values(textsOf(want))))
		}
		if !sameReply(t, got, want) {
			t.Fatalf("after %q\n got %q\nwant %q", commands[:i+1], got, want)
		}
	}
}
