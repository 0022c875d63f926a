package testbed

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
)

var (
	builds = map[string]func() (string, error){
		"ringproxy": buildOnce("ringproxy", Race()),
		"proxyctl":  buildOnce("proxyctl", Race()),
	}
	buildWithoutRace    = buildOnce("ringproxy", false)
	buildCtlWithoutRace = buildOnce("proxyctl", false)
)

func buildOnce(name string, race bool) func() (string, error) {
	return sync.OnceValues(func() (string, error) { return build(name, race) })
}

// Binary builds "ringproxy" or "proxyctl", once, and returns its path.
func Binary(t T, name string) string {
	t.Helper()
	path, err := builds[name]()
	Must(t, err)
	return path
}

// WithoutRace takes the race detector out of the proxy's later runs, for a
// test that measures its memory, or whose subject is another program.
func (p *Proxy) WithoutRace() {
	p.t.Helper()
	path, err := buildWithoutRace()
	Must(p.t, err)
	p.Args[0] = path
}

// Race reports whether this program, and so each Binary, has the race
// detector, which multiplies their memory and CPU time.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	return filepath.Dir(string(gomod)), nil
})

// build keeps its output under the module's bin/, where the tests of the next
// package find it up to date.
func build(name string, race bool) (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	if err := dependOnSources(root); err != nil {
		return "", err
	}
	// Each mode shares Go's build cache: one with make build, one with go test -race.
	path, mode := filepath.Join(root, "bin", "test", name), "-trimpath"
	if race {
		path, mode = filepath.Join(root, "bin", "test-race", name), "-race"
	}
	lock, err := lockFile(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	// The tag lets a test pause a move at any step.
	cmd := exec.Command("go", "build", "-tags=movehooks", "-buildvcs=false", mode, "-o", path, "./cmd/"+name)
	cmd.Dir = root
	if !race {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, output)
	}
	return path, nil
}

// dependOnSources lists the module's folders. The go command notes that, and
// so does not reuse a cached test result after the binaries' source changes.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name() == "bin" || strings.HasPrefix(entry.Name(), ".")) {
			return filepath.SkipDir
		}
		return err
	})
}

// lockFile waits for a lock that closing the file releases.
func lockFile(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}
