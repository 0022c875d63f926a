package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Memory returns the resident bytes of the process. Like the other measures
// of usage, it needs Linux.
func (p *Process) Memory() int {
	p.t.Helper()
	return p.statusBytes("VmRSS:")
}

// PeakMemory returns the most that Memory has been in this run.
func (p *Process) PeakMemory() int {
	p.t.Helper()
	return p.statusBytes("VmHWM:")
}

func (p *Process) statusBytes(field string) int {
	p.t.Helper()
	status, err := os.ReadFile(p.procPath("status"))
	Must(p.t, err)
	_, value, _ := strings.Cut(string(status), field)
	var kib int
	_, err = fmt.Sscan(value, &kib)
	Must(p.t, err)
	return kib << 10
}

// Descriptors returns how many files and sockets the process has open.
func (p *Process) Descriptors() int {
	p.t.Helper()
	entries, err := os.ReadDir(p.procPath("fd"))
	Must(p.t, err)
	return len(entries)
}

// CPU returns the processor time, user and system, that its threads have used.
func (p *Process) CPU() time.Duration {
	p.t.Helper()
	threads, err := os.ReadDir(p.procPath("task"))
	Must(p.t, err)
	var total time.Duration
	for _, thread := range threads {
		// Unlike stat, which counts in ticks, schedstat is exact.
		stat, err := os.ReadFile(p.procPath("task", thread.Name(), "schedstat"))
		Must(p.t, err)
		var used time.Duration
		_, err = fmt.Sscan(string(stat), &used)
		Must(p.t, err)
		total += used
	}
	return total
}

func (p *Process) procPath(names ...string) string {
	return fmt.Sprintf("/proc/%d/%s", p.PID(), filepath.Join(names...))
}
