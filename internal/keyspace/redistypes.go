package keyspace

import (
	"slices"
	"time"

	"ringproxy/internal/protocol"
)

// storeCommands add elements to a key, for each type that has no other state.
var storeCommands = map[string]string{String: "APPEND", "list": "RPUSH", "set": "SADD", "zset": "ZADD", "hash": "HSET"}

// element is a run of a string's bytes, an item of a list, a member of a set or
// a sorted set, or a field of a hash.
type element struct {
	// words are the arguments that store it: one, or a score and a member, or a
	// field and a value.
	words [][]byte
	ttl   reading // of a field
}

func (e element) expires() bool { return e.ttl.milliseconds != noTTL }

func (e element) weight() (weight int64) {
	for _, word := range e.words {
		weight += argumentWeight(word)
	}
	if e.expires() {
		weight += argumentWeight(e.words[0]) + 2*commandOverhead
	}
	return weight
}

// elementsOf takes the reply to a read of some or all of a key.
func elementsOf(kind string, answer protocol.Reply) []element {
	words, width := answer.Texts(), 1
	switch {
	case kind == String && !answer.Null():
		words = [][]byte{answer.Text}
	case kind == "zset" || kind == "hash":
		width = 2
	}
	elements := make([]element, 0, len(words)/width)
	for ; len(words) >= width; words = words[width:] {
		if kind == "zset" {
			words[0], words[1] = words[1], words[0] // ZADD wants the score first
		}
		elements = append(elements, element{words[:width], reading{milliseconds: noTTL}})
	}
	return elements
}

// addElements adds the commands that store some elements under a name.
func addElements(p *protocol.Pipeline, kind string, name []byte, elements []element, now time.Time) {
	words := make([][]byte, 0, 2*len(elements))
	for _, e := range elements {
		words = append(words, e.words...)
	}
	p.AddBytes(storeCommands[kind], name, words...)
	for _, e := range elements {
		if e.expires() { // 0 deletes the field
			p.AddBytes("HPEXPIRE", name, decimal(e.ttl.left(now)), []byte("FIELDS"), []byte("1"), e.words[0])
		}
	}
}

// typedValue is some or all of a key of a type in storeCommands. Without elements
// it is a key that does not exist.
type typedValue struct {
	sizedKey
	kind     string
	elements []element
	ttl      reading
}

func (v *typedValue) weight() int64 {
	weight := 3 * (argumentWeight(v.key) + commandOverhead)
	for _, e := range v.elements {
		weight += e.weight()
	}
	return weight
}

// byType copies small keys with ordinary commands. A key that is read by one
// command and written in one transaction cannot arrive in part.
func (c *redisCopy) byType(keys []sizedKey) error {
	values, err := c.readValues(keys)
	if err != nil {
		return err
	}
	var together []*typedValue
	for _, v := range values {
		switch {
		case v.kind != "none" && storeCommands[v.kind] == "",
			v.weight() > min(batchBytes, c.limits.longestArgument, c.limits.longestRequest/2),
			// HPEXPIRE can fail, and a key that clients may have seen cannot be taken back.
			c.rehoming && slices.ContainsFunc(v.elements, element.expires):
			if err := c.alone(v.sizedKey, v.kind); err != nil {
				return err
			}
		default:
			together = append(together, v)
		}
	}
	for len(together) > 0 {
		budget, err := c.budget()
		if err != nil {
			return err
		}
		if err := c.writeValues(takeRun(&together, budget, batchKeys, (*typedValue).weight)); err != nil {
			return err
		}
	}
	return nil
}

// readValues returns a value for each distinct key. Those of other types than
// in storeCommands have only their kind.
func (c *redisCopy) readValues(keys []sizedKey) ([]*typedValue, error) {
	var values, existing, asked []*typedValue
	var names [][]byte
	seen := make(map[string]bool, len(keys)) // a list copied twice would be twice as long
	for _, k := range keys {
		if seen[string(k.key)] {
			continue
		}
		seen[string(k.key)] = true
		v := &typedValue{sizedKey: k, kind: "none"}
		if values = append(values, v); k.size > 0 {
			existing, names = append(existing, v), append(names, k.key)
		}
	}
	kinds, err := c.from.kinds(c.database, names)
	if err != nil {
		return nil, err
	}
	var reads protocol.Pipeline
	for i, v := range existing {
		if v.kind = kinds[i]; storeCommands[v.kind] != "" {
			reads.AddBytes("PTTL", v.key)
			askForAll(&reads, v.kind, v.key)
			asked = append(asked, v)
		}
	}
	replies, err := c.from.look(c.database, &reads)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	for i, v := range asked {
		pair := replies[2*i : 2*i+2]
		if pair[1].Says("WRONGTYPE") { // it has been replaced
			continue
		}
		if err := c.from.firstRefusal("a read", pair); err != nil {
			return nil, keyError(v.key, err)
		}
		v.ttl, v.elements = reading{pair[0].Int, now}, elementsOf(v.kind, pair[1])
	}
	return values, c.readFieldExpiries(asked...)
}

func askForAll(p *protocol.Pipeline, kind string, key []byte) {
	switch first, last := []byte("0"), []byte("-1"); kind {
	case String:
		p.AddBytes("GET", key)
	case "list":
		p.AddBytes("LRANGE", key, first, last)
	case "set":
		p.AddBytes("SMEMBERS", key)
	case "zset":
		p.AddBytes("ZRANGE", key, first, last, []byte("WITHSCORES"))
	case "hash":
		p.AddBytes("HGETALL", key)
	}
}

// readFieldExpiries gives the fields of hashes their deadlines, and drops those
// that have expired since they were read.
func (c *redisCopy) readFieldExpiries(values ...*typedValue) error {
	if !c.from.release.expiresFields() {
		return nil
	}
	var hashes []*typedValue
	var reads protocol.Pipeline
	for _, v := range values {
		if v.kind != "hash" || len(v.elements) == 0 {
			continue
		}
		args := [][]byte{[]byte("FIELDS"), decimal(int64(len(v.elements)))}
		for _, e := range v.elements {
			args = append(args, e.words[0])
		}
		reads.AddBytes("HPTTL", v.key, args...)
		hashes = append(hashes, v)
	}
	replies, err := c.from.look(c.database, &reads)
	if err != nil {
		return err
	}
	now := time.Now()
	for i, v := range hashes {
		if replies[i].Failed() && !replies[i].Says("WRONGTYPE") {
			return keyError(v.key, c.from.refusal("HPTTL", replies[i]))
		}
		for j := range v.elements {
			v.elements[j].ttl = reading{replies[i].Item(j).Int, now}
		}
		v.elements = slices.DeleteFunc(v.elements, func(e element) bool { return expired(e.ttl.milliseconds) })
		if !c.to.release.expiresFields() && slices.ContainsFunc(v.elements, element.expires) {
			return keyError(v.key, cannotCarry("the hash has fields that expire, which server %s is too old for", c.to.addr))
		}
	}
	return nil
}

// writeValues stores whole values in one transaction.
func (c *redisCopy) writeValues(values []*typedValue) error {
	keys := make([][]byte, len(values))
	for i, v := range values {
		keys[i] = v.key
	}
	staging := stagingName()
	replies, err := c.replace(keys, func(p *protocol.Pipeline, i int, now time.Time) {
		v, name, ttl := values[i], keys[i], values[i].ttl.left(now)
		if len(v.elements) == 0 || c.lapses(name, ttl) {
			return
		}
		if c.rehoming {
			name = staging
		}
		if addElements(p, v.kind, name, v.elements, now); ttl != noTTL {
			p.AddBytes("PEXPIRE", name, decimal(ttl))
		}
		if c.rehoming {
			p.AddBytes("RENAMENX", name, v.key)
			p.AddBytes("UNLINK", name)
		}
	})
	var spoilt [][]byte
	for i, answers := range replies {
		if refused := c.to.firstRefusal("a write", answers); refused != nil {
			if spoilt = append(spoilt, keys[i]); err == nil {
				err = keyError(keys[i], refused)
			}
		} else if len(answers) > 0 {
			c.settle(keys[i], !c.rehoming || answers[len(answers)-2].Int == 1)
		}
	}
	if len(spoilt) > 0 && !c.rehoming {
		_, _ = c.to.Delete(c.fence, c.database, spoilt) // the copy has failed already
	}
	return err
}
