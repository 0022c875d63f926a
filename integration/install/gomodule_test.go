//go:build linux

package install

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// The program, the commands and their output are all read from the page.
func TestAnotherModuleFollowsTheRecipeForRingAndCachekit(t *testing.T) {
	t.Parallel()
	page := read(t, checkout, "docs/go-packages.md")
	block := func(language string) string {
		found := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(page)
		if found == nil {
			t.Fatalf("the page has no block of %s", language)
		}
		return found[1]
	}
	root := t.TempDir()
	app := filepath.Join(root, "app")
	source, err := filepath.Abs(checkout)
	testbed.Must(t, err)
	testbed.Must(t, os.Symlink(source, filepath.Join(root, "ringproxy")))
	testbed.Must(t, os.Mkdir(app, 0o755))
	testbed.WriteFile(t, filepath.Join(app, "main.go"), block("go"))

	var script, want string
	for line := range strings.Lines(block("console")) {
		if command, is := strings.CutPrefix(line, "$ "); is {
			script += command
		} else {
			want += line
		}
	}
	// These settings share the compiled standard library with make build.
	host := testbed.Host{Env: []string{"GOFLAGS=-trimpath", "CGO_ENABLED=0", "APP=" + app}}
	inApp := func(script string) string { return host.Exec(t, "sh", "-ec", "cd \"$APP\"\n"+script).Must(t) }
	if got := inApp(script); got != want || want == "" {
		t.Errorf("the recipe prints %q, and the page says %q", got, want)
	}

	// With its vendor folder, the module needs no checkout.
	got := inApp("go mod vendor; rm ../ringproxy; go list -deps .")
	if ours := regexp.MustCompile(`(?m)^ringproxy/.*`).FindAllString(got, -1); len(ours) != 2 {
		t.Errorf("the program links %q, want only ring and cachekit", ours)
	}
}
