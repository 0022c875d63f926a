package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Release is the folder that has the programs of an earlier commit.
type Release string

// BuildRelease builds a commit from the repository's history. The programs are
// kept under the module's bin/, so that happens once.
func BuildRelease(t T, commit string) Release {
	t.Helper()
	root, err := moduleRoot()
	Must(t, err)
	dir := filepath.Join(root, "bin", "releases", commit)
	lock, err := lockFile(dir + ".lock")
	Must(t, err)
	defer lock.Close()
	if _, err := os.Stat(dir); err != nil {
		Must(t, buildCommit(root, commit, dir))
	}
	return Release(dir)
}

func buildCommit(root, commit, dir string) error {
	run := func(in string, args ...string) error {
		cmd := exec.Command(args[0], args[1:]...)
		// These are the settings of make build, whose compiled packages it shares.
		cmd.Dir, cmd.Env = in, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w\n%s", args, err, output)
		}
		return nil
	}
	source, err := os.MkdirTemp(filepath.Dir(dir), "source-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(source)
	archive, programs := filepath.Join(source, "source.tar"), filepath.Join(source, "programs")
	if err := run(root, "git", "archive", "--output", archive, commit); err != nil {
		return fmt.Errorf("this test needs commit %s from the history; in a shallow clone, run git fetch --unshallow: %w", commit, err)
	}
	if err := run(source, "tar", "-xf", archive); err != nil {
		return err
	}
	if err := run(source, "go", "build", "-o", programs+"/", "./cmd/ringproxy", "./cmd/proxyctl"); err != nil {
		return err
	}
	return os.Rename(programs, dir)
}

// Install makes the proxy's later runs those of the release.
func (r Release) Install(p *Proxy) { p.Args[0] = filepath.Join(string(r), "ringproxy") }

// Upgrade undoes Release.Install.
func (p *Proxy) Upgrade() { p.Args[0] = Binary(p.t, "ringproxy") }

// Ctl runs the release's proxyctl against a proxy.
func (r Release) Ctl(p *Proxy, args ...string) Result {
	p.t.Helper()
	return p.Host.Exec(p.t, slices.Concat([]string{filepath.Join(string(r), "proxyctl")}, ctlFlags(p.Admin, p.SecretFile), args)...)
}
