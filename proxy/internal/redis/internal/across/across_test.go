package across

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"ringproxy/integration/testbed"
	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
)

func TestEveryCommandWithSeveralKeysHasAPlanner(t *testing.T) {
	// These words give two keys or more to each layout that can have them.
	shapes := []string{"2 a b c d e f g", "a 2 b c d e f g", "streams a b c d", "a b c d e f g store h"}
	for spec := range command.All() {
		several := slices.ContainsFunc(shapes, func(shape string) bool {
			return len(spec.AppendKeys(nil, bytes.Fields([]byte(spec.Name+" "+shape)))) > 1
		})
		keyed := spec.Route == command.Keyed || spec.Route == command.Split || spec.Route == command.Blocking
		_, borrows := recipes[spec.Name]
		if want := several && keyed && !strings.HasPrefix(spec.Name, "fcall"); want != (borrows || planners[spec.Name] != nil) {
			t.Errorf("%s: needs a planner is %v, and has one is not", spec.Name, want)
		}
	}
}

// byInitial places a key on the node that its first byte names.
type byInitial struct{}

func (byInitial) Owner(key []byte) string { return string(key[:min(1, len(key))]) }
func (byInitial) Lock(...[]byte) error    { return nil }

// deadPool fails every request.
type deadPool struct{ byInitial }

var errDead = errors.New("the node is down")

func (deadPool) Read(...txn.Step) ([]txn.Replies, error) { return nil, errDead }
func (deadPool) Try(...txn.Step) ([]txn.Replies, error)  { return nil, errDead }

func FuzzOptions(f *testing.F) {
	for _, seed := range []string{
		"sort a by b*->f get # limit 0 1 store c", "xreadgroup group g c block 0 claim 1 noack streams a b > >", "xread block 0 streams a b 0 0",
		"blmpop 0.5 2 a b left count 2", "msetex 2 a 1 b 2 xx keepttl", "georadius a 0 0 1 m store b storedist c", "zunionstore a 2 b c",
		"copy a b db 1", "blmove a b left right 0", "mset a 1 b", "bitop or a b c",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		args := bytes.Split(line, []byte(" "))
		spec := command.Lookup(args[0])
		if spec == nil || spec.HasSubcommands() || !spec.Accepts(len(args)) || spec.Route == command.Refused {
			return
		}
		var keys [][]byte
		for _, place := range spec.KeyPlaces(args) {
			keys = append(keys, args[place])
		}
		if want := spec.AppendKeys(nil, args); !slices.EqualFunc(keys, want, bytes.Equal) {
			t.Fatalf("KeyPlaces finds %q, and AppendKeys %q", keys, want)
		}
		if plan, err := Make(deadPool{}, Request{Spec: spec, Args: args}); err != nil && plan.Steps != nil {
			t.Fatalf("a plan that failed has steps: %v", plan.Steps)
		}
	})
}

// servers is a Pool of the nodes a and b, which notes what it is asked.
type servers struct {
	byInitial
	t     *testing.T
	conns map[string]*testbed.Conn
	// trips counts the calls of Read and Try, and traffic the bytes in both directions.
	trips, traffic int
	locked         []string
}

const mostBorrowed = 100_000

func (s *servers) Lock(keys ...[]byte) error {
	for _, key := range keys {
		s.locked = append(s.locked, string(key))
	}
	return nil
}

func (s *servers) Read(steps ...txn.Step) ([]txn.Replies, error) { return s.run(steps, false), nil }
func (s *servers) Try(steps ...txn.Step) ([]txn.Replies, error)  { return s.run(steps, true), nil }

func (s *servers) run(steps []txn.Step, together bool) []txn.Replies {
	s.trips += min(len(steps), 1)
	replies := make([]txn.Replies, len(steps))
	for i, step := range steps {
		conn := s.conns[step.Node]
		if together {
			conn.Do("MULTI")
		}
		for _, c := range step.Commands {
			conn.Send(string(c.Frame))
			replies[i] = append(replies[i], []byte(conn.ReadRESP()))
			s.traffic += len(c.Frame)
		}
		if together {
			replies[i] = resp.Elements([]byte(conn.Do("EXEC")))
		}
		s.traffic += len(bytes.Join(replies[i], nil))
	}
	return replies
}

func (s *servers) tryToPlan(line string) (Plan, error) {
	args := bytes.Fields([]byte(line))
	return Make(s, Request{Spec: command.Lookup(args[0]), Args: args, MostBorrowed: mostBorrowed, Scripted: true})
}

func (s *servers) plan(line string) Plan {
	s.t.Helper()
	plan, err := s.tryToPlan(line)
	testbed.Must(s.t, err)
	var stored Reply
	data, err := msgpack.Marshal(plan.Reply)
	if err != nil || msgpack.Unmarshal(data, &stored) != nil || !reflect.DeepEqual(stored, plan.Reply) {
		s.t.Fatalf("%s: the reply %v is stored as %v", line, plan.Reply, stored)
	}
	return plan
}

// finish writes a plan, and expects a reply that starts with want once its lines are joined by spaces.
func (s *servers) finish(plan Plan, want string) {
	s.t.Helper()
	if got := strings.ReplaceAll(string(plan.Reply.Of(s.run(plan.Steps, true))), "\r\n", " "); !strings.HasPrefix(got, want) {
		s.t.Errorf("got %.300q, want %q", got, want)
	}
}

func (s *servers) check(line, want string) {
	s.t.Helper()
	s.finish(s.plan(line), want)
}

// set runs commands, separated by |, on the nodes of their first keys.
func (s *servers) set(lines string) {
	for line := range strings.SplitSeq(lines, "|") {
		words := strings.Fields(line)
		s.conns[words[1][:1]].Do(words...)
	}
}

func (s *servers) awaitExpiry(key string) {
	testbed.Eventually(s.t, key+" to expire", func() bool { return s.conns[key[:1]].Do("EXISTS", key) == ":0\r\n" })
}

// members returns n words, each with a prefix.
func members(prefix string, n int) string {
	var words strings.Builder
	for i := range n {
		fmt.Fprintf(&words, " %s%d", prefix, i)
	}
	return words.String()
}

var cases = map[string]func(*servers){
	"the calls of scripts that split by key": func(s *servers) {
		s.check("MSET a1 1 b1 2 a2 3 a1 4", "+OK")
		s.check("MGET b1 a1 b9 a2 b1", "*5 $1 2 $1 4 $-1 $1 3 $1 2")
		s.check("EXISTS a1 b1 b1 b9", ":3")
		s.check("TOUCH a1 b1 b9", ":2")
		s.check("MSET a1 1 b1", "-ERR wrong number")
		s.check("DEL a1 b1 b1 b9", ":2")
		s.check("UNLINK a2 b1", ":1")
	},
	"moving an element takes one read, whatever the size": func(s *servers) {
		s.set("RPUSH a" + members("element", 20_000) + "|SADD as" + members("m", 5000))
		for _, line := range []string{"LMOVE a b LEFT LEFT", "BRPOPLPUSH a b 0", "SMOVE as bs m7", "BLPOP b9 a 0"} {
			s.trips, s.traffic = 0, 0
			if s.plan(line); s.trips != 1 || s.traffic > 400 {
				s.t.Errorf("%s took %d trips and %d bytes", line, s.trips, s.traffic)
			}
		}
	},
	"an empty try has no steps": func(s *servers) {
		s.set("XADD ax 9 f v|XADD bx 10 f v")
		s.conns["a"].Do("XGROUP", "CREATE", "ax", "g", "$")
		s.conns["b"].Do("XGROUP", "CREATE", "bx", "g", "$")
		for _, line := range []string{
			"BLMOVE a b LEFT LEFT 0", "BZMPOP 0 2 a b MIN", "BLPOP a b 0", "XREAD BLOCK 0 STREAMS ax bx $ $", "XREADGROUP GROUP g c BLOCK 0 STREAMS ax bx > >",
		} {
			if plan := s.plan(line); plan.Steps != nil || !resp.IsNull(plan.Reply.Fixed) {
				s.t.Errorf("%s: %q", line, plan.Reply.Fixed)
			}
		}
		s.set("XADD ax 10 f v")
		s.check("XREADGROUP GROUP g c BLOCK 0 STREAMS ax bx > >", "*1 *2 $2 ax")
	},
	"keys that expire before the steps run": func(s *servers) {
		var move, rename, union, pop Plan
		// A slow machine needs longer to make the plans while the keys live.
		for ttl := 50; ttl == 50 || s.conns["a"].Do("EXISTS", "al") == ":0\r\n"; ttl *= 2 {
			s.set("DEL al ak as ap|DEL bl|RPUSH al x|RPUSH bl y|SET ak new|SET bk old|SADD as x|SADD bs y|RPUSH ap z")
			s.set(fmt.Sprintf("PEXPIRE al %d|PEXPIRE ak %[1]d|PEXPIRE as %[1]d|PEXPIRE ap %[1]d|PEXPIRE bl %d", ttl, 2*ttl))
			move, rename, union, pop = s.plan("RPOPLPUSH al bl"), s.plan("RENAME ak bk"), s.plan("SUNIONSTORE bu as bs"), s.plan("BLPOP b9 ap 0")
		}
		for _, key := range []string{"bl", "al", "ak", "as", "ap"} {
			s.awaitExpiry(key)
		}
		s.finish(move, "$1 x")
		s.finish(rename, "+OK")
		s.finish(union, ":1")
		s.finish(pop, "*2 $2 ap $1 z")
		s.check("EXISTS al bl ak bk", ":0")
	},
	"a large value is refused unread": func(s *servers) {
		s.set("SADD a" + members("m", 20_000) + "|SADD b" + members("m", 20_000) + "|RPUSH al 1|SET b1 " + strings.Repeat("x", 2*mostBorrowed))
		for _, line := range []string{"RENAME a b2", "COPY b1 a2", "SINTER a b", "SUNIONSTORE b2 a", "SORT a BY b*", "SORT al GET b*", "SORT a ALPHA LIMIT 0 -1 GET b*"} {
			s.traffic = 0
			plan, err := s.tryToPlan(line)
			testbed.ExpectText(s.t, fmt.Sprint(err), "over the limit of 100000", "proxyctl together PREFIX", "hash tag")
			if plan.Steps != nil || s.traffic > 2000 {
				s.t.Errorf("%s has %d steps, and took %d bytes", line, len(plan.Steps), s.traffic)
			}
		}
	},
	"a large value that can stay needs no copy": func(s *servers) {
		s.set("SADD a" + members("m", 20_000) + "|SADD b m1 x|RPUSH bl" + members("element", 20_000))
		s.traffic = 0
		s.check("SINTER b a", "*1 $2 m1")
		s.check("SUNIONSTORE a2 a b", ":20001")
		s.check("SINTERSTORE b2 a b", ":1")
		s.check("ZINTERSTORE b3 2 a b", ":1")
		s.check("SDIFFSTORE b2 b2 a", ":0")
		s.check("EXISTS a2 b2 b3", ":2")
		s.check("SUNION a bl", "-WRONGTYPE")
		s.check("ZINTERSTORE b3 2 a b NOPE", "-ERR syntax")
		s.check("SORT bl BY nosort LIMIT 0 2 STORE a3", ":2")
		s.check("SORT bl BY nosort LIMIT 0 1 GET a*", "*1 $-1")
		if s.traffic > 20_000 {
			s.t.Errorf("that took %d bytes", s.traffic)
		}
	},
	"patterns lock their keys, and find no reserved one": func(s *servers) {
		s.set("SADD a b2 b1 __ringproxy:journal|SET b1 9|SET b2 3")
		s.check("SORT a BY * GET *", "*3 $-1 $1 3 $1 9")
		if slices.Sort(s.locked); !slices.Equal(slices.Compact(s.locked), []string{"b1", "b2"}) {
			s.t.Errorf("locked %q", s.locked)
		}
		s.check("SORT a BY nosort GET # GET b*", "*6 $19 __ringproxy:journal $-1 $2 b1 $-1 $2 b2")
	},
}

func TestPlans(t *testing.T) {
	a, b := testbed.Redis7.Start(t), testbed.Redis7.Start(t)
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			s := &servers{t: t, conns: map[string]*testbed.Conn{"a": a.Dial(), "b": b.Dial()}}
			for _, conn := range s.conns {
				conn.Do("FLUSHALL")
			}
			run(s)
			for _, conn := range s.conns {
				if left := conn.Do("KEYS", "__ringproxy:*"); left != "*0\r\n" {
					t.Errorf("copies were left behind: %q", left)
				}
			}
		})
	}
}
