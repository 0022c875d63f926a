package across

import (
	"errors"
	"fmt"
	"slices"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// parcel is a key's value on its way to another node.
type parcel struct {
	key  []byte
	node string
	// kind is as TYPE names it.
	kind string
	// size is about how many bytes the value takes on its node.
	size    int
	expires bool

	form     form
	words    [][]byte
	deadline int64
	// fieldDeadlines has a field and its deadline for each that expires, in a spelled hash.
	fieldDeadlines [][2][]byte
}

// missing is the kind of a key that does not exist.
const missing = "none"

// form says what a parcel's words are.
type form uint8

const (
	// spelled words are the elements, which every release can store.
	spelled form = iota
	// dumped is the one word that DUMP gives. It is faster for a large value, and the only
	// form of some kinds, but only a trial shows that another node can load it.
	dumped
)

// spelling is how to read and write one kind by its elements.
type spelling struct {
	length, read string
	// whole follows the key in read.
	whole []any
	write string
}

var spellings = map[string]spelling{
	"string": {"STRLEN", "GET", nil, "SET"},
	"list":   {"LLEN", "LRANGE", []any{0, -1}, "RPUSH"},
	"set":    {"SCARD", "SMEMBERS", nil, "SADD"},
	"zset":   {"ZCARD", "ZRANGE", []any{0, -1, "WITHSCORES"}, "ZADD"},
	"hash":   {"HLEN", "HGETALL", nil, "HSET"},
}

const (
	// largestSpelled is the size up to which spelling costs less than the trial of a dump.
	largestSpelled = 16 << 10
	// mostSpelled keeps a step within the arguments that Redis 6 takes for one script.
	mostSpelled = 1_000_000
)

func (v *parcel) chooseForm() {
	_, spellable := spellings[v.kind]
	// Only a dump shows at no further cost whether a hash's fields expire.
	if v.form = dumped; v.kind == "string" || spellable && v.kind != "hash" && v.size <= largestSpelled {
		v.form = spelled
	}
}

// ask reads the value, which is under name on the parcel's node.
func (v *parcel) ask(b *batch, name []byte) Place {
	if v.form == dumped {
		return b.add(v.node, "DUMP", name)
	}
	s := spellings[v.kind]
	return b.add(v.node, append([]any{s.read, name}, s.whole...)...)
}

// take keeps the reply to ask. A dump that was denied leaves no words.
func (v *parcel) take(reply []byte) error {
	v.words = nil
	switch n, _ := resp.Open(reply); {
	case resp.IsError(reply) && v.form == dumped:
	case resp.IsError(reply):
		return answer(reply)
	case resp.IsNull(reply), n == 0:
		v.kind = missing
	case n < 0:
		v.words = [][]byte{resp.Text(reply)}
	default:
		v.words = texts(reply)
	}
	for i := 0; v.kind == "zset" && i+1 < len(v.words); i += 2 {
		v.words[i], v.words[i+1] = v.words[i+1], v.words[i] // ZADD takes the score first
	}
	return nil
}

func texts(reply []byte) [][]byte {
	values := resp.Elements(reply)
	for i, value := range values {
		values[i] = resp.Text(value)
	}
	return values
}

// fill writes the value under a name that does not exist.
func (v *parcel) fill(b *batch, node string, name []byte) {
	for some := range slices.Chunk(v.words, mostWords) {
		if v.form == dumped {
			b.add(node, "RESTORE", name, 0, some)
		} else {
			b.add(node, spellings[v.kind].write, name, some)
		}
	}
}

// expire gives a key the value's deadlines, which may delete it.
func (v *parcel) expire(b *batch, node string, name []byte) {
	for _, f := range v.fieldDeadlines {
		b.add(node, "HPEXPIREAT", name, f[1], "FIELDS", 1, f[0])
	}
	if v.deadline != never {
		b.add(node, "PEXPIREAT", name, v.deadline)
	}
}

// carry reads values in forms that a node is proved to take. One that has expired since
// the survey becomes missing.
func (p *planner) carry(parcels []*parcel, to string) error {
	if err := p.admit(sizeOf(parcels)); err != nil {
		return err
	}
	return p.carryBy(p.fetch, parcels, to)
}

// carryBy is carry with another way to read the values.
func (p *planner) carryBy(fetch func([]*parcel) error, parcels []*parcel, to string) error {
	for _, v := range parcels {
		v.chooseForm()
	}
	if err := fetch(parcels); err != nil {
		return err
	}
	var again []*parcel
	refusals, err := p.trial(parcels, to)
	for i, refusal := range refusals {
		v := parcels[i]
		if _, spellable := spellings[v.kind]; refusal != nil && !spellable {
			return v.stuck(to, refusal)
		} else if refusal != nil {
			v.form, again = spelled, append(again, v)
		}
	}
	if err != nil || again == nil {
		return err
	} else if err := fetch(again); err != nil {
		return err
	}
	return p.finishSpelling(parcels, to)
}

// finishSpelling checks values that are spelled for want of a dump, and adds when their
// fields expire.
func (p *planner) finishSpelling(parcels []*parcel, to string) error {
	words := 0
	for _, v := range parcels {
		if words += len(v.words); words > mostSpelled {
			return v.stuck(to, fmt.Errorf("its DUMP cannot be used, and it has over %d elements", mostSpelled))
		} else if v.kind == "hash" && v.form == spelled {
			if err := p.fetchFieldDeadlines(v); err != nil {
				return err
			}
		}
	}
	refusals, err := p.trial(parcels, to)
	for i, refusal := range refusals {
		if refusal != nil {
			return parcels[i].stuck(to, refusal)
		}
	}
	if err != nil {
		return err
	}
	return p.admit(bytesOf(parcels))
}

func (v *parcel) stuck(to string, why error) error {
	if errors.As(why, new(txn.Denial)) && v.fieldDeadlines != nil {
		why = errors.New("its fields expire, which that node does not allow")
	}
	return fmt.Errorf("a %s cannot be copied from node %s to node %s (%v), and nothing was changed; %s", v.kind, v.node, to, why, remedy)
}

// fetch reads values from their own keys.
func (p *planner) fetch(parcels []*parcel) error {
	b, deadlines, values := p.batch(), make([]askedDeadline, len(parcels)), make([]Place, len(parcels))
	for i, v := range parcels {
		if v.expires {
			deadlines[i] = askDeadline(b, v.node, v.key)
		}
		values[i] = v.ask(b, v.key)
	}
	replies, err := p.Read(b.steps...)
	if err != nil {
		return err
	}
	for i, v := range parcels {
		if v.expires {
			if v.deadline, _, err = deadlines[i].in(replies); err != nil {
				return err
			}
		}
		if err := v.take(values[i].in(replies)); err != nil {
			return err
		}
	}
	return p.admit(bytesOf(parcels))
}

func (p *planner) fetchFieldDeadlines(v *parcel) error {
	var fields [][]byte
	for pair := range slices.Chunk(v.words, 2) {
		fields = append(fields, pair[0])
	}
	b := p.batch()
	for some := range slices.Chunk(fields, mostWords) {
		b.add(v.node, "HPEXPIRETIME", v.key, "FIELDS", len(some), some)
	}
	replies, err := p.Read(b.steps...)
	if err != nil || resp.HasCode(replies[0][0], unknownCommand) {
		return err
	} else if err := firstError(replies[0]...); err != nil {
		return err
	}
	for i, reply := range replies[0] {
		for j, deadline := range texts(reply) {
			if string(deadline) == "-2" { // The field has expired since it was read.
				deadline = fmt.Append(nil, longAgo)
			}
			if string(deadline) != "-1" {
				v.fieldDeadlines = append(v.fieldDeadlines, [2][]byte{fields[i*mostWords+j], deadline})
			}
		}
	}
	return nil
}

// trial has a node load and delete each value that it might not take. It returns, for
// each parcel, why the node refused it or nil.
func (p *planner) trial(parcels []*parcel, node string) ([]error, error) {
	b, refusals, tried := p.batch(), make([]error, len(parcels)), map[int]Place{}
	for i, v := range parcels {
		switch {
		case v.kind == missing, v.form == spelled && v.fieldDeadlines == nil:
			continue
		case v.words == nil:
			refusals[i] = errors.New("DUMP is not allowed")
			continue
		case v.form == dumped:
			tried[i] = b.add(node, "RESTORE", scratch(0), 0, v.words)
		default:
			tried[i] = b.add(node, "HPEXPIREAT", scratch(0), v.fieldDeadlines[0][1], "FIELDS", 1, "")
		}
		b.discard(node, scratch(0))
	}
	replies, err := p.Try(b.steps...)
	if err != nil && !errors.As(err, new(txn.Denial)) {
		return nil, err
	}
	for i, at := range tried {
		if refusals[i] = err; err == nil {
			refusals[i] = firstError(at.in(replies))
		} else if parcels[i].form == dumped {
			refusals[i] = errors.New("RESTORE is not allowed")
		}
	}
	return refusals, nil
}
