package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// path names a part of a topology by the keys of our own format, with lists
// and pools indexed by position: /pools/0/nodes/2/addr. It links what inspect
// finds in a Topology to a line of the file, whichever format that had.
type path string

func (p path) key(key string) path { return p + "/" + path(key) }
func (p path) item(i int) path     { return p.key(strconv.Itoa(i)) }
func (p path) parent() path        { return p[:max(strings.LastIndexByte(string(p), '/'), 0)] }

// The bounds on what aliases and merge keys may expand a file to.
const (
	maxValues     = 1 << 20
	maxText       = 4 * MaxFileSize
	maxMergeDepth = 16
)

// reader collects the problems of one file as its values are visited.
type reader struct {
	file             string
	errors, warnings Problems
	lines            map[path]int
	unread           map[path]bool // already reported, so inspect would only echo
	values, text     int           // visited so far
}

func newReader(file string) *reader {
	return &reader{file: file, lines: map[path]int{}, unread: map[path]bool{}}
}

// place reports a finding on the line of the nearest part that the file has.
func (r *reader) place(f finding) {
	problem := Problem{File: r.file, Message: f.message}
	for p := f.path; ; p = p.parent() {
		if r.unread[p] {
			return
		}
		if problem.Line == 0 {
			problem.Line = r.lines[p]
		}
		if p == "" {
			break
		}
	}
	if f.warning {
		r.warnings = append(r.warnings, problem)
	} else {
		r.errors = append(r.errors, problem)
	}
}

// value is a YAML node, with what a message about it needs.
type value struct {
	reader *reader
	node   *yaml.Node
	path   path
	name   string // the key that it stands under
	line   int
	// afterPassword means that it follows an unquoted password in braces. A comma ends such a password, so name may be the rest of it.
	afterPassword bool
}

func (r *reader) value(node *yaml.Node, at path, name string, line int) value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	r.values++
	r.text += len(node.Value) + len(name)
	return value{reader: r, node: node, path: at, name: name, line: line}
}

// exhausted reports, to the caller and once to the user, that the file has
// expanded past its bounds.
func (r *reader) exhausted() bool {
	if r.values <= maxValues && r.text <= maxText {
		return false
	}
	r.unread[""] = true
	r.errors = append(r.errors[:0], Problem{File: r.file, Message: fmt.Sprintf(
		"with its aliases expanded, the file passes the limit of %d values or %d MiB", maxValues, maxText>>20)})
	return true
}

// at returns v as the source of another part of the topology.
func (v value) at(p path) value {
	v.path, v.reader.lines[p] = p, v.line
	return v
}

// fail reports that the value could not be read.
func (v value) fail(format string, args ...any) {
	v.reader.unread[v.path] = true
	v.reader.errors = append(v.reader.errors, Problem{v.reader.file, v.line, fmt.Sprintf(format, args...)})
}

func (v value) warn(format string, args ...any) {
	v.reader.warnings = append(v.reader.warnings, Problem{v.reader.file, v.line, fmt.Sprintf(format, args...)})
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func isUnquoted(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.Style&^yaml.TaggedStyle == 0
}

func inBraces(n *yaml.Node) bool { return n.Style&yaml.FlowStyle != 0 }

// text returns a single value exactly as typed, so 010 and 1e3 stay what they are.
func (v value) text() (text string, ok bool) {
	switch n := v.node; {
	case isNull(n):
		v.fail("%s has no value; give it one, in quotes if it is null or starts with # or &", v.name)
	case n.Kind == yaml.ScalarNode && n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str" && n.Tag != "!!int":
		v.fail("%s starts with !, which YAML reads as a tag; put the value in quotes", v.name)
	case n.Kind == yaml.ScalarNode:
		return n.Value, true
	case inBraces(n):
		v.fail("%s must be a single value; put it in quotes if the brackets are part of it", v.name)
	default:
		v.fail(`%s must be a single value; check the indentation, and put it in quotes if it has ": " in it`, v.name)
	}
	return "", false
}

// items returns the values of a list.
func (v value) items() []value {
	if v.node.Kind != yaml.SequenceNode && !isNull(v.node) {
		v.fail(`%s must be a list; start each item with "- ", or put them in [ ]`, v.name)
		return nil
	}
	var items []value
	for i, n := range v.node.Content {
		if v.reader.exhausted() {
			return nil
		}
		items = append(items, v.reader.value(n, "", "an item of "+v.name, n.Line).at(v.path.item(i)))
	}
	return items
}

// entries returns the values of a mapping, each named by its key. Those that
// a merge key brings come last, unless the mapping has its own.
func (v value) entries() []value { return v.mergedEntries(0) }

func (v value) mergedEntries(depth int) []value {
	switch {
	case v.node.Kind != yaml.MappingNode && !isNull(v.node):
		v.fail(`%s must hold indented "key: value" lines`, v.name)
		return nil
	case depth > maxMergeDepth:
		v.fail("merge keys (<<) nest more than %d deep, or in a circle", maxMergeDepth)
		return nil
	}
	var entries, merged []value
	seen, afterPassword := map[string]int{}, false
	for pair := range slices.Chunk(v.node.Content, 2) {
		if v.reader.exhausted() {
			return nil
		}
		key := pair[0]
		e := v.reader.value(pair[1], v.path.key(key.Value), key.Value, key.Line)
		e.afterPassword = afterPassword
		afterPassword = afterPassword || inBraces(v.node) && isUnquoted(pair[1]) && closest(e.name, passwordKeys) != ""
		switch first, repeated := seen[key.Value]; {
		case key.ShortTag() == "!!merge":
			e.path = v.path
			for _, source := range e.mergeSources() {
				merged = append(merged, source.mergedEntries(depth+1)...)
			}
		case repeated && !e.afterPassword: // read reports the others
			e.fail("%s is already set on line %d; remove one of them", quote(e.name), first)
		default:
			entries, seen[e.name] = append(entries, e), e.line
		}
	}
	for _, e := range merged {
		if _, repeated := seen[e.name]; !repeated {
			entries, seen[e.name] = append(entries, e), e.line
		}
	}
	return entries
}

// mergeSources returns the mappings that a merge key names.
func (v value) mergeSources() []value {
	if v.node.Kind != yaml.SequenceNode {
		return []value{v}
	}
	sources := v.items()
	for i := range sources {
		sources[i].path = v.path
	}
	return sources
}

// read fills fields from a mapping, and returns the values that it found by
// their field's key. Keys match in any letter case.
func (v value) read(fields ...field) map[string]value {
	found := map[string]value{}
	for _, e := range v.entries() {
		i := slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.key, e.name) })
		if i < 0 {
			v.unknown(e, fields)
			continue
		}
		e.name = fields[i].key
		if first, repeated := found[e.name]; repeated {
			e.fail("%q is already set on line %d; remove one of them", e.name, first.line)
			continue
		}
		found[e.name] = e.at(v.path.key(e.name))
		fields[i].read(found[e.name])
	}
	return found
}

// unknown reports a key that is none of fields. The field that it probably
// meant is then not reported as missing too.
func (v value) unknown(e value, fields []field) {
	var keys []string
	for _, f := range fields {
		keys = append(keys, f.key)
	}
	shown, advice := quote(e.name), Suggest(e.name, keys)
	besidePassword := inBraces(v.node) && slices.ContainsFunc(keys, func(key string) bool { return slices.Contains(passwordKeys, key) })
	hidden := e.afterPassword || besidePassword && isNull(e.node)
	switch key, _, joined := strings.Cut(e.name, ":"); {
	case joined && (!hidden || slices.Contains(keys, key)):
		// What follows the colon may be a password.
		shown, advice = quote(key+":..."), "put a space after the colon"
	case hidden:
		shown = "(not shown, since it may be part of a password)"
		if isNull(e.node) {
			advice = `write each setting as "key: value"`
		}
		advice = "put a password in quotes if it has a comma; otherwise, " + advice
	}
	for _, key := range keys {
		if strings.Contains(advice, strconv.Quote(key)) {
			v.reader.unread[v.path.key(key)] = true
		}
	}
	e.fail("unknown key %s; %s", shown, advice)
}
