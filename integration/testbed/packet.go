package testbed

import "encoding/binary"

const packetHeaderSize = 24

// Packet is a request or a reply in memcached's binary protocol, field by field.
// Unlike Conn.Binary it shares no code with the product, and can say anything.
type Packet struct {
	Opcode byte
	// Status is for replies only.
	Status             uint16
	Opaque             uint32
	CAS                uint64
	Extras, Key, Value string
}

// Request encodes the packet as a request.
func (p Packet) Request() string {
	header := make([]byte, packetHeaderSize)
	header[0], header[1], header[4] = 0x80, p.Opcode, byte(len(p.Extras))
	binary.BigEndian.PutUint16(header[2:], uint16(len(p.Key)))
	binary.BigEndian.PutUint32(header[8:], uint32(len(p.Extras)+len(p.Key)+len(p.Value)))
	binary.BigEndian.PutUint32(header[12:], p.Opaque)
	binary.BigEndian.PutUint64(header[16:], p.CAS)
	return string(header) + p.Body()
}

// Body returns all that follows the header.
func (p Packet) Body() string { return p.Extras + p.Key + p.Value }

// ReadPacket reads one reply.
func (c *Conn) ReadPacket() Packet {
	c.t.Helper()
	header := []byte(c.ReadN(packetHeaderSize))
	body := c.ReadN(int(binary.BigEndian.Uint32(header[8:])))
	key := int(header[4])
	value := key + int(binary.BigEndian.Uint16(header[2:]))
	return Packet{
		Opcode: header[1], Status: binary.BigEndian.Uint16(header[6:]),
		Opaque: binary.BigEndian.Uint32(header[12:]), CAS: binary.BigEndian.Uint64(header[16:]),
		Extras: body[:key], Key: body[key:value], Value: body[value:],
	}
}

// DoPacket sends one request and reads one reply.
func (c *Conn) DoPacket(request Packet) Packet {
	c.t.Helper()
	c.Send(request.Request())
	return c.ReadPacket()
}
