package txn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Record is where an open request has got to.
type Record struct {
	// Request is as Open was given it, and Note as the last Write or Run that wrote was.
	Request, Note []byte
	// Kept has what each step of that Write, or that Run, stored in Op.KeepIn. It means
	// nothing after a Write without Keep.
	Kept [][]byte
}

// Resumer goes on with an open request from its record, up to but without Txn.End.
type Resumer func(t *Txn, r Record)

// Advance does what a verdict other than Wait asks for, under the fence that the
// journals were read behind. After Apply or Resume, they must be read and judged again.
// The lock is only extended. After a failure that wraps ErrInDoubt, a step may yet land,
// and the fence must be replaced first: the next round's pending step has the same name.
func (c *Case) Advance(store Store, lock Lock, fence string, limit time.Duration, resume Resumer) error {
	switch c.Verdict {
	case Apply:
		var ops []Op
		for _, node := range c.due() {
			p, field := c.entries[node].pending, c.ID+pendingPart
			op := Op{Kind: Change, Node: node, Fence: fence, Committed: true, Commands: p.Commands, Needs: field, Fields: []string{field}}
			if p.Keep {
				op.KeepIn = c.ID + keptPart
			}
			ops = append(ops, op)
		}
		return worstFailure(store.Do(ops...))
	case Resume:
		t := &Txn{
			ctx: context.Background(), store: store, lock: lock, limit: limit, scope: c.Scope, fence: fence,
			committed: true, round: c.latest.Round, marked: c.marked, members: c.members, informed: map[string]bool{},
		}
		resume(t, c.record())
		_, err := t.End()
		return err
	}
	return Clear(store, c.Litter(fence))
}

// Litter returns the entries that have been read, for an attempt that has ended.
func (c *Case) Litter(fence string) Litter {
	return Litter{ID: c.ID, Fence: fence, Nodes: slices.Sorted(maps.Keys(c.entries)), Last: c.marked}
}

func (c *Case) record() Record {
	r := Record{Request: c.entries[c.members[0]].request, Note: c.latest.Note}
	for _, node := range c.latest.Writers {
		r.Kept = append(r.Kept, c.entries[node].kept)
	}
	return r
}

// ErrFenced means that a node has another fence than the one given.
var ErrFenced = errors.New("a node's journal has another fence")

// Failure returns why the operation was not done, or nil.
func (o Outcome) Failure() error {
	switch o.Status {
	case Fenced:
		return ErrFenced
	case Postponed:
		return errors.New("the node is held for a change of topology")
	}
	return o.Err
}

func worstFailure(outcomes []Outcome) error {
	if len(outcomes) == 0 {
		return nil
	}
	worst := slices.MaxFunc(outcomes, func(a, b Outcome) int { return int(a.Status) - int(b.Status) })
	if worst.Status == Unknown {
		return fmt.Errorf("%w; %w", worst.Err, ErrInDoubt)
	}
	return worst.Failure()
}

// Litter is the entries of an attempt that has ended.
type Litter struct {
	ID, Fence string
	Nodes     []string
	// Last is the node whose mark says that it has ended, or "".
	Last string
}

// Clear removes litter under the fence of the last of it. A mark goes only after the
// attempt's other entries, which would otherwise look unfinished. Whatever remains after
// a failure is found later by the leader.
func Clear(store Store, litter ...Litter) error {
	fence, failed := litter[len(litter)-1].Fence, map[string]error{}
	remove := func(chosen func(l Litter, node string) bool) {
		var ops []Op
		for _, l := range litter {
			for _, node := range l.Nodes {
				if !chosen(l, node) {
					continue
				}
				i := slices.IndexFunc(ops, func(op Op) bool { return op.Node == node })
				if i < 0 {
					i, ops = len(ops), append(ops, Op{Kind: Change, Node: node, Fence: fence, Committed: true})
				}
				for _, part := range parts {
					ops[i].Fields = append(ops[i].Fields, l.ID+part)
				}
			}
		}
		for i, outcome := range store.Do(ops...) {
			if err := outcome.Failure(); err != nil {
				failed[ops[i].Node] = err
			}
		}
	}
	remove(func(l Litter, node string) bool { return node != l.Last })
	remove(func(l Litter, node string) bool {
		return node == l.Last && !slices.ContainsFunc(l.Nodes, func(other string) bool { return failed[other] != nil })
	})
	return errors.Join(slices.Collect(maps.Values(failed))...)
}
