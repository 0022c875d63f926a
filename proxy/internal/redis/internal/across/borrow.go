package across

import (
	"errors"
	"slices"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// This file runs the real command on one node, its host, with copies of the keys that the
// host lacks.

// recipe is what must be known of a command to borrow for it.
type recipe struct {
	// reads has the kinds that a source may have. The first is also that of the result.
	reads []string
	// stores says where the command puts its result.
	stores storing
	// again copies a result to its target. Where it can, it causes the command's own event.
	again func(target, result []byte) []any
}

type storing uint8

const (
	nowhere storing = iota
	inFirstKey
	// inLastKey ignores the keys between the first, which is the source, and the last.
	inLastKey
	// intoFirstKey merges, so the target is a source too, and keeps its expiry.
	intoFirstKey
)

var (
	stringKinds = []string{"string"}
	setKinds    = []string{"set"}
	sortedKinds = []string{"zset"}
	scoredKinds = []string{"zset", "set"}
)

var recipes = map[string]recipe{
	"sinter": {reads: setKinds}, "sunion": {reads: setKinds}, "sdiff": {reads: setKinds}, "sintercard": {reads: setKinds},
	"zinter": {reads: scoredKinds}, "zunion": {reads: scoredKinds}, "zdiff": {reads: scoredKinds}, "zintercard": {reads: scoredKinds},
	"pfcount": {reads: stringKinds}, "lcs": {reads: stringKinds},
	"pfmerge": {reads: stringKinds, stores: intoFirstKey},

	"sinterstore": {setKinds, inFirstKey, ofOneSet("SINTERSTORE")},
	"sunionstore": {setKinds, inFirstKey, ofOneSet("SUNIONSTORE")},
	"sdiffstore":  {setKinds, inFirstKey, ofOneSet("SDIFFSTORE")},
	"zinterstore": {scoredKinds, inFirstKey, ofOneSortedSet("ZINTERSTORE")},
	"zunionstore": {scoredKinds, inFirstKey, ofOneSortedSet("ZUNIONSTORE")},
	"zdiffstore":  {scoredKinds, inFirstKey, ofOneSortedSet("ZDIFFSTORE")},

	"zrangestore":       {sortedKinds, inFirstKey, wholeRange},
	"geosearchstore":    {sortedKinds, inFirstKey, wholeRange},
	"georadius":         {sortedKinds, inLastKey, wholeRange},
	"georadiusbymember": {sortedKinds, inLastKey, wholeRange},

	"bitop": {stringKinds, inFirstKey, func(target, result []byte) []any { return []any{"BITOP", "OR", target, result} }},
	"sort":  {[]string{"list", "set", "zset"}, inLastKey, unsorted},
}

func ofOneSet(name string) func(target, result []byte) []any {
	return func(target, result []byte) []any { return []any{name, target, result} }
}

func ofOneSortedSet(name string) func(target, result []byte) []any {
	return func(target, result []byte) []any { return []any{name, target, 1, result} }
}

func wholeRange(target, result []byte) []any { return []any{"ZRANGESTORE", target, result, 0, -1} }

func unsorted(target, result []byte) []any {
	return []any{"SORT", result, "BY", "nosort", "STORE", target}
}

// loan is one command that borrows.
type loan struct {
	*planner
	recipe
	// sourcePlaces and targetPlace are in Args. The latter is 0 if nothing is stored.
	sourcePlaces []int
	targetPlace  int
	// sources has each source once.
	sources []*parcel
}

func (p *planner) borrow() (Plan, error) {
	l := &loan{planner: p, recipe: recipes[p.Spec.Name], sourcePlaces: p.places}
	switch l.stores {
	case inFirstKey, intoFirstKey:
		l.targetPlace, l.sourcePlaces = p.places[0], p.places[1:]
	case inLastKey:
		l.targetPlace, l.sourcePlaces = p.places[len(p.places)-1], p.places[:1]
	}
	if err := l.surveySources(); err != nil {
		return Plan{}, err
	}
	host := l.heaviestNode()
	if l.stores == nowhere {
		return l.compute(host)
	}
	// On the target's node the result need not travel, which is worth copying a little more.
	const worthCopying = 64 << 10
	taker := p.Owner(p.Args[l.targetPlace])
	toTaker := sizeOf(l.lacking(taker))
	if l.stores == intoFirstKey || host == taker || toTaker <= min(p.MostBorrowed, sizeOf(l.lacking(host))+worthCopying) {
		return l.storeInPlace(taker)
	}
	plan, err := l.storeFrom(host, taker)
	if errors.As(err, new(largeResult)) && toTaker <= p.MostBorrowed {
		return l.storeInPlace(taker)
	}
	return plan, err
}

func (l *loan) surveySources() (err error) {
	var keys [][]byte
	seen := map[string]bool{}
	for _, place := range l.sourcePlaces {
		if key := l.Args[place]; !seen[string(key)] {
			seen[string(key)], keys = true, append(keys, key)
		}
	}
	l.sources, _, err = l.survey(l.batch(), keys...)
	return err
}

// lacking returns the sources whose values a host would need.
func (l *loan) lacking(host string) []*parcel {
	return slices.DeleteFunc(slices.Clone(l.sources), func(v *parcel) bool { return v.node == host || !slices.Contains(l.reads, v.kind) })
}

func (l *loan) heaviestNode() string {
	heaviest, sizes := l.sources[0].node, map[string]int{}
	for _, v := range l.sources {
		if slices.Contains(l.reads, v.kind) {
			if sizes[v.node] += v.size; sizes[v.node] > sizes[heaviest] {
				heaviest = v.node
			}
		}
	}
	return heaviest
}

// run adds the command to a batch, between the making of the copies and their deletion.
// A copy expires with its source, so the command sees all keys as they are when it runs.
func (l *loan) run(b *batch, host string, target []byte) Place {
	var copies [][]byte
	names := map[string][]byte{}
	for i, v := range l.sources {
		name := scratch(1 + i)
		switch names[string(v.key)] = name; {
		case v.node == host:
			names[string(v.key)] = v.key
			continue
		case v.kind == missing:
			continue
		case slices.Contains(l.reads, v.kind):
			v.fill(b, host, name)
			v.expire(b, host, name)
		default:
			// No command that borrows reads a hash, so any hash stands for a key of a wrong kind.
			b.add(host, "HSET", name, "", "")
		}
		copies = append(copies, name)
	}
	args := slices.Clone(l.Args)
	for _, place := range l.places {
		args[place] = target
	}
	for _, place := range l.sourcePlaces {
		args[place] = names[string(l.Args[place])]
	}
	at := b.add(host, args)
	b.discard(host, copies...)
	return at
}

// compute plans a command that stores nothing.
func (l *loan) compute(host string) (Plan, error) {
	if err := l.carry(l.lacking(host), host); err != nil {
		return Plan{}, err
	}
	b := l.clientBatch()
	at := l.run(b, host, nil)
	replies, err := l.Try(b.steps...)
	if err != nil {
		return Plan{}, err
	}
	return fixed(at.in(replies)), nil
}

// storeInPlace has the target's node be the host.
func (l *loan) storeInPlace(taker string) (Plan, error) {
	if err := l.carry(l.lacking(taker), taker); err != nil {
		return Plan{}, err
	}
	b := l.batch()
	at := l.run(b, taker, l.Args[l.targetPlace])
	return Plan{b.steps, Reply{From: []Place{at}}}, nil
}

// largeResult is the refusal of a result that is too large to copy back.
type largeResult struct{ error }

func (e largeResult) Unwrap() error { return e.error }

// storeFrom computes the result on the host, and copies it to the target's node.
func (l *loan) storeFrom(host, taker string) (Plan, error) {
	lent := l.lacking(host)
	if err := l.carry(lent, host); err != nil {
		return Plan{}, err
	}
	// Nothing tells the result's size beforehand, so the command runs once to measure it.
	result := &parcel{node: host, kind: l.reads[0]}
	reply, size, err := l.try(host, func(b *batch) Place {
		if l.unmeasured {
			return b.add(host, spellings[result.kind].length, scratch(0))
		}
		return askSize(b, host, scratch(0))
	})
	if err != nil {
		return Plan{}, err
	} else if result.size, _ = resp.Number(size); l.unmeasured {
		result.guessSize(size)
	}
	if err := l.admit(sizeOf(lent) + result.size); err != nil {
		return Plan{}, largeResult{err}
	} else if !isZero(reply) {
		if err := l.carryBy(func([]*parcel) error { return l.fetchResult(result) }, []*parcel{result}, taker); err != nil {
			return Plan{}, err
		}
	}
	return l.deliver(result, l.Args[l.targetPlace], l.again), nil
}

// try runs the command into a scratch key, and returns its reply and that to a look at the key.
func (l *loan) try(host string, look func(*batch) Place) (reply, seen []byte, err error) {
	b := l.batch()
	at, looked := l.run(b, host, scratch(0)), look(b)
	b.discard(host, scratch(0))
	replies, err := l.Try(b.steps...)
	if err != nil {
		return nil, nil, err
	}
	return at.in(replies), looked.in(replies), firstError(at.in(replies))
}

func (l *loan) fetchResult(result *parcel) error {
	_, value, err := l.try(result.node, func(b *batch) Place { return result.ask(b, scratch(0)) })
	if result.form == dumped && errors.As(err, new(txn.Denial)) {
		return nil // The parcel has no words, so it is read again by its elements.
	} else if err != nil {
		return err
	} else if err := result.take(value); err != nil {
		return err
	}
	return l.admit(bytesOf([]*parcel{result}))
}

// deliver stores a result. The command that does so replies with its length, and deletes
// the target if it is empty, as the client's own would.
func (p *planner) deliver(result *parcel, target []byte, store func(target, result []byte) []any) Plan {
	b, taker := p.batch(), p.Owner(target)
	result.fill(b, taker, scratch(0))
	at := b.add(taker, store(target, scratch(0))...)
	b.discard(taker, scratch(0))
	return Plan{b.steps, Reply{From: []Place{at}}}
}
