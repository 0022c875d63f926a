package across

import (
	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// This file moves one element between two keys, at a cost that their sizes do not affect.

// end is an end of a list or a sorted set.
type end struct {
	// name is the word for it in LMOVE, LMPOP or ZMPOP.
	name      string
	pop, push string
	sorted    bool
	last      bool
}

var (
	left    = end{name: "left", pop: "LPOP", push: "LPUSH"}
	right   = end{name: "right", pop: "RPOP", push: "RPUSH", last: true}
	lowest  = end{name: "min", pop: "ZPOPMIN", sorted: true}
	highest = end{name: "max", pop: "ZPOPMAX", sorted: true, last: true}
)

// endNamed returns the one of two ends that a word names, if any.
func endNamed(word []byte, first, last end) (end, bool) {
	if resp.Is(word, first.name) {
		return first, true
	}
	return last, resp.Is(word, last.name)
}

// moveElement plans LMOVE, RPOPLPUSH and their blocking forms.
func (p *planner) moveElement() (Plan, error) {
	from, to := right, left
	if p.Spec.Name == "lmove" || p.Spec.Name == "blmove" {
		var knownFrom, knownTo bool
		from, knownFrom = endNamed(p.Args[3], left, right)
		if to, knownTo = endNamed(p.Args[4], left, right); !knownFrom || !knownTo {
			return Plan{}, p.malformed()
		}
	}
	if p.Spec.Route == command.Blocking {
		if err := p.checkTimeout(p.Args[len(p.Args)-1]); err != nil {
			return Plan{}, err
		}
	}
	m, index := p.startMove(), 0
	if from.last {
		index = -1
	}
	peek, length := m.reads.add(m.giver, "LINDEX", m.source, index), m.reads.add(m.taker, "LLEN", m.target)
	replies, err := p.Read(m.reads.steps...)
	if err != nil {
		return Plan{}, err
	}
	element := peek.in(replies)
	if resp.IsNull(element) {
		return fixed(p.Dialect.AppendNull(nil)), nil
	} else if err := firstError(element, length.in(replies)); err != nil {
		return Plan{}, err
	}
	b := p.batch()
	if m.giver == m.taker {
		b.add(m.giver, "LMOVE", m.source, m.target, from.name, to.name)
		return Plan{b.steps, Reply{Fixed: element}}, nil
	}
	b.add(m.taker, to.push, m.target, resp.Text(element))
	b.add(m.giver, from.pop, m.source)
	return p.finishMove(m, replies, b, element)
}

// moveMember plans SMOVE.
func (p *planner) moveMember() (Plan, error) {
	m, member := p.startMove(), p.Args[3]
	size, has := m.reads.add(m.giver, "SCARD", m.source), m.reads.add(m.giver, "SISMEMBER", m.source, member)
	targetSize := m.reads.add(m.taker, "SCARD", m.target)
	replies, err := p.Read(m.reads.steps...)
	if err != nil {
		return Plan{}, err
	}
	if isZero(size.in(replies)) {
		return fixed(integer(0)), nil
	} else if err := firstError(size.in(replies), has.in(replies), targetSize.in(replies)); err != nil || isZero(has.in(replies)) {
		return fixed(integer(0)), err
	}
	b := p.batch()
	b.add(m.taker, "SADD", m.target, member)
	b.add(m.giver, "SREM", m.source, member)
	return p.finishMove(m, replies, b, integer(1))
}

func isZero(reply []byte) bool { return string(reply) == ":0\r\n" }

// move is the two keys of a move, their nodes, and what is read of them.
type move struct {
	source, target       []byte
	giver, taker         string
	reads                *batch
	sourceTTL, targetTTL Place
}

func (p *planner) startMove() move {
	m := move{source: p.key(0), target: p.key(1), giver: p.Owner(p.key(0)), taker: p.Owner(p.key(1)), reads: p.batch()}
	m.sourceTTL, m.targetTTL = m.reads.add(m.giver, "PTTL", m.source), m.reads.add(m.taker, "PTTL", m.target)
	return m
}

// finishMove allows for keys that expire before the steps run. If only one does, or the
// target goes first, there was still a moment at which the move gives this result. If the
// source goes first there was none, so the target must not come back without its expiry.
func (p *planner) finishMove(m move, replies []txn.Replies, b *batch, reply []byte) (Plan, error) {
	sourceTTL, sourceExpires := ttlOf(m.sourceTTL.in(replies))
	if targetTTL, targetExpires := ttlOf(m.targetTTL.in(replies)); sourceExpires && targetExpires && sourceTTL <= targetTTL {
		reads := p.batch()
		asked := askDeadline(reads, m.taker, m.target)
		replies, err := p.Read(reads.steps...)
		if err != nil {
			return Plan{}, err
		}
		switch deadline, exact, err := asked.in(replies); {
		case err != nil:
			return Plan{}, err
		case exact: // The release then has NX, which leaves a target that is still there untouched.
			b.add(m.taker, "PEXPIREAT", m.target, deadline, "NX")
		default:
			b.add(m.taker, "PEXPIREAT", m.target, deadline)
		}
	}
	return Plan{b.steps, Reply{Fixed: reply}}, nil
}
