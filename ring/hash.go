package ring

import (
	"crypto/md5"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// hashID names a hash function. Calling through a switch, not a function
// value, lets a caller's key stay on its stack.
type hashID uint8

const (
	hashXX hashID = iota
	hashFNV1a64
	hashFNV164
	hashFNV1a32
	hashFNV132
	hashMD5
	hashCRC16
	hashCRC32
	hashCRC32a
	hashOneAtATime
	hashHsieh
	hashMurmur
	hashJenkins
	hashJava
	hashCmemcache
	hashMurmur3
	hashMurmur3Bytes
	// hashCodis has no name. It is crc32a, with Codis's own reading of a hash tag.
	hashCodis
)

var hashNames = [...]string{
	hashXX: "xxhash", hashFNV1a64: "fnv1a_64", hashFNV164: "fnv1_64", hashFNV1a32: "fnv1a_32", hashFNV132: "fnv1_32",
	hashMD5: "md5", hashCRC16: "crc16", hashCRC32: "crc32", hashCRC32a: "crc32a",
	hashOneAtATime: "one_at_a_time", hashHsieh: "hsieh", hashMurmur: "murmur", hashJenkins: "jenkins",
	hashJava: "java", hashCmemcache: "cmemcache", hashMurmur3: "murmur3", hashMurmur3Bytes: "murmur3_bytes",
}

// Hashes returns the names that Config.Hash accepts: xxhash, Twemproxy's twelve,
// and those of client libraries.
func Hashes() []string { return slices.Clone(hashNames[:]) }

// TwemproxyHashes returns those of Hashes that Twemproxy has, its default first.
func TwemproxyHashes() []string { return slices.Clone(hashNames[hashFNV1a64 : hashJenkins+1]) }

// HashFunc returns the hash of that name, or nil if it is not one of Hashes.
func HashFunc(name string) func(key []byte) uint32 {
	id := slices.Index(hashNames[:], name)
	if id < 0 {
		return nil
	}
	return hashID(id).sum
}

// Twemproxy computes its "64-bit" FNV hashes in 32 bits, with the low halves
// of the usual constants.
const (
	fnv32Basis, fnv32Prime = 0x811C9DC5, 0x01000193
	fnv64Basis, fnv64Prime = 0x84222325, 0x1B3
)

func (h hashID) sum(key []byte) uint32 {
	if len(key) == 0 {
		return 0
	}
	switch h {
	case hashFNV1a64:
		return fnv1a(key, fnv64Basis, fnv64Prime)
	case hashFNV164:
		return fnv1(key, fnv64Basis, fnv64Prime)
	case hashFNV1a32:
		return fnv1a(key, fnv32Basis, fnv32Prime)
	case hashFNV132:
		return fnv1(key, fnv32Basis, fnv32Prime)
	case hashMD5:
		digest := md5.Sum(key)
		return binary.LittleEndian.Uint32(digest[:])
	case hashCRC16:
		return crc16(key)
	case hashCRC32:
		return crc32IEEE(key) >> 16 & 0x7FFF
	case hashCRC32a:
		return crc32IEEE(key)
	case hashOneAtATime:
		return oneAtATime(key)
	case hashHsieh:
		return hsieh(key)
	case hashMurmur:
		return murmur2(key)
	case hashJenkins:
		return lookup3(key)
	case hashJava:
		return javaHashCode(key)
	case hashCmemcache:
		return max(crc32IEEE(key)>>16&0x7FFF, 1)
	case hashMurmur3, hashMurmur3Bytes:
		return pythonMurmur3(key, h)
	case hashCodis:
		return crc32IEEE(codisTag(key))
	default:
		return uint32(xxhash.Sum64(key))
	}
}

// crc32IEEE is crc32.ChecksumIEEE, which would move the key to the heap.
func crc32IEEE(key []byte) uint32 {
	h := ^uint32(0)
	for _, b := range key {
		h = h>>8 ^ crc32.IEEETable[byte(h)^b]
	}
	return ^h
}

// avalanche is MurmurHash3's finaliser: a one-to-one mix in which every bit
// of the input affects every bit of the output.
func avalanche(h uint32) uint32 {
	h = (h ^ h>>16) * 0x85EBCA6B
	h = (h ^ h>>13) * 0xC2B2AE35
	return h ^ h>>16
}
