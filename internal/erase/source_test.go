package erase_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// exempt are this package, the one that sends its deletions, the embedded server,
// the tests, and the file that withdraws the cluster's own owner record.
// The request path, which passes on what clients send, is not searched.
var exempt = regexp.MustCompile(`^internal/(erase|keyspace|devnode)/|^ha/owner/server\.go$|_test\.go$`)

var erasingCommand = regexp.MustCompile(`(?i)^(DEL|UNLINK|FLUSHDB|FLUSHALL|SWAPDB|SLAVEOF|flush_all\b.*|md)\s*$`)

// bypasses returns the places in a file that could erase keys other than by erase.Do.
func bypasses(t *testing.T, name string, source []byte) (found []string) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, name, source, 0)
	testbed.Must(t, err)
	overwrites := strings.Contains(string(source), "erase.Overwrite{")
	ast.Inspect(file, func(node ast.Node) bool {
		bypass := false
		switch n := node.(type) {
		case *ast.CallExpr: // keyspace.Server's is the one Delete that takes three arguments
			method, ok := n.Fun.(*ast.SelectorExpr)
			if ok && method.Sel.Name == "Delete" && len(n.Args) == 3 {
				receiver, _ := method.X.(*ast.Ident)
				bypass = receiver == nil || receiver.Name != "slices"
			}
		case *ast.BasicLit:
			text, _ := strconv.Unquote(n.Value)
			promotes := strings.HasPrefix(string(source[files.Position(n.End()).Offset:]), `, "NO", "ONE"`)
			bypass = erasingCommand.MatchString(text) || strings.EqualFold(text, "REPLICAOF") && !promotes && !overwrites
		}
		if bypass {
			found = append(found, files.Position(node.Pos()).String())
		}
		return true
	})
	return found
}

func TestNoOtherCodeErases(t *testing.T) {
	t.Parallel()
	const sample = `package p
func f() {
	server.Delete(fence, 0, keys)
	conn.Do(ctx, "FLUSHALL")
	conn.Do(ctx, "REPLICAOF", host, port)
	conn.Do(ctx, "REPLICAOF", "NO", "ONE")
	slices.Delete(list, 0, 1)
}`
	if found := bypasses(t, "p.go", []byte(sample)); !slices.Equal(found, []string{"p.go:3:2", "p.go:4:15", "p.go:5:15"}) {
		t.Fatalf("the search finds %q in its sample", found)
	}
	module := os.DirFS("../..")
	for _, root := range []string{"cmd", "ha", "internal"} {
		testbed.Must(t, fs.WalkDir(module, root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || exempt.MatchString(path) {
				return err
			}
			source, err := fs.ReadFile(module, path)
			for _, place := range bypasses(t, path, source) {
				t.Errorf("%s could erase keys without a proof; use erase.Do", place)
			}
			return err
		}))
	}
}
