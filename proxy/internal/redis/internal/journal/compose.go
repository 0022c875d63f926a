package journal

import (
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// form says how an operation has been sent.
type form uint8

const (
	asReads form = iota
	asMulti
	asCheck
	asScript
	asProgram
	asFieldNames
	asFields
)

// exchange is an operation on its way.
type exchange struct {
	store    *Store
	op       *txn.Op
	outcome  *txn.Outcome
	node     int
	home     int // the journal's database
	form     form
	requests []wire.Request
	// whole says that the server has not taken a script by its SHA.
	whole bool
	// own has the places of the operation's commands in EXEC's reply.
	own []int
	// fields are those that asFields asks for.
	fields []string
}

var (
	multiRequest   = resp.Request("MULTI")
	execRequest    = resp.Request("EXEC")
	discardRequest = resp.Request("DISCARD")
	watchRequest   = resp.Request("WATCH", tripKey)
	fenceRequest   = resp.Request("HGET", router.JournalKey, txn.FenceField)
	// anyWrite is only ever queued.
	anyWrite = resp.Request("SET", tripKey, "", "PX", "1")
	// journalCommands has one of each that the journal needs, and is only ever queued too.
	journalCommands = [][]byte{
		resp.Request("HSET", tripKey, "", ""), resp.Request("HDEL", tripKey, ""), resp.Request("HEXISTS", tripKey, ""),
		resp.Request("HGETALL", tripKey), resp.Request("HKEYS", tripKey), resp.Request("DEL", tripKey), resp.Request("EVAL", "", "0"),
	}
)

// compose words the operation in the form that it is first sent in.
func (e *exchange) compose() {
	switch op := e.op; op.Kind {
	case txn.Read:
		e.composeReads()
	case txn.Try:
		e.composeMulti()
	case txn.Check:
		e.composeCheck()
	case txn.Change:
		if op.KeepIn != "" || len(op.Commands) == 0 {
			e.composeScript()
		} else {
			e.composeMulti()
		}
	case txn.Run:
		c := op.Program.Command(op)
		e.form, e.requests = asProgram, []wire.Request{{
			Node: e.node, Mode: modeOf(c), Frame: c.Frame, Shape: wire.Fenced, Harmless: op.Set == nil, Patient: op.Set != nil,
		}}
	case txn.Inspect:
		if op.Fields != nil {
			e.composeFields(op.Fields)
		} else {
			e.send(asFieldNames, resp.Request("HKEYS", router.JournalKey), 1)
		}
	}
}

func modeOf(c txn.Command) wire.ConnMode {
	return wire.ConnMode{Dialect: c.Dialect, Database: uint16(c.Database)}
}

// send makes the exchange one frame with so many replies, on a link to the journal's database.
func (e *exchange) send(as form, frame []byte, replies int) {
	r := wire.Request{Node: e.node, Frame: frame, ExtraReplies: replies - 1, Harmless: e.op.Kind != txn.Change}
	r.Mode.Database = uint16(e.home)
	if as == asMulti && len(e.op.Commands) > 0 {
		r.Mode.Dialect = e.op.Commands[0].Dialect
	}
	e.form, e.requests = as, append(e.requests[:0], r)
}

// composeReads follows the commands of each database with a look at the fence.
func (e *exchange) composeReads() {
	commands := e.op.Commands
	if len(commands) == 0 {
		e.send(asReads, fenceRequest, 1)
	}
	for len(commands) > 0 {
		r := wire.Request{Node: e.node, Mode: modeOf(commands[0]), Harmless: true}
		for ; len(commands) > 0 && modeOf(commands[0]) == r.Mode; commands = commands[1:] {
			r.Frame, r.ExtraReplies = append(r.Frame, commands[0].Frame...), r.ExtraReplies+1
		}
		if int(r.Mode.Database) == e.home {
			r.Frame = append(r.Frame, fenceRequest...)
		} else {
			r.Frame = appendEval(r.Frame, fenceScript, strconv.Itoa(e.home), 0)
		}
		e.form, e.requests = asReads, append(e.requests, r)
	}
}

func (e *exchange) size() int {
	const overhead = 640
	size := overhead
	for _, c := range e.op.Commands {
		size += len(c.Frame)
	}
	for _, f := range e.op.Set {
		size += len(f.Value)
	}
	return size
}

// composeMulti selects other databases only within the transaction, so that the link
// stays in its own whatever is refused.
func (e *exchange) composeMulti() {
	op, frame, before, queued := e.op, make([]byte, 0, e.size()), 0, 0
	if op.Kind == txn.Change {
		frame, before = appendStrings(appendEval(append(frame, watchRequest...), guardScript, op.Fence, 1), op.Needs), 2
	}
	frame = append(frame, multiRequest...)
	if len(op.Set) > 0 {
		frame = appendStrings(redcon.AppendArray(frame, 2+2*len(op.Set)), "HSET", router.JournalKey)
		frame, queued = appendFields(frame, op.Set), queued+1
	}
	if len(op.Fields) > 0 {
		frame = appendStrings(redcon.AppendArray(frame, 2+len(op.Fields)), "HDEL", router.JournalKey)
		frame, queued = appendStrings(frame, op.Fields...), queued+1
	}
	database := e.home
	enter := func(next int) {
		if next != database {
			frame, database, queued = append(frame, resp.Request("SELECT", strconv.Itoa(next))...), next, queued+1
		}
	}
	e.own = e.own[:0]
	for _, c := range op.Commands {
		enter(c.Database)
		frame, e.own, queued = append(frame, c.Frame...), append(e.own, queued), queued+1
	}
	if enter(e.home); op.Kind == txn.Try {
		frame, queued = append(frame, fenceRequest...), queued+1
	}
	e.send(asMulti, append(frame, execRequest...), before+queued+2)
	if slices.ContainsFunc(op.Commands, runsScript) {
		e.requests[0].Shape = wire.Fenced
	}
}

func runsScript(c txn.Command) bool {
	_, words := resp.Open(c.Frame)
	name, _ := resp.Cut(words)
	spec := command.Lookup(resp.Text(name))
	return spec != nil && (spec.Route == command.Script || spec.Name == "fcall" || spec.Name == "fcall_ro")
}

// composeCheck queues the commands and discards them. An empty transaction follows, which
// ends the first even if the server denies DISCARD, so the link never stays inside one.
func (e *exchange) composeCheck() {
	const usual, large = 256, 1 << 20
	frame, queued := append(make([]byte, 0, usual), multiRequest...), len(e.op.Commands)
	clipped := e.size() > large
	for _, c := range e.op.Commands {
		if clipped {
			frame = appendClipped(frame, c)
		} else {
			frame = append(frame, c.Frame...)
		}
	}
	if queued == 0 {
		frame, queued = append(frame, anyWrite...), 1
	}
	var beforeLast []byte
	if e.op.Thorough {
		frame, queued = append(frame, slices.Concat(journalCommands...)...), queued+len(journalCommands)+1
		beforeLast = watchRequest
	}
	frame = append(append(append(append(frame, discardRequest...), beforeLast...), multiRequest...), execRequest...)
	e.send(asCheck, frame, queued+4)
}

// appendClipped appends a command with its long values cut short. A server decides on
// queueing it by its name and its keys alone.
func appendClipped(dst []byte, c txn.Command) []byte {
	const longest = 128
	if len(c.Frame) <= 2*longest {
		return append(dst, c.Frame...)
	}
	spec, args := specOf(c, nil)
	if spec == nil || spec.Route == command.Script { // whose flags count too
		return append(dst, c.Frame...)
	}
	keys := map[*byte]bool{}
	for _, key := range spec.AppendKeys(nil, args) {
		if len(key) > longest {
			keys[&key[0]] = true
		}
	}
	for i, arg := range args {
		if len(arg) > longest && !keys[&arg[0]] {
			args[i] = arg[:longest]
		}
	}
	return resp.AppendRequest(dst, args...)
}

func (e *exchange) composeScript() {
	frame, edit, step := make([]byte, 0, e.size()), editSHA, stepSHA
	if e.whole {
		edit, step = editScript, stepScript
	}
	if len(e.op.Commands) == 0 {
		e.send(asScript, appendEdit(frame, edit, e.op, 0), 1)
	} else {
		e.send(asScript, appendStep(frame, step, e.op, e.home), 1)
	}
}

// composeFields asks for each field by itself, since together they may be more than a
// reply may hold.
func (e *exchange) composeFields(fields []string) {
	e.form, e.fields, e.requests = asFields, fields, nil
	for _, name := range fields {
		e.requests = append(e.requests, wire.Request{
			Node: e.node, Mode: wire.ConnMode{Database: uint16(e.home)}, Frame: resp.Request("HGET", router.JournalKey, name), Harmless: true,
		})
	}
}
