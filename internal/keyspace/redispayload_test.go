package keyspace

import (
	"bytes"
	"encoding/hex"
	"errors"
	"testing"
)

// redis8Queue is Redis 8.8's DUMP of a stream with a group, an entry that XNACK
// released, settings from XCFGSET, and an id from XADD IDMP.
const redis8Queue = "1b011000000000000000010000000000000001c33a404711470000001900040100010101816602000102200a05000181760204200a0001e0010a4017a0150cf47515acc2a201000009dfff0240130101ff0481000001a2c2ac15760001010000040101670201020200000000000000010000000000000001000000000000000001000000000000000200000000000000017615acc2a2010000010101637615acc2a20100007615acc2a20100000100000000000000020000000000000001010000000000000001000000000000000141f4406401017001016981000001a2c2ac15760001000e00a8570d711c2da85a"

// A rewritten stream is never longer, and can be rewritten for each older release
// with the same result as going there at once.
func FuzzOlderStream(f *testing.F) {
	queue, _ := hex.DecodeString(redis8Queue)
	defaults := idmpSettings{100, 100}
	if _, err := olderStream(queue, streamNacks, redisRelease{major: 7}, defaults); !errors.Is(err, errHasNacks) {
		f.Fatalf("a stream with a released entry: %v", err)
	}
	f.Add(queue)
	f.Add(append([]byte("\x1b\x00\x00\x05\x05\x00\x00\x00\x00\x01\x01\xc1\x2c\x01\x00\x00\x00\x00\x00\x00\x40\x64\x40\x64\x00\x00\x00"), make([]byte, payloadFooter)...))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if len(payload) == 0 || streamFormat(payload[0], redisRelease{}) == 0 {
			return
		}
		step := payload
		for _, to := range []redisRelease{{major: 7, minor: 2}, {major: 7}, {major: 6, minor: 2}} {
			direct, err := olderStream(payload, payload[0], to, defaults)
			if err != nil {
				return
			}
			if step, err = olderStream(step, step[0], to, defaults); err != nil || !bytes.Equal(step, direct) || len(direct) > len(payload) {
				t.Fatalf("for %v: %x at once, and %x by steps: %v", to, direct, step, err)
			}
		}
	})
}
