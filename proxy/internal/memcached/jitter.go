package memcached

import (
	"encoding/binary"
	"math"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// longestTTL is where memcached starts to read an expiry as a Unix time.
const longestTTL = 30 * 24 * 60 * 60

// jitter takes ttl_jitter off the expiry of a valid write, in place. Keys that
// share one expiry get the least of their jitters.
func jitter(routes *router.Routes, c *wire.Command) {
	if c.Action != wire.Forward && c.Action != wire.Split {
		return
	}
	share := 1.0
	for _, key := range c.Keys {
		share = min(share, routes.Rule(key).TTLJitter)
	}
	switch {
	case share == 0:
	case c.Shape&kindBits == shapeBinary && c.Action == wire.Split:
		jitterPacket(c.Args[0], share)
	case c.Shape&kindBits == shapeBinary:
		jitterPacket(c.Frame, share)
	case c.Action == wire.Split && isRetrieval(c.Shape):
		jitterDigits(c.Args[1], share) // which lies in the frame, if there is one
	case c.Action == wire.Split:
		jitterWords(c.Args[:len(c.Args)-1], share)
	default:
		var room [maxWords][]byte
		words := room[:0]
		line, _ := cutLine(c.Frame)
		for word, rest := nextWord(line); len(word) > 0; word, rest = nextWord(rest) {
			words = append(words, word)
		}
		jitterWords(words, share)
	}
}

func jitterWords(words [][]byte, share float64) {
	switch name := string(words[0]); name {
	case "set", "add", "replace", "cas":
		jitterDigits(words[3], share)
	case "touch":
		jitterDigits(words[2], share)
	case "ms", "mg", "ma", "md":
		for _, flag := range words[2:] {
			// The N of mg is the life of a lease, not of a value.
			if flag[0] == 'T' || flag[0] == 'N' && name != "mg" {
				jitterDigits(flag[1:], share)
			}
		}
	}
}

// jitterDigits keeps the number's length, with zeros in front.
func jitterDigits(digits []byte, share float64) {
	expiry, ok := parseUint(digits, math.MaxInt32)
	if !ok {
		return
	}
	n := shorten(int64(expiry), share)
	for i := len(digits) - 1; i >= 0; i, n = i-1, n/10 {
		digits[i] = '0' + byte(n%10)
	}
}

// jitterPacket relies on every request with extras ending them with an expiry.
func jitterPacket(request header, share float64) {
	if extras := request.extras(); len(extras) > 0 {
		field := extras[len(extras)-4:]
		if expiry := binary.BigEndian.Uint32(field); expiry <= math.MaxInt32 {
			binary.BigEndian.PutUint32(field, uint32(shorten(int64(expiry), share)))
		}
	}
}

func shorten(expiry int64, share float64) int64 {
	if expiry > longestTTL {
		return wire.Jitter(expiry, time.Now().Unix(), share)
	}
	return wire.Jitter(expiry, 0, share)
}
