package keyspace

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"ringproxy/internal/protocol"
)

// bigKey is the size from which a key is copied in pieces. DUMP and RESTORE
// block their server for as long as the whole key takes.
const bigKey = 1 << 20

// Rehomed is what Rehome did. A key that vanished, kept changing or was evicted
// on its way is in neither list.
type Rehomed struct {
	// Copied are the keys that are now whole on the receiver, and Kept those that
	// it had already.
	Copied, Kept [][]byte
}

// redisCopy is one call of CopyTo or Rehome. It leaves each key on the receiver
// whole or absent, or fails and names the key.
type redisCopy struct {
	from, to *Redis
	fence    Fence
	database int
	// rehoming means that no key which the receiver has may be changed.
	rehoming bool

	limits redisSettings // the receiver's
	Copied
	rehomed Rehomed
	// lapsed has the keys of this batch whose time ran out after the giver had read them.
	lapsed [][]byte
}

// sizedKey is a key and about how many bytes it has, or 0 if it does not exist.
type sizedKey struct {
	key  []byte
	size int64
}

func (k sizedKey) weight() int64 { return max(k.size, int64(len(k.key))) + commandOverhead }

// CopyTo implements Server.
func (r *Redis) CopyTo(to Server, fence Fence, database int, keys [][]byte) (Copied, error) {
	c := &redisCopy{from: r, fence: fence, database: database}
	err := c.run(to, keys)
	return c.Copied, err
}

// Rehome is CopyTo for a receiver that clients are using. It writes a key only
// if the receiver lacks it at that moment, and changes no key that either server
// has. With an error, the result covers the keys that were done before it.
func (r *Redis) Rehome(to Server, fence Fence, database int, keys [][]byte) (Rehomed, error) {
	c := &redisCopy{from: r, fence: fence, database: database, rehoming: true}
	// A key given twice would be both copied and kept.
	keys = slices.CompactFunc(slices.SortedFunc(slices.Values(keys), bytes.Compare), bytes.Equal)
	err := c.run(to, keys)
	return c.rehomed, err
}

func (c *redisCopy) run(to Server, keys [][]byte) (err error) {
	var ok bool
	if c.to, ok = to.(*Redis); !ok {
		return fmt.Errorf("server %s is not a Redis", to.Addr())
	}
	if c.limits, err = c.to.settings(); err != nil {
		return err
	}
	for batch := range slices.Chunk(keys, batchKeys) {
		if err := c.batch(batch); err != nil {
			return err
		}
	}
	return nil
}

func (c *redisCopy) batch(keys [][]byte) error {
	sizes, err := c.from.Sizes(c.database, keys)
	if err != nil {
		return err
	}
	if err := c.fence.admit(sizes); err != nil {
		return err
	}
	if sizes, err = c.from.guessSizes(c.database, keys, sizes); err != nil {
		return err
	}
	small := make([]sizedKey, 0, len(keys))
	for i, key := range keys {
		if k := (sizedKey{key, sizes[i]}); k.size < bigKey {
			small = append(small, k)
		} else if err := c.big(k); err != nil {
			return err
		}
	}
	for len(small) > 0 {
		budget, err := c.budget()
		if err != nil {
			return err
		}
		run := takeRun(&small, budget, batchKeys, sizedKey.weight)
		if c.obstacle() == nil {
			if run, err = c.restore(run); err != nil {
				return err
			}
		}
		if err := c.byType(run); err != nil {
			return err
		}
	}
	return c.expireLapsed()
}

// lapses reports whether a key with this PTTL is gone, and notes one that the
// giver may still have.
func (c *redisCopy) lapses(key []byte, ttl int64) bool {
	if ttl == 0 {
		c.lapsed = append(c.lapsed, key)
	}
	return expired(ttl)
}

// expireLapsed has the giver notice that the lapsed keys have expired, while it
// still owns them. They have no copy to expire, and subscribers do not hear what
// the giver alone reports after the switch.
func (c *redisCopy) expireLapsed() error {
	keys := c.lapsed
	if c.lapsed = nil; len(keys) == 0 || c.rehoming {
		return nil
	}
	time.Sleep(time.Millisecond) // a key lives through the millisecond in which its PTTL is 0
	_, err := c.from.lookAtEach(c.database, keys, func(p *protocol.Pipeline, i int) { p.AddBytes("PTTL", keys[i]) })
	return err
}

// budget returns how many bytes both servers can take in one round trip.
func (c *redisCopy) budget() (int64, error) {
	giver, err := c.from.budget()
	if err != nil {
		return 0, err
	}
	receiver, err := c.to.budget()
	return min(giver, receiver, c.limits.longestRequest/2), err
}

func (c *redisCopy) big(k sizedKey) error {
	defer func(start time.Time) { c.Big = append(c.Big, BigKey{k.key, time.Since(start)}) }(time.Now())
	kinds, err := c.from.kinds(c.database, [][]byte{k.key})
	if err != nil {
		return err
	}
	return c.alone(k, kinds[0])
}

// alone copies a key that cannot share a transaction with others.
func (c *redisCopy) alone(k sizedKey, kind string) error {
	if vacant, err := c.vacate(k.key); err != nil || !vacant || kind == "none" {
		return keyError(k.key, err)
	}
	var err error
	switch {
	case kind == "stream":
		err = c.stream(k)
	case storeCommands[kind] != "":
		err = c.staged(k, kind, (*stage).fillElements)
	default:
		if err = c.whole(k); errors.Is(err, ErrUnsupported) {
			err = fmt.Errorf("only DUMP and RESTORE can copy its type, %s: %w", kind, err)
		}
		return keyError(k.key, err)
	}
	// The servers may deny a command that pieces need, and allow RESTORE.
	if refused, ok := errors.AsType[*refusal](err); ok && refused.answer.Unavailable() {
		if whole := c.whole(k); !errors.Is(whole, ErrUnsupported) {
			err = whole
		}
	}
	return keyError(k.key, err)
}

// vacate reports whether the receiver lacks a key, after deleting any old copy
// so that room for one is enough.
func (c *redisCopy) vacate(key []byte) (bool, error) {
	if !c.rehoming {
		deleted, err := c.to.Delete(c.fence, c.database, [][]byte{key})
		c.Added -= deleted
		return true, err
	}
	exists, err := c.to.do(c.database, "EXISTS", string(key))
	if exists.Int > 0 {
		c.settle(key, false)
	}
	return exists.Int == 0, err
}

// settle records that a key has arrived, or else that the receiver kept its own.
func (c *redisCopy) settle(key []byte, arrived bool) {
	switch {
	case !arrived:
		c.rehomed.Kept = append(c.rehomed.Kept, key)
	case c.rehoming:
		c.rehomed.Copied = append(c.rehomed.Copied, key)
	default:
		c.Added++
	}
}

// commit runs one transaction on the receiver. One that is refused for lack of
// memory gets a second try, since deleted and evicted keys count until a
// background thread has freed them.
func (c *redisCopy) commit(compose func(*protocol.Pipeline)) ([]protocol.Reply, error) {
	replies, err := c.to.transact(c.fence, c.database, compose)
	if !errors.Is(err, ErrFull) {
		return replies, err
	}
	if err := c.to.awaitFreeing(); err != nil {
		return nil, err
	}
	return c.to.transact(c.fence, c.database, compose)
}

// replace runs one transaction that deletes the receiver's copies of some keys,
// unless rehoming, and then has the commands that write adds for each. It returns
// each key's replies, which may be errors.
func (c *redisCopy) replace(keys [][]byte, write func(p *protocol.Pipeline, i int, now time.Time)) ([][]protocol.Reply, error) {
	bounds := make([]int, len(keys)+1) // key i has the commands from bounds[i] to bounds[i+1]
	compose := func(p *protocol.Pipeline) {
		before, now := p.Len(), time.Now()
		if !c.rehoming {
			p.AddBytes("UNLINK", keys[0], keys[1:]...)
		}
		bounds[0] = p.Len() - before
		for i := range keys {
			write(p, i, now)
			bounds[i+1] = p.Len() - before
		}
	}
	replies, err := c.commit(compose)
	each := make([][]protocol.Reply, len(keys))
	if errors.Is(err, ErrFull) && !c.rehoming {
		// The old copies may be all that is in the way, or all that there was to do.
		deleted, failure := c.to.Delete(c.fence, c.database, keys)
		if c.Added -= deleted; failure == nil && bounds[0] == bounds[len(keys)] {
			return each, nil
		} else if deleted > 0 {
			replies, err = c.commit(compose)
		}
	}
	if _, refused := errors.AsType[*refusal](err); err != nil && (!refused || len(replies) != bounds[len(keys)]) {
		return nil, err
	}
	for i := range keys {
		each[i] = replies[bounds[i]:bounds[i+1]]
	}
	if err != nil {
		return nil, c.blame(keys, each, err)
	}
	if !c.rehoming {
		c.Added -= replies[0].Int
	}
	return each, nil
}

// blame names the key for which a transaction was refused, given the replies to
// the queueing of each key's commands. If it was refused as a whole, that is the
// first key to be written.
func (c *redisCopy) blame(keys [][]byte, queued [][]protocol.Reply, err error) error {
	for i, key := range keys {
		if refused := c.to.firstRefusal("a write", queued[i]); refused != nil {
			return keyError(key, refused)
		}
	}
	return keyError(keys[max(slices.IndexFunc(queued, func(r []protocol.Reply) bool { return len(r) > 0 }), 0)], err)
}

// firstRefusal returns the first error among some replies, if any.
func (r *Redis) firstRefusal(what string, replies []protocol.Reply) error {
	if i := slices.IndexFunc(replies, protocol.Reply.Failed); i >= 0 {
		return r.refusal(what, replies[i])
	}
	return nil
}

// keyFailure is an error that names a key.
type keyFailure struct {
	key []byte
	err error
}

func (e *keyFailure) Error() string { return fmt.Sprintf("key %s: %v", Quote(e.key), e.err) }
func (e *keyFailure) Unwrap() error { return e.err }

// keyError names a key in an error that names none yet. A refusal that another
// try would meet again becomes ErrUnsupported.
func keyError(key []byte, err error) error {
	if _, named := errors.AsType[*keyFailure](err); err == nil || named {
		return err
	}
	if refused, ok := errors.AsType[*refusal](err); ok && refused.answer.Unavailable() && !errors.Is(err, ErrFull) {
		err = lasting{err, ErrUnsupported}
	}
	return &keyFailure{key, err}
}

// cannotCarry returns an ErrUnsupported with its own words.
func cannotCarry(format string, args ...any) error {
	return lasting{fmt.Errorf(format, args...), ErrUnsupported}
}

// reading is a PTTL and when it was read. As a time.Duration it could overflow.
type reading struct {
	milliseconds int64
	at           time.Time
}

// noTTL is the PTTL of a key or a field that never expires.
const noTTL = -1

// left returns the PTTL as of now.
func (r reading) left(now time.Time) int64 {
	if r.milliseconds <= 0 {
		return r.milliseconds
	}
	return max(r.milliseconds-now.Sub(r.at).Milliseconds(), 0)
}

// expired reports whether a PTTL means that the key is gone. That includes 0,
// which RESTORE would read as "never expires".
func expired(ttl int64) bool { return ttl == 0 || ttl < noTTL }
