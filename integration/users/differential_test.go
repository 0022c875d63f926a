package users

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"ringproxy/integration/testbed"
)

// described is a command as a server's reply to COMMAND has it.
type described struct {
	name       string
	arity      int
	categories []any
	keySpecs   []any
	// container says that it has subcommands.
	container bool
}

func describeAll(entries []any) (commands []described) {
	for _, entry := range entries {
		e := entry.([]any)
		subcommands := describeAll(e[9].([]any))
		commands = append(commands, described{e[0].(string), int(e[1].(int64)), e[6].([]any), e[8].([]any), len(subcommands) > 0})
		commands = append(commands, subcommands...)
	}
	slices.SortFunc(commands, func(a, b described) int { return strings.Compare(a.name, b.name) })
	return commands
}

func pick[V any](r *rand.Rand, from []V) V { return from[r.IntN(len(from))] }

var (
	someNames    = []string{"a", "a:1", "a:22", "b:1", "b:x", "ab", "c", "c*", "A:1", "{t}a"}
	somePatterns = []string{"a:*", "a*", "b:?", "[ab]*", "[^a]*", "*1", "c", `c\*`, "*:[0-9]", "?", "**", "{t}*"}
)

func randomRules(r *rand.Rand, commands []described, categories []string) string {
	var rules []string
	if r.IntN(8) == 0 {
		rules = append(rules, pick(r, []string{"~*", "allkeys", "%R~*", "%W~*", "%R~* %W~*"}))
	} else {
		for range 1 + r.IntN(4) {
			rules = append(rules, pick(r, []string{"~", "~", "%R~", "%W~", "%RW~"})+pick(r, somePatterns))
		}
	}
	if r.IntN(5) == 0 {
		rules = append(rules, "&*")
	} else {
		for range r.IntN(4) {
			rules = append(rules, "&"+pick(r, somePatterns))
		}
	}
	if r.IntN(4) > 0 {
		rules = append(rules, "+@all")
	}
	for range r.IntN(8) {
		if sign := pick(r, []string{"+", "+", "-"}); r.IntN(2) == 0 {
			rules = append(rules, sign+"@"+pick(r, categories))
		} else {
			name := pick(r, commands).name
			if r.IntN(3) == 0 {
				name, _, _ = strings.Cut(name, "|")
			}
			rules = append(rules, sign+name)
		}
	}
	return strings.Join(rules, " ")
}

// forms are requests whose keys or needs depend on their options. A K stands for a name.
var forms = map[string][]string{
	"set":               {"K v", "K v GET", "K v NX get", "K v EX 100", "K get"},
	"bitfield":          {"K", "K GET u8 0", "K GET u8 0 SET u8 0 1", "K OVERFLOW sat GET u8 0", "K INCRBY u8 0 1", "K GET u8"},
	"sort":              {"K", "K ALPHA STORE K", "K BY nosort", "K LIMIT 0 1 STORE K", "K BY K", "K GET #", "K BY store ALPHA"},
	"sort_ro":           {"K", "K BY nosort", "K BY w*", "K GET w*"},
	"georadius":         {"K 1 1 1 m", "K 1 1 1 m STORE K", "K 1 1 1 m COUNT 1 STOREDIST K"},
	"georadiusbymember": {"K store 1 m", "K x 1 m STORE K", "K x 1 m STOREDIST K"},
	"xread":             {"STREAMS K 0", "COUNT 1 STREAMS K K 0 0", "BLOCK 1 STREAMS K $"},
	"xreadgroup":        {"GROUP g c STREAMS K >", "GROUP streams c NOACK STREAMS K K > >"},
	"delex":             {"K", "K IFEQ v"},
	"msetex":            {"1 K v", "2 K v K v EX 100"},
	"psubscribe":        {"a:*", "[ab]* b:?", "K"},
}

// randomRequest fills the least number of arguments, or a few more, with names. Each count of keys is right.
func randomRequest(r *rand.Rand, c described) []string {
	words := strings.Split(c.name, "|")
	if forms[c.name] != nil {
		for word := range strings.FieldsSeq(pick(r, forms[c.name])) {
			if word == "K" {
				word = pick(r, someNames)
			}
			words = append(words, word)
		}
		return words
	}
	more := 0
	if c.arity < 0 && !c.container {
		more = 2 * r.IntN(2)
	}
	for len(words) < max(c.arity, -c.arity)+more {
		words = append(words, pick(r, someNames))
	}
	for _, spec := range c.keySpecs {
		if s := spec.(map[any]any); s["find_keys"].(map[any]any)["type"] == "keynum" {
			at := int(s["begin_search"].(map[any]any)["spec"].(map[any]any)["index"].(int64))
			words[at] = strconv.Itoa(min(1+more, len(words)-at-1))
		}
	}
	return words
}

// verdictOf reads a denial of Redis 7.0 or later, or the reply to ACL DRYRUN.
func verdictOf(reply string) string {
	switch reply = brief(reply); {
	case strings.Contains(reply, "permissions to run"):
		return "command"
	case strings.Contains(reply, "permissions to access") && strings.HasSuffix(reply, "channel"):
		return "channel"
	case strings.Contains(reply, "permissions to access"), strings.HasPrefix(reply, "-NOPERM"), strings.Contains(reply, "insufficient ACL"):
		return "key"
	}
	return "allowed"
}

// differences are the requests that Redis's ACL DRYRUN allows and the proxy denies on purpose.
var differences = []struct{ name, commands, verdict string }{
	{"a flush needs the right to write every key", "flushall flushdb", "key"},
	{"FUNCTION STATS needs the right to read every key", "function|stats", "key"},
	{"subscribers are counted only on the user's channels", "pubsub|numsub pubsub|shardnumsub", "channel"},
}

// refusedToAll says that the proxy does not pass a command on, whatever its keys.
func refusedToAll(name string) bool {
	return slices.Contains([]string{"migrate", "restore-asking", "pfdebug"}, name)
}

// harmless reports whether a command leaves its connection, and the pool's settings, as they were.
func harmless(c described) bool {
	return !slices.ContainsFunc(c.categories, func(category any) bool {
		return slices.Contains([]any{"@connection", "@transaction", "@blocking", "@admin", "@scripting"}, category)
	}) && !strings.Contains(c.name, "subscribe") && !strings.HasPrefix(c.name, "wait")
}

// TestDecisionsAreRedissOwn gives the proxy and a Redis the same users. Each user asks both about
// every command of that Redis, and sends the proxy those that are denied or harmless.
func TestDecisionsAreRedissOwn(t *testing.T) {
	t.Parallel()
	seeds, err := strconv.Atoi(cmp.Or(os.Getenv("RINGPROXY_TEST_SEEDS"), "6"))
	testbed.Must(t, err)
	seeds = min(seeds, 1000) // a pool has only so many users

	type side struct {
		redis    *testbed.Server
		commands []described
		users    roster
	}
	sides := map[testbed.Flavour]side{}
	var pools []string
	for _, flavour := range []testbed.Flavour{testbed.Redis7, testbed.Redis8} {
		s := side{redis: flavour.Start(t), users: roster{}}
		admin := goredis.NewClient(&goredis.Options{Addr: s.redis.Addr, ReadTimeout: testbed.Patience})
		entries, err := admin.Do(context.Background(), "COMMAND").Slice()
		testbed.Must(t, err)
		categories, err := admin.ACLCat(context.Background()).Result()
		testbed.Must(t, cmp.Or(err, admin.Close()))
		// Redis 7.0 alone leaves WAIT out of @blocking.
		s.commands = slices.DeleteFunc(describeAll(entries), func(c described) bool { return c.name == "wait" && flavour == testbed.Redis7 })
		for seed := range seeds {
			name := fmt.Sprint("seed", seed)
			s.users[name] = randomRules(rand.New(rand.NewPCG(uint64(seed), uint64(len(pools)))), s.commands, categories)
			if reply := s.redis.Do(append([]string{"ACL", "SETUSER", name, "on", "nopass"}, strings.Fields(s.users[name])...)...); reply != "+OK\r\n" {
				t.Fatalf("%s: %q", s.users[name], reply)
			}
		}
		sides[flavour] = s
		pools = append(pools, testbed.Pool(t, string(flavour), []*testbed.Server{flavour.Start(t)}, patient, "password: root", s.users.setting()))
	}
	proxy := testbed.StartProxy(t, testbed.Topology(pools...))

	for flavour, s := range sides {
		t.Run(string(flavour), func(t *testing.T) {
			pool, tally := site{proxy, t, string(flavour)}, map[string]int{}
			root := pool.dial()
			root.check("AUTH root", "+OK")
			for seed := range seeds {
				user, r := fmt.Sprint("seed", seed), rand.New(rand.NewPCG(uint64(seed), 7))
				c := comparison{flavour, user, s.users[user], client{testbed.Dial(t, s.redis.Addr), t}, root, pool.as(user), tally}
				c.run(r, s.commands)
			}
			t.Log(tally)
			for _, verdict := range []string{"allowed", "command", "key", "channel"} {
				if tally[verdict] == 0 {
					t.Errorf("no request came out as %q, only as %v", verdict, slices.Collect(maps.Keys(tally)))
				}
			}
		})
	}
}

// comparison is for one user.
type comparison struct {
	flavour     testbed.Flavour
	user, rules string
	// redis and root have every right, and limited is the user's client of the proxy.
	redis, root, limited client
	tally                map[string]int
}

func (c comparison) run(r *rand.Rand, commands []described) {
	var drawn []described
	var requests [][]string
	var dryRuns string
	for _, command := range commands {
		for range max(2*len(forms[command.name]), 1) {
			if !command.container || command.arity == -1 {
				request := randomRequest(r, command)
				drawn, requests = append(drawn, command), append(requests, request)
				dryRuns += testbed.RESP(append([]string{"ACL", "DRYRUN", c.user}, request...)...)
			}
		}
	}
	c.redis.Send(dryRuns)
	c.root.Send(dryRuns)
	t, sent, wanted := c.root.t, "", map[int]string{}
	for i, request := range requests {
		theirs, ours := c.redis.ReadRESP(), c.root.ReadRESP()
		if theirs[0] == '-' || ours[0] == '-' {
			t.Fatalf("%q: Redis says %q, the proxy %q", request, theirs, ours)
		}
		want, got := verdictOf(theirs), verdictOf(ours)
		switch name := drawn[i].name; {
		case want == got:
			if _, object, _ := strings.Cut(brief(theirs), " the '"); got != "command" && !strings.HasSuffix(brief(ours), object) {
				t.Errorf("%q under %q: Redis says %q, the proxy %q", request, c.rules, theirs, ours)
			}
			c.tally[got]++
		case want == "key" && refusedToAll(name):
			c.tally["the keys of a command that is never passed on are not looked at"]++
		case len(drawn[i].categories) == 0 && (want == "command" || got == "command"):
			c.tally["a module's command is in @read or @write"]++
		case c.flavour == testbed.Redis7 && want == "allowed" && got == "key" && (name == "sort_ro" || name == "pfmerge" && len(request) == 2):
			c.tally["Redis 7.0.12 overlooks the key of SORT_RO, and of a PFMERGE without sources"]++
		case want == "allowed" && c.excuses(name, request, got):
		default:
			t.Errorf("%q under %q: Redis says %q, the proxy %q", request, c.rules, theirs, ours)
		}
		if got != "allowed" || harmless(drawn[i]) {
			sent, wanted[i] = sent+testbed.RESP(request...), got
		}
	}
	c.limited.Send(sent)
	for _, i := range slices.Sorted(maps.Keys(wanted)) {
		if reply := c.limited.ReadRESP(); verdictOf(reply) != wanted[i] {
			t.Errorf("%q under %q is to be %s, and gets %q", requests[i], c.rules, wanted[i], reply)
		}
	}
}

// excuses reports whether the proxy is right to deny what ACL DRYRUN allows.
func (c comparison) excuses(command string, request []string, verdict string) bool {
	for _, d := range differences {
		if d.verdict == verdict && slices.Contains(strings.Fields(d.commands), command) {
			c.tally[d.name]++
			return true
		}
	}
	if !strings.HasPrefix(command, "sort") {
		return false
	}
	// Redis judges the patterns of a SORT only as it runs.
	asUser := client{testbed.Dial(c.redis.t, c.redis.RemoteAddr().String()), c.redis.t}
	defer func() { _ = asUser.Close() }()
	asUser.check("AUTH "+c.user+" any", "+OK")
	c.tally["key"]++
	return verdictOf(asUser.Do(request...)) == verdict
}
