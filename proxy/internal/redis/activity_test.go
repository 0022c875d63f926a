package redis

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// A task gives only its reply, so the words of an error must tell the cause that its type does.
func TestAnErrorsWordsTellItsCause(t *testing.T) {
	causes := map[error]stats.Cause{
		errHoldsTooMuch: stats.NotPermitted, errNoRoom: stats.TooLarge, errNoAuth: stats.NotLoggedIn, errDoomed: stats.BadRequest, errSpansNodes: stats.CrossNode,
		errArity("get"): stats.BadRequest, replyError("READONLY no"): stats.NodeError,
	}
	for _, err := range []error{
		wire.ErrCrossNode, wire.ErrReserved, wire.ErrTooLarge, wire.ErrOverLimit, wire.ErrFull, wire.ErrLocked, errContended,
		fmt.Errorf("node a:1 is %w", wire.ErrUnavailable),
	} {
		causes[err] = wire.CauseOf(err)
	}
	for err, want := range causes {
		if _, got := new(codec).ReadError(failure(err), false); got != want {
			t.Errorf("%q: got %s, want %s", failure(err), got, want)
		}
		if _, got := new(codec).ReadError(failure(aborted(err)), false); got != want && want != stats.NodeError {
			t.Errorf("%q: got %s, want %s", failure(aborted(err)), got, want)
		}
	}
}

func TestOnlyKeysAreTakenFromASlowLog(t *testing.T) {
	cut := func(start string) []string {
		words := strings.Fields(start + strings.Repeat(" secret", 32))[:31]
		return append(words, "... (12 more arguments)")
	}
	for _, tt := range []struct {
		words []string
		keys  int
	}{
		{cut("EVAL s 0"), 0}, {cut("EVAL s 2 k k"), 2}, {cut("EVAL s 30" + strings.Repeat(" k", 28)), 28}, {cut("HSET k"), 1},
		{cut("ACL SETUSER"), 0}, {[]string{"CONFIG", "secret"}, 0}, {[]string{"KEYS", "secret"}, 0},
	} {
		var e wire.SlowEntry
		if describeEntry(&e, resp.Elements([]byte(testbed.RESP(tt.words...)))); !slices.Equal(e.Keys, slices.Repeat([]string{"k"}, tt.keys)) {
			t.Errorf("%q has the keys %q", tt.words, e.Keys)
		}
	}
}

func FuzzRepliesThatAreCounted(f *testing.F) {
	entry := func(words ...string) string {
		return "*1\r\n*6\r\n:1\r\n:1700000000\r\n:20000\r\n" + testbed.RESP(words...) + testbed.Bulk("10.0.0.1:1") + testbed.Bulk("")
	}
	for _, reply := range []string{
		entry("GET", "k"), entry("EVAL", "return", "9", "k"), entry("CLIENT"), entry("JSON.GET"), entry(),
		"-ERR\r\n", "-a:b c\r\n", "!3\r\nX y\r\n", "-EXECABORT Transaction discarded because of: OOM\r\n", "*2\r\n$1\r\na\r\n$-1\r\n",
	} {
		f.Add([]byte(reply))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		var scanner resp.Scanner
		n, done, err := scanner.Scan(in)
		if !done || err != nil {
			return
		}
		reply := in[:n]
		if word, cause := new(codec).ReadError(reply, false); (cause != "") != resp.IsError(reply) || len(word) > 32 {
			t.Errorf("%q gave %q and %q", reply, word, cause)
		}
		if _, size := new(codec).LargestValue(reply, nil); size > n {
			t.Errorf("%q has a value of %d bytes", reply, size)
		}
		for _, e := range readTestimony(reply, reply, reply, time.Now()).Entries {
			if len(e.Words) == 0 {
				t.Errorf("%q gave an entry with no command", reply)
			}
		}
	})
}
