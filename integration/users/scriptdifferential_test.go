package users

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// scriptCalls have K for a key and C for a channel. They leave out the calls on which the proxy is stricter than
// Redis: flushes and listings by a user with only some keys, and commands about the server.
var scriptCalls = strings.Split(`GET K,SET K v,SET K v GET,SET K v EX 100,SET K GET,GETDEL K,APPEND K v,INCR K,STRLEN K,EXISTS K K,DEL K K,TYPE K,TTL K,
EXPIRE K 100,MGET K K,MSET K v K v,RENAME K K,COPY K K,LPUSH K v,LPOP K,LLEN K,RPOPLPUSH K K,LMOVE K K LEFT LEFT,LMPOP 2 K K LEFT,
HSET K f v,HGETALL K,HDEL K f,SADD K m,SMOVE K K m,SUNIONSTORE K K K,SINTERCARD 2 K K,ZADD K 1 m,ZUNIONSTORE K 2 K K,ZDIFF 2 K K,
ZRANGESTORE K K 0 -1,BITOP AND K K K,BITFIELD K GET u8 0,BITFIELD K GET u8 0 SET u8 0 1,BITFIELD K OVERFLOW SAT GET u8 0,PFADD K a,PFMERGE K K,
XADD K * f v,XREAD COUNT 1 STREAMS K K 0 0,XGROUP CREATE K g 0,XINFO STREAM K,OBJECT ENCODING K,MEMORY USAGE K,SORT K ALPHA,SORT K ALPHA STORE K,
SORT K BY nosort,SORT K BY w*,SORT_RO K GET w*,GEORADIUS K 0 0 1 km STORE K,GEOSEARCHSTORE K K FROMLONLAT 0 0 BYRADIUS 1 km,
PUBLISH C m,SPUBLISH C m,PING,ECHO x,TIME,SELECT 0,DBSIZE`, ",")

var (
	scriptKeys     = []string{"a", "a:1", "a:12", "ab", "b:1", "b:x:1", "c", "", "a*", "12"}
	scriptPatterns = []string{"*", "a*", "a:?", "a:*2", "*:1", "[ab]*", "[^a]*", "b:*:?", "c", `a\*`, "[0-9]*", "*a*"}
	scriptCommands = strings.Fields("@read @write @string @list @fast @slow @keyspace @pubsub @dangerous get set del publish object|encoding xgroup sort")
)

func randomScriptRules(r *rand.Rand) string {
	var rules []string
	for range 1 + r.IntN(4) {
		rules = append(rules, pick(r, []string{"~", "~", "%R~", "%W~"})+pick(r, scriptPatterns[1:]))
	}
	rules = append(rules, pick(r, []string{"", "", "%R~*", "%W~*"}), "&"+pick(r, scriptPatterns), pick(r, []string{"+@all", "+@all", "+@read +@write"}))
	for range r.IntN(4) {
		rules = append(rules, pick(r, []string{"+", "-"})+pick(r, scriptCommands))
	}
	return strings.Join(strings.Fields(strings.Join(rules, " ")), " ") + " +eval"
}

// denialIn returns the reply if it is a denial, and otherwise "".
func denialIn(reply string) string {
	if strings.Contains(reply, "ACL") || strings.Contains(reply, "NOPERM") {
		return reply
	}
	return ""
}

// TestScriptsAreDeniedWhatRedisDenies compares each denial word for word, with its place in the script.
func TestScriptsAreDeniedWhatRedisDenies(t *testing.T) {
	t.Parallel()
	seeds, _ := strconv.Atoi(os.Getenv("RINGPROXY_TEST_SEEDS"))
	reference, users := testbed.Redis8.Start(t), roster{}
	for seed := range max(min(seeds, 500), 12) {
		name := fmt.Sprint("u", seed)
		users[name] = randomScriptRules(rand.New(rand.NewPCG(uint64(seed), 1)))
		testbed.ExpectText(t, reference.Do(strings.Fields("ACL SETUSER "+name+" on >"+passwordOf(name)+" "+users[name])...), "+OK")
	}
	proxy := testbed.StartProxy(t, testbed.Topology(
		testbed.Pool(t, "guarded", []*testbed.Server{testbed.Redis8.Start(t)}, patient, users.setting()),
		testbed.Pool(t, "replayed", []*testbed.Server{testbed.Redis8.Start(t), testbed.Redis8.Start(t)}, patient, users.setting()),
	))
	scripts := []string{"return redis.call(unpack(ARGV))", "local r = redis.pcall(unpack(ARGV))\nreturn type(r) == 'table' and r.err or 1"}
	denied, allowed := 0, 0
	for seed := range len(users) {
		r, name := rand.New(rand.NewPCG(uint64(seed), 2)), fmt.Sprint("u", seed)
		direct := client{reference.Dial(), t}
		direct.check("AUTH "+name+" "+passwordOf(name), "+OK")
		clients := []client{site{proxy, t, "guarded"}.as(name), site{proxy, t, "replayed"}.as(name)}
		for _, form := range scriptCalls {
			request := append([]string{"EVAL", pick(r, scripts), "0"}, strings.Fields(form)...)
			for i, word := range request {
				if word == "K" || word == "C" {
					request[i] = pick(r, scriptKeys)
				}
			}
			want := denialIn(direct.Do(request...))
			if denied++; want == "" {
				denied, allowed = denied-1, allowed+1
			}
			for _, c := range clients {
				if got := denialIn(c.Do(request...)); got != want {
					t.Errorf("under %s, %q\n got %q\nwant %q", users[name], request[1:], got, want)
				}
			}
		}
	}
	if denied < allowed/4 || allowed < denied/4 {
		t.Errorf("%d calls were denied and %d allowed, which is no fair sample", denied, allowed)
	}
}
