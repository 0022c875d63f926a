package devnode

import (
	"encoding/binary"
	"hash/crc64"
	"strconv"
	"strings"

	"ringproxy/internal/store"
)

// DUMP and RESTORE use Redis's own format for a string, so that keys can move
// between an embedded node and a real server: a type byte, the encoded string,
// a version and a checksum.
const (
	dumpString  = 0
	dumpVersion = 9
	dumpTrailer = 10

	length14, length32                 = 0x40, 0x80
	asInt8, asInt16, asInt32, asPacked = 0xc0, 0xc1, 0xc2, 0xc3

	errPayload redisError = "ERR Bad data format: the embedded node restores only strings"
)

var jones = crc64.MakeTable(0x95ac9329ac4bc9b5)

// checksum undoes the inversions that Go's CRC makes and Redis's does not.
func checksum(data []byte) uint64 { return ^crc64.Update(^uint64(0), jones, data) }

func dump(s *redisSession, args []string) error {
	item, found := s.peek(args[1])
	payload := binary.BigEndian.AppendUint32([]byte{dumpString, length32}, uint32(len(item.Value)))
	payload = binary.LittleEndian.AppendUint16(append(payload, item.Value...), dumpVersion)
	return s.value(store.Item{Value: binary.LittleEndian.AppendUint64(payload, checksum(payload))}, found)
}

func restore(s *redisSession, args []string) (err error) {
	unit, replace := "px", false
	for _, option := range args[4:] {
		switch strings.ToLower(option) {
		case "replace":
			replace = true
		case "absttl":
			unit = "pxat"
		default:
			return errSyntax
		}
	}
	if _, found := s.peek(args[1]); found && !replace {
		return redisError("BUSYKEY Target key name already exists.")
	}
	var item store.Item
	if args[2] != "0" {
		if item.Deadline, err = s.futureDeadline(args[0], unit, args[2]); err != nil {
			return err
		}
	}
	payload, end := []byte(args[3]), len(args[3])-8
	if len(payload) <= dumpTrailer || checksum(payload[:end]) != binary.LittleEndian.Uint64(payload[end:]) {
		return redisError("ERR DUMP payload version or checksum are wrong")
	}
	if item.Value, err = decodeString(payload[:len(payload)-dumpTrailer]); err != nil {
		return err
	}
	if err := s.put(args[1], item); err != nil {
		return err
	}
	return s.status("OK")
}

func decodeString(in []byte) ([]byte, error) {
	if len(in) < 2 || in[0] != dumpString {
		return nil, errPayload
	}
	switch form, rest := in[1], in[2:]; {
	case form == asInt8 && len(rest) == 1:
		return strconv.AppendInt(nil, int64(int8(rest[0])), 10), nil
	case form == asInt16 && len(rest) == 2:
		return strconv.AppendInt(nil, int64(int16(binary.LittleEndian.Uint16(rest))), 10), nil
	case form == asInt32 && len(rest) == 4:
		return strconv.AppendInt(nil, int64(int32(binary.LittleEndian.Uint32(rest))), 10), nil
	case form == asPacked:
		packed, rest := decodeLength(rest)
		if size, rest := decodeLength(rest); packed == len(rest) && size <= maxRequest {
			return unpackLZF(rest, size)
		}
	default:
		if size, rest := decodeLength(in[1:]); size == len(rest) {
			return rest, nil
		}
	}
	return nil, errPayload
}

// decodeLength returns -1 if in does not start with a length.
func decodeLength(in []byte) (length int, rest []byte) {
	switch {
	case len(in) >= 1 && in[0] < length14:
		return int(in[0]), in[1:]
	case len(in) >= 2 && in[0] < length32:
		return int(binary.BigEndian.Uint16(in) &^ (length14 << 8)), in[2:]
	case len(in) >= 5 && in[0] == length32:
		return int(binary.BigEndian.Uint32(in[1:])), in[5:]
	}
	return -1, nil
}

// unpackLZF expands runs of literal bytes and references to earlier output.
func unpackLZF(in []byte, size int) (out []byte, err error) {
	for len(in) >= 2 && len(out) < size {
		control, length := int(in[0]), int(in[0]>>5)
		if in = in[1:]; length == 0 {
			run := min(control+1, len(in))
			out, in = append(out, in[:run]...), in[run:]
			continue
		}
		if length == 7 && len(in) >= 2 {
			length, in = length+int(in[0]), in[1:]
		}
		back := (control&0x1f)<<8 + int(in[0]) + 1
		if in = in[1:]; back > len(out) {
			return nil, errPayload
		}
		for range length + 2 {
			out = append(out, out[len(out)-back])
		}
	}
	if len(in) != 0 || len(out) != size {
		return nil, errPayload
	}
	return out, nil
}
