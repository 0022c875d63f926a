package keyspace

import (
	"time"

	"ringproxy/internal/protocol"
)

const (
	// A piece of a big key has about as many bytes as the servers' budget, within
	// these bounds, and at most mostPieceElements.
	leastPieceBytes, mostPieceBytes = 64 << 10, 1 << 20
	mostPieceElements               = 4096
)

var scanCommands = map[string]string{"hash": "HSCAN", "set": "SSCAN", "zset": "ZSCAN"}

// fillElements copies a key of a type in storeCommands, a piece at a time.
func (s *stage) fillElements() error {
	if s.kind == "hash" && s.from.release.expiresFields() {
		// Without a field that stays, a hash whose first fields expire looks evicted.
		s.anchored = true
		if _, err := s.write(func(p *protocol.Pipeline) { p.AddBytes("HSET", s.name, s.name, nil) }); err != nil {
			return err
		}
	}
	var offset int64      // in a string or a list
	cursor := []byte("0") // in the others
	for done := false; !done; {
		size, count, err := s.nextPiece()
		if err != nil {
			return err
		}
		var answer protocol.Reply
		switch key := string(s.key); s.kind {
		case String:
			answer, err = s.read("GETRANGE", key, string(decimal(offset)), string(decimal(offset+size-1)))
			offset += size
			done = offset >= s.length
		case "list":
			answer, err = s.read("LRANGE", key, string(decimal(offset)), string(decimal(offset+count-1)))
			offset += count
			done = offset >= s.length
		default:
			answer, err = s.read(scanCommands[s.kind], key, string(cursor), "COUNT", string(decimal(count)))
			cursor, answer = answer.Item(0).Text, answer.Item(1)
			done = string(cursor) == "0"
		}
		if err != nil {
			return err
		}
		if err := s.storePiece(&typedValue{sizedKey: s.sizedKey, kind: s.kind, elements: elementsOf(s.kind, answer)}, size); err != nil {
			return err
		}
	}
	return nil
}

// nextPiece returns how many bytes the next piece should have, and how many
// elements that is if they are like the last.
func (s *stage) nextPiece() (size, count int64, err error) {
	budget, err := s.budget()
	size = min(max(budget, leastPieceBytes), mostPieceBytes)
	if s.elementWeight == 0 {
		s.elementWeight = s.size/max(s.length, 1) + argumentOverhead
	}
	return size, min(max(size/s.elementWeight, 1), mostPieceElements), err
}

// writeRuns writes a piece's elements in transactions of about size bytes, since
// it may have turned out larger than was asked for.
func (s *stage) writeRuns(elements []element, size int64, add func(*protocol.Pipeline, []element)) error {
	var weight int64
	for _, e := range elements {
		weight += e.weight()
		for _, word := range e.words {
			if setting := s.limits.exceeded(len(word)); setting != "" {
				return cannotCarry("an element of %d bytes is too long for the %s of server %s", len(word), setting, s.to.addr)
			}
		}
	}
	// One piece of small elements does not show that the large ones are over.
	s.elementWeight = max(weight/int64(max(len(elements), 1)), s.elementWeight/2, 1)
	for len(elements) > 0 {
		run := takeRun(&elements, size+size/4, len(elements), element.weight)
		if _, err := s.write(func(p *protocol.Pipeline) { add(p, run) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) storePiece(piece *typedValue, size int64) error {
	if err := s.readFieldExpiries(piece); err != nil {
		return err
	}
	for _, e := range piece.elements {
		if e.expires() {
			s.expiring++
		}
	}
	return s.writeRuns(piece.elements, size, func(p *protocol.Pipeline, run []element) {
		addElements(p, s.kind, s.name, run, time.Now())
	})
}
