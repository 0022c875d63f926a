package keyspace

import (
	"encoding/binary"
	"errors"
	"hash/crc64"
)

// A DUMP is a byte for the RDB type, the value, two bytes for the RDB version,
// and a checksum of eight.
const (
	payloadFooter = 10
	// lastSharedType is the last RDB type that means the same to Redis and Valkey.
	lastSharedType = 21
	// The last RDB types of Redis 8.8 and Valkey 9.1: an array, and a hash whose
	// fields expire.
	lastRedisType, lastValkeyType = 28, 22
)

// The RDB types of a stream. Each has all that the one before it has.
const (
	streamPlain      = 15 // Redis 5, RDB version 9
	streamCounters   = 19 // Redis 7.0, RDB version 10
	streamActiveTime = 21 // Redis 7.2 and Valkey, RDB version 11
	streamIDMP       = 26 // Redis 8.6
	streamNacks      = 27 // Redis 8.8
)

// streamFormat returns an RDB type if it is a stream's on that release, or else 0.
func streamFormat(rdbType byte, on redisRelease) byte {
	switch rdbType {
	case streamPlain, streamCounters, streamActiveTime:
		return rdbType
	case streamIDMP, streamNacks:
		if on.valkey == 0 {
			return rdbType
		}
	}
	return 0
}

// mayBeStream also takes the types that are newer than this code for streams.
func mayBeStream(rdbType byte, on redisRelease) bool {
	return streamFormat(rdbType, on) != 0 || rdbType > lastRedisType || on.valkey > 0 && rdbType > lastValkeyType
}

// What keeps a stream from an older format, or from a copy by type.
var (
	errHasNacks     = errors.New("it has entries that XNACK released")
	errHasIDMP      = errors.New("it has ids from XADD IDMP")
	errHasSettings  = errors.New("it has settings from XCFGSET")
	errOddStreamRDB = errors.New("its DUMP has an unknown layout")
)

var payloadChecksum = crc64.MakeTable(0x95ac9329ac4bc9b5)

// olderStream rewrites a stream's DUMP, of the given format, for a release that
// cannot read it. It leaves out only the counters and times that this release
// does not keep, and fails if the stream has anything else that would be lost.
func olderStream(payload []byte, format byte, to redisRelease, defaults idmpSettings) ([]byte, error) {
	if len(payload) <= payloadFooter {
		return nil, errOddStreamRDB
	}
	target, version := byte(streamPlain), uint16(9)
	if to.atLeast(7, 2) {
		target, version = streamActiveTime, 11
	} else if to.atLeast(7, 0) {
		target, version = streamCounters, 10
	}
	w := streamRewriter{rest: payload[1 : len(payload)-payloadFooter], from: format, to: min(target, format)}
	w.out = append(make([]byte, 0, len(payload)), w.to)
	if w.stream(defaults); len(w.rest) > 0 {
		w.fail(errOddStreamRDB)
	}
	if w.err != nil {
		return nil, w.err
	}
	out := binary.LittleEndian.AppendUint16(w.out, version)
	// Go inverts the sum before and after, and Redis does not.
	return binary.LittleEndian.AppendUint64(out, ^crc64.Update(^uint64(0), payloadChecksum, out)), nil
}

// streamRewriter passes the fields of a stream from one format to another. Each
// method reads one field that formats have from since on, and writes it if the
// new format has it too. After a failure they read zeros.
type streamRewriter struct {
	rest, out []byte
	from, to  byte
	err       error
}

const (
	rawIDBytes   = 16
	rawTimeBytes = 8
)

func (w *streamRewriter) stream(defaults idmpSettings) {
	w.repeat(func() {
		w.text() // the first id of a node
		w.text() // its entries
	})
	w.numbers(3, streamPlain)    // the length and the last id
	w.numbers(5, streamCounters) // the first id, the greatest deleted id, and the entries added
	w.repeat(w.group)
	if w.from < streamIDMP {
		return
	}
	settings := idmpSettings{int64(w.number(streamIDMP)), int64(w.number(streamIDMP))}
	for range 3 { // the producers, the ids added, and the duplicates
		if w.number(streamIDMP) != 0 {
			w.fail(errHasIDMP)
		}
	}
	if settings != defaults {
		w.fail(errHasSettings)
	}
}

func (w *streamRewriter) group() {
	w.text()                     // its name
	w.numbers(2, streamPlain)    // the last id delivered
	w.numbers(1, streamCounters) // the entries read
	w.repeat(func() {
		w.raw(rawIDBytes+rawTimeBytes, streamPlain) // a pending entry, and when it was delivered
		w.number(streamPlain)                       // how often
	})
	w.repeat(func() {
		w.text()                              // a consumer's name
		w.raw(rawTimeBytes, streamPlain)      // when it was last seen
		w.raw(rawTimeBytes, streamActiveTime) // when it last got an entry
		w.repeat(func() { w.raw(rawIDBytes, streamPlain) })
	})
	if w.number(streamNacks) != 0 {
		w.fail(errHasNacks)
	}
}

// repeat passes a count, and then so many items.
func (w *streamRewriter) repeat(item func()) {
	for n := w.number(streamPlain); n > 0 && w.err == nil; n-- {
		item()
	}
}

func (w *streamRewriter) numbers(n int, since byte) {
	for range n {
		w.number(since)
	}
}

// number passes what RDB calls a length: 6, 14, 32 or 64 bits, as its first byte says.
func (w *streamRewriter) number(since byte) uint64 {
	switch first := w.bigEndian(1, since); {
	case first < 0x40:
		return first
	case first < 0x80:
		return first&0x3f<<8 | w.bigEndian(1, since)
	case first == 0x80:
		return w.bigEndian(4, since)
	case first == 0x81:
		return w.bigEndian(8, since)
	}
	w.fail(errOddStreamRDB)
	return 0
}

// text passes a string, which may be stored as an integer or compressed.
func (w *streamRewriter) text() {
	const asInteger, compressed = 0xc0, 0xc3
	switch {
	case len(w.rest) == 0 || w.rest[0] < asInteger || w.rest[0] > compressed:
		w.raw(w.number(streamPlain), streamPlain)
	case w.rest[0] < compressed:
		w.raw(1+1<<(w.rest[0]-asInteger), streamPlain)
	default:
		w.raw(1, streamPlain)
		stored := w.number(streamPlain)
		w.number(streamPlain) // the length once expanded
		w.raw(stored, streamPlain)
	}
}

func (w *streamRewriter) bigEndian(width uint64, since byte) (n uint64) {
	for _, b := range w.raw(width, since) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (w *streamRewriter) raw(n uint64, since byte) (field []byte) {
	if w.from < since || w.err != nil {
		return nil
	}
	if n > uint64(len(w.rest)) {
		w.fail(errOddStreamRDB)
		return nil
	}
	if field, w.rest = w.rest[:n], w.rest[n:]; w.to >= since {
		w.out = append(w.out, field...)
	}
	return field
}

func (w *streamRewriter) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}
