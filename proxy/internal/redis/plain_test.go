package redis

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// Next must make the same of every request that NextPlain takes.
func FuzzPlainRequests(f *testing.F) {
	get := testbed.RESP("GET", "k")
	for spec := range command.All() {
		words := strings.Fields(strings.ReplaceAll(spec.Name, "|", " ") + strings.Repeat(" 1", max(spec.Arity, 1-spec.Arity)-1))
		f.Add([]byte(get+testbed.RESP(words...)+get), true)
	}
	for _, in := range []string{
		testbed.RESP("set", "", strings.Repeat("v", 100)), testbed.RESP(strings.Fields("SADD k 1 2 3 4 5 6 7 8 9")...), get[:len(get)-1],
		"*2\r\n$3\r\nGET\r\n$01\r\nk\r\n", "*02\r\n$3\r\nGET\r\n$1\r\nk\r\n", "*2\r\n$3\r\nGET\r\n$-1\r\n\r\n", "*2\r\n$3\r\nGET\r\n$1\r\nkk\r\n",
	} {
		f.Add([]byte(get+in), false)
	}
	f.Fuzz(func(t *testing.T, in []byte, miss bool) {
		codec, s := newTestSession(testRoutes(t, router.Settings{FailedReadsMiss: miss}))
		defer s.Close()
		for len(in) > 0 {
			var run [1]wire.Plain
			var c wire.Command
			plain, mode := s.NextPlain(in, run[:])
			n, r := s.Next(in, &c), run[0]
			if plain == 1 {
				ticket := wire.Ticket{Mode: mode, Shape: r.Shape, Write: r.Write, Lookup: r.Lookup}
				failed := func(t *wire.Ticket) string {
					return fmt.Sprintf("%s %s", codec.AppendFailure(nil, t, wire.ErrUnavailable), codec.AppendFailure(nil, t, errors.ErrUnsupported))
				}
				if c.Action != wire.Forward || n != int(r.End) || !bytes.Equal(c.Frame, in[:n]) || len(c.Keys) != 1 || !bytes.Equal(c.Keys[0], in[r.KeyStart:r.KeyEnd]) ||
					c.Mode != mode || c.Write != r.Write || c.Lookup != r.Lookup || c.Verb != r.Verb || c.Sought != r.Sought || c.Pinned || c.Rewrite || c.Channel || c.Shape != shapePlain || failed(&c.Ticket) != failed(&ticket) {
					t.Fatalf("%q is plain as %+v, but Next made %+v of %d bytes", in, r, c, n)
				}
			}
			if n == 0 || c.Close {
				return
			}
			in = in[n:]
		}
	})
}

func TestNeighbouringKeyedRequestsArePlain(t *testing.T) {
	_, s := newTestSession(testRoutes(t, router.Settings{}))
	defer s.Close()
	two := testbed.RESP("GET", "a") + testbed.RESP("hset", "b", "f", "v")
	in, run := []byte(two+testbed.RESP("MULTI")+two), make([]wire.Plain, 8)
	if n, _ := s.NextPlain(in, run); n != 2 || int(run[1].End) != len(two) || string(in[run[1].KeyStart:run[1].KeyEnd]) != "b" {
		t.Errorf("got %+v", run[:n])
	}
	last(s, "MULTI")
	if n, _ := s.NextPlain(in, run); n != 0 {
		t.Errorf("%d requests of a transaction were plain", n)
	}
}
