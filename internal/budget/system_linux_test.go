package budget

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/procfs"

	"ringproxy/integration/testbed"
)

func TestMemoryHighIsTheLowestOfACgroupAndItsAncestors(t *testing.T) {
	mount := t.TempDir()
	for dir, high := range map[string]string{"a": "2000\n", "a/b": "max\n", "a/b/c": "3000\n", "a/low": "1000\n", "free": "max\n"} {
		testbed.Must(t, os.MkdirAll(filepath.Join(mount, dir), 0o700))
		testbed.Must(t, os.WriteFile(filepath.Join(mount, dir, "memory.high"), []byte(high), 0o600))
	}
	for _, tt := range []struct {
		name, root, at, group string
		want                  uint64 // 0 for no limit
	}{
		{"an ancestor's", "/", "", "/a/b/c", 2000},
		{"its own", "/", "", "/a/low", 1000},
		{"none", "/", "", "/free", 0},
		{"a container's namespace", "/", "a", "/", 2000},
		{"a mount of part of the tree", "/pod", "a", "/pod/low", 1000},
		{"a mount of another part", "/pod", "a", "/other", 0},
	} {
		got, err := memoryHigh([]procfs.Cgroup{{HierarchyID: 3, Path: "/a/low"}, {Path: tt.group}},
			[]*procfs.MountInfo{{FSType: "cgroup2", Root: tt.root, MountPoint: filepath.Join(mount, tt.at)}})
		if got != tt.want || (err == nil) != (tt.want > 0) {
			t.Errorf("%s: got %d and error %v, want %d", tt.name, got, err, tt.want)
		}
	}
}
