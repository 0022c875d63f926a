package redis

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// In these templates no key has a hash tag. $l is mostly a key meant for a list, and
// sometimes any key. Likewise $s is for a set, $z a sorted set, $g places, $b a string, $p a
// HyperLogLog, $h a hash and $x a stream, and $k is always any. a/b is a or b, and _ is
// nothing. Sets hold only numbers, which every server lists in one order.
var (
	fillers = alternatives(`RPUSH $l N N N|LPUSH $l V|SADD $s N N N|ZADD $z N N N N|ZADD $z 0.1/inf/-inf/1e17 N|GEOADD $g N N N 1 2 V
SET $b V/N|PFADD $p V N|HSET $h f N g V|XADD $x I f V|XADD $x I f V|XGROUP CREATE $x g 0|DEL $k|PEXPIREAT $k 4102444800123/4102444900456`)

	spanning = alternatives(`RENAME $k $k|RENAMENX $k $k|RENAME/RENAMENX $x $x|COPY $k $k REPLACE/_/_/nope|COPY $k $k DB 1/0/99/x REPLACE/_
MSETNX $b V $b V $k/_ V|MSETEX 2 $b V $b V NX/XX/_/_ KEEPTTL/_/_/nope|MSETEX 2 $b V $b V NX/XX/_ PXAT 4102444800789/0/1
MGET $k $b $b|MSET $b V $b V|EXISTS/TOUCH/UNLINK $k $k
LMOVE $l $l LEFT/right/up left/RIGHT|RPOPLPUSH $l $l|SMOVE $s $s N|SMOVE $s $s N
LMPOP 3 $l $l $l LEFT/RIGHT/MIN|LMPOP 2 $l $l LEFT/RIGHT COUNT 2/0/02/9223372036854775807
ZMPOP 3 $z $z $z MIN/MAX/LEFT|ZMPOP 2 $z $z MIN/max COUNT 2/-1/99
XREAD STREAMS $x $x $x 0/$/x 0/+/> 0|XREAD COUNT 1/x STREAMS $x $x 0 N
XREADGROUP GROUP g c/d NOACK/_/_ STREAMS $x $x >/0/>/$ >|XREADGROUP GROUP g c COUNT 1 STREAMS $x $x > >
SINTER/SUNION/SDIFF $s $s $s/_|SINTERSTORE/SUNIONSTORE/SDIFFSTORE $s $s $s/_|SINTERCARD 2 $s $s|SINTERCARD 2 $s $s LIMIT N
ZINTER/ZUNION/ZDIFF 2 $z $z/$s WITHSCORES/_/nope|ZUNION/ZINTER 2 $z $z WEIGHTS N 0.5/x AGGREGATE MIN/SUM WITHSCORES|ZINTERCARD 2 $z $s
ZINTERSTORE/ZUNIONSTORE/ZDIFFSTORE $z 2 $z $z/$s|ZUNIONSTORE $z 2 $z $z WEIGHTS N N/_|ZRANGESTORE $z $z N N/x REV/BYSCORE/_
PFCOUNT $p $p $p/_|PFMERGE $p $p $p/_|BITOP AND/OR/XOR/NOT/DIFF $b $b $b/_|LCS $b $b LEN/IDX/_
GEOSEARCHSTORE $g $g FROMLONLAT 0 0 BYRADIUS 1/400 km/x STOREDIST/_|GEORADIUS $g 0 0 1/400 km STORE/STOREDIST $z
GEORADIUSBYMEMBER $g N 400 km STORE $k STORE $g
SORT $l/$s/$z ALPHA/DESC/_ STORE $l|SORT $l/$s/$z BY b*/h*->f/nosort/h*-> DESC/_ GET #/b*/none GET h*->g/h*->f/l*
SORT $l/$z/$s BY b*/h*->f/nosort LIMIT N N/x GET b*/# STORE $l|SORT_RO $l BY b* GET h*->f ALPHA/STORE/_|SORT $l GET b* BY nosort BY b*`)

	// waiting commands come only inside MULTI, where they answer at once.
	waiting = alternatives(`BLMOVE $l $l LEFT/RIGHT/up LEFT/RIGHT T|BRPOPLPUSH $l $l T|BLPOP/BRPOP $l $l $l T|BZPOPMIN/BZPOPMAX $z $z T
BLMPOP T 2 $l $l LEFT/RIGHT COUNT 2/0|BZMPOP T 2 $z $z MIN/MAX|XREAD BLOCK 0/5/-1/05 STREAMS $x $x 0/$ $/x
XREADGROUP GROUP g c BLOCK 0/5/x STREAMS $x $x >/0 >`)

	lackedBy = map[testbed.Flavour]*regexp.Regexp{
		testbed.Redis6: regexp.MustCompile(`^(MSETEX|LCS|B?[LZ]MPOP|[SZ]INTERCARD|SORT_RO)$`),
		testbed.Redis7: regexp.MustCompile(`^MSETEX$`),
	}
)

func alternatives(text string) []string {
	return strings.Split(strings.ReplaceAll(text, "\n", "|"), "|")
}

var spreadBatches = flag.Int("spread-batches", 30, "batches of commands on untagged keys for each release and dialect")

const keyKinds, keysOfAKind = "lszgbphx", 4

type spreadGenerator struct {
	*rand.Rand
	lacked *regexp.Regexp
	ids    int
}

func (g *spreadGenerator) command(from []string) (args []string) {
	pick := func(from ...string) string { return from[g.IntN(len(from))] }
	for word := range strings.FieldsSeq(pick(from...)) {
		switch word = pick(strings.Split(word, "/")...); {
		case word == "_":
			continue
		case len(word) == 2 && word[0] == '$':
			kind := word[1]
			if kind == 'k' || g.IntN(16) == 0 {
				kind = keyKinds[g.IntN(len(keyKinds))]
			}
			word = fmt.Sprintf("%c%d", kind, g.IntN(keysOfAKind))
		case word == "V":
			word = pick("abc", "", "7", "b\x00c", "\r\n$1\r\n")
		case word == "N":
			word = strconv.Itoa(g.IntN(6) - 1)
		case word == "T":
			word = pick("0", "0", "1", "0.5", ".5", "1e2", "-1", "x")
		case word == "I":
			g.ids++
			word = strconv.Itoa(g.ids)
		}
		args = append(args, word)
	}
	return args
}

// queued leaves out what the servers lack, which a lone one would refuse to queue.
func (g *spreadGenerator) queued() []string {
	for {
		args := g.command([][]string{fillers, spanning, spanning, waiting}[g.IntN(4)])
		if g.lacked == nil || !g.lacked.MatchString(args[0]) {
			return args
		}
	}
}

func (g *spreadGenerator) batch() (commands [][]string) {
	// Keys that have drifted to another kind would turn most commands into errors.
	commands = append(commands, g.command([]string{"DEL $k"}))
	for range 4 {
		commands = append(commands, g.command(fillers))
	}
	for range 3 {
		commands = append(commands, g.command(spanning))
	}
	if g.IntN(2) == 0 {
		commands = append(commands, g.command([]string{"WATCH $l $s $z $b $k"}), g.command(spanning))
	}
	commands = append(commands, []string{"MULTI"})
	for range 1 + g.IntN(3) {
		commands = append(commands, g.queued())
	}
	return append(commands, []string{"EXEC"})
}

func TestUntaggedKeysBehaveAsOnALoneRedis(t *testing.T) {
	t.Parallel()
	for i, flavour := range testbed.AllFlavours {
		t.Run(string(flavour), func(t *testing.T) {
			p, lone := startMixedPool(t, "", flavour, flavour, flavour), flavour.Start(t)
			for _, version := range []int{2, 3} {
				got, want := p.client(version), greet(t, lone.Dial(), version)
				g := &spreadGenerator{Rand: rand.New(rand.NewPCG(uint64(i), uint64(version))), lacked: lackedBy[flavour], ids: version << 20}
				for n := range *spreadBatches {
					commands := g.batch()
					compareOn(t, flavour, got, want, commands)
					if n%20 == 0 || n == *spreadBatches-1 {
						compareContents(t, flavour, p.client(2), greet(t, lone.Dial(), 2), spreadKeys())
					}
				}
			}
			p.expectNoCopies()
		})
	}
}

func spreadKeys() (keys []string) {
	for _, kind := range keyKinds {
		for i := range keysOfAKind {
			keys = append(keys, fmt.Sprintf("%c%d", kind, i))
		}
	}
	return keys
}

// startMixedPool starts a node of each flavour. more is appended to the topology.
func startMixedPool(t *testing.T, more string, flavours ...testbed.Flavour) *pool {
	t.Parallel()
	var nodes []*testbed.Server
	for _, flavour := range flavours {
		nodes = append(nodes, flavour.Start(t))
	}
	return &pool{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, withTimeout(nil)...))+more), t, nodes}
}

func (p *pool) expectNoCopies() {
	p.t.Helper()
	for _, node := range p.nodes {
		conn := node.Dial()
		for _, database := range []string{"0", "1"} {
			conn.Do("SELECT", database)
			if left := conn.Do("KEYS", "__ringproxy:copy*"); left != "*0\r\n" {
				p.t.Errorf("copies were left behind: %q", left)
			}
		}
	}
}

func exchange(c client, commands [][]string) (replies []string) {
	var frames strings.Builder
	for _, args := range commands {
		frames.WriteString(testbed.RESP(args...))
	}
	c.Send(frames.String())
	for range commands {
		replies = append(replies, c.ReadRESP())
	}
	return replies
}

func compareOn(t *testing.T, flavour testbed.Flavour, proxy, lone client, commands [][]string) {
	t.Helper()
	got, want := exchange(proxy, commands), exchange(lone, commands)
	for i := range commands {
		if got[i] != want[i] && (flavour != testbed.Redis6 || reworded.ReplaceAllString(got[i], "") != reworded.ReplaceAllString(want[i], "")) {
			t.Fatalf("after %.200q\n got %.400q\nwant %.400q", commands[:i+1], got[i], want[i])
		}
	}
}

// compareContents compares the keys' values and expiries in two databases.
func compareContents(t *testing.T, flavour testbed.Flavour, proxy, lone client, keys []string) {
	t.Helper()
	defer proxy.Close()
	defer lone.Close()
	reads := map[string]string{
		"string": "GET K", "list": "LRANGE K 0 -1", "set": "SORT K ALPHA", "zset": "ZRANGE K 0 -1 WITHSCORES",
		"hash": "HLEN K|HMGET K f g", "stream": "XRANGE K - +|XPENDING K g", "none": "EXISTS K",
	}
	for _, database := range []string{"1", "0"} {
		types, commands := [][]string{{"SELECT", database}}, [][]string{{"SELECT", database}}
		for _, key := range keys {
			types = append(types, []string{"TYPE", key})
		}
		for i, kind := range exchange(lone, types)[1:] {
			for read := range strings.SplitSeq(reads[strings.Trim(kind, "+\r\n")]+"|PEXPIRETIME K", "|") {
				args := strings.Fields(read)
				args[1] = keys[i]
				commands = append(commands, args)
			}
		}
		compareOn(t, flavour, proxy, lone, commands)
		if flavour == testbed.Redis6 {
			compareTTLs(t, proxy, lone, keys)
		}
	}
}

// compareTTLs does without PEXPIRETIME. The deadlines in use are 100 s apart, or under 1 s.
func compareTTLs(t *testing.T, proxy, lone client, keys []string) {
	t.Helper()
	var commands [][]string
	for key := range slices.Values(keys) {
		commands = append(commands, []string{"TTL", key})
	}
	got, want := exchange(proxy, commands), exchange(lone, commands)
	for i, key := range keys {
		var a, b int
		_, _ = fmt.Sscanf(got[i]+want[i], ":%d\r\n:%d", &a, &b)
		if a != b && (min(a, b) < 0 || max(a-b, b-a) > 50) {
			t.Fatalf("TTL %s: got %d, want %d", key, a, b)
		}
	}
}
