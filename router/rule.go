package router

import (
	"cmp"
	"fmt"
	"time"
)

// Rule is how the proxy shields a database for the keys with one prefix.
type Rule struct {
	Prefix string `json:"prefix"`
	// FillGuard is how long the one client that gets a miss has to write the
	// key, while others wait, before the next is let through.
	FillGuard time.Duration `json:"fill_guard,omitempty"`
	// NearCache is the greatest age of a value served from the proxy's memory.
	NearCache time.Duration `json:"near_cache,omitempty"`
	// TTLJitter is the greatest share, from 0 to 1, that is taken off a TTL.
	TTLJitter float64 `json:"ttl_jitter,omitempty"`
}

// String words the rule as a topology file does.
func (r Rule) String() string {
	text := fmt.Sprintf("{prefix: %q", r.Prefix)
	if r.FillGuard != 0 {
		text += fmt.Sprint(", fill_guard: ", r.FillGuard)
	}
	if r.NearCache != 0 {
		text += fmt.Sprint(", near_cache: ", r.NearCache)
	}
	if r.TTLJitter != 0 {
		text += fmt.Sprintf(", ttl_jitter: %.6g%%", 100*r.TTLJitter)
	}
	return text + "}"
}

// noRule is the rule of a key that has none.
var noRule Rule

// Rule returns the rule with the longest prefix of the key, or an empty one.
func (r *Routes) Rule(key []byte) *Rule {
	best := &noRule
	for i := range r.Pool.Rules {
		if rule := &r.Pool.Rules[i]; len(rule.Prefix) >= len(best.Prefix) && hasPrefix(key, rule.Prefix) {
			best = rule
		}
	}
	return best
}

// NearCacheLimit returns the most bytes in each proxy's near cache of the pool.
func (s *Settings) NearCacheLimit() int { return s.NearCacheWithin(0) }

// NearCacheWithin is NearCacheLimit for a proxy with a memory budget, as in Scaled.
func (s *Settings) NearCacheWithin(budget int) int {
	return cmp.Or(s.NearCacheMemory, Scaled(64<<20, budget))
}
