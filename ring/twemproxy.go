package ring

import (
	"encoding/binary"
	"math/bits"
)

// The hashes in this file depart from their namesakes wherever Twemproxy's do,
// so no library can stand in for them.

// signed widens a byte as C's char does on x86.
func signed(b byte) uint32 { return uint32(int8(b)) }

func fnv1(key []byte, h, prime uint32) uint32 {
	for _, b := range key {
		h = h*prime ^ signed(b)
	}
	return h
}

func fnv1a(key []byte, h, prime uint32) uint32 {
	for _, b := range key {
		h = (h ^ signed(b)) * prime
	}
	return h
}

var crc16Table = func() (table [256]uint16) {
	const polynomial = 0x1021
	for b := range table {
		h := uint16(b) << 8
		for range 8 {
			h = h<<1 ^ h>>15*polynomial
		}
		table[b] = h
	}
	return table
}()

// crc16 has CRC-16/XMODEM in its low half. Twemproxy never clears the high half.
func crc16(key []byte) (h uint32) {
	for _, b := range key {
		h = h<<8 ^ uint32(crc16Table[byte(h>>8)^b])
	}
	return h
}

func oneAtATime(key []byte) (h uint32) {
	for _, b := range key {
		h += signed(b)
		h += h << 10
		h ^= h >> 6
	}
	h += h << 3
	h ^= h >> 11
	return h + h<<15
}

// hsieh is SuperFastHash, started from 0 instead of the key's length.
func hsieh(key []byte) (h uint32) {
	half := func(b []byte) uint32 { return uint32(binary.LittleEndian.Uint16(b)) }
	for ; len(key) >= 4; key = key[4:] {
		h += half(key)
		h ^= h<<16 ^ half(key[2:])<<11
		h += h >> 11
	}
	switch len(key) {
	case 3:
		h += half(key)
		h ^= h<<16 ^ signed(key[2])<<18
		h += h >> 11
	case 2:
		h += half(key)
		h ^= h << 11
		h += h >> 17
	case 1:
		h += uint32(key[0])
		h ^= h << 10
		h += h >> 1
	}
	h ^= h << 3
	h += h >> 5
	h ^= h << 4
	h += h >> 17
	h ^= h << 25
	return h + h>>6
}

func murmur2(key []byte) uint32 {
	const m = 0x5BD1E995
	length := uint32(len(key))
	h := 0xDEADBEEF*length ^ length
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		var tail [4]byte
		copy(tail[:], key)
		h = (h ^ binary.LittleEndian.Uint32(tail[:])) * m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}

// lookup3 is Bob Jenkins's hash with the initial value 13. Each round is the
// same step, on registers that take turns in each role.
func lookup3(key []byte) uint32 {
	a := 0xDEADBEEF + uint32(len(key)) + 13
	b, c := a, a
	for {
		var block [12]byte
		key = key[copy(block[:], key):]
		a += binary.LittleEndian.Uint32(block[0:])
		b += binary.LittleEndian.Uint32(block[4:])
		c += binary.LittleEndian.Uint32(block[8:])
		if len(key) == 0 {
			break
		}
		for _, turn := range [...]int{4, 6, 8, 16, 19, 4} {
			a, b, c = b, c+b, (a-c)^bits.RotateLeft32(c, turn)
		}
	}
	for _, turn := range [...]int{14, 11, 25, 16, 4, 14, 24} {
		a, b, c = b, (c^b)-bits.RotateLeft32(b, turn), a
	}
	return b // the register written last
}
