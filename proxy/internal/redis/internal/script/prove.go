package script

import (
	"slices"
	"strconv"

	"github.com/yuin/gopher-lua/ast"

	"ringproxy/proxy/internal/redis/internal/command"
)

// mostSteps bounds the work of all the proofs for one source.
const mostSteps = 1_000_000

// prover shows that the arguments of calls are declared keys.
type prover struct {
	*tree
	// callbacks has the functions that nothing calls but FCALL, with their names.
	callbacks map[*ast.FunctionExpr][]string
	// assumed has the variables that hold only keys, if the proof under way succeeds.
	assumed      map[*variable]bool
	steps, depth int
}

// prove returns the facts of the whole source, and those of the functions that can be told apart.
func (t *tree) prove() (Facts, map[string]Facts) {
	p := &prover{tree: t, callbacks: t.findCallbacks(), assumed: map[*variable]bool{}}
	best := Facts{Proved: true, ReadOnly: true, IgnoresListeners: true}
	// The calls outside any callback are under nil, and count for every function.
	parts := map[*ast.FunctionExpr]Facts{nil: best}
	for f := range p.callbacks {
		parts[f] = best
	}
	add := func(f *ast.FunctionExpr, facts Facts) {
		if p.callbacks[f] == nil {
			f = nil
		}
		parts[f] = parts[f].and(facts)
	}
	for f := range t.hidden {
		add(f, Facts{})
	}
	for _, c := range t.calls {
		if add(c.outermost, p.factsOf(c)); t.changedGlobals != nil {
			add(nil, Facts{})
		}
	}

	whole, functions := best, map[string]Facts{}
	for f, facts := range parts {
		whole = whole.and(facts)
		for _, name := range p.callbacks[f] {
			functions[name] = facts.and(parts[nil])
		}
	}
	return whole, functions
}

// and returns the facts of code that does what both do.
func (f Facts) and(g Facts) Facts {
	return Facts{
		Proved: f.Proved && g.Proved, ReadOnly: f.ReadOnly && g.ReadOnly,
		SpansKeyspace: f.SpansKeyspace || g.SpansKeyspace, IgnoresListeners: f.IgnoresListeners && g.IgnoresListeners,
	}
}

// findCallbacks returns none unless each name is spelt out, and registered in one place.
func (t *tree) findCallbacks() map[*ast.FunctionExpr][]string {
	callbacks, taken := map[*ast.FunctionExpr][]string{}, map[string]bool{}
	for _, r := range t.registrations {
		name, literal := r.name.(*ast.StringExpr)
		if !literal || taken[name.Value] {
			return nil
		}
		taken[name.Value] = true
		callback := r.callback
		if held, ok := callback.(*ast.IdentExpr); ok && t.meaning[held].uses == registered && len(t.meaning[held].values) == 1 {
			callback = t.meaning[held].values[0]
		}
		if f, ok := callback.(*ast.FunctionExpr); ok {
			callbacks[f] = append(callbacks[f], name.Value)
		}
	}
	return callbacks
}

// leavingCommands are those by which a script can reach another database.
var leavingCommands = []string{"select", "move", "copy", "swapdb", "flushall"}

func (p *prover) factsOf(c call) Facts {
	name, literal := valueAt(c.args, 0).(*ast.StringExpr)
	if !literal {
		return Facts{}
	}
	spec := p.catalog.Lookup([]byte(name.Value))
	if spec == nil {
		return Facts{IgnoresListeners: true}
	}
	facts, stays := Facts{IgnoresListeners: c.discarded || spec.Name != "publish"}, !slices.Contains(leavingCommands, spec.Name)
	if sub, literal := valueAt(c.args, 1).(*ast.StringExpr); literal && kindOf(spec) == container {
		if spec = spec.Subcommand([]byte(sub.Value)); spec == nil {
			return facts
		}
	}
	switch kindOf(spec) {
	case container, unknownKeys:
		return facts
	case allKeys:
		// A pattern that is computed may well keep to one family, as a guard can check.
		pattern := c.args[min(len(c.args), map[string]int{"keys": 1, "scan": 2}[spec.Name]):]
		facts.SpansKeyspace = !slices.ContainsFunc(pattern, func(e ast.Expr) bool {
			_, literal := e.(ast.ConstExpr)
			return !literal
		}) || spec.Name != "keys" && spec.Name != "scan"
	case noKeys:
		facts.Proved = stays
	case oneKey, regularKeys:
		if facts.Proved = stays && p.usesDeclaredKeys(spec, c.args); !facts.Proved {
			clear(p.assumed)
		}
	case irregularKeys:
	}
	facts.ReadOnly = effectOf(spec) == reads
	return facts
}

// usesDeclaredKeys is for a command whose keys are at regular places.
func (p *prover) usesDeclaredKeys(spec *command.Spec, args []ast.Expr) bool {
	first, last, step, count, _ := spec.Positions()
	open := isMultiple(args[len(args)-1])
	if spec.Learnt != nil && !open && spec.Objection(make([][]byte, len(args))) != nil {
		return false // without a key it may answer for one node alone
	}
	// Past the last argument, an open list has only more of that one's values.
	keysAt := func(first, last int) bool {
		for i := first; i <= last && i < len(args); i += step {
			if !p.isKey(args[i]) {
				return false
			}
		}
		return !open || last < len(args) || p.isKey(args[len(args)-1])
	}
	switch {
	case last < 0 && open:
		last = len(args)
	case last < 0:
		last += len(args)
	}
	if first != 0 && !keysAt(first, last) {
		return false
	} else if count == 0 {
		return true
	}
	var text string
	switch e := valueAt(args, count).(type) {
	case *ast.NumberExpr:
		text = e.Value
	case *ast.StringExpr:
		text = e.Value
	}
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return keysAt(count+1, len(args))
	}
	return keysAt(count+1, count+1+(int(n)-1)*step)
}

// isKey reports whether each value of an expression is a declared key, or else nil or
// false, which Redis refuses as arguments.
func (p *prover) isKey(expression ast.Expr) bool {
	if p.steps++; p.steps > mostSteps || p.depth == mostDepth {
		return false
	}
	p.depth++
	defer func() { p.depth-- }()
	switch e := expression.(type) {
	case *ast.NilExpr, *ast.FalseExpr:
		return true
	case *ast.AttrGetExpr:
		return p.isKeyList(e.Object)
	case *ast.LogicalOpExpr:
		return (e.Operator == "and" || p.isKey(e.Lhs)) && p.isKey(e.Rhs)
	case *ast.FuncCallExpr:
		callee, named := e.Func.(*ast.IdentExpr)
		return named && callee.Value == "unpack" && p.meaning[callee].global && p.isKeyList(valueAt(e.Args, 0))
	case *ast.IdentExpr:
		return p.holdsKeys(p.meaning[e])
	}
	return false
}

func (p *prover) holdsKeys(v *variable) bool {
	if p.assumed[v] {
		return true
	}
	p.assumed[v] = true
	if slices.ContainsFunc(v.values, func(e ast.Expr) bool { return !p.isKey(e) }) {
		return false
	} else if v.parameterOf == nil {
		return true
	}
	holder := p.holders[v.parameterOf]
	return holder != nil && holder.uses&^called == 0 &&
		!slices.ContainsFunc(holder.arguments, func(args []ast.Expr) bool { return !p.isKey(valueAt(args, v.position)) })
}

// isKeyList reports whether an expression is the table of declared keys, which nothing changes.
func (p *prover) isKeyList(e ast.Expr) bool { return p.isList(e, "KEYS", 0) }

// isList reports whether an expression is a script's global, or a function's parameter at
// that position, which nothing changes.
func (p *prover) isList(e ast.Expr, global string, position int) bool {
	name, named := e.(*ast.IdentExpr)
	if !named {
		return false
	}
	v := p.meaning[name]
	if v == nil || v.uses != inspected {
		return false
	} else if p.library {
		return v.position == position && p.callbacks[v.parameterOf] != nil
	}
	return v.global && v.name == global
}
