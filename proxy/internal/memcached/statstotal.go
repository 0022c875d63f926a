package memcached

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	backendproto "ringproxy/internal/protocol"
)

// levels are the figures that do not add up over nodes. The pool's is the
// largest. Those of a slab class are named without their prefix.
var levels = []string{
	"pointer_size", "hash_power_level", "hash_is_expanding", "accepting_conns",
	"slab_reassign_running", "lru_crawler_running", "active_slabs",
	"chunk_size", "chunks_per_page", "age", "age_hot", "age_warm", "evicted_time",
}

type stat struct{ name, value string }

// statTotal adds up statistics by name, in the order first seen.
type statTotal struct {
	stats []stat
	index map[string]int
}

func (t *statTotal) addReply(reply []byte) {
	for line := range strings.Lines(string(reply)) {
		if name, value, ok := backendproto.ParseStat(line); ok {
			if i, seen := t.index[name]; seen {
				value = combine(name, t.stats[i].value, value)
			}
			t.set(name, value)
		}
	}
}

func (t *statTotal) set(name, value string) {
	if i, seen := t.index[name]; seen {
		t.stats[i].value = value
		return
	}
	if t.index == nil {
		t.index = map[string]int{}
	}
	t.index[name] = len(t.stats)
	t.stats = append(t.stats, stat{name, value})
}

// combine returns one value for two nodes' values of a statistic.
func combine(name, a, b string) string {
	if strings.HasPrefix(name, "rusage_") {
		x, _ := strconv.ParseFloat(a, 64)
		y, _ := strconv.ParseFloat(b, 64)
		return strconv.FormatFloat(x+y, 'f', 6, 64)
	}
	x, errX := strconv.ParseUint(a, 10, 64)
	y, errY := strconv.ParseUint(b, 10, 64)
	switch {
	case errX != nil || errY != nil:
		return a
	case slices.Contains(levels, name[strings.LastIndexByte(name, ':')+1:]):
		return strconv.FormatUint(max(x, y), 10)
	default:
		return strconv.FormatUint(x+y, 10)
	}
}

// inOrderOfNumber returns statistics whose names are numbers, from the lowest.
func (t *statTotal) inOrderOfNumber() []stat {
	return slices.SortedFunc(slices.Values(t.stats), func(a, b stat) int {
		return cmp.Or(len(a.name)-len(b.name), strings.Compare(a.name, b.name))
	})
}
