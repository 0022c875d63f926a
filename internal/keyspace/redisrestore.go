package keyspace

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"ringproxy/internal/protocol"
)

// Two reasons why DUMP and RESTORE cannot copy a key.
var (
	errNoRestore  = errors.New("DUMP or RESTORE is not allowed")
	errUnreadable = errors.New("the receiver cannot read the giver's DUMP")
)

// dumpedKey is a key as DUMP gives it.
type dumpedKey struct {
	sizedKey
	payload []byte // nil if the key does not exist
	ttl     reading
	// obstacle says why the key was not restored, where another way may work.
	obstacle error
}

func (d dumpedKey) weight() int64 { return int64(2*len(d.key)+len(d.payload)) + commandOverhead }

// obstacle returns why no DUMP of the giver can be restored, once that is known.
func (c *redisCopy) obstacle() error {
	known, _ := c.to.unreadable.Load(c.from)
	err, _ := known.(error)
	return err
}

// restore copies keys by DUMP and RESTORE, and returns those that it could not.
func (c *redisCopy) restore(keys []sizedKey) (left []sizedKey, err error) {
	dumps, err := c.dump(keys)
	for err == nil && len(dumps) > 0 {
		var budget int64
		if budget, err = c.budget(); err != nil {
			break
		}
		run := takeRun(&dumps, budget, batchKeys, dumpedKey.weight) // the sizes were only estimates
		err = c.load(run)
		for _, d := range run {
			if d.obstacle != nil {
				left = append(left, sizedKey{d.key, max(d.size, int64(len(d.payload)))})
			}
		}
	}
	if errors.Is(err, errNoRestore) {
		for _, d := range dumps {
			left = append(left, d.sizedKey)
		}
		err = nil
	}
	return left, err
}

// whole copies one key by DUMP and RESTORE, or fails with ErrUnsupported. It
// rewrites a stream for a receiver that cannot read the giver's format.
func (c *redisCopy) whole(k sizedKey) error {
	known := c.obstacle()
	if errors.Is(known, errNoRestore) {
		return lasting{known, ErrUnsupported}
	}
	dumps, err := c.dump([]sizedKey{k})
	d := &dumps[0]
	if err == nil && known != nil && d.payload != nil {
		d.obstacle = known
	} else if err == nil {
		err = c.load(dumps)
	}
	if err == nil && errors.Is(d.obstacle, errUnreadable) && streamFormat(d.payload[0], c.from.release) != 0 {
		if err = c.rewrite(d); err == nil {
			err = c.load(dumps)
		}
	}
	switch {
	case errors.Is(err, errNoRestore):
		return lasting{err, ErrUnsupported}
	case err == nil && d.obstacle != nil:
		return lasting{d.obstacle, ErrUnsupported}
	}
	return err
}

// rewrite puts a stream's payload in a format that the receiver reads.
func (c *redisCopy) rewrite(d *dumpedKey) error {
	giver, err := c.from.settings()
	if err != nil {
		return err
	}
	payload, err := olderStream(d.payload, streamFormat(d.payload[0], c.from.release), c.to.release, giver.idmp)
	if err != nil {
		return cannotCarry("the stream cannot be put in a format that server %s reads: %w", c.to.addr, err)
	}
	d.payload, d.obstacle = payload, nil
	return nil
}

// dump returns a dumpedKey for each key, even with an error.
func (c *redisCopy) dump(keys []sizedKey) ([]dumpedKey, error) {
	dumps := make([]dumpedKey, len(keys))
	var reads protocol.Pipeline
	reads.Grow(2 * len(keys) * (len(keys[0].key) + shortCommand))
	for i, k := range keys {
		if dumps[i].sizedKey = k; k.size > 0 {
			// The value comes last: a full server evicts to make room for a waiting
			// reply only when it gets to another command.
			reads.AddBytes("PTTL", k.key)
			reads.AddBytes("DUMP", k.key)
		}
	}
	replies, err := c.from.look(c.database, &reads)
	if err != nil {
		return dumps, err
	}
	now := time.Now()
	for i, k := range keys {
		if k.size == 0 {
			continue
		}
		ttl, value := replies[0], replies[1]
		if lacksCommand(value) {
			return dumps, c.noRestore(c.from.refusal("DUMP", value))
		}
		if err := c.from.firstRefusal("a read", replies[:2]); err != nil {
			return dumps, keyError(k.key, err)
		}
		if replies = replies[2:]; len(value.Text) > 0 && !c.lapses(k.key, ttl.Int) {
			dumps[i].payload, dumps[i].ttl = value.Text, reading{ttl.Int, now}
		}
	}
	return dumps, nil
}

// load restores dumps in one transaction, and gives an obstacle to each that
// the receiver does not take.
func (c *redisCopy) load(dumps []dumpedKey) error {
	keys, size := make([][]byte, len(dumps)), 0
	for i := range dumps {
		d := &dumps[i]
		keys[i], d.obstacle = d.key, c.vet(d.payload)
		size += 2*len(d.key) + len(d.payload) + 80
	}
	replace := []byte("REPLACE") // for a key that is given twice
	replies, err := c.replace(keys, func(p *protocol.Pipeline, i int, now time.Time) {
		if i == 0 {
			p.Grow(size)
		}
		switch d, ttl := &dumps[i], dumps[i].ttl.left(now); {
		case d.payload == nil || d.obstacle != nil || c.lapses(d.key, ttl):
		case c.rehoming:
			p.AddBytes("RESTORE", d.key, decimal(max(ttl, 0)), d.payload)
		default:
			p.AddBytes("RESTORE", d.key, decimal(max(ttl, 0)), d.payload, replace)
		}
	})
	if refused, ok := errors.AsType[*refusal](err); ok && lacksCommand(refused.answer) {
		err = c.noRestore(refused)
		for i := range dumps {
			dumps[i].obstacle = err
		}
	}
	for i, answers := range replies {
		if len(answers) > 0 {
			if failure := c.restored(&dumps[i], answers[0]); err == nil {
				err = failure
			}
		}
	}
	return err
}

// vet returns why a payload must not be sent to the receiver, if it must not.
func (c *redisCopy) vet(payload []byte) error {
	if setting := c.limits.exceeded(len(payload)); setting != "" {
		return fmt.Errorf("its DUMP of %d bytes is too long for the %s of server %s", len(payload), setting, c.to.addr)
	}
	// A server can be set to skip the check of the version, which keeps these apart.
	if len(payload) > 0 && payload[0] > lastSharedType && (c.from.release.valkey == 0) != (c.to.release.valkey == 0) {
		return fmt.Errorf("%w, because Redis and Valkey do not share RDB type %d", errUnreadable, payload[0])
	}
	return nil
}

// restored takes in the reply to a RESTORE.
func (c *redisCopy) restored(d *dumpedKey, answer protocol.Reply) error {
	switch {
	case !answer.Failed():
		if c.settle(d.key, true); mayBeStream(d.payload[0], c.from.release) {
			c.Streams = append(c.Streams, d.key)
		}
	case answer.Says("BUSYKEY"):
		c.settle(d.key, false)
	case answer.Says("ERR"):
		d.obstacle = fmt.Errorf("%w: %s", errUnreadable, c.to.refusal("RESTORE", answer).Error())
		if answer.Says("ERR DUMP payload version") { // any other cause is this key's alone
			c.to.unreadable.Store(c.from, d.obstacle)
		}
	default:
		return keyError(d.key, c.to.refusal("RESTORE", answer))
	}
	return nil
}

// noRestore notes that one of the two servers lacks its command for every key.
func (c *redisCopy) noRestore(refused error) error {
	err := fmt.Errorf("%w: %s", errNoRestore, refused.Error())
	c.to.unreadable.Store(c.from, err)
	return err
}

// lacksCommand reports whether a reply refuses a command whatever its key.
func lacksCommand(answer protocol.Reply) bool {
	return answer.Says("ERR unknown") || answer.Says("NOPERM") && bytes.Contains(answer.Text, []byte("to run the"))
}
