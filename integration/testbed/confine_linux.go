package testbed

import (
	"os"
	"path/filepath"
	"strconv"

	"github.com/prometheus/procfs"
)

// Confine returns a Host.Prefix under which a process has so many bytes of memory.
// That is a new cgroup below the test's own if it may make one, and otherwise
// LimitData. Call it before preparing the process, which must end first.
func Confine(t T, bytes int) []string {
	t.Helper()
	self, err := procfs.Self()
	Must(t, err)
	groups, err := self.Cgroups()
	Must(t, err)
	for _, group := range groups {
		mount, limit := "/sys/fs/cgroup", "memory.max"
		if len(group.Controllers) == 1 && group.Controllers[0] == "memory" {
			mount, limit = "/sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if group.HierarchyID != 0 {
			continue
		}
		own := filepath.Join(mount, group.Path)
		if _, err := os.Stat(filepath.Join(own, limit)); err != nil {
			continue
		}
		dir, err := os.MkdirTemp(own, "ringproxy-test-")
		if err != nil {
			continue
		}
		t.Cleanup(func() { Retry(t, "a cgroup to empty", func() error { return os.Remove(dir) }) })
		if os.WriteFile(filepath.Join(dir, limit), []byte(strconv.Itoa(bytes)), 0) == nil {
			return []string{"sh", "-c", `echo $$ > "$0" && exec "$@"`, filepath.Join(dir, "cgroup.procs")}
		}
	}
	t.Logf("cannot make a memory cgroup; using RLIMIT_DATA")
	return LimitData(bytes)
}

// LimitData returns a Host.Prefix that sets RLIMIT_DATA.
func LimitData(bytes int) []string {
	return []string{"sh", "-c", `ulimit -d "$0" && exec "$@"`, strconv.Itoa(bytes >> 10)}
}
