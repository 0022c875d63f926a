// Package config turns a topology file, or an unchanged nutcracker.yml, into a
// router.Topology, and a Topology back into a file. One pass reports every
// problem in a file, each with its line and likely fix, and a topology that
// loads always compiles:
//
//	topology, warnings, err := config.Load("ringproxy.yaml")
//
// It resolves no names and opens none of the files that a topology mentions,
// because a file may be checked on one machine and served on another.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"ringproxy/router"
)

// MaxFileSize is the most bytes in a topology file.
const MaxFileSize = 4 << 20

// Load reads and parses the file at path.
func Load(path string) (_ router.Topology, warnings Problems, _ error) {
	data, err := Read(path)
	if err != nil {
		return router.Topology{}, nil, err
	}
	return Parse(path, data)
}

// Read returns the file at path, or enough of it for Parse to refuse its size.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, MaxFileSize+1))
}

// Parse reads a file of either format, which its messages call name. An error
// is always of type Problems. Warnings may come with an error or without.
func Parse(name string, data []byte) (_ router.Topology, warnings Problems, _ error) {
	root, problem := parseYAML(data)
	if problem != nil {
		problem.File = name
		return router.Topology{}, nil, Problems{*problem}
	}
	r := newReader(name)
	var t router.Topology
	if top := r.value(root, "", "the file", root.Line); isNutcracker(root) {
		t = readNutcracker(top)
	} else {
		t = readTopology(top)
	}
	for _, f := range inspect(&t) {
		r.place(f)
	}
	if len(r.errors) > 0 {
		return router.Topology{}, r.warnings.tidy(), r.errors.tidy()
	}
	return t, r.warnings.tidy(), nil
}

// parseYAML returns the root of the one document in data.
func parseYAML(data []byte) (*yaml.Node, *Problem) {
	if len(data) > MaxFileSize {
		return nil, &Problem{Message: fmt.Sprintf("the file is larger than the limit of %d MiB", MaxFileSize>>20)}
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Problem{Message: `the file is empty; start it with "pools:"`}
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxProblem(err, data)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, &Problem{Line: document.Line, Message: `a second YAML document starts here; remove the "---" and list all pools together`}
		default:
			root = document.Content[0]
		}
	}
}

var (
	syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	oddSpace    = regexp.MustCompile(`(?m)^[^#\n]*\x{A0}`)
	tabIndent   = regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`)
	// bareRules matches an acl that starts with a rule which is no YAML, as an anchor would be.
	bareRules = regexp.MustCompile(`(?m)^[^#\n]*\bacl: +(?:%|&[\w-]*[^\w\s-])`)
)

// syntaxProblem adds the likely fix to an error of the YAML parser.
func syntaxProblem(err error, data []byte) *Problem {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	cause, fix := parts[2], `check the indentation here and on the next line, and quote values that have [ ] { } or ": " in them`
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	switch tab, space, rules := tabIndent.FindIndex(data), oddSpace.FindIndex(data), bareRules.FindIndex(data); {
	case strings.Contains(cause, "UTF-"), strings.Contains(cause, "Unicode"),
		strings.Contains(cause, "surrogate"), strings.Contains(cause, "control characters"):
		fix = "save the file as UTF-8"
	case strings.Contains(cause, "unknown anchor"):
		// The parser quotes the value, which may be a password.
		cause, fix = "a value starts with * but names no anchor", "put it in quotes"
	case tab != nil:
		line, cause, fix = lineAt(tab[0]), "the line is indented with a tab", "use spaces"
	case space != nil:
		line, cause, fix = lineAt(space[0]), "the line has a no-break space, as text pasted from a web page may", "use a plain one"
	case bytes.HasPrefix(data, []byte("```")):
		line, cause, fix = 1, "the file is inside a Markdown fence", "remove the ``` lines"
	case rules != nil:
		line, cause, fix = lineAt(rules[0]), "an acl starts with & or %", "put the rules in quotes"
	}
	return &Problem{Line: line, Message: "not valid YAML: " + cause + "; " + fix}
}
