package observe

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

// refusing are the files whose messages can answer a review, a Start or an abort, or end a move.
var refusing = []string{
	"ha/move/*.go", "ha/owner/newcomer.go", "internal/admin/intake/*.go", "internal/tools/plan/*.go", "internal/erase/*.go", "internal/keyspace/*.go",
	"internal/admin/access/gate.go", "internal/admin/limited.go", "internal/admin/change.go", "internal/admin/forward.go", "internal/admin/move.go", "internal/admin/owners.go", "internal/admin/remap.go",
}

// onlyForProxyctl are parts of the messages that no request of the page can cause.
var onlyForProxyctl = []string{
	"--max-pause must be", "--rate cannot", "cannot rehome strays", "--drop-big-keys dropped", "--drop-big-keys would lose", "--drop-big-keys lost",
	"--drop-big-keys leaves", "--take-over overrides", "pass --pool with one of", "proxyctl strays --pool", "proxyctl failover", "to spell its address otherwise",
	"--admin-cert", "/metrics needs", "plain HTTP from another host",
}

var commandLineFlag = regexp.MustCompile(`(^|\s)--[a-z]`)

// refusalsNameTheControls has the page show every message of those files that names a flag.
func refusalsNameTheControls(t *testing.T, s *stage) {
	var messages []string
	for _, pattern := range refusing {
		messages = append(messages, stringsInSource(t, pattern)...)
	}
	messages = slices.DeleteFunc(messages, func(m string) bool {
		return !commandLineFlag.MatchString(m) || slices.ContainsFunc(onlyForProxyctl, func(part string) bool { return strings.Contains(m, part) })
	})
	if len(messages) < 25 {
		t.Fatalf("found only %d messages with a flag", len(messages))
	}
	const named = `key "pass --flush" of node "--cold"`
	s.review(&api.Error{Code: api.Refused, Message: strings.Join(append(messages, named), "\n")})
	s.await("#plan", named, "check the address, or tick “Empty it first” to erase them", "tick “Copy nothing” to go on without its keys",
		"repeat the change with “Empty it first” ticked", "choose “Abort this move”")
	for line := range strings.Lines(strings.Replace(s.text("#plan"), named, "", 1)) {
		if commandLineFlag.MatchString(line) {
			t.Errorf("add this to the dashboard's wording.js, or to onlyForProxyctl: %s", line)
		}
	}
	controls, err := json.Marshal(regexp.MustCompile(`“[^”]+”`).FindAllString(s.text("#plan"), -1))
	testbed.Must(t, err)
	s.awaitValue("", `%s.filter(name => ![...document.querySelectorAll("label, button")].some(e => e.textContent.startsWith(name.slice(1, -1))))`, controls)
}

// causesInSource returns every stats.Cause.
func causesInSource(t *testing.T) (causes []string) {
	for _, match := range regexp.MustCompile(`Cause = "(\w+)"`).FindAllStringSubmatch(testbed.ReadFile(t, "../../proxy/stats/activity.go"), -1) {
		causes = append(causes, match[1])
	}
	return causes
}

// stringsInSource returns the strings in the product's files that match a pattern.
func stringsInSource(t *testing.T, pattern string) (texts []string) {
	paths, _ := filepath.Glob(filepath.Join("../..", pattern)) // a bad pattern matches nothing
	if len(paths) == 0 {
		t.Fatalf("no file matches %s", pattern)
	}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		testbed.Must(t, err)
		ast.Inspect(file, func(n ast.Node) bool {
			text, whole := literalText(n)
			if whole {
				texts = append(texts, text)
			}
			return !whole
		})
	}
	return texts
}

// literalText returns the value of a string literal, or of a sum of them.
func literalText(n ast.Node) (text string, ok bool) {
	switch n := n.(type) {
	case *ast.BasicLit:
		text, err := strconv.Unquote(n.Value)
		return text, err == nil
	case *ast.BinaryExpr:
		left, leftOK := literalText(n.X)
		right, rightOK := literalText(n.Y)
		return left + right, leftOK && rightOK
	}
	return "", false
}
