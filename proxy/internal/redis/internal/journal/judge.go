package journal

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// Refusal is a server's error reply to an operation, in the server's words.
type Refusal string

func (r Refusal) Error() string { return string(r) }

var errUnexpected = errors.New("a node sent an unexpected reply")

// passingCodes start the errors by which a server refuses a command for the time being.
var passingCodes = []string{"OOM", "BUSY ", "LOADING", "MASTERDOWN", "READONLY", "MISCONF", "NOREPLICAS"}

func passing(reply []byte) bool {
	return slices.ContainsFunc(passingCodes, func(code string) bool { return resp.HasCode(reply, code) })
}

// unrun reports whether a read or a program was refused before it could run. A script
// that is refused memory, or a write, has run.
func unrun(reply []byte) bool {
	return resp.HasCode(reply, "BUSY ") || resp.HasCode(reply, "LOADING") || resp.HasCode(reply, "MASTERDOWN")
}

// worstRefusal returns the error among some replies that will last longest, or nil.
func worstRefusal(replies [][]byte) (worst []byte) {
	for _, reply := range replies {
		if cause, found := bytes.CutPrefix(reply, []byte("-EXECABORT Transaction discarded because of: ")); found {
			reply = append([]byte("-"), cause...)
		}
		switch {
		case !resp.IsError(reply), worst != nil && resp.HasCode(reply, "EXECABORT"):
		case !passing(reply):
			return reply
		case worst == nil, resp.HasCode(worst, "OOM"):
			worst = reply
		}
	}
	return worst
}

func (e *exchange) refuse(reply []byte) {
	text := string(resp.Text(reply))
	if e.form == asScript { // whose SHA and line would mean nothing to a client
		text, _, _ = strings.Cut(text, " script: ")
	}
	*e.outcome = txn.Outcome{Status: txn.Denied, Err: Refusal(text)}
	if passing(reply) {
		e.outcome.Status = txn.Refused
	}
}

// finish gives the operation its replies, unless the node had another fence.
func (e *exchange) finish(replies [][]byte, fenced bool) {
	switch {
	case fenced:
		*e.outcome = txn.Outcome{Status: txn.Fenced}
	case len(replies) != len(e.op.Commands):
		*e.outcome = txn.Outcome{Status: txn.Unknown, Err: errUnexpected}
	default:
		*e.outcome = txn.Outcome{Replies: replies}
	}
}

// judge reads the replies. It either sets the outcome, or reports that the exchange must
// be sent again, as it now is.
func (e *exchange) judge(results []wire.Result) (again bool) {
	switch reply := results[0].Reply; e.form {
	case asReads:
		e.judgeReads(results)
	case asMulti:
		return e.judgeMulti(resp.AppendValues(make([][]byte, 0, e.requests[0].ExtraReplies+1), reply))
	case asCheck:
		e.judgeCheck(worstRefusal(resp.AppendValues(make([][]byte, 0, 8), reply)))
	case asScript:
		if !e.whole && (resp.HasCode(reply, "NOSCRIPT") || resp.HasCode(reply, "NOPERM")) {
			e.whole = true
			e.composeScript()
			return true
		}
		e.judgeScript(reply)
	case asProgram:
		if unrun(reply) {
			e.refuse(reply)
		} else if *e.outcome = (txn.Outcome{Replies: txn.Replies{reply}}); e.op.Program.Effect(reply) == txn.MetOtherFence {
			e.finish(nil, true)
		}
	case asFieldNames:
		if resp.IsError(reply) {
			e.refuse(reply)
			return false
		}
		var names []string
		for _, name := range resp.Elements(reply) {
			names = append(names, string(resp.Text(name)))
		}
		e.composeFields(names)
		return names != nil
	case asFields:
		for i, result := range results {
			if resp.IsError(result.Reply) {
				e.refuse(result.Reply)
				break
			} else if !resp.IsNull(result.Reply) {
				e.outcome.Fields = append(e.outcome.Fields, txn.Field{Name: e.fields[i], Value: resp.Text(result.Reply)})
			}
		}
	}
	return false
}

func (e *exchange) judgeReads(results []wire.Result) {
	var replies [][]byte
	fenced := false
	for _, result := range results {
		values := resp.Values(result.Reply)
		fence := values[len(values)-1]
		if i := slices.IndexFunc(values, unrun); i >= 0 {
			fence = values[i]
		}
		if resp.IsError(fence) {
			e.refuse(fence)
			return
		}
		replies, fenced = append(replies, values[:len(values)-1]...), fenced || string(resp.Text(fence)) != e.op.Fence
	}
	e.finish(replies, fenced)
}

func (e *exchange) judgeMulti(values [][]byte) (again bool) {
	op, exec := e.op, values[len(values)-1]
	switch {
	case resp.IsNull(exec) && op.Kind == txn.Change:
		// Another change's wrong fence also spoils the watch.
		if again = string(values[1]) != ":0\r\n"; !again {
			e.finish(nil, true)
		}
		return again
	case resp.IsError(exec):
		refusal := worstRefusal(values)
		if again = resp.HasCode(refusal, "OOM") && (op.Committed || op.Frees || op.Kind == txn.Try || isLonePop(op)) && e.store.scriptable(op.Commands); again {
			e.composeScript()
		} else {
			e.refuse(refusal)
		}
		return again
	}
	all, replies := resp.Elements(exec), make([][]byte, 0, len(e.own))
	for _, at := range e.own {
		if at < len(all) {
			replies = append(replies, all[at])
		}
	}
	e.finish(replies, op.Kind == txn.Try && len(all) > 0 && string(resp.Text(all[len(all)-1])) != op.Fence)
	return false
}

// isLonePop reports whether a change is a whole request that only pops. A full server
// takes that outside MULTI, and it is how a queue there shrinks.
func isLonePop(op *txn.Op) bool {
	if len(op.Commands) != 1 || len(op.Set) > 0 {
		return false
	}
	spec, _ := specOf(op.Commands[0], nil)
	return spec != nil && slices.Contains([]string{"lpop", "rpop", "zpopmin", "zpopmax"}, spec.Name)
}

func (e *exchange) judgeCheck(refusal []byte) {
	switch full := resp.HasCode(refusal, "OOM"); {
	case refusal == nil, full && (e.op.Committed || e.op.Frees || len(e.op.Commands) == 0):
		*e.outcome = txn.Outcome{Full: full}
	default:
		e.refuse(refusal)
	}
}

func (e *exchange) judgeScript(reply []byte) {
	switch {
	case resp.IsError(reply):
		e.refuse(reply)
	case string(reply) == ":0\r\n":
		e.finish(nil, true)
	case len(e.op.Commands) == 0:
		e.finish(nil, false)
	default:
		e.finish(resp.Values(resp.Text(reply)), false)
	}
}
