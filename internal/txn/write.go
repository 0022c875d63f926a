package txn

import (
	"errors"
	"slices"
)

// Read runs steps that write nothing.
func (t *Txn) Read(steps ...Step) ([]Replies, error) { return t.look(Read, steps) }

// Try runs the commands of each step together. They may use reserved keys as scratch
// space, and must leave none behind.
func (t *Txn) Try(steps ...Step) ([]Replies, error) { return t.look(Try, steps) }

func (t *Txn) look(kind OpKind, steps []Step) ([]Replies, error) {
	ops := make([]Op, len(steps))
	for i, step := range steps {
		ops[i] = Op{Kind: kind, Node: step.Node, Commands: step.Commands}
	}
	outcomes, err := t.doInformed(ops...)
	if err != nil {
		return nil, err
	}
	replies := make([]Replies, len(steps))
	for i := range replies {
		replies[i] = outcomes[i].Replies
	}
	return replies, nil
}

// doInformed is do, and also brings the intents on the operations' nodes up to date. So
// each node knows which of its keys an open request has used, whichever others are down.
func (t *Txn) doInformed(ops ...Op) ([]Outcome, error) {
	for i := range ops {
		if node := ops[i].Node; t.Opened() && !t.informed[node] {
			ops = append(ops, t.inform(node))
		}
	}
	if !t.Opened() {
		ops = t.confirm(ops)
	}
	if len(ops) == 0 {
		return nil, t.failure
	}
	return t.do(ops...)
}

// confirm adds to some operations a look at each unconfirmed fence that they would not see.
func (t *Txn) confirm(ops []Op) []Op {
	for _, node := range t.unconfirmed {
		if !slices.ContainsFunc(ops, func(op Op) bool { return op.Node == node && op.Kind != Check }) {
			ops = append(ops, Op{Kind: Read, Node: node})
		}
	}
	t.unconfirmed = nil
	for _, op := range ops {
		if !slices.Contains(t.visited, op.Node) {
			t.visited = append(t.visited, op.Node)
		}
	}
	return ops
}

func (t *Txn) inform(node string) Op {
	t.informed[node] = true
	t.litter(node)
	return Op{Kind: Change, Node: node, Set: []Field{{t.field(intentPart), encode(intent{t.scope, t.members, FenceNumber(t.fence)})}}}
}

func (t *Txn) field(part string) string { return t.lock.ID() + part }

// Open lets the request write more than once. It must come before the first write, and
// members must have every node that the request may use, or all that serve keys. request
// is what Record.Request will be. Open fails unless each of the checks would be taken,
// and reports whether some member is out of memory. After the commit, that stops nothing.
func (t *Txn) Open(request []byte, members []string, checks ...Step) (full bool, err error) {
	t.members, t.informed = members, make(map[string]bool, len(members))
	var ops []Op
	for _, node := range members {
		ops = append(ops, t.inform(node), Op{Kind: Check, Node: node})
	}
	ops[0].Set = append(ops[0].Set, Field{t.field(requestPart), request})
	for _, step := range checks {
		ops = append(ops, Op{Kind: Check, Node: step.Node, Commands: step.Commands})
	}
	outcomes, err := t.do(ops...)
	return slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Full }), t.Fail(err)
}

// Write is steps that take effect together, each on a node of its own.
type Write struct {
	Steps []Step
	// Last says that the request writes nothing later. Without Open it must be set.
	Last bool
	// Note is what Record.Note will be, should the request be resumed from here.
	Note []byte
	// Keep stores the replies for Record.Kept. They are then as a script would see them.
	Keep bool
}

// Write commits the steps, unless they all only read, and returns their replies.
func (t *Txn) Write(w Write) ([]Replies, error) {
	if !w.Last && !t.Opened() {
		return nil, t.fail(errors.New("a request that writes twice must be opened first"))
	}
	t.round++
	home, writers := t.chooseHome(w)
	replies := make([]Replies, len(w.Steps))
	if err := t.prepare(w, home, replies); err != nil || home < 0 {
		return replies, err
	}

	commit := t.change(w.Steps[home], w.Keep)
	commit.commits = true
	// A lone step of a request that is not open is whole by itself.
	recorded := t.Opened() || len(writers) > 1
	if recorded {
		commit.Set = []Field{{t.field(markPart), t.mark(!w.Last, writers, w.Note)}}
	}
	outcomes, err := t.do(commit)
	if err != nil {
		return nil, err
	}
	replies[home], t.committed, t.closed = outcomes[0].Replies, true, w.Last
	if recorded {
		t.marked, t.commit = commit.Node, Commit{commit.Node, commit.Set[0].Value}
		t.litter(commit.Node)
	}

	var ops []Op
	var steps []int
	for i, step := range w.Steps {
		if i != home && w.writes(step) {
			op := t.change(step, w.Keep)
			op.Needs, op.Fields = t.field(pendingPart), []string{t.field(pendingPart)}
			ops, steps = append(ops, op), append(steps, i)
		}
	}
	if len(ops) == 0 {
		return replies, nil
	} else if outcomes, err = t.do(ops...); err != nil {
		return nil, err
	}
	for i, step := range steps {
		replies[step] = outcomes[i].Replies
	}
	if !t.Opened() {
		t.littered = []string{t.marked}
	}
	return replies, nil
}

// writes is true of every step whose replies are kept, so that each has its place in Record.Kept.
func (w Write) writes(step Step) bool { return w.Keep || !step.ReadOnly }

// chooseHome returns the step that commits, or -1, and the nodes of all that write. It
// takes the largest, since the others are sent three times.
func (t *Txn) chooseHome(w Write) (home int, writers []string) {
	home, largest := -1, -1
	for i, step := range w.Steps {
		if !w.writes(step) {
			continue
		}
		if writers = append(writers, step.Node); step.Size() > largest {
			home, largest = i, step.Size()
		}
	}
	return home, writers
}

// prepare does all that comes before the commit. It runs the steps that only read, and
// leaves the others pending, but for the one at home. A check follows the pending step
// on its link, so that it counts the memory which that takes.
func (t *Txn) prepare(w Write, home int, replies []Replies) error {
	const perCommand = 48 // bytes, beside its frame
	ops := make([]Op, 0, max(2*len(w.Steps)-2, 0))
	reads := map[int]int{}
	for i, step := range w.Steps {
		switch {
		case !w.writes(step):
			reads[i] = len(ops)
			ops = append(ops, Op{Kind: Try, Node: step.Node, Commands: step.Commands})
			continue
		case i != home:
			p := pending{t.round, w.Steps[home].Node, t.scope, step.Commands, w.Keep, FenceNumber(t.fence)}
			ops = append(ops, Op{Kind: Change, Node: step.Node, Set: []Field{{t.field(pendingPart), encodeSized(p, step.Size()+perCommand*len(step.Commands))}}})
			t.litter(step.Node)
		case !w.Keep && !t.committed && !t.isUnread(step.Node), len(step.Commands) == 0:
			continue // its own refusal will do
		}
		ops = append(ops, Op{Kind: Check, Node: step.Node, Commands: step.Commands})
	}
	outcomes, err := t.doInformed(ops...)
	if err != nil {
		return err
	}
	for step, op := range reads {
		replies[step] = outcomes[op].Replies
	}
	return nil
}

func (t *Txn) change(step Step, keep bool) Op {
	op := Op{Kind: Change, Node: step.Node, Commands: step.Commands}
	if keep {
		op.KeepIn = t.field(keptPart)
	}
	return op
}

func (t *Txn) mark(open bool, writers []string, note []byte) []byte {
	m := mark{Round: t.round, Writers: writers, Under: FenceNumber(t.fence)}
	if open {
		m.Open, m.Scope, m.Note = true, t.scope, note
	}
	return encode(m)
}

// Run runs a program on a node, and returns its reply. The program may write only if
// the Txn is Opened. note and last are as in Write.
func (t *Txn) Run(node string, program Program, note []byte, last bool) ([]byte, error) {
	t.round++
	op := Op{Kind: Run, Node: node, Program: program, commits: t.Opened()}
	if t.Opened() {
		op.Set, op.KeepIn = []Field{{t.field(markPart), t.mark(true, []string{node}, note)}}, t.field(keptPart)
		if last {
			op.Closing = t.mark(false, []string{node}, nil)
		}
	}
	// An operation beside the one that commits could fail it after the fact.
	if t.Opened() && !t.informed[node] && !t.committed {
		if _, err := t.do(t.inform(node)); err != nil {
			return nil, err
		}
	}
	outcomes, err := t.doInformed(op)
	if err != nil {
		return nil, err
	}
	reply := outcomes[0].Replies[0]
	if effect := program.Effect(reply); effect != WroteNothing {
		t.committed, t.closed, t.marked = true, effect == WroteLast, node
	}
	return reply, nil
}
