package budget

import (
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// baseline is room for a proxy that has no clients, and for its garbage.
const baseline = 32 << 20

// Enforce sets Go's memory limit for the rest of the process's life, unless
// GOMEMLIMIT has. After each collection it calls buffers, from any goroutine, for
// the most that clients' buffers may hold, and aims at twice that.
func (b Budget) Enforce(buffers func() int) {
	if setByEnvironment() {
		return
	}
	debug.SetMemoryLimit(int64(b.aim(buffers(), needed())))
	// The cleanup runs after the next collection. Smaller objects may share a block
	// with a live one, and so never be collected.
	runtime.AddCleanup(new([32]byte), b.Enforce, buffers)
}

// aim returns Go's memory limit. It leaves space above what is needed, as far as
// the budget allows, since caches and idle clients take memory too and a limit
// below them would have the collector run without pause.
func (b Budget) aim(buffers, needed int) int {
	most := math.MaxInt
	if b.Bytes > 0 {
		most = b.GoLimit()
	}
	return min(max(2*buffers+baseline, needed+needed/4), most)
}

// needed returns the runtime's memory without its garbage and free pages.
func needed() int {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int { return int(samples[i].Value.Uint64()) }
	live, total, objects, free, released := value(0), value(1), value(2), value(3), value(4)
	return live + total - objects - free - released
}
