package move

import (
	"strings"
	"testing"
)

func TestARecordKeepsFewChangesAndCountsTheRest(t *testing.T) {
	for changes, want := range map[string]string{"": "", "a b c d e": "a b c d e", "a b c d e f": "a b c d and 2 more"} {
		all := strings.Fields(changes)
		if got := strings.Join(firstChanges(all), " "); got != want || strings.Join(all, " ") != changes {
			t.Errorf("of %q it keeps %q and leaves %q, want %q", changes, got, all, want)
		}
	}
}
