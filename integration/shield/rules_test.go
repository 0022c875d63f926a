package shield

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestJitterOnlyShortensAndSpreads(t *testing.T) {
	const ttl, slack = 100_000, 60 // in seconds; slack is for the test's own time
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		at := time.Now().Unix() + ttl
		seconds, milliseconds := strconv.FormatInt(at, 10), strconv.FormatInt(1000*at, 10)
		writes := map[router.Protocol][]string{
			testbed.Redis: {
				"SET KEY v EX 100000", "set KEY ex keepttl\r\nset KEY ex xx px 100000000", "SET KEY v EXAT " + seconds, "SET KEY v PXAT " + milliseconds,
				"SETEX KEY 100000 v", "PSETEX KEY 100000000 v", "EXPIRE KEY 100000 NX", "PEXPIRE KEY 100000000", "EXPIREAT KEY " + seconds,
				"PEXPIREAT KEY " + milliseconds, "GETEX KEY EX 100000", "MULTI\r\nSET KEY v EX 100000\r\nEXEC",
				"RESTORE KEY 100000000 DUMP REPLACE", "RESTORE KEY " + milliseconds + " DUMP REPLACE absttl",
			},
			testbed.Memcached: {
				"set KEY 0 100000 1\r\nv", "replace KEY 0 100000 1 noreply\r\nv", "set KEY 0 " + seconds + " 1\r\nv", "touch KEY 100000",
				"gat 100000 KEY", "gats  100000 KEY", "ms KEY 1 T100000\r\nv", "mg KEY T100000", "binary",
				"cas KEY 0 100000 1 TOKEN\r\nv", "ms KEY 1 CTOKEN T100000\r\nv",
			},
		}
		p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "p", testbed.StartServers(t, protocol, 2), "timeout: 20s",
			`rules: [{prefix: "j:", ttl_jitter: 50%}, {prefix: "j:exempt"}]`)))
		c, packets := dial(t, protocol, p.Addr("p")), p.Dial("p")
		write := func(key, request string) int {
			if c.Set(key, "v"); request == "binary" {
				packets.DoPacket(testbed.Packet{Opcode: 1, Extras: string(binary.BigEndian.AppendUint64(nil, ttl)), Key: key, Value: "v"})
			} else {
				if strings.Contains(request, "TOKEN") {
					c.Send("mg " + key + " c\r\n")
					request = strings.ReplaceAll(request, "TOKEN", strings.Trim(c.ReadLine(), "HD c\r\n"))
				}
				if strings.Contains(request, "DUMP") {
					_, dump, _ := strings.Cut(strings.TrimSuffix(c.Do("DUMP", key), "\r\n"), "\r\n")
					words := strings.Fields(request)
					words[1], words[3] = key, dump
					c.Exchange(testbed.RESP(words...), "+OK\r\n")
					return c.ttl(key)
				}
				c.Send(strings.ReplaceAll(request, "KEY", key) + c.Pick("\r\nPING\r\n", "\r\nmn\r\n"))
				c.ReadThrough(c.Pick("+PONG\r\n", "MN\r\n"))
			}
			return c.ttl(key)
		}
		for _, request := range writes[protocol] {
			var ttls []int
			for range 30 {
				ttls = append(ttls, write("j:key", request))
			}
			if least, most := slices.Min(ttls), slices.Max(ttls); least < ttl/2-slack || most > ttl+2 || most-least < ttl/5 {
				t.Errorf("%q gives TTLs from %d to %d", request, least, most)
			}
			if got := write("j:exempt", request); got < ttl-slack {
				t.Errorf("%q gives an exempt key the TTL %d", request, got)
			}
		}
		if got := write("j:key", c.Pick("SET KEY v", "set KEY 0 0 1\r\nv")); got != -1 {
			t.Errorf("a key without a TTL got %d", got)
		}
		c.Exchange(c.Pick("SET j:key v EX 0\r\n", "touch j:key -1\r\nget j:key\r\n"),
			c.Pick("-ERR invalid expire time in 'set' command\r\n", "TOUCHED\r\nEND\r\n"))
	})
}

func TestNearCacheServesClientsThatNumberTheirRequests(t *testing.T) {
	t.Parallel()
	node := testbed.StartMemcached(t)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "p", []*testbed.Server{node}, "timeout: 20s", `rules: [{prefix: "O", near_cache: 1h}]`)))
	text, packets := p.Dial("p"), p.Dial("p")
	text.Exchange("set One 0 0 1\r\nv\r\nmg Other O7 k\r\n", "STORED\r\nEN O7 kOther\r\n")
	for i := range uint32(10) {
		text.Exchange(fmt.Sprintf("mg One k O%d v\r\n", i), fmt.Sprintf("VA 1 kOne O%d\r\nv\r\n", i))
		if reply := packets.DoPacket(testbed.Packet{Opaque: i, Key: "One"}); reply.Opaque != i || reply.Body() != "\x00\x00\x00\x00v" {
			t.Errorf("request %d got the opaque %d and %q", i, reply.Opaque, reply.Body())
		}
	}
	if hits := node.Stat("get_hits"); hits != "2" {
		t.Errorf("the node had %s reads, want one for each protocol", hits)
	}
}

func TestApplyChangesRulesUnderConnectedClients(t *testing.T) {
	t.Parallel()
	node := testbed.StartRedis(t)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "p", []*testbed.Server{node}, "timeout: 20s")), "--data-dir", t.TempDir())
	c := dial(t, testbed.Redis, p.Addr("p"))
	c.Set("k", "old")
	testbed.ExpectText(t, p.Ctl("recent").Stderr, "recent_keys")

	const rule = "{prefix: k, near_cache: 1h0m0s}"
	testbed.WriteFile(t, p.Config, p.MustCtl("export")+"    recent_keys: 10\n    rules: ["+rule+"]\n")
	testbed.ExpectText(t, p.MustCtl("apply", p.Config, "--yes"), `rules none -> {prefix: "k", near_cache: 1h0m0s}`, "recent_keys 0 -> 10")
	testbed.ExpectText(t, p.MustCtl("export"), rule)
	testbed.ExpectText(t, p.MustCtl("apply", p.Config), "nothing to do")
	testbed.Eventually(t, "the key to be recorded", func() bool { return c.Get("k") == "old" && p.MustCtl("recent") == "k\n" })
	p.MustCtl("purge", "--prefix", "none", "--yes")
	if keys := p.MustCtl("recent"); keys != "k\n" {
		t.Errorf("the proxy's own reads are recorded: %q", keys)
	}
	c.Get("k")
	if node.Do("SET", "k", "new"); c.Get("k") != "old" {
		t.Error("the near cache is not in use")
	}
}
