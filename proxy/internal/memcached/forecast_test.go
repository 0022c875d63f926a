package memcached

import (
	"testing"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// FuzzForecast checks each forecast against what the session then finds.
func FuzzForecast(f *testing.F) {
	for _, seed := range []string{"get a b  c\r\ngat 1 a b\n", "set a 0 0 5\r\na b c\r\nget a b\r\n", "set a 0 0 101\r\n", "\x80\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		s := newCodec(t, router.Settings{}).NewSession(plainPeer{})
		for have := 1; have <= len(in); have++ {
			size, words := s.(wire.Forecaster).Forecast(in[:have])
			var c wire.Command
			n := s.Next(in[:have], &c)
			if c.Close {
				return
			}
			if n > 0 && size > n || len(c.Keys) > max(words, 1) {
				t.Fatalf("%q: forecast %d bytes and %d words, found %d and %d keys", in[:have], size, words, n, len(c.Keys))
			}
			if n > 0 {
				in, have = in[n:], 0
			}
		}
	})
}
