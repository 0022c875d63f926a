package budget

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

var systemSources = []source{
	{"cgroup", memlimit.FromCgroup},
	{"cgroup memory.high", fromMemoryHigh},
	{"RLIMIT_DATA", fromRlimit(unix.RLIMIT_DATA, func(s procfs.ProcStatus) uint64 { return s.VmData })},
	{"RLIMIT_AS", fromRlimit(unix.RLIMIT_AS, func(s procfs.ProcStatus) uint64 { return s.VmSize })},
}

// fromRlimit reads a limit on mapped memory, of which Go's runtime has taken much
// from the start. mapped says how much. Go never unmaps its heap, so the gaps
// between large buffers count too, and a quarter is left for those.
func fromRlimit(resource int, mapped func(procfs.ProcStatus) uint64) func() (uint64, error) {
	return func() (uint64, error) {
		var limit unix.Rlimit
		if err := unix.Getrlimit(resource, &limit); err != nil {
			return 0, err
		} else if limit.Cur == unix.RLIM_INFINITY {
			return 0, memlimit.ErrNoLimit
		}
		left := limit.Cur
		if self, err := procfs.Self(); err == nil {
			if status, err := self.NewStatus(); err == nil {
				left -= min(mapped(status), left)
			}
		}
		return left / 4 * 3, nil
	}
}

// fromMemoryHigh reads the limit of cgroup v2 past which the kernel throttles a
// process, where memory.max would have it killed.
func fromMemoryHigh() (uint64, error) {
	self, err := procfs.Self()
	if err != nil {
		return 0, err
	}
	groups, err := self.Cgroups()
	if err != nil {
		return 0, err
	}
	mounts, err := self.MountInfo()
	if err != nil {
		return 0, err
	}
	return memoryHigh(groups, mounts)
}

// memoryHigh returns the lowest memory.high of a process's cgroup and of those
// of its ancestors that are mounted.
func memoryHigh(groups []procfs.Cgroup, mounts []*procfs.MountInfo) (uint64, error) {
	unified := slices.IndexFunc(groups, func(g procfs.Cgroup) bool { return g.HierarchyID == 0 })
	lowest := uint64(math.MaxUint64)
	for _, mount := range mounts {
		if unified < 0 || mount.FSType != "cgroup2" {
			continue
		}
		group, err := filepath.Rel(mount.Root, groups[unified].Path)
		if err != nil || !filepath.IsLocal(group) {
			continue
		}
		for atRoot := false; !atRoot; group = filepath.Dir(group) {
			atRoot = group == "."
			text, err := os.ReadFile(filepath.Join(mount.MountPoint, group, "memory.high"))
			if err != nil && !errors.Is(err, os.ErrNotExist) {
				return 0, err
			}
			// A group without a limit has "max", or no such file.
			if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
				lowest = min(lowest, limit)
			}
		}
	}
	if lowest == math.MaxUint64 {
		return 0, memlimit.ErrNoLimit
	}
	return lowest, nil
}
