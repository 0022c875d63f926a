package keyspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	// stagingLife is how long an unfinished copy outlives its last piece.
	stagingLife = time.Minute
	// stagingTries is how often a copy is begun where its loss is no answer.
	stagingTries = 3
)

var (
	// errKeyChanged means that the giver's key changed or vanished under its copy.
	errKeyChanged = errors.New("the key has changed")
	// errStageEvicted means that the receiver evicted an unfinished copy.
	errStageEvicted = errors.New("its unfinished copy was evicted")
)

// stagingName returns a new reserved name. It has no second colon, which would
// make it a marker.
func stagingName() []byte { return []byte(router.ReservedPrefix + "copy-" + rand.Text()) }

// stage is a key that is being built on the receiver under a reserved name, so
// that nobody can take a part of it for the whole.
type stage struct {
	*redisCopy
	sizedKey
	kind string
	name []byte
	// length is the giver's, in bytes or elements, when the copy began.
	length int64
	// renewed is when the last write was sent, or zero before the first.
	renewed time.Time

	elementWeight int64 // the average of the last piece
	// anchored means that a hash has name as an extra field until it is finished.
	anchored bool
	expiring int64 // the fields written that have a deadline
}

// staged has fill build a key under a reserved name, and renames it if it is
// whole. A key that changes on the giver meanwhile may end absent.
func (c *redisCopy) staged(k sizedKey, kind string, fill func(*stage) error) error {
	for try := 1; ; try++ {
		s := &stage{redisCopy: c, sizedKey: k, kind: kind, name: stagingName()}
		err := s.build(fill)
		if err == nil {
			return nil
		}
		// Nobody else knows the name, so this needs no fence. If it fails, the key expires.
		_, _ = c.to.try(c.database, "UNLINK", string(s.name))
		if errors.Is(err, errStageEvicted) {
			err = s.judgeEviction()
		}
		switch {
		case errors.Is(err, errStageEvicted) && try < stagingTries:
		case !errors.Is(err, errKeyChanged):
			return err
		case !c.rehoming || try == stagingTries: // only the caller of CopyTo copies it again
			return nil
		}
	}
}

// judgeEviction reports the key as evicted, unless it has changed anyway, or the
// receiver would never have evicted it under its own name.
func (s *stage) judgeEviction() error {
	switch length, ttl, err := s.measure(); {
	case err != nil:
		return err
	case length != s.length && !s.mayHaveExpiredFields(length):
		return errKeyChanged
	case ttl.milliseconds == noTTL && s.to.sparesPersistent():
		return lasting{fmt.Errorf("server %s is out of memory: %w", s.to.addr, errStageEvicted), ErrFull}
	}
	s.Evicted = append(s.Evicted, s.key)
	return nil
}

// mayHaveExpiredFields reports whether expiry alone, which is no write that
// would have the key copied again, can have left the giver with this length.
func (s *stage) mayHaveExpiredFields(length int64) bool { return s.anchored && length <= s.length }

func (s *stage) build(fill func(*stage) error) (err error) {
	if s.length, _, err = s.measure(); err != nil {
		return err
	}
	if err := fill(s); err != nil {
		return err
	}
	want, ttl, err := s.measure()
	if err != nil {
		return err
	}
	got, err := s.built()
	switch {
	case err != nil:
		return err
	case got == want && want == s.length:
	case s.mayHaveExpiredFields(want) && got-s.expiring <= want:
		// Each server drops expired fields in its own time, and counts them until then.
	default:
		return errKeyChanged
	}
	return s.publish(ttl)
}

// measure returns the length and the time to live of the giver's key.
func (s *stage) measure() (int64, reading, error) {
	length, err := s.read(lengthCommands[s.kind], string(s.key))
	if err != nil {
		return 0, reading{}, err
	}
	ttl, err := s.read("PTTL", string(s.key))
	if err == nil && s.lapses(s.key, ttl.Int) {
		err = errKeyChanged
	}
	return length.Int, reading{ttl.Int, time.Now()}, err
}

// built returns the length of the copy.
func (s *stage) built() (int64, error) {
	replies, err := s.write(func(p *protocol.Pipeline) { p.AddBytes(lengthCommands[s.kind], s.name) })
	switch {
	case err != nil:
		return 0, err
	case s.anchored:
		return replies[0].Int - 1, nil
	}
	return replies[0].Int, nil
}

// publish gives the copy its time to live and then its name, so that no command
// but the renaming is aimed at a key that clients may have.
func (s *stage) publish(ttl reading) error {
	rename := "RENAME"
	if s.rehoming {
		rename = "RENAMENX"
	}
	replies, err := s.transact(func(p *protocol.Pipeline) {
		if s.anchored {
			p.AddBytes("HDEL", s.name, s.name)
		}
		switch left := ttl.left(time.Now()); {
		case left == noTTL:
			p.AddBytes("PERSIST", s.name)
		case s.lapses(s.key, left):
			p.AddBytes("UNLINK", s.name)
		default:
			p.AddBytes("PEXPIRE", s.name, decimal(left))
		}
		p.AddBytes(rename, s.name, s.key)
		p.AddBytes("UNLINK", s.name)
	})
	if err != nil {
		return err
	}
	renamed := replies[len(replies)-2]
	if renamed.Says("ERR no such key") { // it has expired, or all its fields have
		return nil
	}
	if err := s.to.firstRefusal("a write", replies); err != nil {
		return err
	}
	s.settle(s.key, !s.rehoming || renamed.Int == 1)
	return nil
}

// write is transact for commands that must all succeed, and may create the copy.
func (s *stage) write(compose func(*protocol.Pipeline)) ([]protocol.Reply, error) {
	replies, err := s.transact(func(p *protocol.Pipeline) {
		compose(p)
		s.renew(p)
	})
	if err != nil {
		return nil, err
	}
	return replies[:len(replies)-1], s.to.firstRefusal("a write", replies)
}

// transact runs one transaction, and fails if the earlier ones' work was gone by
// then. A server evicts nothing during a transaction.
func (s *stage) transact(compose func(*protocol.Pipeline)) ([]protocol.Reply, error) {
	previous := s.renewed
	replies, err := s.commit(func(p *protocol.Pipeline) {
		s.renewed = time.Now()
		s.renew(p)
		compose(p)
	})
	switch {
	case err != nil:
		return nil, err
	case previous.IsZero() || replies[0].Int == 1:
		return replies[1:], nil
	case time.Since(previous) >= stagingLife:
		return nil, fmt.Errorf("its copy to server %s stalled for over %v", s.to.addr, stagingLife)
	}
	return nil, errStageEvicted
}

func (s *stage) renew(p *protocol.Pipeline) {
	p.AddBytes("PEXPIRE", s.name, decimal(stagingLife.Milliseconds()))
}

// read runs one command about a key on the giver.
func (c *redisCopy) read(words ...string) (protocol.Reply, error) {
	var p protocol.Pipeline
	p.Add(words...)
	replies, err := c.from.look(c.database, &p)
	switch {
	case err != nil:
		return protocol.Reply{}, err
	case replies[0].Says("WRONGTYPE") || replies[0].Says("NOGROUP") || replies[0].Says("ERR no such key"):
		return protocol.Reply{}, errKeyChanged
	}
	return replies[0], c.from.firstRefusal(words[0], replies)
}
