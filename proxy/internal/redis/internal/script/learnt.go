package script

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/yuin/gopher-lua/ast"

	"ringproxy/proxy/internal/redis/internal/command"
)

// mostOthers is how many commands beyond the table's are told apart in one source. One
// that spells out more counts as calling any.
const mostOthers = 128

// findOthers returns Source.others and Source.callsAny.
func (t *tree) findOthers() (others []string, callsAny bool) {
	callsAny = len(t.hidden) > 0 || t.changedGlobals != nil
	for _, c := range t.calls {
		name, literal := valueAt(c.args, 0).(*ast.StringExpr)
		if !literal {
			callsAny = true
			continue
		}
		spec := command.Lookup([]byte(name.Value))
		if sub, literal := valueAt(c.args, 1).(*ast.StringExpr); literal && spec != nil && spec.Extensible {
			spec = spec.Subcommand([]byte(sub.Value))
		}
		switch lower := strings.ToLower(name.Value); {
		case spec != nil, slices.Contains(others, lower):
		case len(others) == mostOthers:
			callsAny = true
		default:
			others = append(others, lower)
		}
	}
	return others, callsAny
}

// MayCallLearnt reports whether it may call a command that the table lacks.
func (s *Source) MayCallLearnt() bool { return s.callsAny || s.others != nil }

// SpellsUnknown reports whether it spells out a command that neither the table nor a catalog has.
func (s *Source) SpellsUnknown(catalog *command.Catalog) bool {
	return slices.ContainsFunc(s.others, func(name string) bool { return catalog.Learnt([]byte(name)) == nil })
}

// With returns the source as it reads with a catalog's commands. Its forms stay the same.
func (s *Source) With(catalog *command.Catalog) *Source {
	taught, lastParent := *s, ""
	var rows strings.Builder
	for spec := range catalog.Served() {
		name, _, isSub := strings.Cut(spec.Name, "|")
		if !s.callsAny && !slices.Contains(s.others, name) {
			continue
		}
		if isSub && name != lastParent {
			fmt.Fprintf(&rows, " %s=%c%c0", name, container, reads)
			lastParent = name
		}
		writeLearntRow(&rows, spec)
		taught.learnt, taught.learntSpecs = append(taught.learnt, *spec.Learnt), append(taught.learntSpecs, spec)
	}
	if taught.learntRows = rows.String(); taught.learnt == nil || s.others == nil {
		return &taught
	}
	if tree, _, err := walk(s.code, s.library); err == nil {
		tree.catalog = catalog
		taught.facts, taught.functions = tree.prove()
		taught.spelt = tree.findSpeltKeys()
	}
	return &taught
}

// writeLearntRow tells a shim of one command: a space, the name, =, a letter each for the
// kind and the effect, a digit for the need, and then the fields of each rule.
func writeLearntRow(rows *strings.Builder, spec *command.Spec) {
	need, _ := spec.Needs()
	fmt.Fprintf(rows, " %s=%c%c%d", spec.Name, learntKeys, effectOf(spec), need)
	for _, r := range spec.Learnt.Keys {
		countAt := ""
		if r.Counted {
			countAt = strconv.Itoa(r.CountAt)
		}
		fmt.Fprintf(rows, "%s,%d,%s,%d,%d,%d,%d;", r.Keyword, r.Begin, countAt, r.First, r.Last, r.Share, r.Step)
	}
}

// Learnt returns the commands that With has found it may call.
func (s *Source) Learnt() []command.Description { return s.learnt }

// LearntRows returns the same for Subject.Learnt.
func (s *Source) LearntRows() string { return s.learntRows }
