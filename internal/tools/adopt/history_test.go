package adopt

import (
	"slices"
	"strings"
	"testing"

	"ringproxy/ring"
)

// These tests are of fleets whose clients have had more than one list of servers.

// rewritten returns a fleet in which the keys were stored under each placement in turn.
func rewritten(t *testing.T, keys []string, history ...ring.Config) *fleet {
	t.Helper()
	f := fill(t, slices.MaxFunc(history, func(a, b ring.Config) int { return len(a.Nodes) - len(b.Nodes) }), nil)
	for _, c := range history {
		for i, s := range fill(t, c, keys).servers {
			for _, key := range s.Keys {
				f.rewrite(i, key)
			}
		}
	}
	return f
}

func equalNodes(d ring.Distribution, n int) ring.Config {
	format := map[bool]string{false: byAddress, true: byNumber}[d == ring.Modulo]
	return ring.Config{Distribution: d, Nodes: named(format, slices.Repeat([]int{1}, n)...)}
}

func TestAGrownFleetIsAdopted(t *testing.T) {
	t.Parallel()
	dalli := func(n int) ring.Config { return equalNodes(ring.Dalli, n) }
	for name, history := range map[string][]ring.Config{
		"by one":   {dalli(3), dalli(4)},
		"from one": {dalli(1), dalli(2)},
		"twice":    {dalli(2), dalli(3), dalli(5)},
		"modulo":   {equalNodes(ring.Modulo, 3), equalNodes(ring.Modulo, 4)},
	} {
		t.Run(name, func(t *testing.T) {
			now := history[len(history)-1]
			f := rewritten(t, varied(500), history...)
			f.Known.Distribution, f.Known.HashTag = now.Distribution, new("")
			expectFound(t, now, f, "It explains 100% of the 500 keys", "strays --delete")
		})
	}
	t.Run("with samples that hardly overlap", func(t *testing.T) {
		f := rewritten(t, varied(2000), dalli(3), dalli(4)).sampled(4)
		f.Known.Distribution, f.Known.HashTag = ring.Dalli, new("")
		expectFound(t, dalli(4), f, "It explains 100%", "strays --delete")
	})
	t.Run("with new keys too", func(t *testing.T) {
		f := rewritten(t, varied(300), dalli(2), dalli(3))
		for i, s := range fill(t, dalli(3), counted("new%d", 150)).servers {
			for _, key := range s.Keys {
				f.rewrite(i, key)
			}
		}
		f.Known.Distribution, f.Known.HashTag = ring.Dalli, new("")
		expectFound(t, dalli(3), f, "It explains 100%")
	})
}

func TestCopiesDoNotPassAnEarlierPlacement(t *testing.T) {
	t.Parallel()
	old := equalNodes(ring.Dalli, 3)
	for name, tt := range map[string]struct {
		now  ring.Config
		text string
	}{
		"other names":   {ring.Config{Distribution: ring.Dalli, Nodes: named("cache%d", 1, 1, 1)}, "may be the current one"},
		"other weights": {ring.Config{Distribution: ring.Dalli, Nodes: named(byAddress, 1, 1, 2)}, "two placements fit"},
	} {
		t.Run(name, func(t *testing.T) {
			f := rewritten(t, varied(600), old, tt.now)
			f.Known.Distribution, f.Known.HashTag = ring.Dalli, new("")
			f.refuse(t, tt.text)
			for i, n := range tt.now.Nodes {
				f.servers[i].Name, f.servers[i].Weight = n.Name, n.Weight
			}
			f.Known.Hash = "crc32a"
			expectFound(t, tt.now, f, "It explains 100%")
		})
	}
	t.Run("a server that the clients have dropped", func(t *testing.T) {
		f := rewritten(t, varied(600), equalNodes(ring.Dalli, 4), old)
		f.Known.Distribution, f.Known.HashTag = ring.Dalli, new("")
		f.refuse(t, "used later", address(3))
	})
	t.Run("a replica", func(t *testing.T) {
		f := fill(t, equalNodes(ring.Dalli, 2), varied(400))
		f.servers[1].Keys = f.servers[0].Keys
		f.refuse(t, "have the same keys")
	})
}

func TestAForgottenNewServer(t *testing.T) {
	t.Parallel()
	f := rewritten(t, varied(3000), equalNodes(ring.Dalli, 3), equalNodes(ring.Dalli, 4)).without(3)
	f.Known.Distribution, f.Known.HashTag = ring.Dalli, new("")
	f.refuse(t, "a server seems to be missing", "stale values")
	clear(f.written)
	f.adopt(t, "stale values")
}

func TestMinShareIsOfferedOnlyWhereItHelps(t *testing.T) {
	t.Parallel()
	f := fill(t, equalNodes(ring.Modulo, 3), varied(600)).put(0, counted("old%d", 200)...)
	f.Known.Distribution, f.Known.HashTag = ring.Modulo, new("")
	if refusal := strings.Join(f.judge(t).Refusal, "\n"); !strings.Contains(refusal, "keys may be left") || strings.Contains(refusal, "--min-share") {
		t.Errorf("got %q", refusal)
	}
}
