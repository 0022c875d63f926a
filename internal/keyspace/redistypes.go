package keyspace

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"ringproxy/internal/protocol"
)

// A piece of a big key starts at firstPiece elements, and grows or shrinks to
// hold about pieceBytes.
const (
	firstPiece   = 8
	largestPiece = 4096
	pieceBytes   = 1 << 20
)

var errModuleType = errors.New("only RESTORE can copy a module's type, and the new server refuses it")

// transfer is a string, list, set, sorted set or hash on its way.
type transfer struct {
	key    []byte
	kind   string
	count  int64  // elements to ask for next
	offset int64  // in a string or list
	cursor []byte // in the others
	done   bool
	landed bool // the receiver has some of it
}

// byType copies keys with ordinary commands. Each round moves one piece of
// every unfinished key, so small keys need a single round between them.
func (c *redisCopy) byType(keys [][]byte, count int64) error {
	var reads, unlink protocol.Pipeline
	for _, key := range keys {
		reads.AddBytes("TYPE", key)
	}
	kinds, err := c.from.run(c.database, &reads)
	if err != nil {
		return err
	}
	unlink.AddBytes("UNLINK", keys[0], keys[1:]...)
	unlinked, err := c.to.write(c.fence, c.database, &unlink)
	if err != nil {
		return err
	}
	c.Added -= unlinked[0].Int

	var transfers []*transfer
	seen := make(map[string]bool, len(keys)) // a list copied twice would be twice as long
	for i, key := range keys {
		switch kind := string(kinds[i].Text); {
		case kinds[i].Failed():
			err = c.from.refusal("TYPE", kinds[i])
		case kind == "none" || seen[string(key)]:
		case kind == "stream":
			err = c.stream(key, count)
		case kind == "string" || kind == "list" || scanCommands[kind] != "":
			transfers = append(transfers, &transfer{key: key, kind: kind, count: count, cursor: []byte("0")})
		default:
			err = fmt.Errorf("key %s is a %s: %w", Quote(key), kind, errModuleType)
		}
		if err != nil {
			return err
		}
		seen[string(key)] = true
	}
	for len(transfers) > 0 && err == nil {
		err = c.round(transfers)
		transfers = slices.DeleteFunc(transfers, func(t *transfer) bool { return t.done })
	}
	return err
}

func (c *redisCopy) round(transfers []*transfer) error {
	var reads, writes protocol.Pipeline
	for _, t := range transfers {
		t.ask(&reads)
		reads.AddBytes("PTTL", t.key)
	}
	replies, err := c.from.run(c.database, &reads)
	if err != nil {
		return err
	}
	var hashes []hashPiece
	var expiries []expiry
	read := time.Now()
	for i, t := range transfers {
		piece, ttl := replies[2*i], replies[2*i+1].Int
		switch {
		case piece.Says("WRONGTYPE") || expired(ttl):
			t.done, t.landed = true, false
			writes.AddBytes("UNLINK", t.key)
			continue
		case piece.Failed():
			return c.from.refusal("to read key "+Quote(t.key), piece)
		}
		if elements := t.store(&writes, piece); t.kind == "hash" && len(elements) > 0 {
			hashes = append(hashes, hashPiece{t.key, elements})
		}
		if t.done && ttl > 0 {
			expiries = append(expiries, expiry{key: t.key, ttl: reading{ttl, read}})
		}
		if t.done && t.landed {
			c.Added++
		}
	}
	fields, err := c.fieldExpiries(&writes, hashes)
	if err != nil {
		return err
	}
	_, err = c.to.write(c.fence, c.database, &writes, append(fields, expiries...)...)
	return err
}

var (
	scanCommands  = map[string]string{"hash": "HSCAN", "set": "SSCAN", "zset": "ZSCAN"}
	storeCommands = map[string]string{"hash": "HSET", "set": "SADD", "zset": "ZADD", "list": "RPUSH"}
)

// ask adds the command that reads the next piece.
func (t *transfer) ask(p *protocol.Pipeline) {
	switch t.kind {
	case "string":
		p.AddBytes("GETRANGE", t.key, decimal(t.offset), decimal(t.offset+pieceBytes-1))
	case "list":
		p.AddBytes("LRANGE", t.key, decimal(t.offset), decimal(t.offset+t.count-1))
	default:
		p.AddBytes(scanCommands[t.kind], t.key, t.cursor, []byte("COUNT"), decimal(t.count))
	}
}

// store adds the command that writes a piece, and returns the piece's elements.
func (t *transfer) store(p *protocol.Pipeline, piece protocol.Reply) (elements [][]byte) {
	switch t.kind {
	case "string":
		command := "APPEND"
		if t.offset == 0 {
			command = "SET"
		}
		p.AddBytes(command, t.key, piece.Text)
		t.offset += int64(len(piece.Text))
		t.done, t.landed = len(piece.Text) < pieceBytes, true
		return nil
	case "list":
		elements = piece.Texts()
		t.offset += int64(len(elements))
		t.done = int64(len(elements)) < t.count
	default:
		t.cursor, elements = piece.Item(0).Text, piece.Item(1).Texts()
		t.done = string(t.cursor) == "0"
	}
	for i := 1; t.kind == "zset" && i < len(elements); i += 2 {
		elements[i-1], elements[i] = elements[i], elements[i-1] // ZADD wants the score first
	}
	before := len(p.Bytes())
	if len(elements) > 0 {
		p.AddBytes(storeCommands[t.kind], t.key, elements...)
		t.landed = true
	}
	t.count = nextCount(t.count, len(p.Bytes())-before)
	return elements
}

// nextCount returns how many elements to ask for, after count came to size bytes.
func nextCount(count int64, size int) int64 {
	if size > pieceBytes {
		return max(count/2, 1)
	}
	return min(count*2, largestPiece)
}

// hashPiece is some of a hash's fields, each followed by its value.
type hashPiece struct {
	key   []byte
	pairs [][]byte
}

// fieldExpiries deletes the fields that have expired, and returns the
// deadlines of those that will.
func (c *redisCopy) fieldExpiries(writes *protocol.Pipeline, hashes []hashPiece) (expiries []expiry, err error) {
	if !c.from.fieldTTLs {
		return nil, nil
	}
	var reads protocol.Pipeline
	for _, h := range hashes {
		args := [][]byte{[]byte("FIELDS"), decimal(int64(len(h.pairs) / 2))}
		for pair := range slices.Chunk(h.pairs, 2) {
			args = append(args, pair[0])
		}
		reads.AddBytes("HPTTL", h.key, args...)
	}
	replies, err := c.from.run(c.database, &reads)
	if err != nil {
		return nil, err
	}
	read := time.Now()
	for i, h := range hashes {
		for j := range len(h.pairs) / 2 {
			switch field, ttl := h.pairs[2*j], replies[i].Item(j).Int; {
			case expired(ttl):
				writes.AddBytes("HDEL", h.key, field)
			case ttl > 0 && !c.to.fieldTTLs:
				return nil, fmt.Errorf("hash %s has fields that expire, which server %s is too old for", Quote(h.key), c.to.addr)
			case ttl > 0:
				expiries = append(expiries, expiry{h.key, field, true, reading{ttl, read}})
			}
		}
	}
	return expiries, nil
}
