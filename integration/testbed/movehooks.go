package testbed

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// MoveHooks steers the moves of proxies through files in a directory, which
// ha/move/hooks.go reads. A step is the text of a move.Step, such as "catch-up".
type MoveHooks struct {
	t   T
	dir string
}

// NewMoveHooks returns hooks that hold up nothing yet.
func NewMoveHooks(t T) MoveHooks { return MoveHooks{t, t.TempDir()} }

// Attach returns a host like h whose proxies obey the hooks.
func (m MoveHooks) Attach(h Host) Host {
	h.Env = append(slices.Clone(h.Env), "RINGPROXY_MOVE_HOOKS="+m.dir)
	return h
}

// PauseAt makes moves wait before a step until Resume.
func (m MoveHooks) PauseAt(step string) {
	m.t.Helper()
	WriteFile(m.t, m.path("pause-"+step), "")
}

// Resume ends a PauseAt.
func (m MoveHooks) Resume(step string) {
	m.t.Helper()
	Must(m.t, os.Remove(m.path("pause-"+step)))
}

// AwaitPause waits until the move of one of the proxies waits before a step, and
// returns that proxy.
func (m MoveHooks) AwaitPause(step string, proxies []*Proxy) *Proxy {
	m.t.Helper()
	path, i := m.path("at-"+step), -1
	Eventually(m.t, "the move to reach "+step, func() bool {
		pid, _ := os.ReadFile(path) // which is absent until then
		i = slices.IndexFunc(proxies, func(p *Proxy) bool { return strconv.Itoa(p.PID()) == string(pid) })
		return i >= 0
	})
	Must(m.t, os.Remove(path))
	return proxies[i]
}

// SkipCatchUp breaks moves on purpose: they no longer copy again the keys that
// clients wrote meanwhile. It shows that a test can notice the loss.
func (m MoveHooks) SkipCatchUp() {
	m.t.Helper()
	WriteFile(m.t, m.path("no-catch-up"), "")
}

func (m MoveHooks) path(name string) string { return filepath.Join(m.dir, name) }
