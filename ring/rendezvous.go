package ring

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
	"unicode/utf8"
)

// usualKeyLength is the longest text that a lookup spells out on its stack. It
// has room for any key of memcached's, with every byte escaped.
const usualKeyLength = 1024

// bidder is a node under Rendezvous. Each bids the hash of "NAME-KEY" for a key.
type bidder struct {
	prefix murmur3 // after "NAME-"
	index  int
}

// newBidders sorts by name, since pymemcache gives a tie to the greater name.
func newBidders(members []member) []bidder {
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.name, b.name) })
	bidders := make([]bidder, len(members))
	for i, m := range members {
		bidders[i] = bidder{murmur3{}.write(appendPythonText(nil, []byte(m.name+"-"), hashMurmur3)), m.index}
	}
	return bidders
}

func (r *Ring) highestBid(key []byte) (owner int, highest uint32) {
	text := appendPythonText(make([]byte, 0, usualKeyLength), Tag(key, r.tag), r.hash)
	for _, b := range r.bidders {
		if bid := b.prefix.finish(text); bid >= highest {
			owner, highest = b.index, bid
		}
	}
	return owner, highest
}

// appendPythonText appends what pymemcache hashes of a key. It formats the key into
// a string, and takes the low byte of each character. So a key given as bytes, which
// hashMurmur3Bytes stands for, is hashed as Python prints it: b'key'.
func appendPythonText(dst, key []byte, hash hashID) []byte {
	if hash == hashMurmur3Bytes {
		return appendPythonBytes(dst, key)
	}
	for len(key) > 0 {
		r, size := utf8.DecodeRune(key)
		if size == 1 {
			r = rune(key[0]) // even if it is not UTF-8
		}
		dst, key = append(dst, byte(r)), key[size:]
	}
	return dst
}

func appendPythonBytes(dst, key []byte) []byte {
	const digits = "0123456789abcdef"
	quote := byte('\'')
	if bytes.IndexByte(key, '\'') >= 0 && bytes.IndexByte(key, '"') < 0 {
		quote = '"'
	}
	dst = append(dst, 'b', quote)
	for _, b := range key {
		switch {
		case b == quote || b == '\\':
			dst = append(dst, '\\', b)
		case b == '\t':
			dst = append(dst, `\t`...)
		case b == '\n':
			dst = append(dst, `\n`...)
		case b == '\r':
			dst = append(dst, `\r`...)
		case b < ' ' || b > '~':
			dst = append(dst, '\\', 'x', digits[b>>4], digits[b&15])
		default:
			dst = append(dst, b)
		}
	}
	return append(dst, quote)
}

// murmur3 is the 32-bit MurmurHash3, with seed 0, of the bytes written so far. It is a
// plain value, unlike a library's, so every lookup can go on from a node's name.
type murmur3 struct {
	h, length uint32
	tail      uint32 // the bytes after the last whole block of four
}

func murmur3Scramble(block uint32) uint32 {
	return bits.RotateLeft32(block*0xCC9E2D51, 15) * 0x1B873593
}

func (m murmur3) write(text []byte) murmur3 {
	used, pending := m.length%4*8, uint64(m.tail) // used counts the bits of pending
	m.length += uint32(len(text))
	for len(text) > 0 {
		if len(text) >= 4 {
			pending |= uint64(binary.LittleEndian.Uint32(text)) << used
			used, text = used+32, text[4:]
		} else {
			pending |= uint64(text[0]) << used
			used, text = used+8, text[1:]
		}
		if used >= 32 {
			m.h = bits.RotateLeft32(m.h^murmur3Scramble(uint32(pending)), 13)*5 + 0xE6546B64
			used, pending = used-32, pending>>32
		}
	}
	m.tail = uint32(pending)
	return m
}

// finish returns the hash of what was written, followed by text.
func (m murmur3) finish(text []byte) uint32 {
	m = m.write(text)
	return avalanche(m.h ^ murmur3Scramble(m.tail) ^ m.length)
}

// pythonMurmur3 is the hash of a key alone. If inlined, its buffer would
// enlarge the stack frame of every other hash.
//
//go:noinline
func pythonMurmur3(key []byte, hash hashID) uint32 {
	return murmur3{}.finish(appendPythonText(make([]byte, 0, usualKeyLength), key, hash))
}
