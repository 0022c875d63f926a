package command

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/redis/internal/resp"
)

func words(line string) [][]byte { return bytes.Fields([]byte(line)) }

func TestLookup(t *testing.T) {
	for spec := range All() {
		name, sub, isSub := strings.Cut(strings.ToUpper(spec.Name), "|")
		got := Lookup([]byte(name))
		if isSub {
			got = got.Subcommand([]byte(sub))
		}
		if got != spec {
			t.Errorf("%s: found %v", spec.Name, got)
		}
	}
	for _, name := range []string{"", "ge", "\x00get", "Xremrangebyrank", "eval\x7fro", "object|help", "\u212aeys"} {
		if spec := Lookup([]byte(name)); spec != nil {
			t.Errorf("%q: found %s", name, spec.Name)
		}
	}
}

// The server is the judge of what must stay off shared links and what writes.
func TestTableAgreesWithRedis(t *testing.T) {
	for _, entry := range resp.Elements([]byte(testbed.StartRedis(t).Do("COMMAND"))) {
		fields := resp.Elements(entry)
		spec := Lookup(resp.Text(fields[0]))
		if spec == nil || spec.Route == Refused {
			continue
		}
		flagged := func(flag string) bool { return bytes.Contains(fields[2], []byte("+"+flag+"\r\n")) }
		if flagged("admin") && spec.Name != "monitor" || flagged("blocking") != (spec.Route == Blocking) || flagged("write") && !spec.Write {
			t.Errorf("%+v, but Redis flags it %q", *spec, fields[2])
		}
	}
}

func TestKeysAgreeWithRedis(t *testing.T) {
	redis := testbed.StartRedis(t).Dial()
	lines := []string{
		"eval s 2 a b c", "zunionstore d 2 a b weights 1 2", "blmpop 0 2 a b left", "sintercard 1 a limit 2",
		"xread count 2 block 0 streams a streams 0 0", "xreadgroup group streams block noack streams a b > >",
		"sort a by store get # store d", "sort_ro a limit 0 1", "georadius a 1 1 1 m count 1 store d",
		"georadiusbymember a store 1 m storedist d", "object encoding a", "xgroup create a g $",
	}
	for spec := range All() {
		if spec.keys.first == 1 && spec.keys.count == 0 && !strings.HasSuffix(spec.Name, "publish") && !strings.HasSuffix(spec.Name, "subscribe") {
			line := spec.Name
			words := max(spec.Arity, -spec.Arity)
			if spec.keys.last < 0 {
				words += 2
			}
			for i := range words - 1 {
				line += fmt.Sprint(" k", i)
			}
			lines = append(lines, line)
		}
	}
	for _, line := range lines {
		reply := redis.Do(append([]string{"COMMAND", "GETKEYS"}, strings.Fields(line)...)...)
		if strings.HasPrefix(reply, "-ERR Invalid command specified") {
			continue // newer than this server
		}
		args := words(line)
		spec := Lookup(args[0])
		if spec.HasSubcommands() {
			spec = spec.Subcommand(args[1])
		}
		if got := resp.AppendRequest(nil, spec.AppendKeys(nil, args)...); string(got) != reply {
			t.Errorf("%s: we find %q, Redis %q", line, got, reply)
		}
	}
}

func TestMalformedRequestsHaveNoKeys(t *testing.T) {
	for _, line := range []string{"eval s 3 a", "eval s -1 a", "eval s 01 a", "eval s x", "msetex 2 a 1 b", "xread streams a b 0", "xread nope streams a 0"} {
		args := words(line)
		if keys := Lookup(args[0]).AppendKeys(nil, args); len(keys) > 0 {
			t.Errorf("%s: found %q", line, keys)
		}
	}
}

func TestIrregularCommandsAreKnown(t *testing.T) {
	known := strings.Fields("sort sort_ro georadius georadiusbymember xread xreadgroup")
	for spec := range All() {
		if spec.keys.irregular && spec.Route != Refused && !slices.Contains(known, spec.Name) {
			t.Errorf("%s needs a case in appendIrregular", spec.Name)
		}
	}
}

// A miss must be what a server says of a key that is not there.
func TestMissesAgreeWithRedis(t *testing.T) {
	redis := testbed.StartRedis(t).Dial()
	redis.Do("HELLO", "3")
	want := map[Miss]string{
		Null: "_\r\n", Nulls: "*1\r\n_\r\n", FieldNull: "*1\r\n_\r\n", Zero: ":0\r\n", NoTTL: ":-2\r\n", NoType: "+none\r\n",
		EmptyString: "$0\r\n\r\n", EmptyArray: "*0\r\n", EmptyMap: "%0\r\n", EmptySet: "~0\r\n",
	}
	for spec := range All() {
		if spec.Miss == NoMiss {
			continue
		}
		filler := "1"
		if strings.Contains(spec.Name, "lex") {
			filler = "-"
		}
		args := append([]string{spec.Name}, slices.Repeat([]string{filler}, max(spec.Arity, -spec.Arity)-1)...)
		if got := redis.Do(args...); got != want[spec.Miss] || spec.Write {
			t.Errorf("%s: Redis says %q, we say %q", spec.Name, got, want[spec.Miss])
		}
	}
}
