//go:build linux

package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestInstallFromAGitURL(t *testing.T) {
	t.Parallel()
	origin, err := filepath.Abs(checkout)
	testbed.Must(t, err)
	clone, prefix := t.TempDir(), filepath.Join(t.TempDir(), "my programs")
	run(t, "git", "clone", "--quiet", "file://"+origin, clone)
	git := func(args ...string) {
		run(t, append([]string{"git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com",
			"-c", "commit.gpgSign=false", "-c", "tag.gpgSign=false"}, args...)...)
	}
	expectVersion := func(want string) {
		t.Helper()
		if got := strings.TrimSpace(run(t, filepath.Join(clone, "scripts/version.sh"))); got != want {
			t.Errorf("the version is %q, want %q", got, want)
		}
	}

	git("commit", "--allow-empty", "--message=A release")
	git("tag", "v9.8.7")
	run(t, "make", "-C", clone, "install", "PREFIX="+prefix)
	expectVersion("v9.8.7") // so the build left the checkout clean

	git("commit", "--allow-empty", "--message=A later change")
	expectVersion("v9.8.7+1.g" + commit(t, clone))
	testbed.Must(t, os.Remove(filepath.Join(clone, "go.sum")))
	expectVersion("v9.8.7+1.g" + commit(t, clone) + ".dirty")

	testbed.Must(t, os.RemoveAll(clone))
	expectWorking(t, filepath.Join(prefix, "bin"), "v9.8.7")
}
