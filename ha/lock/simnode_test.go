package lock_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"ringproxy/internal/txn"
)

// node is a server. It keeps all that it has acknowledged, whatever the fault.
type node struct {
	values  [keyCount]uint64
	journal map[string][]byte
}

// write names one request's change of one key at one stage.
type write struct{ request, stage, key int }

// command reads a key, or mixes an operand into it, and replies with a digest of the result.
type command struct {
	write
	writes  bool
	operand uint64
}

func (c command) apply(values *[keyCount]uint64) (digest uint64) {
	if c.writes {
		values[c.key] = mix(values[c.key], c.operand)
	}
	return mix(values[c.key], uint64(c.key))
}

func (c command) frame() txn.Command {
	frame := []byte{byte(c.request), byte(c.stage), byte(c.key), 0}
	if c.writes {
		frame[3] = 1
	}
	return txn.Command{Frame: binary.BigEndian.AppendUint64(frame, c.operand)}
}

// execute needs mu.
func (w *world) execute(name string, commands []txn.Command) (replies txn.Replies) {
	for _, raw := range commands {
		f := raw.Frame
		c := command{write{int(f[0]), int(f[1]), int(f[2])}, f[3] == 1, binary.BigEndian.Uint64(f[4:])}
		w.tell("    %s runs %+v, writing: %v", name, c.write, c.writes)
		if c.writes {
			if w.landed[c.write] {
				w.violate("a step ran twice: %+v", c.write)
			}
			w.landed[c.write] = true
		}
		replies = append(replies, binary.BigEndian.AppendUint64(nil, c.apply(&w.nodes[name].values)))
	}
	return replies
}

// program is a txn.Program. Its reply is its txn.Effect, and then the commands' replies.
type program struct {
	commands []txn.Command
	writes   bool
}

func (program) Command(*txn.Op) txn.Command    { return txn.Command{} }
func (program) Effect(reply []byte) txn.Effect { return txn.Effect(reply[0]) }

// land does an operation as package journal has a server do it. It needs mu.
func (w *world) land(from string, op txn.Op) (outcome txn.Outcome) {
	journal := w.nodes[op.Node].journal
	switch op.Kind {
	case txn.Check:
		return outcome
	case txn.Inspect:
		for _, name := range slices.Sorted(maps.Keys(journal)) {
			if op.Fields == nil || slices.Contains(op.Fields, name) {
				outcome.Fields = append(outcome.Fields, txn.Field{Name: name, Value: journal[name]})
			}
		}
		return outcome
	}
	_, needed := journal[op.Needs]
	fenced := string(journal[txn.FenceField]) != op.Fence && !w.noFence || op.Needs != "" && !needed
	w.tell("  %s on %s: kind %d under %q sets %v deletes %d, fenced: %v", from, op.Node, op.Kind, op.Fence, fieldNames(op.Set), len(op.Fields), fenced)
	if fenced {
		return txn.Outcome{Status: txn.Fenced}
	}
	set, effect := slices.Clone(op.Set), txn.Wrote
	if op.Kind == txn.Run {
		p := op.Program.(program)
		switch op.Commands = p.commands; {
		case !p.writes:
			set, op.KeepIn, effect = nil, "", txn.WroteNothing
		case op.Closing != nil:
			set[0].Value, effect = op.Closing, txn.WroteLast
		}
	}
	for _, f := range set {
		journal[f.Name] = f.Value
	}
	for _, name := range op.Fields {
		delete(journal, name)
	}
	outcome.Replies = w.execute(op.Node, op.Commands)
	all := bytes.Join(outcome.Replies, nil)
	if op.KeepIn != "" {
		journal[op.KeepIn] = all
	}
	if op.Kind == txn.Run {
		outcome.Replies = txn.Replies{append([]byte{byte(effect)}, all...)}
	}
	return outcome
}

func fieldNames(fields []txn.Field) (names []string) {
	for _, f := range fields {
		if names = append(names, f.Name); f.Name == txn.FenceField {
			names = append(names, string(f.Value))
		}
	}
	return names
}

// store is a txn.Store.
type store struct {
	process *process
	view    *view
	closed  bool
}

func (s *store) Nodes() []string { return s.view.serving() }

func (s *store) Superseded() <-chan struct{} {
	if s.closed {
		return nil
	}
	return s.view.superseded
}

func (s *store) Close() (err error) {
	if !s.closed {
		s.closed = true
		s.process.w.with(func() { err = s.process.release(s.view) })
	}
	return err
}

func (s *store) Refresh() error {
	if err := s.Close(); err != nil {
		return err
	}
	s.process.w.mu.Lock()
	defer s.process.w.mu.Unlock()
	before, next := s.view, s.process.admit(context.Background(), nil)
	if next == nil {
		return errNotAdmitted
	}
	if s.view, s.closed = next, false; next.owners != before.owners {
		return errOutdated
	}
	return nil
}

// parcel is the operations of one call for one node, which it does in order.
type parcel struct {
	node  string
	ops   []int
	delay time.Duration
}

func (s *store) Do(ops ...txn.Op) []txn.Outcome {
	p, w, outcomes := s.process, s.process.w, make([]txn.Outcome, len(ops))
	w.mu.Lock()
	defer w.mu.Unlock()
	var parcels []parcel
	for i, op := range ops {
		at := slices.IndexFunc(parcels, func(p parcel) bool { return p.node == op.Node })
		switch {
		case s.closed, !slices.Contains(s.view.owners[:], op.Node):
			outcomes[i] = txn.Outcome{Status: txn.Refused, Err: errOutdated}
		case op.Node == s.view.heldNode:
			outcomes[i] = txn.Outcome{Status: txn.Postponed}
		case at < 0:
			parcels = append(parcels, parcel{op.Node, []int{i}, w.latency(p.id, op.Node)})
		default:
			parcels[at].ops = append(parcels[at].ops, i)
		}
	}
	slices.SortFunc(parcels, func(a, b parcel) int { return cmp.Compare(a.delay, b.delay) })
	var slept, slowest time.Duration
	for _, parcel := range parcels {
		w.sleep(parcel.delay - slept)
		slept, slowest = parcel.delay, max(slowest, s.deliver(parcel, ops, outcomes))
	}
	if parcels != nil {
		w.sleep(slowest)
		w.step()
	}
	p.thawed()
	return outcomes
}

// deliver returns how long the replies take, or the wait for them. It needs mu.
func (s *store) deliver(parcel parcel, ops []txn.Op, outcomes []txn.Outcome) time.Duration {
	p, w := s.process, s.process.w
	die, left := w.die(p.id, parcel.node), parcel.ops
	for wasAlive := !p.dead; len(left) > 0; left = left[1:] {
		if w.intercept != nil {
			if status := w.intercept(p, ops[left[0]]); status != txn.Done {
				outcomes[left[0]] = txn.Outcome{Status: status, Err: errUnreachable}
				continue
			}
		}
		if w.step(); !p.thawed() || !w.carries(p, parcel.node) {
			// Of what a dead process had not sent, nothing can land.
			return s.lose(parcel.node, ops, left, outcomes, wasAlive && die.IntN(4) > 0)
		}
		outcomes[left[0]] = w.land(p.id, ops[left[0]])
	}
	return w.latency(p.id, parcel.node)
}

// lose fails operations. If they were sent, they land now, much later or never. It needs mu.
func (s *store) lose(node string, ops []txn.Op, lost []int, outcomes []txn.Outcome, sent bool) (wait time.Duration) {
	p, w := s.process, s.process.w
	var astray []txn.Op
	for _, i := range lost {
		outcomes[i] = txn.Outcome{Status: txn.Refused, Err: errUnreachable}
		if op := ops[i]; sent && (op.Kind == txn.Change || op.Kind == txn.Run && op.Set != nil) {
			outcomes[i].Status, astray = txn.Unknown, append(astray, op)
		}
	}
	w.tell("  %s loses %d on %s, of which %d may land", p.id, len(lost), node, len(astray))
	die := w.die(p.id, node)
	if fate := die.IntN(4); astray != nil && fate > 0 {
		delay := upTo(die, []time.Duration{1, time.Millisecond, 400 * time.Millisecond, 3 * time.Second}[fate])
		w.astray++
		w.after(delay, func() {
			for _, op := range astray {
				w.land(p.id+" (late)", op)
			}
			w.astray--
		})
	}
	return upTo(die, []time.Duration{time.Millisecond, 20 * time.Millisecond, 600 * time.Millisecond}[die.IntN(3)])
}
