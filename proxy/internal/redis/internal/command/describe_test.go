package command

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// array words its strings as bulk strings, its numbers as integers, and its bytes as they are.
func array(values ...any) []byte {
	out := fmt.Appendf(nil, "*%d\r\n", len(values))
	for _, value := range values {
		switch value := value.(type) {
		case string:
			out = resp.AppendBulk(out, []byte(value))
		case int:
			out = fmt.Appendf(out, ":%d\r\n", value)
		case []byte:
			out = append(out, value...)
		}
	}
	return out
}

func list(words string) []byte { return resp.Request(strings.Fields(words)...) }

// oldEntry is one of Redis 6.
func oldEntry(name, flags string, first, last, step int) []byte {
	return array(name, -1, list(flags), first, last, step, array())
}

func entry(name, flags, tips string, specs ...any) []byte {
	return array(name, -1, list(flags), 0, 0, 0, array(), list(tips), array(specs...), array())
}

func keySpec(flags string, begin, find []byte) []byte {
	return array("flags", list(flags), "begin_search", begin, "find_keys", find)
}

func at(index int) []byte { return array("type", "index", "spec", array("index", index)) }

func after(keyword string, from int) []byte {
	return array("type", "keyword", "spec", array("keyword", keyword, "startfrom", from))
}

func upTo(last, step, limit int) []byte {
	return array("type", "range", "spec", array("lastkey", last, "keystep", step, "limit", limit))
}

func counted(step int) []byte {
	return array("type", "keynum", "spec", array("keynumidx", 0, "firstkey", 1, "keystep", step))
}

func oneAt(index int) []byte { return keySpec("RW access update", at(index), upTo(0, 1, 0)) }

// verdict says what becomes of a request, given each node's entry for its command.
func verdict(t *testing.T, line string, entries ...[]byte) string {
	byNode := map[string][]Description{}
	for i, entry := range entries {
		described, err := Describe(array(entry))
		testbed.Must(t, err)
		byNode[testbed.NodeName(i)] = described
	}
	args := words(line)
	switch spec := NewCatalog(Agree(byNode)).Find(args); {
	case spec == nil:
		return "unknown"
	case spec.Refusal == nil && !spec.Accepts(len(args)):
		return "arity"
	case spec.Objection(args) != nil:
		return spec.Objection(args).Error()
	default:
		return fmt.Sprintf("%s %s", map[bool]string{true: "writes", false: "reads"}[spec.Write], spec.AppendKeys(nil, args))
	}
}

var describeCases = []struct {
	entry      []byte
	line, want string
}{
	{entry("M.Get", "readonly", "", oneAt(1)), "m.GET a b", "reads [a]"},
	{entry("m", "readonly", "", oneAt(1)), "m", "arity"},
	{entry("m", "", "", oneAt(2)), "m a b", "writes [b]"},
	{entry("m", "readonly", "", keySpec("RM delete", at(1), upTo(0, 1, 0))), "m a", "writes [a]"},
	{oldEntry("m", "readonly may_replicate", 1, 1, 0), "m a", "writes [a]"},
	{oldEntry("m", "write", 1, -1, 3), "m a 1 2 b 3 4", "writes [a b]"},
	{oldEntry("m", "write", 1, 3, 1), "m a b", "writes [a b]"},
	{entry("m", "write movablekeys", "", oneAt(1), oneAt(3)), "m a b c", "writes [a c]"},
	{entry("m", "write movablekeys", "", keySpec("", at(1), counted(2))), "m 2 a 1 b 2 c", "writes [a b]"},
	{entry("m", "write movablekeys", "", keySpec("", at(1), counted(1))), "m 0", errNoKey.Error()},
	{entry("m", "write movablekeys", "", keySpec("", at(1), counted(1))), "m 9223372036854775807 a", errNoKey.Error()},
	{entry("m", "write", "", keySpec("", after("KEYS", -2), upTo(-1, 1, 0))), "m keys x Keys a b", "writes [a b]"},
	{entry("m", "write", "", keySpec("", after("FROM", 1), upTo(-1, 1, 2))), "m x from a b 1 2", "writes [a b]"},
	{entry("m", "write", "", keySpec("", after("FROM", 1), upTo(0, 1, 0))), "m x from", errNoKey.Error()},

	{entry("m", "readonly", ""), "m a", keyless},
	{oldEntry("m", "readonly", 0, 0, -1), "m a", keyless},
	{entry("m", "admin", "", oneAt(1)), "m a", forAdmins},
	{entry("m", "write blocking", "", oneAt(1)), "m a", mayBlock},
	{entry("m", "pubsub", "", oneAt(1)), "m a", onChannels},
	{entry("fcall2", "write", "", oneAt(1)), "fcall2 a", runsCode},
	{entry("m", "readonly", "request_policy:all_shards", oneAt(1)), "m a", needsAllOf},
	{entry("m", "readonly", "", keySpec("not_key", at(1), upTo(0, 1, 0))), "m a", notAKey},
	{entry("m", "write", "", keySpec("incomplete", at(1), upTo(0, 1, 0)), oneAt(2)), "m a b", hiddenKeys},
	{entry("m", "write", "", oneAt(1), keySpec("", array("type", "unknown", "spec", array()), upTo(0, 1, 0))), "m a", hiddenKeys},
	{entry("m", "write movablekeys", "", oneAt(1)), "m a", hiddenKeys},
	{entry("m", "write movablekeys", ""), "m a", hiddenKeys},
	{oldEntry("m", "write movablekeys", 1, 1, 1), "m a", hiddenKeys},
	{oldEntry("m", "write", 1, -1, 0), "m a", hiddenKeys},
	{oldEntry("m'", "write", 1, 1, 1), "m' a", "unknown"},
	{oldEntry("get", "write", 2, 2, 1), "get a", "reads [a]"},
	{array("object", -2, array(), 0, 0, 0, array(), array(), array(), array(entry("object|new", "readonly", "", oneAt(2)))), "object new a", "reads [a]"},
	{array("object", -2, array(), 0, 0, 0, array(), array(), array(), array(entry("object|new", "readonly", "", oneAt(2)))), "object freq a", "reads [a]"},
	{array("client", -2, array(), 0, 0, 0, array(), array(), array(), array(entry("client|new", "readonly", "", oneAt(2)))), "client new a", "unknown"},

	// As the modules declare them.
	{entry("json.mget", "readonly", "", oneAt(1)), "json.mget a b $", "reads [a b]"},
	{entry("cms.merge", "write", "", oneAt(1)), "cms.merge d 2 a b weights 1 2", "writes [d a b]"},
	{oldEntry("FT.SEARCH", "readonly", 1, 1, 1), "ft.search index *", needsAllOf},
	{oldEntry("FT.SUGGET", "readonly", 1, 1, 1), "ft.sugget a b", "reads [a]"},
	{entry("ts.createrule", "write", "", oneAt(1), oneAt(2)), "ts.createrule a b", unfit["ts.createrule"]},
	{entry("ts.read", "readonly", "", oneAt(1)), "ts.read block 0", "reads [block]"},
	{entry("ts.read", "readonly", "", oneAt(1)), "ts.read a 0 BLOCK 0 1", errBlocks.Error()},
}

func TestWhatIsLearnt(t *testing.T) {
	for _, tt := range describeCases {
		if got := verdict(t, tt.line, tt.entry); got != tt.want {
			t.Errorf("%s, of %q: got %q, want %q", tt.line, tt.entry, got, tt.want)
		}
	}
}

func TestNodesThatDiffer(t *testing.T) {
	reader := entry("m", "readonly", "", oneAt(1), oneAt(2))
	for want, other := range map[string][]byte{
		"reads [a b]": oldEntry("m", "readonly", 1, 2, 1), "writes [a b]": oldEntry("m", "write", 1, 2, 1),
		mayBlock: oldEntry("m", "blocking", 1, 2, 1), fmt.Sprintf(disagreeing, "a", "b"): oldEntry("m", "readonly", 1, 1, 1),
	} {
		for _, got := range []string{verdict(t, "m a b", reader, other, reader), verdict(t, "m a b", other, reader, oldEntry("n", "", 1, 1, 1))} {
			if got != want {
				t.Errorf("beside %q: got %q, want %q", other, got, want)
			}
		}
	}
}

// Learnt as if they were new, a server's own commands have the keys that it finds.
func TestLearntKeysAgreeWithRedis(t *testing.T) {
	redis := testbed.Redis8.Start(t).Dial()
	for _, line := range []string{
		"set a 1", "mset a 1 b 2", "lcs a b len", "zunionstore d 2 a b weights 1 2", "lmpop 2 a b left", "bitop and d a b",
		"georadius a 1 1 1 m count 1 store d", "msetex 2 a 1 b 2 nx", "smove a b m",
	} {
		args := words(line)
		described := describe("new", fieldsOf(resp.Elements([]byte(redis.Do("COMMAND", "INFO", string(args[0]))))[0]))
		spec, want := described.spec(), resp.Arguments(nil, []byte(redis.Do(strings.Fields("COMMAND GETKEYS "+line)...)))
		if got := spec.AppendKeys(nil, args); fmt.Sprint(got) != fmt.Sprint(want) || spec.Write != Lookup(args[0]).Write || spec.Grows != Lookup(args[0]).Grows {
			t.Errorf("%s: %+v finds %s, and Redis %s", line, described, got, want)
		}
	}
}

// Whatever a node says, a command that is passed on has a key, and a plain one only its first argument.
func FuzzDescribe(f *testing.F) {
	for _, tt := range describeCases {
		f.Add(array(tt.entry), tt.line)
	}
	f.Fuzz(func(t *testing.T, reply []byte, line string) {
		described, _ := Describe(reply)
		args := append(words(line), nil)
		for spec := range NewCatalog(Agree(map[string][]Description{"a": described})).Served() {
			if !spec.Accepts(len(args)) {
				continue
			}
			keys, places := spec.AppendKeys(nil, args), spec.KeyPlaces(args)
			if len(keys) != len(places) || slices.Contains(places, 0) || len(keys) == 0 && spec.Objection(args) == nil ||
				spec.Simple && !slices.Equal(places, []int{1}) || strings.ContainsAny(spec.Name, " '=\r\n") {
				t.Errorf("%+v finds keys at %v of %q", *spec.Learnt, places, args)
			}
		}
	})
}
