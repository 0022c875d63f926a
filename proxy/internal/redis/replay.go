package redis

// A script that may use several nodes is replayed under locks. Each hop runs it from its
// start on one node, with a log of the results so far, until it makes a call that the node
// cannot take. The proxy then locks that call's keys, and either sends the next hop to their
// node or makes the call itself. The log is also what the leader resumes the script from.

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/across"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/proxy/internal/wire"
)

// A replayed script that passes a limit ends with an error, as after a fault of its own.
const (
	mostScriptCalls = 100_000
	longestScript   = 30 * time.Second
)

// resumption is where a script has got to, as recovery finds it.
type resumption struct {
	// note is what crossing.run or crossing.apply was last given, and kept what that stored.
	note []byte
	kept [][]byte
}

// progress is the note of a script. Later releases read it, so never rename a field.
type progress struct {
	Seed  int32
	Log   script.Log
	Wrote bool
	// Expiring is as in script.Report, without the keys that will not expire soon.
	Expiring map[string]string

	// Kept says what the step that stored the note has kept beside it.
	Kept keptKind
	// Call is for keptReplies.
	Call *spanningCall
}

// keptKind says what resumption.kept has. Records hold the numbers.
type keptKind uint8

const (
	keptNothing keptKind = iota
	keptReport
	keptReplies
)

// spanningCall is how the replies to a call's steps become an entry of the log.
type spanningCall struct {
	Print  string
	Modern bool
	Reply  across.Reply
}

// replayer is one script that is being replayed.
type replayer struct {
	*crossing
	progress
	request request
	seal    seal
	began   time.Time
	// long says that it counts among longReplays.
	long bool

	// held has by node the locked keys that a hop may use, and databases where it may.
	held      map[string][][]byte
	databases []int
	// node gets the next hop, and granted is as in script.Hop.
	node, granted string
	lookout       lookout
}

// replay runs a script under locks, and returns its reply. from is nil unless it is being
// recovered. The reply is ignored if x.txn.Err is set.
func (x *crossing) replay(r request, from *resumption) []byte {
	if callsFunction(r.spec) && r.callee == nil {
		r.callee = x.fetchFunction(r, 0)
	} else if r.callee == nil {
		r.callee = x.s.state.scripts.calleeOf(r)
	} else if r.spec.Route == command.Script {
		x.s.state.scripts.find(r, "") // so that the client's EVALSHA finds it
	}
	r.callee = x.taught(r.callee)
	p := &replayer{
		crossing: x, request: r, seal: x.s.sealUnder(x.routes), began: time.Now(),
		progress: progress{Seed: rand.Int32(), Expiring: map[string]string{}},
		held:     map[string][][]byte{}, databases: []int{int(x.s.mode.Database)}, node: x.Owner(firstPlace(r, x.routes)),
	}
	defer p.retire()
	p.hold(r.spec.AppendKeys(nil, r.args))
	reply, err := p.runFrom(from)
	x.found = append(x.found, x.s.state.reaches.knownKeys(r)...)
	if err != nil {
		return failure(inServersWords(err))
	}
	return reply
}

func (p *replayer) runFrom(from *resumption) ([]byte, error) {
	if from != nil {
		if ended, err := p.resume(from); ended || err != nil {
			return nil, p.txn.Fail(err)
		}
	} else if reply, err := p.begin(); reply != nil || err != nil {
		return reply, err
	}
	for {
		report, reply, err := p.hop(nil)
		if err != nil || report.Status == script.Ended {
			return reply, err
		}
		if p.take(report); report.Status != script.Stopped {
			return nil, p.explainHalt(report)
		} else if p.killed() {
			return nil, errKilled
		} else if time.Since(p.began) > longestScript {
			return nil, p.cutShort(fmt.Sprintf("ran for more than %v across nodes", longestScript))
		}
		if advanced, err := p.lookAhead(report); err != nil {
			return nil, err
		} else if advanced {
			continue
		}
		if err := p.arrange(report); err != nil {
			return nil, err
		}
	}
}

// begin returns a reply or an error if the script is not to run.
func (p *replayer) begin() ([]byte, error) {
	r, c := p.request, p.request.callee
	switch {
	case c.failure != nil:
		return nil, c.failure
	case c.code == nil:
		return p.ask(p.node, p.s.mode, withoutScript(r).frame)
	case p.seal.refusal(r) != nil:
		return nil, p.seal.refusal(r)
	case callsFunction(r.spec) && !r.spec.Write && !c.flags.NoWrites:
		return nil, errWriteFlag
	case c.Unreplayable != "":
		return nil, p.refuseUnreplayable()
	}
	if p.writes[p.at] {
		if err := p.open(); err != nil {
			return nil, err
		}
	}
	if p.full && c.flags.Declared && !c.flags.NoWrites && !c.flags.AllowOOM {
		return nil, replyError("OOM command not allowed when used memory > 'maxmemory'.")
	}
	return nil, nil
}

func (p *replayer) refuseUnreplayable() error {
	c := p.request.callee
	if c.Unguardable != "" {
		return unshimmable(c.Unguardable)
	}
	return errorf("ERR the script %s, so it cannot run across nodes, and has not run; %s", c.Unreplayable, gatherKeys)
}

// resume takes up a script's note, and reports whether the script has ended.
func (p *replayer) resume(from *resumption) (ended bool, err error) {
	if err := msgpack.Unmarshal(from.note, &p.progress); err != nil {
		return false, fmt.Errorf("its script's note cannot be read: %w", err)
	} else if p.request.callee.code == nil {
		return false, cmp.Or(p.request.callee.failure, errors.New("its script is not in its record"))
	}
	if p.Expiring == nil {
		p.Expiring = map[string]string{}
	}
	switch p.Kept {
	case keptReport:
		report, err := script.ReadReport(slices.Concat(from.kept...))
		p.take(report)
		return report.Status != script.Stopped && report.Status != script.Unable, err
	case keptReplies:
		replies := make([]txn.Replies, len(from.kept))
		for i, kept := range from.kept {
			replies[i] = resp.Values(kept)
		}
		return false, p.Log.AddReply(p.Call.Print, p.Call.Reply.Of(replies), p.Call.Modern)
	case keptNothing:
	}
	return false, nil
}

// noteWith returns the note for a step that may write.
func (p *replayer) noteWith(kept keptKind, call *spanningCall) []byte {
	if !p.txn.Opened() {
		return nil
	}
	note := p.progress
	note.Kept, note.Call = kept, call
	data, _ := msgpack.Marshal(note) // plain data always encodes
	return data
}

// take adds what a hop has done to the progress.
func (p *replayer) take(report script.Report) {
	p.Log.Add(report)
	p.Wrote = p.Wrote || report.Wrote
	for pair := range slices.Chunk(report.Expiring, 2) {
		if p.Expiring[pair[0]] = pair[1]; pair[1] == "" {
			delete(p.Expiring, pair[0])
		}
	}
}

// hold lets hops use keys that are locked.
func (p *replayer) hold(keys [][]byte) {
	for _, key := range keys {
		node := p.Owner(key)
		p.held[node] = append(p.held[node], key)
	}
}

// room returns how many more bytes the script may carry from node to node.
func (p *replayer) room() int {
	room := p.s.state.allowance.scriptLog() - len(p.Log.Data)
	for id, dump := range p.Expiring {
		room -= len(id) + len(dump)
	}
	return room
}

// hop runs the script on p.node. The reply is the client's, if the script has ended.
func (p *replayer) hop(scout *script.Scout) (script.Report, []byte, error) {
	r, c := p.request, p.request.callee
	orders := &script.Hop{
		Subject: p.seal.subject(r), Journal: p.journalIn(int(p.s.mode.Database)),
		Seed: p.Seed, Entries: p.Log.Entries(), Calls: p.Log.Calls,
		Noted: p.databases, Granted: p.granted, Expiring: p.Expiring,
		ReadOnly: !p.writes[p.at] || c.readOnly(r), Full: p.full && !c.flags.AllowOOM, Wrote: p.Wrote, Committed: p.txn.Committed(),
		MostCalls: mostScriptCalls, Room: p.room(), Scout: scout,
	}
	for _, key := range p.held[p.node] {
		orders.Keys = append(orders.Keys, string(key))
	}
	// A script's own flags reach the server with it, and a function's do not.
	part := &formRun{
		form: c.replayed(p.seal.applies()), readOnly: !r.spec.Write || c.flags.NoWrites && callsFunction(r.spec), mode: p.s.mode,
		rest: r.args[2:], journal: &orders.Journal, orders: orders.Encode,
	}
	wrote := wire.Access{Database: p.databases[0], Elsewhere: p.databases[1:], Write: true}
	if scout == nil && p.writes[p.at] {
		wrote.Keys = p.held[p.node]
	}
	reply, err := p.runForm(p.node, part, wrote)
	switch {
	case err != nil:
		return script.Report{}, nil, err
	case resp.HasCode(reply, "ERR Error compiling script"):
		reply, err = p.explainCompileError(reply)
		return script.Report{Status: script.Ended}, reply, err
	case !r.spec.Write && resp.HasCode(reply, "ERR unknown command"):
		// Redis 6 has no read-only forms, and words that for the client's own request. That
		// must not be sent if it could run unsealed.
		if p.seal.applies() {
			reply, _, _ = script.RestoreGuarded(reply)
		} else {
			reply, err = p.ask(p.node, p.s.mode, r.frame)
		}
		return script.Report{Status: script.Ended}, reply, err
	case p.txn.Committed() && (resp.HasCode(reply, "READONLY") || resp.HasCode(reply, "MISCONF") || resp.HasCode(reply, "NOREPLICAS")):
		return script.Report{}, nil, p.txn.Fail(refusal(reply))
	}
	p.s.logNotes(r.spec.Verb, script.NotesOf(reply))
	report, reply, err := script.ReadHop(reply)
	if err != nil {
		return report, nil, p.txn.Fail(err)
	}
	return report, reply, nil
}

func (p *replayer) journalIn(database int) script.Journal {
	return script.Journal{Home: p.routes.Pool.Database, Database: database}
}

// formRun is a txn.Program that runs one of package script's forms.
type formRun struct {
	form *script.Form
	// whole sends the form, and not only its SHA.
	whole, readOnly bool
	mode            wire.ConnMode
	// rest is the arguments between the script and its orders, which include journal.
	rest    [][]byte
	journal *script.Journal
	orders  func() []byte
}

func (f *formRun) Command(op *txn.Op) txn.Command {
	name, body := "evalsha", f.form.SHA
	if f.whole {
		name, body = "eval", f.form.Body
	}
	if f.readOnly {
		name += "_ro"
	}
	f.journal.Follow(op)
	return commandsOf(f.mode, rewritten([]byte(name), []byte(body), f.rest, f.orders()).frame)[0]
}

func (*formRun) Effect(reply []byte) txn.Effect { return script.EffectOf(reply) }

// runForm sends the whole form only to a node that lacks it.
func (p *replayer) runForm(node string, f *formRun, wrote wire.Access) ([]byte, error) {
	note := p.noteWith(keptReport, nil)
	reply, err := p.run(node, f, note, wrote)
	if f.whole = resp.HasCode(reply, "NOSCRIPT"); f.whole {
		return p.run(node, f, note, wrote)
	}
	return reply, err
}

// ask returns a node's reply to a command that changes no key.
func (p *replayer) ask(node string, mode wire.ConnMode, frame []byte) ([]byte, error) {
	replies, err := p.Read(txn.Step{Node: node, Commands: commandsOf(mode, frame)})
	if err != nil {
		return nil, err
	}
	return replies[0][0], nil
}

// explainCompileError returns the node's error for the script itself, if it has one.
func (p *replayer) explainCompileError(ofForm []byte) ([]byte, error) {
	c := p.request.callee
	if !callsFunction(p.request.spec) {
		if reply, err := p.ask(p.node, p.s.mode, resp.Request("SCRIPT", "LOAD", c.text)); err != nil || resp.IsError(reply) {
			p.s.state.scripts.learn([]byte(c.name), reply)
			return reply, err
		}
	}
	return nil, unshimmable(fmt.Sprintf("passes a limit of Lua's once it is prepared for several nodes (%s)", resp.Text(ofForm)))
}

// explainHalt returns the error of a script that cannot go on.
func (p *replayer) explainHalt(report script.Report) error {
	switch report.Status {
	case script.Unable:
		return p.txn.Fail(replyError(report.Args[0]))
	case script.Expired:
		return p.lostKey()
	case script.Unordered:
		return p.cutShort("loops over a table whose keys are tables or functions, in an order that would differ on each node")
	case script.TooManyCalls:
		return p.cutShort(fmt.Sprintf("made more than %d calls across nodes", mostScriptCalls))
	case script.TooLarge:
		return p.overflow()
	}
	return p.cutShort("made other calls when it was run again on another node, as it may if it depends on the address of a table")
}

func (p *replayer) overflow() error {
	return p.cutShort(fmt.Sprintf("would carry more than %d bytes of results from node to node", p.s.state.allowance.scriptLog()))
}

// lostKey starts the request over if it can, since the key will then be missing throughout.
func (p *replayer) lostKey() error {
	if !p.txn.Committed() {
		return p.txn.Fail(txn.ErrAgain)
	}
	return p.cutShort("used a key again that had expired or been evicted meanwhile, and that could not be brought back")
}

func (p *replayer) cutShort(why string) error {
	outcome := "has written nothing"
	if p.Wrote {
		outcome = "was ended there; what it had written stays"
	}
	return errorf("ERR the script %s, and %s; %s", why, outcome, gatherKeys)
}

// arrange sees to the call that has stopped a hop. It either lets the next hop make it, or
// makes it and adds its result to the log.
func (p *replayer) arrange(report script.Report) error {
	frame := resp.Request(p.lookout.widen(report.Args)...)
	args := resp.Arguments(nil, frame)
	call := request{spec: p.request.callee.catalog.Lookup(args[0]), args: args, frame: frame}
	if p.granted = report.Print; call.narrow() != nil {
		return nil // the node will word the error
	}
	p.noteDatabase(call)
	keys := call.spec.AppendKeys(nil, args)
	p.s.state.reaches.saw(p.request, &p.routes.Pool.Placement, keys...)
	if err := p.Lock(keys...); err != nil {
		return p.answer(report, nil, err)
	}
	if call.spec.Route != command.EveryNode && call.spec.Prefixes(args) == nil && (len(keys) == 0 || onOneNode(p.routes, keys)) {
		if p.hold(keys); len(keys) > 0 {
			p.node = p.Owner(keys[0])
		}
		return nil
	}
	if call.spec.Route == command.Blocking {
		// Only some releases let a script make these calls.
		info, err := p.ask(p.node, wire.ConnMode{}, resp.Request("COMMAND", "INFO", call.spec.Name))
		if err != nil || forbidsScripts(info) {
			return p.txn.Err()
		}
	}
	reply, err := p.span(call, keys, report)
	return p.answer(report, reply, err)
}

// forbidsScripts reads the reply to COMMAND INFO.
func forbidsScripts(reply []byte) bool {
	const flagsAt = 2
	_, described := resp.Open(reply)
	fields := resp.Elements(described)
	return resp.IsNull(described) || len(fields) > flagsAt &&
		slices.ContainsFunc(resp.Elements(fields[flagsAt]), func(flag []byte) bool { return string(resp.Text(flag)) == "noscript" })
}

// noteDatabase lets hops use any other database that a call names.
func (p *replayer) noteDatabase(call request) {
	database, named := call.spec.Destination(call.args)
	if call.spec.Name == "select" {
		n, err := strconv.ParseUint(string(call.args[1]), 10, 16)
		database, named = int(n), err == nil
	}
	if named && !slices.Contains(p.databases, database) {
		p.databases = append(p.databases, database)
	}
}

// answer logs the reply or the error of the call that has stopped a hop.
func (p *replayer) answer(report script.Report, reply []byte, err error) error {
	if p.granted = ""; p.txn.Err() != nil {
		return p.txn.Err()
	} else if errors.Is(err, errLostKey) {
		return p.lostKey()
	} else if err != nil {
		reply = failure(inServersWords(err))
	}
	if len(reply) > p.room() {
		return p.overflow()
	}
	return p.Log.AddReply(report.Print, reply, report.Modern)
}

// span makes a call that no one node can take.
func (p *replayer) span(call request, keys [][]byte, report script.Report) ([]byte, error) {
	mode := wire.ConnMode{Database: uint16(report.Database), Dialect: uint8(report.Dialect())}
	expiring, err := p.steady(call, keys, mode)
	if err != nil {
		return nil, err
	}
	plan, err := p.plan(call, mode)
	if err != nil {
		return nil, err
	}
	if !call.spec.Write {
		replies, err := p.Try(plan.Steps...)
		if err != nil {
			return nil, err
		}
		return plan.Reply.Of(replies), p.watchExpiring(expiring, mode)
	}
	// The hop has let this write pass, which a full node would refuse until the commit.
	if p.full && !p.txn.Committed() {
		if err := p.write([]txn.Step{{Node: p.node}}); err != nil {
			return nil, err
		}
	}
	if isFlush(call.spec) && validFlush(call.args[1:]) {
		p.s.logFlush(describeFlush(call, 1) + " in a script")
	}
	p.Wrote = true
	p.forgetExpiring(call, keys, mode)
	reply, err := p.apply(plan, p.noteWith(keptReplies, &spanningCall{report.Print, report.Modern, plan.Reply}))
	if err != nil {
		return nil, err
	}
	return reply, p.watchExpiring(expiring, mode)
}
