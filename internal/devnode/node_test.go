package devnode

import (
	"bytes"
	"io"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func start(t *testing.T, protocol router.Protocol, memory int64) string {
	n, err := Start(Config{Protocol: protocol, Listen: "127.0.0.1:0", Memory: memory})
	testbed.Must(t, err)
	t.Cleanup(func() { _ = n.Close() })
	return n.Addr()
}

const redisScript = `PING|PING a|PING a b|ECHO x|GET|GET a|SET a 1|get a|SET a 2 NX|SET a 2 XX GET|SET b 1 XX|SET a 1 NX XX|SET a 1 EX 0|SET a 1 EX x
SET a 5 EX 100|TTL a|INCR a|TTL a|SET a 7 KEEPTTL|TTL a|SET a 7 EX 1 PX 1|PERSIST a|PERSIST a|TTL a|PTTL none|SETEX b 50 x|TTL b|SETEX b -1 x
PSETEX b 9000 y|GETEX b EX 70|TTL b|GETEX b PERSIST|TTL b|GETEX b FOO|GETSET b z|GETDEL b|GET b|SETNX b 1|SETNX b 2|MSET c 1 d|MSET c 1 d 2
MSETNX e 1 c 2|MGET a e c|APPEND e he|APPEND e llo|STRLEN e|GETRANGE e 1 -2|GETRANGE e 9 20|GETRANGE none 0 -1|INCR e|INCRBY c 01|DECRBY c 5|DECR c
SET c 9223372036854775807|INCR c|DECRBY d -9223372036854775808|INCRBYFLOAT d 0.5|INCRBYFLOAT e 1|EXISTS a a none|TOUCH a|TYPE a|TYPE none
EXPIRE a 100 XX|EXPIRE a 100 GT|EXPIRE a 100 LT|EXPIRE a 200 NX|EXPIRE a 9223372036854775807|EXPIREAT a 4000000000|PEXPIRETIME a|EXPIRETIME a
PEXPIRE a -1|GET a|DEL b c none|UNLINK d|DBSIZE|KEYS ?|SCAN 0 MATCH e* COUNT 99|SCAN 0 TYPE list COUNT 99|SCAN x|SELECT 16|SELECT 3|GET e|SET f 1|FLUSHDB
SELECT 0|DBSIZE|EXEC|DISCARD|MULTI|MULTI|SET a x|INCR a|SELECT 1|SET a y|EXEC|MULTI|GET|SET a z|EXEC|GET a|WATCH w|SET w 1|DEL w|MULTI|SET a q|EXEC
WATCH a|MULTI|GET a|EXEC|WATCH a|FLUSHALL|UNWATCH|MULTI|DBSIZE|EXEC|DUMP a|RESTORE a 0 rubbish-rubbish|HELLO 4
CONFIG GET data*|CONFIG GET save|CONFIG GET nope|CONFIG GET|LATENCY LATEST|LATENCY HISTORY command|LATENCY RESET|QUIT`

func TestRedisAnswersAsTheRealServer(t *testing.T) {
	ours, theirs := testbed.Dial(t, start(t, router.Redis, 0)), testbed.StartRedis(t).Dial()
	for line := range strings.Lines(redisScript) {
		for command := range strings.SplitSeq(line, "|") {
			args := strings.Fields(command)
			if got, want := ours.Do(args...), theirs.Do(args...); got != want {
				t.Errorf("%q: got %q, want %q", args, got, want)
			}
		}
	}
	ours.ExpectEOF()
}

const memcachedScript = `get a|set a 5 0 2,hi|get a b a|add a 0 0 1,x|replace b 0 0 1,x|append a 0 0 1,!|prepend a 0 0 1,>|get a|append b 0 0 1,x|incr a 1
set n 0 0 2 noreply,10|incr n 5|decr n 3|incr n x|incr b 1|touch n 100|touch b 1|gat 0 n|mg n t v f s k Oab|cas b 0 0 1 1,x|cas n 0 0 1 999,x|delete n|delete n
set e 0 -1 1,x|get e|set e 0 0 0,|get e|get|nope|mg b v|mg b v q|ms b 1 F7 T0,x|ms b 1 ME,y|ms b 1 MA q,z|ms b 1 C999,y|ms c 1 C9,y|mg b v f u|mg b
ms YSBi 1 b,x|mg YSBi b k v|md b C999|md b q|md b|flush_all|get a`

func TestMemcachedAnswersAsTheRealServer(t *testing.T) {
	ours, theirs := testbed.Dial(t, start(t, router.Memcached, 0)), testbed.StartMemcached(t).Dial()
	oversized := "|set a 0 0 1,x|set a 0 0 2000000," + strings.Repeat("x", 2000000) + "|get a"
	for line := range strings.Lines(memcachedScript + oversized) {
		for command := range strings.SplitSeq(strings.TrimSpace(line), "|") {
			request := strings.ReplaceAll(command, ",", "\r\n") + "\r\nmn\r\n"
			ours.Send(request)
			theirs.Send(request)
			if got, want := ours.ReadThrough("MN\r\n"), theirs.ReadThrough("MN\r\n"); got != want {
				t.Errorf("%.40q: got %q, want %q", command, got, want)
			}
		}
	}
}

func binaryRequest(opcode byte, extras, key, value string) string {
	header := [headerSize]byte{0: requestMagic, 1: opcode, 3: byte(len(key)), 4: byte(len(extras)), 11: byte(len(extras + key + value)), 12: 7}
	return string(header[:]) + extras + key + value
}

func TestBinaryMemcachedAnswersAsTheRealServer(t *testing.T) {
	ours, theirs := testbed.Dial(t, start(t, router.Memcached, 0)), testbed.StartMemcached(t).Dial()
	exchange := func(c *testbed.Conn, request string) string {
		c.Send(request)
		header := c.ReadN(headerSize)
		if body := c.ReadN(int(header[11])); header[7] == 0 {
			return header[:16] + body
		}
		return header[:8] // the words of an error are free
	}
	const ttl, flags = "\x00\x00\x00\x40", "\x00\x00\x01\x02"
	for _, key := range []string{"a", "b"} {
		for _, opcode := range []byte{0x00, 0x1c, 0x03, 0x0e, 0x04, 0x02, 0x02, 0x0f, 0x0c, 0x05, 0x04, 0x05, 0x05, 0x06, 0x1d, 0x01, 0x23} {
			extras := map[int]string{4: ttl, 8: flags + ttl, 20: ttl + flags + ttl + ttl + ttl}[binaryCommands[opcode].extras]
			request := binaryRequest(opcode, extras, key, "")
			if opcode >= 0x01 && opcode <= 0x03 || opcode == 0x0e || opcode == 0x0f {
				request = binaryRequest(opcode, extras, key, "text")
			}
			if got, want := exchange(ours, request), exchange(theirs, request); got != want {
				t.Errorf("opcode %#x: got %q, want %q", opcode, got, want)
			}
		}
	}
}

func TestDumpsTravelToAndFromRedis(t *testing.T) {
	ours, theirs := testbed.Dial(t, start(t, router.Redis, 0)), testbed.StartRedis(t).Dial()
	for _, value := range []string{"", "7", "-300", "70000", "text", strings.Repeat("abcabd", 5000), redisScript[:90]} {
		for _, way := range [][2]*testbed.Conn{{ours, theirs}, {theirs, ours}} {
			way[0].Do("SET", "k", value)
			_, payload, _ := strings.Cut(strings.TrimSuffix(way[0].Do("DUMP", "k"), "\r\n"), "\r\n")
			way[1].Exchange(testbed.RESP("RESTORE", "copy", "0", payload, "REPLACE")+testbed.RESP("GET", "copy"), "+OK\r\n"+testbed.Bulk(value))
		}
	}
}

func TestMemoryLimitEvictsTheLeastRecentlyUsed(t *testing.T) {
	c := testbed.Dial(t, start(t, router.Redis, 16<<10))
	c.Do("SET", "hot", "1")
	for i := range 100 {
		c.Do("SET", strconv.Itoa(i), strings.Repeat("x", 1000))
		c.Exchange("GET hot\r\n", testbed.Bulk("1"))
	}
	c.Exchange("EXISTS 0\r\nEXISTS 99\r\n", ":0\r\n:1\r\n")
	c.Exchange(testbed.RESP("SET", "big", strings.Repeat("x", 16<<10)), "-OOM")
}

func TestClientKillEndsOnlyThatClient(t *testing.T) {
	addr := start(t, router.Redis, 0)
	victim, killer := testbed.Dial(t, addr), testbed.Dial(t, addr)
	id := strings.Trim(victim.Do("CLIENT", "ID"), ":\r\n")
	killer.Exchange("CLIENT KILL ID "+id+" ADDR 127.0.0.1:1\r\n", ":0\r\n")
	killer.Exchange("CLIENT KILL ID "+id+" ADDR "+victim.LocalAddr().String()+"\r\n", ":1\r\n")
	victim.ExpectEOF()
}

func TestMetadumpListsEncodedKeys(t *testing.T) {
	c := testbed.Dial(t, start(t, router.Memcached, 0))
	c.Exchange("ms YSBi 1 b T2000000000\r\nx\r\nlru_crawler metadump hash\r\n", "HD\r\nkey=a%20b exp=2000000000 cas=1 size=164\nEND\r\n")
}

// converse feeds a fresh node some input, and returns its output.
func converse(t *testing.T, protocol router.Protocol, in []byte) string {
	n, err := newNode(Config{Protocol: protocol, Listen: "unused", Memory: 4 << 10})
	testbed.Must(t, err)
	var out strings.Builder
	n.serve(struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(bytes.NewReader(in)), &out}, "test")
	if stats := n.store.Stats(); stats.Bytes > stats.Limit || len(n.watchers) != 0 {
		t.Errorf("%d of %d bytes in use, and %d watches left", stats.Bytes, stats.Limit, len(n.watchers))
	}
	return out.String()
}

func TestBadRedisFramingIsRefused(t *testing.T) {
	for _, in := range []string{"*1\r\n$9223372036854775807\r\n", "*1\r\n$-2\r\n", "*2000000000\r\n", "*1\r\n*1\r\n", strings.Repeat("a ", 40000)} {
		if got := converse(t, router.Redis, []byte(in+"PING\r\n")); !strings.HasPrefix(got, "-ERR Protocol error") || strings.Contains(got, "PONG") {
			t.Errorf("%.30q: got %q", in, got)
		}
	}
}

func fuzzProtocol(f *testing.F, protocol router.Protocol, script string) {
	for line := range strings.Lines(script) {
		f.Add([]byte(strings.NewReplacer("|", "\r\n", ",", "\r\n").Replace(line)))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		if out := converse(t, protocol, in); out != "" && !strings.Contains(out, "\x81") && !strings.HasSuffix(out, "\r\n") {
			t.Errorf("the last reply is unfinished: %q", out)
		}
	})
}

func FuzzRedis(f *testing.F) {
	f.Add([]byte(testbed.RESP("SET", "a", "b")))
	fuzzProtocol(f, router.Redis, redisScript)
}

func FuzzMemcached(f *testing.F) {
	f.Add([]byte(binaryRequest(0x01, "12345678", "a", "1") + binaryRequest(0x0c, "", "a", "")))
	fuzzProtocol(f, router.Memcached, memcachedScript)
}

func FuzzDecodeString(f *testing.F) {
	f.Add([]byte("\x00\xc3\x05\x0a\x00a\xe0\x00\x00"))
	f.Fuzz(func(t *testing.T, in []byte) {
		if value, err := decodeString(in); err == nil && len(value) > 100*len(in) {
			t.Errorf("%d bytes became %d", len(in), len(value))
		}
	})
}
