package memcached

import (
	"bytes"
	"testing"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// Next must make the same of every request that NextPlain takes.
func FuzzPlainRequests(f *testing.F) {
	for _, tt := range requestTests {
		f.Add([]byte(lines("get a|" + tt.send + "get b|")))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		s := newCodec(t, router.Settings{}).NewSession(plainPeer{})
		for len(in) > 0 {
			var run [1]wire.Plain
			var c wire.Command
			plain, mode := s.NextPlain(in, run[:])
			n, r := s.Next(in, &c), run[0]
			if plain == 1 && (c.Action != wire.Forward || n != int(r.End) || !bytes.Equal(c.Frame, in[:n]) || !bytes.Equal(c.Keys[0], in[r.KeyStart:r.KeyEnd]) ||
				c.Mode != mode || c.Shape != r.Shape || c.Write != r.Write || c.Lookup != r.Lookup || c.Rewrite || c.Memo != nil) {
				t.Fatalf("%q is plain as %+v, but Next made %+v of %d bytes", in, r, c, n)
			}
			if n == 0 || c.Close {
				return
			}
			in = in[n:]
		}
	})
}

func TestNeighbouringReadsAndWritesArePlain(t *testing.T) {
	s := newCodec(t, router.Settings{}).NewSession(plainPeer{})
	s.Next([]byte(lines("version|")), new(wire.Command)) // which settles the dialect
	two := lines("mg a v|set b 0 0 1|v|")
	in, run := []byte(two+lines("gets a|")+two), make([]wire.Plain, 8)
	if n, _ := s.NextPlain(in, run); n != 2 || int(run[1].End) != len(two) || string(in[run[1].KeyStart:run[1].KeyEnd]) != "b" {
		t.Errorf("got %+v", run[:n])
	}
}
