package proxy

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"ringproxy/proxy/stats"
	"ringproxy/router"
)

const (
	// crossingWindow is the time over which a rate is taken.
	crossingWindow = 30 * time.Second
	// A window counts countedSets sets of prefixes, and the busiest reportedSets are reported.
	countedSets  = 256
	reportedSets = 32
	// A request with more than setPrefixes prefixes counts only in the total.
	setPrefixes = 8
	// longestCut bounds a prefix that is cut from a key.
	longestCut = 64
	// setSeparator joins the prefixes of a set. It is not printable, so none has it.
	setSeparator = "\x00"
)

// Crossed counts a request that took locks, by the prefixes of its keys.
func (p *peer) Crossed(keys [][]byte) {
	pool := p.client.home.pool
	pool.crossings.add(&pool.current.Load().routes.Pool.Placement, keys, clock())
}

// Crossings returns the sets of prefixes for which a pool's requests have lately taken
// locks most often, busiest first. It waits for no worker.
func (p *Proxy) Crossings(name string) []stats.Crossing {
	for _, pool := range *p.pools.Load() {
		if pool.name == name {
			return pool.crossings.busiest(clock())
		}
	}
	return nil
}

// crossings counts a pool's requests that took locks. Its memory is bounded whatever the
// keys, and it never overstates a set's count, so keys that do not repeat never seem busy.
type crossings struct {
	total atomic.Uint64

	mu                sync.Mutex
	window            int64 // the number of the current one
	current, previous map[string]*int
}

func (c *crossings) add(p *router.Placement, keys [][]byte, now instant) {
	c.total.Add(1)
	var room [2 * longestCut]byte
	set := appendPrefixSet(room[:0], p, keys)
	if len(set) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.turn(now)
	if count := c.current[string(set)]; count != nil {
		*count++
	} else if len(c.current) < countedSets {
		c.current[string(set)] = new(1)
	} else {
		// This is the step of Misra and Gries. Each decrement undoes an earlier request's
		// increment, so it costs a constant time on average.
		for other, count := range c.current {
			if *count--; *count == 0 {
				delete(c.current, other)
			}
		}
	}
}

// turn makes current the window of now. c.mu must be held.
func (c *crossings) turn(now instant) {
	window := int64(now / crossingWindow)
	if c.current != nil && window <= c.window {
		return
	}
	if window > c.window+1 {
		c.current = nil
	}
	c.window, c.previous, c.current = window, c.current, map[string]*int{}
}

// busiest counts the current window, and as much of the previous one as makes a whole.
func (c *crossings) busiest(now instant) (busiest []stats.Crossing) {
	counts := map[string]float64{}
	c.mu.Lock()
	c.turn(now)
	elapsed := max(now-time.Duration(c.window)*crossingWindow, 0)
	for set, count := range c.previous {
		counts[set] = float64(*count) * (1 - float64(elapsed)/float64(crossingWindow))
	}
	for set, count := range c.current {
		counts[set] += float64(*count)
	}
	c.mu.Unlock()

	for set, count := range counts {
		busiest = append(busiest, stats.Crossing{Prefixes: strings.Split(set, setSeparator), PerSecond: count / crossingWindow.Seconds()})
	}
	slices.SortFunc(busiest, func(a, b stats.Crossing) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), slices.Compare(a.Prefixes, b.Prefixes))
	})
	return busiest[:min(len(busiest), reportedSets)]
}

// appendPrefixSet appends the prefixes that a `together` rule would need to put the keys in one
// family, sorted and joined. It appends nothing if they are in one already, or no rule would do.
func appendPrefixSet(set []byte, p *router.Placement, keys [][]byte) []byte {
	if inOneFamily(p, keys) {
		return set
	}
	var room [setPrefixes][]byte
	prefixes := room[:0]
	for _, key := range keys {
		prefix := cutPrefix(key)
		if rule, found := p.TogetherRule(key); found {
			prefix = key[:len(rule)]
		}
		at, seen := slices.BinarySearchFunc(prefixes, prefix, bytes.Compare)
		if seen {
			continue
		}
		if len(prefix) == 0 || len(prefixes) == setPrefixes || len(printableStart(prefix)) < len(prefix) || router.Reserved(key) {
			return set
		}
		prefixes = slices.Insert(prefixes, at, prefix)
	}
	for i, prefix := range prefixes {
		if i > 0 {
			set = append(set, setSeparator...)
		}
		set = append(set, prefix...)
	}
	return set
}

// inOneFamily reports whether all the keys are under one hash tag or `together` family.
func inOneFamily(p *router.Placement, keys [][]byte) bool {
	var first []byte
	for i, key := range keys {
		family, grouped := p.Family(key)
		if i == 0 {
			first = family
		}
		if !grouped || !bytes.Equal(family, first) {
			return false
		}
	}
	return true
}

// cutPrefix returns the start of a key that others of its kind probably share: through its first
// colon, or else through its first other separator, or else up to its first digit. A separator
// with which the key starts does not count.
func cutPrefix(key []byte) []byte {
	key = printableStart(key[:min(len(key), longestCut)])
	for _, separators := range [...]string{":", "-_./|#"} {
		name := bytes.TrimLeft(key, separators)
		if i := bytes.IndexAny(name, separators); i >= 0 {
			return key[:len(key)-len(name)+i+1]
		}
	}
	if i := bytes.IndexAny(key, "0123456789"); i >= 0 {
		key = key[:i]
	}
	return bytes.TrimRight(key, "*") // proxyctl would take it for a pattern
}

// printableStart returns as much of text as can be stored in a topology and typed in a shell.
func printableStart(text []byte) []byte {
	if i := bytes.IndexFunc(text, func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }); i >= 0 {
		return text[:i]
	}
	return text
}
