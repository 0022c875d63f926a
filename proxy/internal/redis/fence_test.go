package redis

import (
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/wire"
)

// Whatever a script's error holds, and however it is cut into reads, the fence ends
// exactly at its own reply.
func FuzzFence(f *testing.F) {
	f.Add("+b\r\n", uint8(1))
	f.Add("-BUSY x\r\n$5\r\n", uint8(200))
	f.Fuzz(func(t *testing.T, rest string, piece uint8) {
		s := &scanner{fences: fenceScanner{echoes: true}}
		if _, done, err := s.Scan([]byte("-ERR a\r\n"), wire.Fenced); !done || err != nil {
			t.Fatal(done, err)
		}
		const next = "+next\r\n"
		stream := []byte(rest + " script: x\r\n" + testbed.Bulk(string(fencePrefix)+"0") + next)
		for scanned, read := 0, 0; ; {
			read = min(read+int(piece)+1, len(stream))
			n, done, err := s.Scan(stream[scanned:read], shapeFence)
			if scanned += n; err != nil || done != (string(stream[scanned:]) == next) || !done && read == len(stream) {
				t.Fatalf("done %v with %q left: %v", done, stream[scanned:], err)
			} else if done {
				return
			}
		}
	})
}
