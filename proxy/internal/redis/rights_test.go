package redis

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// Whatever a limited user sends, no request that is forwarded for it is placed by another's key.
func FuzzLimitedSession(f *testing.F) {
	for _, tt := range sessionCases {
		f.Add([]byte(tt.send + "\n"))
	}
	for spec := range command.All() {
		words := strings.Split(spec.Name, "|")
		f.Add(resp.Request(append(words, slices.Repeat([]string{"1"}, max(spec.Arity, -spec.Arity)-len(words))...)...))
	}
	f.Add([]byte("mget own1 own2\nmulti\nset own1 1\nget own1\nexec\nsort own1 store 1\n"))
	routes := testRoutes(f, router.Settings{Users: []router.User{{Name: router.DefaultUser, ACL: "~own* &own* +@all -@scripting"}}})
	foreign := func(key []byte) bool { return len(key) > 0 && !bytes.HasPrefix(key, []byte("own")) }
	f.Fuzz(func(t *testing.T, in []byte) {
		_, s := newTestSession(routes)
		defer s.Close()
		for {
			var run [1]wire.Plain
			if n, _ := s.NextPlain(in, run[:]); n > 0 && foreign(in[run[0].KeyStart:run[0].KeyEnd]) {
				t.Fatalf("%q is plain", in[:run[0].End])
			}
			var c wire.Command
			n := s.Next(in, &c)
			if n == 0 || c.Close {
				return
			} else if slices.ContainsFunc(c.Keys, foreign) {
				t.Fatalf("%q goes to the node of %q", in[:n], c.Keys)
			}
			in = in[n:]
		}
	})
}

// The requests that are allowed must stay on the plain path, and allocate nothing there.
func TestALimitedUsersRequestsStayPlain(t *testing.T) {
	_, s := newTestSession(testRoutes(t, router.Settings{Users: []router.User{{Name: router.DefaultUser, ACL: "~web:* +@all -@dangerous"}}}))
	in := slices.Concat(resp.Request("GET", "web:a"), resp.Request("SET", "web:a", "1", "EX", "9"), resp.Request("GET", "shop:a"))
	run := make([]wire.Plain, 3)
	if allocations := testing.AllocsPerRun(10, func() {
		if n, _ := s.NextPlain(in, run); n != 2 {
			t.Fatalf("%d requests are plain, want 2", n)
		}
	}); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestDenialsAreGroupedAndBounded(t *testing.T) {
	var log denialLog
	start := time.Now()
	add := func(object string, after time.Duration) {
		log.add(denialKind{reason: command.DeniedKey, object: object}, new(listedClient), start.Add(after))
	}
	expect := func(entries int, id, count int64) {
		t.Helper()
		if e := log.entries[0]; len(log.entries) != entries || e.id != id || e.count != count {
			t.Fatalf("%d entries, and the newest has id %d and count %d; want %d, %d and %d", len(log.entries), e.id, e.count, entries, id, count)
		}
	}
	add("a", 0)
	add("b", 0)
	add("a", time.Minute)
	expect(2, 0, 2)
	add("b", time.Minute+time.Second)
	expect(3, 2, 1)
	for i := range 2 * mostDenials {
		add(strconv.Itoa(i), 2*time.Minute)
	}
	add(strconv.Itoa(2*mostDenials-groupedAmong), 2*time.Minute)
	expect(mostDenials, 3+2*mostDenials-groupedAmong, 2)
	add(strconv.Itoa(2*mostDenials-groupedAmong-1), 2*time.Minute)
	expect(mostDenials, 3+2*mostDenials, 1)
}
