package budget

import (
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"

	"ringproxy/integration/testbed"
)

func TestGoLimitStaysBetweenWhatIsNeededAndTheBudget(t *testing.T) {
	const mib = 1 << 20
	for _, tt := range []struct{ budget, buffers, needed, want int }{
		{256, 64, 10, 160},
		{256, 64, 140, 175},
		{256, 64, 500, 192},
		{256, 2048, 10, 192},
		{8192, 16, 1000, 1250},
		{0, 2048, 10, 4128},
	} {
		if got := (Budget{Bytes: tt.budget * mib}).aim(tt.buffers*mib, tt.needed*mib); got != tt.want*mib {
			t.Errorf("%+v: got %d MiB", tt, got/mib)
		}
	}
}

func TestGoLimitFollowsTheBuffers(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	var buffers atomic.Int64
	Budget{}.Enforce(func() int { return int(buffers.Load()) })
	for _, size := range []int64{1 << 30, 1 << 28} {
		buffers.Store(size)
		testbed.Eventually(t, "the limit to follow", func() bool {
			runtime.GC()
			return debug.SetMemoryLimit(-1) == 2*size+baseline
		})
	}
}

func TestEveryHostHasABudget(t *testing.T) {
	if b, err := Find(); err != nil || b.Bytes < least {
		t.Errorf("got %+v and error %v", b, err)
	}
}
