package protocol

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
)

// Opcodes of memcached's binary protocol.
const (
	OpGet    = 0x00
	OpSet    = 0x01
	OpAdd    = 0x02
	OpDelete = 0x04
	OpNoop   = 0x0a
	OpAuth   = 0x21
)

const (
	headerSize               = 24
	magicRequest, magicReply = 0x80, 0x81
)

// Packet is a request in memcached's binary protocol.
type Packet struct {
	Opcode     byte
	Key, Value []byte
	// Flags and Expiry are for OpSet and OpAdd.
	Flags, Expiry uint32
	// CAS makes a write conditional, unless it is 0.
	CAS uint64
}

// Append appends the request.
func (p Packet) Append(dst []byte) []byte {
	be := binary.BigEndian
	var extras []byte
	if p.Opcode == OpSet || p.Opcode == OpAdd {
		extras = be.AppendUint32(be.AppendUint32(nil, p.Flags), p.Expiry)
	}
	dst = be.AppendUint16(append(dst, magicRequest, p.Opcode), uint16(len(p.Key)))
	dst = be.AppendUint32(append(dst, byte(len(extras)), 0, 0, 0), uint32(len(extras)+len(p.Key)+len(p.Value)))
	dst = be.AppendUint64(be.AppendUint32(dst, 0), p.CAS)
	return append(append(append(dst, extras...), p.Key...), p.Value...)
}

// ReadPacket reads the reply to a Packet.
func ReadPacket(in *bufio.Reader) (MetaReply, error) {
	be := binary.BigEndian
	var header [headerSize]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return MetaReply{}, err
	}
	opcode, extras, size := header[1], int64(header[4]), int64(be.Uint32(header[8:]))
	start := extras + int64(be.Uint16(header[2:]))
	if header[0] != magicReply || start > size {
		return MetaReply{}, fmt.Errorf("%q is not a reply in memcached's binary protocol", header)
	}
	var buffer bytes.Buffer
	if _, err := io.CopyN(&buffer, in, size); err != nil {
		return MetaReply{}, err
	}
	body := buffer.Bytes()
	const ok, notFound, exists, tooLarge, notStored, noMemory = 0x00, 0x01, 0x02, 0x03, 0x05, 0x82
	switch status := be.Uint16(header[6:]); {
	case status == ok && opcode == OpGet && extras == 4:
		return MetaReply{Code: "VA", Value: body[start:], Size: size - start, Flags: uint64(be.Uint32(body)), CAS: be.Uint64(header[16:])}, nil
	case status == ok && opcode != OpGet:
		return MetaReply{Code: "HD"}, nil
	case status == notFound:
		return MetaReply{Code: "NF"}, nil
	case status == notStored, status == exists && opcode == OpAdd:
		return MetaReply{Code: "NS"}, nil
	case status == exists:
		return MetaReply{Code: "EX"}, nil
	case status == tooLarge:
		return MetaReply{Code: "SERVER_ERROR object too large for cache"}, nil
	case status == noMemory:
		return MetaReply{Code: "SERVER_ERROR out of memory"}, nil
	default:
		return MetaReply{Code: fmt.Sprintf("SERVER_ERROR %.200s (status %#x)", body[start:], status)}, nil
	}
}
