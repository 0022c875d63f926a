package logs

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestBlockedOutputCostsOneShortWaitAndTheLinesPastTheSpool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lineSize, extra = 1 << 10, 7
		reader, out := io.Pipe()
		var spool *Spool
		spool = NewSpool(out, func(lines int) { fmt.Fprintln(spool, "lost", lines) })

		var want strings.Builder
		start, kept := time.Now(), 1+spoolSize/lineSize
		for i := range kept + extra {
			line := fmt.Sprintf("%*d\n", lineSize-1, i)
			if fmt.Fprint(spool, line); i < kept {
				want.WriteString(line)
			}
		}
		if took := time.Since(start); took != writeWait {
			t.Errorf("logging took %v, want %v", took, writeWait)
		}

		go func() { spool.Wait(time.Hour); out.Close() }()
		fmt.Fprintln(&want, "lost", extra)
		if got, _ := io.ReadAll(reader); string(got) != want.String() {
			t.Errorf("got %d bytes that end with %q, want %d", len(got), got[max(len(got)-20, 0):], want.Len())
		}
	})
}
