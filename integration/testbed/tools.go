package testbed

import (
	"os"
	"path/filepath"
)

// The programs that scripts/install-deps.sh has put in .tools come before the
// machine's own, for the tests and their children, also under a plain go test.
func init() {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			_ = os.Setenv("PATH", filepath.Join(dir, ".tools", "bin")+string(filepath.ListSeparator)+os.Getenv("PATH"))
			return
		}
	}
}
