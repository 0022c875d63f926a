package redis

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// many returns a command with n items, in each of which # is its number.
func many(start, item string, n int) []string {
	args := strings.Fields(start)
	for i := range n {
		args = append(args, strings.Fields(strings.ReplaceAll(item, "#", fmt.Sprint(i)))...)
	}
	return args
}

// largeValues are past the size at which a copy is made by DUMP and RESTORE.
func largeValues(key string) [][]string {
	const wide = "-a-member-that-is-wide-enough-to-need-few"
	return [][]string{
		many("RPUSH "+key, "#"+wide, 2100), many("SADD "+key, "#"+wide, 1100), many("ZADD "+key, "#.25 #"+wide, 1100),
		many("HSET "+key+" f 1", "#"+wide+" v", 1100), {"SET", key, strings.Repeat("x", 100_000)},
	}
}

func TestValuesCrossBetweenReleases(t *testing.T) {
	p := startMixedPool(t, "", testbed.Redis8, testbed.Valkey, testbed.Redis6, testbed.Redis7)
	server := testbed.Redis7.Start(t)
	c, lone := p.client(2), greet(t, server.Dial(), 2)
	newest, valkey, oldest, old := p.keyOn(0, "k"), p.keyOn(1, "k"), p.keyOn(2, "k"), p.keyOn(3, "k")
	keys := []string{newest, valkey, oldest, old}
	compareAll := func(commands ...[]string) {
		t.Helper()
		compareOn(t, testbed.Redis7, c, lone, commands)
		compareContents(t, testbed.Redis7, p.client(2), greet(t, server.Dial(), 2), []string{newest, valkey, old})
	}
	for _, fill := range largeValues(newest) {
		compareAll([]string{"DEL", newest, valkey, oldest, old}, fill, []string{"PEXPIREAT", newest, "4102444800123"},
			[]string{"RENAME", newest, valkey}, []string{"COPY", valkey, old}, []string{"COPY", old, newest}, []string{"COPY", newest, oldest})
	}
	compareAll(append([]string{"DEL"}, keys...), largeValues(newest)[2], many("ZADD "+valkey, "1 m#", 500),
		[]string{"ZUNIONSTORE", oldest, "2", newest, valkey}, []string{"ZRANGESTORE", old, oldest, "1", "-2"}, []string{"ZDIFF", "2", old, newest})

	// A large source stays where it is, and the result replaces a key that had an expiry.
	named := strings.NewReplacer("@big", newest, "@small", valkey, "@to", old)
	values := append(largeValues(newest), many("GEOADD "+newest, "0.# 0 #-a-place-with-a-long-name", 1500))
	for i, stores := range []string{
		"SORT @big ALPHA DESC STORE @to|SORT @big LIMIT 0 0 ALPHA STORE @to|SORT @big STORE @to",
		"SUNIONSTORE @to @small @big|SDIFFSTORE @to @big @to|SINTERSTORE @to @big @big|ZUNIONSTORE @to 2 @small @big WEIGHTS 2 3",
		"ZINTERSTORE @to 2 @big @small|ZDIFFSTORE @to 2 @big @small|ZRANGESTORE @to @big 5 9 BYSCORE",
		"SUNIONSTORE @to @big @small",
		"BITOP NOT @to @big|BITOP XOR @to @to @big",
		"GEOSEARCHSTORE @to @big FROMLONLAT 0 0 BYRADIUS 50 km|GEORADIUS @big 9 9 1 km STORE @to|GEORADIUS @big 0 0 1 ly STORE @to",
	} {
		compareAll(append([]string{"DEL"}, keys...), values[i], []string{"SADD", valkey, "x"})
		for store := range strings.SplitSeq(named.Replace(stores), "|") {
			compareOn(t, testbed.Redis7, c, lone, [][]string{{"SADD", old, "x"}, {"PEXPIREAT", old, "4102444800123"}, strings.Fields(store)})
			compareContents(t, testbed.Redis7, p.client(2), greet(t, server.Dial(), 2), []string{old})
		}
	}
	c.check(fmt.Sprintf("DEL %[1]s|ZADD %[1]s 1 m|COPY %[1]s %s REPLACE", old, oldest), ":1|:1|:1")

	// What an older release cannot hold stays where it is.
	c.check(fmt.Sprintf("DEL %s|HSET %[1]s f 1 g 2|HPEXPIREAT %[1]s 4102444800123 FIELDS 1 f|RENAME %[1]s %s", newest, old), ":1|:2|*1|:1|-ERR a hash cannot be copied…")
	c.check(fmt.Sprintf("TYPE %s|RENAME %s %s|HPEXPIRETIME %[3]s FIELDS 2 f g", old, newest, valkey), "+zset|+OK|*2|:4102444800123|:-1")
	c.check(fmt.Sprintf("XADD %s 1 f v|RENAME %[1]s %s|XLEN %[1]s|TYPE %[2]s", newest, oldest), "$3|1-0|-ERR a stream cannot be copied…|:1|+zset")
	p.expectNoCopies()
}

func TestBorrowing(t *testing.T) {
	p := startMixedPool(t, "limits: {value_size: 1MiB, client_buffer: 2MiB, total_buffer: 8MiB}\n", testbed.Redis7, testbed.Redis7)
	c, a, b := p.client(2), p.keyOn(0, "k"), p.keyOn(1, "k")
	named := strings.NewReplacer("@a", a, "@b", b)
	check := func(commands, lines string) {
		t.Helper()
		c.check(named.Replace(commands), named.Replace(lines))
	}
	everywhere := func(args ...string) {
		for _, node := range p.nodes {
			node.Do(args...)
		}
	}
	overLimit := func() {
		t.Helper()
		c.Do("SET", a, strings.Repeat("x", 600_000))
		testbed.ExpectText(t, c.Do("RENAME", a, b), "-ERR 'rename' would copy", "limit of 524288", "proxyctl together PREFIX")
		check("EXISTS @b|DEL @a", ":0|:1")
	}
	overLimit()

	// A full node takes no part of a command, and still lends and hosts for one that reads.
	check("SADD @a 1 2|SADD @b 2 3 4", ":2|:3")
	p.nodes[1].Do("CONFIG", "SET", "maxmemory", "1")
	check("SMOVE @a @b 1|RENAME @a @b|SUNIONSTORE @b @a @b|COPY @a @b REPLACE", "-OOM…|-OOM…|-OOM…|-OOM…")
	check("SINTER @a @b|SCARD @a|SCARD @b", "*1|$1|2|:2|:3")
	check("MULTI|SMOVE @a @b 1|SADD @a 9|EXEC|SCARD @a", "+OK|+QUEUED|+QUEUED|-EXECABORT…|:2")
	p.nodes[1].Do("CONFIG", "SET", "maxmemory", "0")

	// A pop is how a full node gets room again.
	none, queue := p.keyOn(0, "q"), p.keyOn(1, "q")
	c.Do("RPUSH", queue, "x")
	p.nodes[1].Do("CONFIG", "SET", "maxmemory", "1")
	check("LMPOP 2 "+none+" "+queue+" LEFT|EXISTS "+queue, "*2|"+bulks(queue)+"|*1|$1|x|:0")
	p.nodes[1].Do("CONFIG", "SET", "maxmemory", "0")

	// Subscribers hear of the client's keys what they would from a lone Redis.
	everywhere("CONFIG", "SET", "notify-keyspace-events", "KA")
	listener := p.client(2)
	listener.check("PSUBSCRIBE __keyspace@0__:*", "*3|"+bulks("psubscribe", "__keyspace@0__:*")+"|:1")
	check("SUNIONSTORE @b @a @b|RENAME @b @a|COPY @a @b|DEL @a @b", ":4|+OK|:1|:2")
	heard := map[string][]string{}
	for range 6 {
		texts := textsOf(listener.ReadRESP())
		key := strings.TrimPrefix(texts[2], "__keyspace@0__:")
		heard[key] = append(heard[key], texts[3])
	}
	if !slices.Equal(heard[a], []string{"rename_to", "del"}) || !slices.Equal(heard[b], []string{"sunionstore", "rename_from", "copy_to", "del"}) {
		t.Errorf("heard %q", heard)
	}
	listener.Close()

	// Each of these commands has a way round it.
	for _, denied := range []string{"-restore", "-dump", "-memory"} {
		everywhere("ACL", "SETUSER", "default", "+@all", denied)
		c.Do(largeValues(a)[2]...)
		check("ZRANGESTORE @b @a 0 999|ZCARD @b|RENAME @a @b|ZCARD @b|DEL @a @b", ":1000|:1000|+OK|:1100|:1")
		c.Do(many("ZADD "+a, "# m#", 20_000)...)
		check("ZRANGESTORE @b @a 0 999|ZRANGESTORE @b @a 0 -1|ZCARD @b|DEL @a @b", ":1000|-ERR 'zrangestore' would copy…|:1000|:2")
	}
	overLimit()
	p.expectNoCopies()
}

func TestSortTakesPatternsInAPoolOfOneNode(t *testing.T) {
	c := startMixedPool(t, "", "").client(2)
	c.check("RPUSH ids 1 2|MSET w_1 9 w_2 3|SORT ids BY w_*", ":2|+OK|*2|"+bulks("2", "1"))
}

func TestOnlyAnAtomicPoolRunsACommandAcrossNodes(t *testing.T) {
	for _, setting := range []string{"split", "refuse"} {
		t.Run(setting, func(t *testing.T) {
			p := startPool(t, "cross_node_multi: "+setting)
			a, b := p.keyOn(0, "k"), p.keyOn(1, "k")
			p.client(2).check(fmt.Sprintf("RENAME %s %s|LMOVE %[1]s %[2]s LEFT LEFT|SORT %[1]s BY w_*", a, b), "-CROSSSLOT…|-CROSSSLOT…|-CROSSSLOT…")
		})
	}
}
