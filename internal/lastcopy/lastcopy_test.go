package lastcopy_test

import (
	"testing"

	"ringproxy/internal/lastcopy"
)

func FuzzEpoch(f *testing.F) {
	f.Add("__ringproxy:c:p", uint64(7), "7 __ringproxy:c:q")
	f.Add("", uint64(0), "+1 ")
	f.Fuzz(func(t *testing.T, marker string, epoch uint64, message string) {
		notice := []byte(lastcopy.Notice(marker, epoch))
		if got, ok := lastcopy.Epoch(marker, notice); !ok || got != epoch {
			t.Errorf("%q has epoch %d, %t", notice, got, ok)
		}
		if _, ok := lastcopy.Epoch(marker+"x", notice); ok {
			t.Errorf("another pool takes %q for its own", notice)
		}
		if got, ok := lastcopy.Epoch(marker, []byte(message)); ok && message != lastcopy.Notice(marker, got) {
			t.Errorf("%q passes for a notice of epoch %d", message, got)
		}
	})
}
