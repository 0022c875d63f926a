package script

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"
)

// obstacles returns Source.Unguardable and Source.Unreplayable.
func (t *tree) obstacles() (toGuard, toReplay string) {
	for _, v := range t.variables {
		switch {
		// Redis 6 keeps each script in a global, under its SHA.
		case v.global && (v.name == "getfenv" || v.name == "setfenv" || strings.HasPrefix(v.name, "f_") && len(v.name) == len("f_")+shaLength):
			toGuard = fmt.Sprintf("uses %s, which could reach Redis unseen", v.name)
		case v.global && (v.name == "os" || v.name == "gcinfo"):
			toReplay = fmt.Sprintf("uses %s, which gives another result on each node", v.name)
		case t.library && t.keepsState(v):
			toGuard = fmt.Sprintf("is in a library that may keep state between calls, in the variable %.64s", v.name)
		}
	}
	for _, name := range t.changedGlobals {
		if slices.Contains(shadowed, name) {
			toGuard = "changes the global " + name
		}
	}
	if toGuard != "" {
		return toGuard, toGuard
	}
	return "", toReplay
}

// keepsState reports whether one call of a library's function may leave something in the
// variable for a later one. Behind a shim, the library is loaded afresh for each.
func (t *tree) keepsState(v *variable) bool {
	switch {
	case v.global, v.standing != unrelated, v.innerUses == 0, v.level > 0 && !t.runsAtLoad:
		return false
	case v.innerUses&reassigned != 0:
		return true
	case !t.changesTables, v.parameterOf == nil && allPlain(v.values):
		return false
	}
	return v.parameterOf != nil || v.uses&escapes != 0 || v.innerUses&stored != 0 || !allPlain(v.fields) ||
		slices.ContainsFunc(v.values, func(e ast.Expr) bool { return !isPlain(e) && !isFlatTable(e) })
}

func allPlain(values []ast.Expr) bool {
	return !slices.ContainsFunc(values, func(e ast.Expr) bool { return !isPlain(e) })
}

// isPlain reports whether an expression certainly is no table. A library cannot set a
// metatable while it loads.
func isPlain(e ast.Expr) bool {
	switch e.(type) {
	case ast.ConstExpr, *ast.FunctionExpr, *ast.ArithmeticOpExpr, *ast.StringConcatOpExpr, *ast.RelationalOpExpr,
		*ast.UnaryMinusOpExpr, *ast.UnaryNotOpExpr, *ast.UnaryLenOpExpr:
		return true
	}
	return false
}

func isFlatTable(e ast.Expr) bool {
	table, ok := e.(*ast.TableExpr)
	return ok && !slices.ContainsFunc(table.Fields, func(f *ast.Field) bool { return f.Key != nil && !isPlain(f.Key) || !isPlain(f.Value) })
}

// redisNames returns the names that always stand for `redis`, or for its call or pcall.
func (t *tree) redisNames() map[string]bool {
	names := map[string]bool{}
	for _, v := range t.variables {
		soFar, seen := names[v.name]
		names[v.name] = (soFar || !seen) && v.standing != unrelated && v.uses&(stored|reassigned) == 0
	}
	return names
}
