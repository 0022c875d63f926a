package redis

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/router"
)

// code is a script or a library that has been read.
type code struct {
	*script.Source
	text, sha string
	// guarded and replayed make each form when it is first needed.
	guarded, replayed func(sealed bool) *script.Form
	// lastTaught is what taught last made of it.
	lastTaught atomic.Pointer[taughtCode]
}

// newCode tells grew, unless that is nil, the bytes of each form that is made.
func newCode(text string, source *script.Source, grew func(bytes int)) *code {
	once := func(word func(sealed bool) *script.Form) func(sealed bool) *script.Form {
		var forms [2]atomic.Pointer[script.Form]
		return func(sealed bool) *script.Form {
			form := &forms[0]
			if sealed {
				form = &forms[1]
			}
			if form.Load() == nil && form.CompareAndSwap(nil, word(sealed)) && grew != nil {
				grew(len(form.Load().Body))
			}
			return form.Load()
		}
	}
	return &code{Source: source, text: text, sha: script.SHA(text), guarded: once(source.Guarded), replayed: once(source.Replayed)}
}

// callee is what an EVAL, an EVALSHA or an FCALL runs. It never changes.
type callee struct {
	// code is nil if there is nothing to run. The request then fails with failure, or if
	// that is nil as the node words it for a script that it lacks.
	*code
	failure error
	// name is a script's SHA, or a function's name as it was registered.
	name string
	// id is a script's SHA, or one of a function's name and library.
	id    string
	spelt []script.SpeltKey
	facts script.Facts
	flags script.Flags
	// flagNames are a function's, and listedAt what wire.Pool.Locked was when it was listed.
	flagNames []string
	listedAt  uint64
	// catalog has the learnt commands that it has been read with, if any, and lastTaught
	// is what taught last made of it.
	catalog    *command.Catalog
	lastTaught atomic.Pointer[callee]
}

var unknownScript = new(callee)

func newScript(text string, grew func(bytes int)) *callee {
	c := newCode(text, script.Read(text), grew)
	return &callee{code: c, name: c.sha, id: c.sha, spelt: c.SpeltKeys(""), facts: c.Facts(""), flags: c.Flags()}
}

func newFunction(library *code, name string, flags []string, listedAt uint64) *callee {
	return &callee{
		code: library, name: name, id: script.SHA(library.sha + name), spelt: library.SpeltKeys(name),
		facts: library.Facts(name), flags: script.FlagsOf(flags), flagNames: flags, listedAt: listedAt,
	}
}

// readOnly reports whether a server would refuse the callee's writes.
func (c *callee) readOnly(r request) bool { return !r.spec.Write || c.flags.NoWrites }

// findCallees looks up the scripts and functions of a job once, so that all decisions
// about it agree. Each request sees what those before it will have loaded or flushed. A
// function is left without a callee if the job changes the libraries before it.
func (s *session) findCallees(ctx context.Context, j *job) {
	routes, _ := s.peer.Routes()
	if !slices.ContainsFunc(j.queue, func(r request) bool { return runsScript(r.spec) }) || !s.checksCalls(routes) {
		return
	}
	cache, flushed, loaded := &s.state.scripts, false, map[string]*callee{}
	load := func(body []byte) *callee {
		sha := script.SHA(string(body))
		if loaded[sha] == nil {
			if loaded[sha] = cache.remembered([]byte(sha)); loaded[sha] == unknownScript {
				loaded[sha] = newScript(string(body), nil)
			}
		}
		return loaded[sha]
	}
	settled := j.settledFunctions()
	for i, r := range j.queue {
		var found *callee
		switch {
		case r.spec.Name == "script|load":
			load(r.args[2])
		case r.spec.Name == "script|flush" && validFlush(r.args[2:]):
			clear(loaded)
			flushed = true
		case r.spec.Route == command.Script && !j.multi:
			found = cache.calleeOf(r)
		case bySHA(r.spec):
			if found = loaded[string(bytes.ToLower(r.args[1]))]; found == nil && flushed {
				found = unknownScript
			} else if found == nil {
				found = cache.remembered(r.args[1])
			}
		case r.spec.Route == command.Script:
			found = load(r.args[1])
		case callsFunction(r.spec) && i < settled:
			found = s.findFunction(ctx, r)
		}
		j.queue[i].callee = s.teach(ctx, s.peer.Pool(), routes, found)
	}
}

// firstPlace returns the first key that a script declares, or the stand-in for none.
func firstPlace(r request, routes *router.Routes) []byte {
	keys, _ := r.appendPlaces(nil, routes) // it has no patterns
	return keys[0]
}

// withoutScript returns an EVALSHA for a script that no node has, so that the node words
// the error. Its own copy of a script that the proxy has not read must not run.
func withoutScript(r request) request {
	rest := [][]byte{[]byte("0")}
	if string(r.args[2]) != "0" {
		rest = [][]byte{[]byte("1"), r.args[3]}
	}
	return rewritten(r.args[0], bytes.Repeat([]byte("0"), shaLength), rest)
}

// rewritten returns a request for a script, with the rest of a client's arguments and then any more.
func rewritten(name, script []byte, rest [][]byte, more ...[]byte) request {
	args := slices.Concat([][]byte{name, script}, rest, more)
	return request{spec: command.Lookup(name), args: args, frame: resp.AppendRequest(nil, args...)}
}
