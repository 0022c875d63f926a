package memcached

import "encoding/binary"

const (
	headerSize   = 24
	magicRequest = 0x80
	magicReply   = 0x81
)

// Opcodes of the binary protocol.
const (
	opGet, opGetQ         = 0x00, 0x09
	opSet, opSetQ         = 0x01, 0x11
	opAdd, opAddQ         = 0x02, 0x12
	opReplace, opReplaceQ = 0x03, 0x13
	opDelete, opDeleteQ   = 0x04, 0x14
	opIncr, opIncrQ       = 0x05, 0x15
	opDecr, opDecrQ       = 0x06, 0x16
	opQuit, opQuitQ       = 0x07, 0x17
	opFlush, opFlushQ     = 0x08, 0x18
	opGetK, opGetKQ       = 0x0c, 0x0d
	opAppend, opAppendQ   = 0x0e, 0x19
	opPrepend, opPrependQ = 0x0f, 0x1a
	opGAT, opGATQ         = 0x1d, 0x1e
	opGATK, opGATKQ       = 0x23, 0x24

	opNoop       = 0x0a
	opVersion    = 0x0b
	opStat       = 0x10
	opTouch      = 0x1c
	opMechanisms = 0x20
	opAuth       = 0x21
)

// Statuses of a binary reply.
const (
	statusOK        = 0x00
	statusNotFound  = 0x01
	statusExists    = 0x02
	statusTooLarge  = 0x03
	statusInvalid   = 0x04
	statusNotStored = 0x05
	statusAuth      = 0x20
	statusUnknown   = 0x81
	statusInternal  = 0x84
	statusTemporary = 0x86
)

// statusText is the body that memcached gives a status.
func statusText(status uint16) string {
	switch status {
	case statusNotFound:
		return "Not found"
	case statusTooLarge:
		return "Too large."
	case statusInvalid:
		return "Invalid arguments"
	case statusAuth:
		return "Auth failure."
	case statusUnknown:
		return "Unknown command"
	}
	return ""
}

// header reads a packet in place. The body's parts need the whole packet.
type header []byte

func (h header) opcode() byte    { return h[1] }
func (h header) keySize() int    { return int(binary.BigEndian.Uint16(h[2:])) }
func (h header) extrasSize() int { return int(h[4]) }
func (h header) status() uint16  { return binary.BigEndian.Uint16(h[6:]) }
func (h header) bodySize() int   { return int(binary.BigEndian.Uint32(h[8:])) }
func (h header) opaque() uint32  { return binary.BigEndian.Uint32(h[12:]) }
func (h header) cas() uint64     { return binary.BigEndian.Uint64(h[16:]) }
func (h header) keyStart() int   { return headerSize + h.extrasSize() }
func (h header) valueStart() int { return h.keyStart() + h.keySize() }

// valueSize is negative if the header contradicts itself.
func (h header) valueSize() int { return h.bodySize() - h.extrasSize() - h.keySize() }

func (h header) extras() []byte { return h[headerSize:h.keyStart()] }
func (h header) key() []byte    { return h[h.keyStart():h.valueStart()] }
func (h header) value() []byte  { return h[h.valueStart() : headerSize+h.bodySize()] }

// reply returns an empty reply to the request.
func (h header) reply(status uint16) packet {
	return packet{magic: magicReply, opcode: h.opcode(), status: status, opaque: h.opaque()}
}

// appendStatus appends a reply to the request, with text as its body.
func (h header) appendStatus(dst []byte, status uint16, text string) []byte {
	p := h.reply(status)
	p.value = []byte(text)
	return p.appendTo(dst)
}

// packet is a request or reply to write.
type packet struct {
	magic, opcode      byte
	status             uint16
	opaque             uint32
	cas                uint64
	extras, key, value []byte
}

func (p packet) appendTo(dst []byte) []byte {
	dst = append(dst, p.magic, p.opcode)
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(p.key)))
	dst = append(dst, byte(len(p.extras)), 0)
	dst = binary.BigEndian.AppendUint16(dst, p.status)
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(p.extras)+len(p.key)+len(p.value)))
	dst = binary.BigEndian.AppendUint32(dst, p.opaque)
	dst = binary.BigEndian.AppendUint64(dst, p.cas)
	return append(append(append(dst, p.extras...), p.key...), p.value...)
}
