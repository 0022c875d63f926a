package devnode

import (
	"encoding/binary"
	"io"
	"math"
	"strconv"

	"ringproxy/internal/store"
)

// The node has the binary commands that the proxy forwards: the ones that are
// not quiet. Each is run as its text twin.
const (
	requestMagic, responseMagic = 0x80, 0x81
	headerSize                  = 24

	statusInvalid, statusUnknown = 0x04, 0x81
)

var binaryCommands = map[byte]struct {
	name    string
	extras  int
	withKey bool // the reply repeats the key
}{
	0x00: {"get", 0, false}, 0x0c: {"get", 0, true}, 0x1d: {"gat", 4, false}, 0x23: {"gat", 4, true}, 0x1c: {"touch", 4, false},
	0x01: {"set", 8, false}, 0x02: {"add", 8, false}, 0x03: {"replace", 8, false}, 0x0e: {"append", 0, false}, 0x0f: {"prepend", 0, false},
	0x04: {"delete", 0, false}, 0x05: {"incr", 20, false}, 0x06: {"decr", 20, false}, 0x0a: {"noop", 0, false}, 0x0b: {"version", 0, false},
}

var binaryStatus = map[string]uint16{"NOT_FOUND": 0x01, "EXISTS": 0x02, tooLarge: 0x03, "NOT_STORED": 0x05, notNumeric: 0x06}

// packet is the part of a request or reply that differs between commands.
type packet struct {
	status        uint16
	version       uint64
	extras, value []byte
	key           string
}

func (s *memcachedSession) nextBinary() error {
	var header [headerSize]byte
	if _, err := io.ReadFull(s.in, header[:]); err != nil {
		return err
	}
	be := binary.BigEndian
	head := make([]byte, int(header[4])+int(be.Uint16(header[2:])))
	if _, err := io.ReadFull(s.in, head); err != nil {
		return err
	}
	size := int64(be.Uint32(header[8:])) - int64(len(head))
	if size < 0 {
		return io.ErrUnexpectedEOF
	}
	value, err := io.ReadAll(io.LimitReader(s.in, min(size, maxItem)))
	if err != nil {
		return err
	} else if _, err := io.CopyN(io.Discard, s.in, size-int64(len(value))); err != nil {
		return err
	}
	s.data, s.oversized = append([]byte(nil), value...), size > maxItem
	request := packet{version: be.Uint64(header[16:]), extras: head[:header[4]], key: string(head[header[4]:])}

	var reply packet
	switch command, known := binaryCommands[header[1]]; {
	case !known:
		reply.status = statusUnknown
	case len(request.extras) != command.extras || longKey(request.key):
		reply.status = statusInvalid
	default:
		if err := s.exclusively(func() { reply = s.runBinary(command.name, request) }); err != nil {
			return err
		}
		if command.withKey {
			reply.key = request.key
		}
	}
	header[0], header[4], s.data = responseMagic, byte(len(reply.extras)), nil
	be.PutUint16(header[2:], uint16(len(reply.key)))
	be.PutUint16(header[6:], reply.status)
	be.PutUint32(header[8:], uint32(len(reply.extras)+len(reply.key)+len(reply.value)))
	be.PutUint64(header[16:], reply.version)
	s.printf("%s%s%s%s", header[:], reply.extras, reply.key, reply.value)
	return nil
}

func (s *memcachedSession) runBinary(name string, request packet) (reply packet) {
	be, key := binary.BigEndian, store.Key{Name: request.key}
	item, expiry := store.Item{Version: request.version}, uint32(0)
	if n := len(request.extras); n > 0 {
		expiry = be.Uint32(request.extras[n-4:])
		item.Flags, item.Deadline = be.Uint32(request.extras), s.deadlineIn(int64(expiry))
	}
	old, found := s.node.store.Peek(key)
	outcome := "NOT_FOUND"
	switch name {
	case "noop":
		return reply
	case "version":
		return packet{value: []byte(memcachedVersion)}
	case "get", "gat", "touch":
		if s.node.store.Get(key); !found {
			break
		}
		if reply = (packet{version: old.Version, extras: be.AppendUint32(nil, old.Flags)}); name != "touch" {
			reply.value = old.Value
		}
		if name != "get" {
			s.node.store.Expire(key, item.Deadline)
		}
		return reply
	case "delete":
		if found && item.Version != 0 && item.Version != old.Version {
			outcome = "EXISTS"
		} else if s.node.store.Delete(key) {
			return reply
		}
	case "incr", "decr":
		if found {
			outcome = arithmetic(s, []string{name, key.Name, strconv.FormatUint(be.Uint64(request.extras), 10)})
		} else if expiry != math.MaxUint32 {
			outcome = strconv.FormatUint(be.Uint64(request.extras[8:]), 10)
			_ = s.node.store.Set(key, store.Item{Value: []byte(outcome), Deadline: item.Deadline}) // any store has room for a counter
		}
		if n, err := strconv.ParseUint(outcome, 10, 64); err == nil {
			reply.value = be.AppendUint64(nil, n)
		}
	default:
		outcome = s.write(name, item.Version != 0, key, item)
		if outcome == "NOT_STORED" && name == "add" {
			outcome = "EXISTS"
		} else if outcome == "NOT_STORED" && name == "replace" {
			outcome = "NOT_FOUND"
		}
	}
	if reply.status = binaryStatus[outcome]; reply.status == 0 {
		stored, _ := s.node.store.Peek(key)
		reply.version = stored.Version
	}
	return reply
}
