package script

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"

	"ringproxy/proxy/internal/redis/internal/command"
)

// mostDepth bounds how deeply the expressions and blocks of code that is read may nest.
const mostDepth = 1000

// tree is what one pass over a syntax tree has found. It takes no account of order: a
// variable may hold, at any time, anything that is ever assigned to it.
type tree struct {
	library bool
	// catalog has the commands that its calls may use beside the table's.
	catalog *command.Catalog
	// variables has all, in the order of their declarations, and meaning that of each name in the code.
	variables []*variable
	meaning   map[*ast.IdentExpr]*variable
	globals   map[string]*variable
	// holders has the variable that a function was declared with.
	holders map[*ast.FunctionExpr]*variable

	calls         []call
	registrations []registration
	// hidden has each outermost function, or nil for the code around them, that may reach
	// Redis in some way other than calls.
	hidden map[*ast.FunctionExpr]bool
	// changedGlobals are those that are assigned, or whose fields are.
	changedGlobals []string
	// changesTables says that some function may, and runsAtLoad that the code around the
	// functions calls anything but `redis`.
	changesTables, runsAtLoad bool
	// usesOtherFields says that it takes more from `redis` than call, pcall, constants and harmlessFields.
	usesOtherFields bool

	// The rest is the state of the pass.
	visible   map[string]*variable
	declared  []*variable
	functions []*ast.FunctionExpr
	depth     int
	tooDeep   bool
}

// call is one of redis.call or redis.pcall.
type call struct {
	args      []ast.Expr
	outermost *ast.FunctionExpr
	// discarded says that the call is a statement.
	discarded bool
}

// registration is a call of redis.register_function.
type registration struct{ name, callback ast.Expr }

// standing says what a variable is to Redis.
type standing uint8

const (
	unrelated standing = iota
	// isAPI is `redis` itself, and isCaller its call or pcall.
	isAPI
	isCaller
)

// use is what some code does with a value. A variable has the sum of its uses.
type use uint8

const (
	// escapes is any use after which other code may hold the value.
	escapes use = 1 << iota
	// inspected is one that reads a table, and neither changes nor keeps it.
	inspected
	called
	registered
	// stored is an assignment to a field, and reassigned one to the variable.
	stored
	reassigned
	// aliased is the declaration of a local that takes over the value's standing.
	aliased
)

type variable struct {
	name     string
	global   bool
	standing standing
	// shadows is what the name meant before.
	shadows *variable
	// level is how many functions enclose the declaration.
	level int
	// uses has all, and innerUses those in functions within the variable's own.
	uses, innerUses use
	// values are those assigned to it. A nil one is unknown. fields are those stored in it.
	values, fields []ast.Expr
	// parameterOf is its function if it is a parameter, which is then at position.
	parameterOf *ast.FunctionExpr
	position    int
	// arguments has those of each call of it.
	arguments [][]ast.Expr
}

// inertGlobals are those by which no script can reach Redis.
var inertGlobals = strings.Fields(`KEYS ARGV _VERSION assert bit cjson cmsgpack collectgarbage coroutine error gcinfo
	getmetatable ipairs math newproxy next os pairs pcall rawequal rawget rawset select setmetatable string struct table
	tonumber tostring type unpack xpcall`)

// walk fails with the reason why the code cannot be read.
func walk(code string, library bool) (t *tree, tokens []token, err error) {
	if tokens, err = tokenize(code); err != nil {
		return nil, nil, err
	}
	chunk, err := parse.Parse(strings.NewReader(spell(tokens)), "")
	if fault, ok := errors.AsType[*parse.Error](err); ok && fault.Pos.Line != parse.EOF {
		return nil, nil, fmt.Errorf("it has a syntax error near %.40q", fault.Token)
	} else if err != nil {
		return nil, nil, errors.New("it has a syntax error")
	}
	t = &tree{
		library: library, meaning: map[*ast.IdentExpr]*variable{}, globals: map[string]*variable{}, visible: map[string]*variable{},
		holders: map[*ast.FunctionExpr]*variable{}, hidden: map[*ast.FunctionExpr]bool{},
	}
	if t.block(chunk); t.tooDeep {
		return nil, nil, fmt.Errorf("it nests more than %d deep", mostDepth)
	}
	return t, tokens, nil
}

func (t *tree) declare(name string, values ...ast.Expr) *variable {
	v := &variable{name: name, shadows: t.visible[name], level: len(t.functions), values: values}
	t.visible[name], t.declared, t.variables = v, append(t.declared, v), append(t.variables, v)
	return v
}

// scope returns what ends the declarations that are made from now on.
func (t *tree) scope() (end func()) {
	start := len(t.declared)
	return func() {
		for _, v := range slices.Backward(t.declared[start:]) {
			t.visible[v.name] = v.shadows
		}
		t.declared = t.declared[:start]
	}
}

func (t *tree) resolve(name string) *variable {
	if v := t.visible[name]; v != nil {
		return v
	}
	if t.globals[name] == nil {
		v := &variable{name: name, global: true, values: []ast.Expr{nil}}
		if name == "redis" || name == "server" {
			v.standing = isAPI
		}
		t.globals[name], t.variables = v, append(t.variables, v)
	}
	return t.globals[name]
}

func (t *tree) outermost() *ast.FunctionExpr {
	if len(t.functions) == 0 {
		return nil
	}
	return t.functions[0]
}

func (t *tree) hide() { t.hidden[t.outermost()] = true }

// descend reports whether the pass may go deeper, after which it must call ascend.
func (t *tree) descend() bool {
	if t.tooDeep = t.tooDeep || t.depth == mostDepth; !t.tooDeep {
		t.depth++
	}
	return !t.tooDeep
}

func (t *tree) ascend() { t.depth-- }

// block visits statements, and then any expressions that can see their locals.
func (t *tree) block(statements []ast.Stmt, after ...ast.Expr) {
	if !t.descend() {
		return
	}
	defer t.ascend()
	defer t.scope()()
	for _, s := range statements {
		t.statement(s)
	}
	t.visit(escapes, after...)
}

func (t *tree) statement(statement ast.Stmt) {
	switch s := statement.(type) {
	case *ast.LocalAssignStmt:
		t.local(s)
	case *ast.AssignStmt:
		t.visit(escapes, s.Rhs...)
		for i, target := range s.Lhs {
			t.assign(target, valueAt(s.Rhs, i))
		}
	case *ast.FuncDefStmt:
		if s.Name.Func == nil {
			t.function(s.Func, "self")
			t.assign(&ast.AttrGetExpr{Object: s.Name.Receiver, Key: &ast.StringExpr{Value: s.Name.Method}}, s.Func)
		} else {
			t.function(s.Func)
			t.assign(s.Name.Func, s.Func)
		}
	case *ast.FuncCallStmt:
		if c, ok := s.Expr.(*ast.FuncCallExpr); ok {
			t.call(c, true)
		} else {
			t.visit(escapes, s.Expr)
		}
	case *ast.DoBlockStmt:
		t.block(s.Stmts)
	case *ast.WhileStmt:
		t.visit(escapes, s.Condition)
		t.block(s.Stmts)
	case *ast.RepeatStmt:
		t.block(s.Stmts, s.Condition)
	case *ast.IfStmt:
		t.visit(escapes, s.Condition)
		t.block(s.Then)
		t.block(s.Else)
	case *ast.NumberForStmt:
		t.visit(escapes, s.Init, s.Limit, s.Step)
		defer t.scope()()
		t.declare(s.Name, &ast.NumberExpr{})
		t.block(s.Stmts)
	case *ast.GenericForStmt:
		t.genericFor(s)
	case *ast.ReturnStmt:
		if len(t.functions) == 0 {
			t.visit(inspected, s.Exprs...) // no code runs after it
		} else {
			t.visit(escapes, s.Exprs...)
		}
	case *ast.BreakStmt:
	default:
		t.hide()
	}
}

// valueAt returns the expression that gives a list its value at some position.
func valueAt(list []ast.Expr, position int) ast.Expr {
	switch {
	case position < len(list):
		return list[position]
	case len(list) > 0 && isMultiple(list[len(list)-1]):
		return list[len(list)-1]
	}
	return &ast.NilExpr{}
}

// isMultiple reports whether an expression that ends a list may add any number of values.
func isMultiple(e ast.Expr) bool {
	switch e := e.(type) {
	case *ast.FuncCallExpr:
		return !e.AdjustRet
	case *ast.Comma3Expr:
		return true
	}
	return false
}

func (t *tree) local(s *ast.LocalAssignStmt) {
	if f, ok := valueAt(s.Exprs, 0).(*ast.FunctionExpr); ok && len(s.Names) == 1 && len(s.Exprs) == 1 {
		if f.Line() > s.Line() { // `local function`, as spell words it, which can call itself
			t.holders[f] = t.declare(s.Names[0], f)
			t.function(f)
		} else {
			t.function(f)
			t.holders[f] = t.declare(s.Names[0], f)
		}
		return
	}
	standings := make([]standing, max(len(s.Names), len(s.Exprs)))
	for i, e := range s.Exprs {
		if standings[i] = t.standingOf(e); standings[i] == unrelated {
			t.visit(escapes, e)
		} else {
			t.visit(aliased, e)
		}
	}
	for i, name := range s.Names {
		t.declare(name, valueAt(s.Exprs, i)).standing = standings[i]
	}
}

func (t *tree) standingOf(e ast.Expr) standing {
	if name, ok := e.(*ast.IdentExpr); ok {
		return t.resolve(name.Value).standing
	} else if isCall(t.fieldOfAPI(e)) {
		return isCaller
	}
	return unrelated
}

// fieldOfAPI returns x for redis.x, and otherwise "".
func (t *tree) fieldOfAPI(e ast.Expr) string {
	if object, field := nameAndField(e); object != nil && t.resolve(object.Value).standing == isAPI {
		return field
	}
	return ""
}

// nameAndField takes a.b apart, and returns nil for anything else.
func nameAndField(e ast.Expr) (*ast.IdentExpr, string) {
	if get, ok := e.(*ast.AttrGetExpr); ok {
		object, named := get.Object.(*ast.IdentExpr)
		if field, literal := get.Key.(*ast.StringExpr); named && literal {
			return object, field.Value
		}
	}
	return nil, ""
}

// globalName returns the name of the global that e is where the pass has got to, or "".
func (t *tree) globalName(e ast.Expr) string {
	if name, ok := e.(*ast.IdentExpr); ok && t.visible[name.Value] == nil {
		return name.Value
	}
	return ""
}

func (t *tree) genericFor(s *ast.GenericForStmt) {
	var element ast.Expr
	if c, ok := s.Exprs[0].(*ast.FuncCallExpr); ok && len(s.Exprs) == 1 && len(c.Args) == 1 &&
		(t.globalName(c.Func) == "ipairs" || t.globalName(c.Func) == "pairs") {
		t.visit(called, c.Func)
		t.visit(inspected, c.Args[0])
		element = &ast.AttrGetExpr{Object: c.Args[0]}
	} else {
		t.visit(escapes, s.Exprs...)
		t.runsAtLoad = t.runsAtLoad || len(t.functions) == 0
	}
	defer t.scope()()
	for i, name := range s.Names {
		if v := t.declare(name, nil); i == 1 {
			v.values[0] = element
		}
	}
	t.block(s.Stmts)
}

func (t *tree) assign(target, value ast.Expr) {
	switch target := target.(type) {
	case *ast.IdentExpr:
		v := t.note(target, reassigned)
		v.values = append(v.values, value)
	case *ast.AttrGetExpr:
		t.changesTables = t.changesTables || len(t.functions) > 0
		t.visit(escapes, target.Key)
		if name, ok := target.Object.(*ast.IdentExpr); ok {
			v := t.note(name, stored)
			v.fields = append(v.fields, value)
		} else {
			t.visit(escapes, target.Object)
		}
	default:
		t.hide()
	}
}

// note records one use of a name.
func (t *tree) note(name *ast.IdentExpr, how use) *variable {
	v := t.resolve(name.Value)
	t.meaning[name], v.uses = v, v.uses|how
	if len(t.functions) > v.level {
		v.innerUses |= how
	}
	changes := how&(stored|reassigned) != 0
	switch {
	case changes && (v.global || v.standing == isAPI):
		t.changedGlobals = append(t.changedGlobals, v.name)
	case v.standing == isAPI && how != aliased, v.standing == isCaller && how != aliased && how != called:
		t.hide()
	case v.global && v.standing == unrelated && !slices.Contains(inertGlobals, v.name):
		t.hide()
	}
	if v.global && !changes && slices.Contains([]string{"table", "rawset", "setmetatable"}, v.name) && how != inspected {
		t.changesTables = true
	}
	return v
}

func (t *tree) function(f *ast.FunctionExpr, implicit ...string) {
	defer t.scope()()
	t.functions = append(t.functions, f)
	for i, name := range slices.Concat(implicit, f.ParList.Names) {
		v := t.declare(name)
		v.parameterOf, v.position = f, i
	}
	if f.ParList.HasVargs {
		t.declare("arg", nil)
	}
	t.block(f.Stmts)
	t.functions = t.functions[:len(t.functions)-1]
}

// visit visits expressions that all have one use. It passes over nil.
func (t *tree) visit(how use, expressions ...ast.Expr) {
	if !t.descend() {
		return
	}
	defer t.ascend()
	for _, expression := range expressions {
		switch e := expression.(type) {
		case nil, *ast.NilExpr, *ast.TrueExpr, *ast.FalseExpr, *ast.NumberExpr, *ast.StringExpr, *ast.Comma3Expr:
		case *ast.IdentExpr:
			t.note(e, how)
		case *ast.AttrGetExpr:
			t.index(e, how)
		case *ast.FuncCallExpr:
			t.call(e, false)
		case *ast.FunctionExpr:
			t.function(e)
		case *ast.TableExpr:
			for _, field := range e.Fields {
				t.visit(escapes, field.Key, field.Value)
			}
		case *ast.LogicalOpExpr:
			t.visit(escapes, e.Lhs, e.Rhs)
		case *ast.RelationalOpExpr:
			t.visit(escapes, e.Lhs, e.Rhs)
		case *ast.StringConcatOpExpr:
			t.visit(escapes, e.Lhs, e.Rhs)
		case *ast.ArithmeticOpExpr:
			t.visit(escapes, e.Lhs, e.Rhs)
		case *ast.UnaryMinusOpExpr:
			t.visit(escapes, e.Expr)
		case *ast.UnaryNotOpExpr:
			t.visit(inspected, e.Expr)
		case *ast.UnaryLenOpExpr:
			t.visit(inspected, e.Expr)
		default:
			t.hide()
		}
	}
}

func (t *tree) index(e *ast.AttrGetExpr, how use) {
	if field := t.fieldOfAPI(e); field != "" {
		if isCall(field) && how != called && how != aliased {
			t.hide()
		}
		t.usesOtherFields = t.usesOtherFields || !isCall(field) && field != strings.ToUpper(field) && !slices.Contains(harmlessFields, field)
		return
	}
	if object, field := nameAndField(e); t.globalName(e.Object) == "table" && (object == nil || field != "concat" && field != "getn") {
		t.changesTables = true
	}
	t.visit(inspected, e.Object)
	t.visit(escapes, e.Key)
}

func (t *tree) call(c *ast.FuncCallExpr, discarded bool) {
	callee, args := c.Func, c.Args
	if t.globalName(callee) == "pcall" && len(args) > 0 && t.standingOf(args[0]) == isCaller {
		t.visit(called, callee)
		callee, args = args[0], args[1:]
	}
	t.runsAtLoad = t.runsAtLoad || len(t.functions) == 0 && t.fieldOfAPI(callee) == ""
	t.visit(escapes, c.Receiver)
	t.visit(called, callee)
	switch name, named := callee.(*ast.IdentExpr); {
	case t.standingOf(callee) == isCaller:
		t.calls = append(t.calls, call{args, t.outermost(), discarded})
	case t.library && t.fieldOfAPI(callee) == "register_function":
		t.register(args)
		return
	case t.globalName(callee) == "unpack" && len(args) > 0:
		t.visit(inspected, args[0])
		args = args[1:]
	case named:
		v := t.resolve(name.Value)
		v.arguments = append(v.arguments, args)
	}
	t.visit(escapes, args...)
}

func (t *tree) register(args []ast.Expr) {
	var r registration
	others := args
	if table, named := valueAt(args, 0).(*ast.TableExpr); named && len(args) == 1 {
		others = nil
		for _, field := range table.Fields {
			switch key, _ := field.Key.(*ast.StringExpr); {
			case key != nil && key.Value == "callback" && r.callback == nil:
				r.callback = field.Value
			case key != nil && key.Value == "function_name" && r.name == nil:
				r.name, others = field.Value, append(others, field.Value)
			case key != nil && (key.Value == "flags" || key.Value == "description"):
				others = append(others, field.Value)
			default: // which may replace the name or the callback
				t.hidden[nil], others = true, append(others, field.Key, field.Value)
			}
		}
	} else if len(args) == 2 {
		r, others = registration{args[0], args[1]}, args[:1]
	}
	t.visit(escapes, others...)
	t.visit(registered, r.callback)
	t.registrations = append(t.registrations, r)
}
