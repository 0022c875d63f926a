package keyspace

import (
	"bufio"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"ringproxy/internal/protocol"
)

// commands are memcached commands to be sent together. Each is on one key, and
// has a slot: the index of its reply.
type commands struct{ text, binary pipeline }

// unwanted is the slot of a reply that nobody needs.
const unwanted = -1

// pipeline is the commands of one protocol.
type pipeline struct {
	frames []byte
	keys   [][]byte
	slots  []int
	// dropValues keeps only the size of a value that comes unasked.
	dropValues bool
}

// newCommands makes room for about n text or meta commands.
func newCommands(n int) commands {
	const usualLine = 64
	return commands{text: pipeline{frames: make([]byte, 0, n*usualLine), keys: make([][]byte, 0, n), slots: make([]int, 0, n)}}
}

func (p *pipeline) expect(slot int, key []byte) {
	p.keys, p.slots = append(p.keys, key), append(p.slots, slot)
}

// line adds a text or meta command that has no value. A key that is not plain
// goes in base64.
func (c *commands) line(slot int, command string, key []byte, rest string) {
	c.text.frames = protocol.AppendLine(c.text.frames, command, key, !protocol.PlainKey(key), rest)
	c.text.expect(slot, key)
}

func (c *commands) packet(slot int, p protocol.Packet) {
	c.binary.frames = p.Append(c.binary.frames)
	c.binary.expect(slot, p.Key)
}

// dialect is a way to write a storage command.
type dialect int

const (
	inText dialect = iota
	inMeta
	inBase64 // meta, with the flag b
	inBinary
)

// storage is a write of one item.
type storage struct {
	key, value []byte
	flags      uint64
	expiry     int64
	// ifAbsent stores only a new key. Otherwise, a cas other than 0 stores only
	// over the item that has it.
	ifAbsent bool
	cas      uint64
}

func (c *commands) store(slot int, d dialect, s storage) {
	command, rest := "ms", ""
	switch d {
	case inBinary:
		p := protocol.Packet{Opcode: protocol.OpSet, Key: s.key, Value: s.value, Flags: uint32(s.flags), Expiry: uint32(s.expiry), CAS: s.cas}
		if s.ifAbsent {
			p.Opcode = protocol.OpAdd
		}
		c.packet(slot, p)
		return
	case inText:
		command, rest = "set", fmt.Sprintf(" %d %d %d", s.flags, s.expiry, len(s.value))
		if s.ifAbsent {
			command = "add"
		} else if s.cas != 0 {
			command, rest = "cas", rest+" "+strconv.FormatUint(s.cas, 10)
		}
	case inMeta, inBase64:
		condition := ""
		if s.ifAbsent {
			condition = " ME"
		} else if s.cas != 0 {
			condition = ifCAS(s.cas)
		}
		rest = " " + strconv.Itoa(len(s.value)) + " T" + strconv.FormatInt(s.expiry, 10) + " F" + strconv.FormatUint(s.flags, 10) + condition
	}
	c.text.frames = protocol.AppendLine(c.text.frames, command, s.key, d == inBase64, rest)
	c.text.frames = append(append(c.text.frames, s.value...), "\r\n"...)
	c.text.expect(slot, s.key)
}

// ifCAS returns the meta flag that makes a write conditional.
func ifCAS(cas uint64) string { return " C" + strconv.FormatUint(cas, 10) }

// memcachedConns are the connections to a memcached, or to a proxy's port.
// memcached fixes a connection's protocol at its first byte, so the binary one
// is opened when a key first needs it.
type memcachedConns struct {
	*conn
	binary func() (*conn, error)
	// proxied means that the other side stays in step after any error line.
	proxied bool
}

func newMemcachedConns(text *conn, openBinary func() (*conn, error)) memcachedConns {
	return memcachedConns{conn: text, binary: sync.OnceValues(openBinary)}
}

// run sends commands, and returns so many replies. A slot that no command has
// gets the zero reply, which is neither a hit nor a failure.
func (m *memcachedConns) run(c *commands, slots int) ([]protocol.MetaReply, error) {
	replies := make([]protocol.MetaReply, slots)
	err := c.text.send(m.conn, replies, m.readText)
	if err != nil || len(c.binary.slots) == 0 {
		return replies, err
	}
	binary, err := m.binary()
	if err != nil {
		return replies, fmt.Errorf("key %s needs the binary protocol: %w", Quote(c.binary.keys[0]), err)
	}
	return replies, c.binary.send(binary, replies, readPacket)
}

func (m *memcachedConns) readText(in *bufio.Reader, key []byte) (protocol.MetaReply, error) {
	reply, err := protocol.ReadMeta(in, key)
	if err == nil {
		return reply, nil
	}
	line, refused := errors.AsType[protocol.ErrorLine](err)
	switch {
	case refused && m.proxied:
		return protocol.MetaReply{Code: string(line)}, nil
	case refused && key != nil:
		return reply, fmt.Errorf("key %s: %w", Quote(key), err)
	}
	return reply, err
}

func readPacket(in *bufio.Reader, _ []byte) (protocol.MetaReply, error) {
	return protocol.ReadPacket(in)
}

func (p *pipeline) send(c *conn, replies []protocol.MetaReply, read func(in *bufio.Reader, key []byte) (protocol.MetaReply, error)) error {
	if len(p.slots) == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.exchange(p.frames, func() (err error) {
		for i := 0; i < len(p.slots) && err == nil; i++ {
			var reply protocol.MetaReply
			reply, err = read(c.in, p.keys[i])
			if p.dropValues {
				reply.Value = nil
			}
			if slot := p.slots[i]; slot != unwanted {
				replies[slot] = reply
			}
		}
		return err
	})
}

// ask sends one request that is about no key.
func ask(c *conn, frame []byte, read func(in *bufio.Reader, key []byte) (protocol.MetaReply, error)) (protocol.MetaReply, error) {
	replies := make([]protocol.MetaReply, 1)
	p := pipeline{frames: frame}
	p.expect(0, nil)
	err := p.send(c, replies, read)
	return replies[0], err
}
