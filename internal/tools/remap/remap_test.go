package remap_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/config"
	"ringproxy/internal/tools/remap"
	"ringproxy/ring"
	"ringproxy/router"
)

func TestRemovingAHeavyNodeMovesItsShare(t *testing.T) {
	pool := config.NewPool("p", router.Redis, "", router.Node{Name: "a", Weight: 1}, router.Node{Name: "b", Weight: 3}, router.Node{Name: "c", Weight: 4})
	pool.Placement = config.WithDistribution(pool.Placement, ring.Slots, "")
	report, err := remap.Measure(&pool, pool.Nodes[:2], remap.Generated(50_000))
	if err != nil {
		t.Fatal(err)
	}
	own := report.Distributions[0]
	if report.Least != 0.5 || !own.Current || own.Distribution != ring.Slots || math.Abs(own.Moved-0.5) > 0.01 ||
		math.Abs(own.Nodes[1].Share-0.75) > 0.01 || own.Busiest > 1.03 {
		t.Errorf("got:\n%v", report)
	}
}

func TestLines(t *testing.T) {
	for _, file := range []string{"a b\n\xff\n", "\uFEFFa b\r\n \r\n\xff"} {
		var keys []string
		for key, err := range remap.Lines(strings.NewReader(file), func(w string) { t.Error(w) }) {
			if keys = append(keys, string(key)); err != nil {
				t.Fatal(err)
			}
		}
		if !slices.Equal(keys, []string{"a b", "\xff"}) {
			t.Errorf("%q has the keys %q", file, keys)
		}
	}

	var warnings []string
	for key := range remap.Lines(strings.NewReader("a \nb \n"), func(w string) { warnings = append(warnings, w) }) {
		if len(key) != 2 || len(warnings) != 1 {
			t.Errorf("key %q, warnings %q", key, warnings)
		}
	}

	for file, want := range map[string]int{"\uFEFF\r\nKey\r\na\r\n": 1, "key:1\nkey\n": 0} {
		keys, warned := 0, 0
		for range remap.Lines(strings.NewReader(file), func(string) { warned++ }) {
			keys++
		}
		if keys != 2 || warned != want {
			t.Errorf("%q gives %d keys and %d warnings of a header", file, keys, warned)
		}
	}

	var last error
	for _, err := range remap.Lines(strings.NewReader("a\n"+strings.Repeat("k", 2*remap.MaxKeyLength)), nil) {
		last = err
	}
	if last == nil || !strings.Contains(last.Error(), "line 2 is longer") {
		t.Errorf("a line past the limit gave %v", last)
	}
}
