package script

import (
	"slices"
	"strconv"
	"strings"

	"github.com/yuin/gopher-lua/ast"

	"ringproxy/proxy/internal/redis/internal/command"
)

const (
	// A script or a function has at most mostSpelt spelt keys, each of at most mostPieces pieces.
	mostSpelt, mostPieces = 64, 16
	// longestPiece bounds what is kept of a literal, or taken from an argument.
	longestPiece = 1024
)

// SpeltKey is the key of a call that is a literal, or that starts with one.
type SpeltKey []piece

// origin says where a piece of a key comes from.
type origin uint8

const (
	computed origin = iota
	fromLiteral
	fromKeys
	fromArguments
)

// piece is one operand of a concatenation. index counts from 0.
type piece struct {
	origin origin
	text   string
	index  int
}

// Spell returns what is known of the key in a run with these keys and arguments. The key
// starts with start. Unless it is whole, a computed part follows, and rest has the known parts after that.
func (k SpeltKey) Spell(keys, arguments [][]byte) (start, rest []byte, whole bool) {
	whole = true
	for _, p := range k {
		var text []byte
		switch {
		case p.origin == fromLiteral:
			text = []byte(p.text)
		case p.origin == fromKeys && p.index < len(keys):
			text = keys[p.index]
		case p.origin == fromArguments && p.index < len(arguments):
			text = arguments[p.index]
		default:
			whole = false
		}
		if kept := text[:min(len(text), longestPiece)]; whole {
			start, whole = append(start, kept...), len(kept) == len(text)
		} else {
			rest = append(rest, kept...)
		}
	}
	return start, rest, whole
}

// SpeltKeys returns those of a library's function, or with "" of a script. They are no proof:
// it may use other keys, and may never come to these.
func (s *Source) SpeltKeys(function string) []SpeltKey {
	if function == "" || s.spelt[function] == nil {
		return s.spelt[""]
	}
	return slices.Concat(s.spelt[""], s.spelt[function])
}

// findSpeltKeys returns them by function. Those under "" count for all.
func (t *tree) findSpeltKeys() map[string][]SpeltKey {
	p, found := &prover{tree: t, callbacks: t.findCallbacks()}, map[string][]SpeltKey{}
	for _, c := range t.calls {
		names := p.callbacks[c.outermost]
		if names == nil {
			names = []string{""}
		}
		for _, e := range t.keysOfCall(c.args) {
			p.eachSpelling(e, 0, func(key SpeltKey) {
				for _, name := range names {
					same := func(other SpeltKey) bool { return slices.Equal(key, other) }
					if p.steps++; len(found[name]) < mostSpelt && !slices.ContainsFunc(found[name], same) {
						found[name] = append(found[name], key)
					}
				}
			})
		}
	}
	return found
}

// keysOfCall returns the arguments that are certain to be keys.
func (t *tree) keysOfCall(args []ast.Expr) (keys []ast.Expr) {
	var spec *command.Spec
	if name, literal := valueAt(args, 0).(*ast.StringExpr); literal {
		spec = t.catalog.Lookup([]byte(name.Value))
	}
	if sub, literal := valueAt(args, 1).(*ast.StringExpr); literal && spec != nil && kindOf(spec) == container {
		spec = spec.Subcommand([]byte(sub.Value))
	}
	if spec == nil {
		return nil
	} else if kind := kindOf(spec); kind == irregularKeys && spec.Learnt == nil && !strings.HasPrefix(spec.Name, "xread") {
		return []ast.Expr{valueAt(args, 1)}
	} else if kind != oneKey && kind != regularKeys {
		return nil
	}
	first, last, step, count, _ := spec.Positions()
	if last < 0 {
		last += len(args)
	}
	for i := first; first > 0 && i <= last && i < len(args); i += step {
		keys = append(keys, args[i])
	}
	if n, ok := wholeNumber(valueAt(args, count)); ok && count > 0 {
		for i := count + 1; i <= count+n*step && i < len(args); i += step {
			keys = append(keys, args[i])
		}
	}
	return keys
}

func wholeNumber(e ast.Expr) (n int, ok bool) {
	var text string
	switch e := e.(type) {
	case *ast.NumberExpr:
		text = e.Value
	case *ast.StringExpr:
		text = e.Value
	}
	parsed, err := strconv.ParseUint(text, 10, 16)
	return int(parsed), err == nil
}

// mostDetours bounds through how many variables and operators a key is followed.
const mostDetours = 32

// eachSpelling follows a key through constants, choices and the parameters of local functions.
func (p *prover) eachSpelling(expression ast.Expr, depth int, found func(SpeltKey)) {
	if p.steps++; p.steps > mostSteps || depth > mostDetours {
		return
	}
	switch e := expression.(type) {
	case *ast.LogicalOpExpr:
		if e.Operator == "or" {
			p.eachSpelling(e.Lhs, depth+1, found)
		}
		p.eachSpelling(e.Rhs, depth+1, found)
	case *ast.IdentExpr:
		if v := p.meaning[e]; v.isConstant() {
			p.eachSpelling(v.values[0], depth+1, found)
		} else if v != nil && len(v.values) == 0 && p.holders[v.parameterOf] != nil {
			for _, args := range p.holders[v.parameterOf].arguments {
				p.eachSpelling(valueAt(args, v.position), depth+mostDetours/4, found)
			}
		}
	default:
		if key := p.appendPieces(nil, e, depth); key[0].text != "" {
			found(key)
		}
	}
}

func (v *variable) isConstant() bool {
	return v != nil && !v.global && v.parameterOf == nil && len(v.values) == 1
}

// appendPieces ends a key that has too many with a computed one.
func (p *prover) appendPieces(key SpeltKey, expression ast.Expr, depth int) SpeltKey {
	if p.steps++; len(key) >= mostPieces {
		return append(key[:mostPieces-1], piece{})
	} else if p.steps > mostSteps || depth > mostDetours {
		return append(key, piece{})
	}
	switch e := expression.(type) {
	case *ast.StringConcatOpExpr:
		return p.appendPieces(p.appendPieces(key, e.Lhs, depth+1), e.Rhs, depth+1)
	case *ast.StringExpr:
		return append(key, piece{origin: fromLiteral, text: e.Value})
	case *ast.NumberExpr:
		if n, ok := wholeNumber(e); ok {
			return append(key, piece{origin: fromLiteral, text: strconv.Itoa(n)})
		}
	case *ast.IdentExpr:
		if v := p.meaning[e]; v.isConstant() {
			return p.appendPieces(key, v.values[0], depth+1)
		}
	case *ast.AttrGetExpr:
		if n, _ := wholeNumber(e.Key); n > 0 && p.isKeyList(e.Object) {
			return append(key, piece{origin: fromKeys, index: n - 1})
		} else if n > 0 && p.isList(e.Object, "ARGV", 1) {
			return append(key, piece{origin: fromArguments, index: n - 1})
		}
	}
	return append(key, piece{})
}
