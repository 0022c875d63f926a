package config

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"ringproxy/internal/store"
	"ringproxy/router"
)

const (
	maxRuleTime   = time.Hour
	maxJitter     = 0.9
	minNearCache  = 64 << 10
	maxRecentKeys = 1_000_000
)

// fileRule is a rule as a file has it. A topology keeps its two halves apart,
// because only together moves keys.
type fileRule struct {
	router.Rule
	together bool
	with     string // together_with, which implies together
}

// ruleFields are those beside prefix and together.
func ruleFields(r *router.Rule) []field {
	return []field{
		duration("fill_guard", &r.FillGuard), duration("near_cache", &r.NearCache),
		scalar("ttl_jitter", &r.TTLJitter, parsePercent, formatPercent),
	}
}

// parsePercent wants the sign, since 0.5 could mean a half or half a percent.
func parsePercent(text string) (float64, error) {
	digits, signed := strings.CutSuffix(text, "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if err != nil || !signed && percent != 0 || !(percent >= 0 && percent <= 100*maxJitter) {
		return 0, fmt.Errorf("use a percentage from 0%% to %v, such as 10%%", formatPercent(maxJitter))
	}
	return math.Round(percent*1e4) / 1e6, nil // to what formatPercent keeps
}

func formatPercent(share float64) any { return fmt.Sprintf("%.6g%%", 100*share) }

func shields(r router.Rule) bool { return r != router.Rule{Prefix: r.Prefix} }

// readRules gives p the prefixes whose keys stay together, and returns the rules that
// shield keys or exempt them from a shorter prefix's shielding.
func readRules(v value, p *router.Placement) (rules []router.Rule) {
	items := v.items()
	if len(items) > maxRules {
		v.fail("there are %d rules; the limit is %d", len(items), maxRules)
		return nil
	}
	before := len(v.reader.errors)
	all := make([]fileRule, len(items))
	for i, item := range items {
		r, before := &all[i], len(v.reader.errors)
		found := item.read(append(ruleFields(&r.Rule), text("prefix", &r.Prefix), boolean("together", &r.together), text("together_with", &r.with))...)
		_, named := found["prefix"]
		_, stated := found["together"]
		_, follows := found["together_with"]
		r.together = r.together || follows && !stated
		switch err := checkRule(r.Rule); {
		case len(v.reader.errors) > before:
		case !named || r.together && r.Prefix == "":
			item.fail(`a rule needs a prefix, such as "jobs:"`)
		case follows && (r.with == "" || !r.together):
			item.fail(`together_with needs the prefix of another rule, and cannot go with "together: false"`)
		case slices.ContainsFunc(all[:i], func(other fileRule) bool { return other.Prefix == r.Prefix }):
			item.fail("two rules have the prefix %s; make them one", quote(r.Prefix))
		case err != nil:
			item.fail("%v", err)
		case strings.HasSuffix(r.Prefix, "*"):
			item.warn("the prefix %s is text and no pattern; leave out the * unless the keys have one", quote(r.Prefix))
		}
	}
	if len(v.reader.errors) > before {
		return nil
	}
	for i, r := range all {
		matters := slices.ContainsFunc(all, func(other fileRule) bool {
			return shields(other.Rule) && strings.HasPrefix(r.Prefix, other.Prefix)
		})
		if matters {
			rules = append(rules, r.Rule)
		}
		if r.with != "" {
			if p.TogetherWith == nil {
				p.TogetherWith = map[string]string{}
			}
			p.TogetherWith[r.Prefix] = r.with
		}
		if r.together {
			p.Together = append(p.Together, r.Prefix)
		} else if !matters {
			items[i].fail("the rule for %s does nothing; add fill_guard, near_cache, ttl_jitter or together, or remove it", quote(r.Prefix))
		}
	}
	return rules
}

// joinRules undoes readRules, and keeps the order of both lists.
func joinRules(p *router.Placement, rules []router.Rule) (joined []fileRule) {
	waiting := p.Together
	placeOnly := func() {
		for ; len(waiting) > 0; waiting = waiting[1:] {
			has := func(r router.Rule) bool { return r.Prefix == waiting[0] }
			if i := slices.IndexFunc(rules, has); i < 0 {
				joined = append(joined, fileRule{router.Rule{Prefix: waiting[0]}, true, p.TogetherWith[waiting[0]]})
			} else if !slices.ContainsFunc(joined, func(r fileRule) bool { return has(r.Rule) }) {
				return
			}
		}
	}
	for _, r := range rules {
		placeOnly()
		joined = append(joined, fileRule{r, slices.Contains(p.Together, r.Prefix), p.TogetherWith[r.Prefix]})
	}
	placeOnly()
	return joined
}

func exportRule(r fileRule) *yaml.Node {
	rule := newMapping(yaml.FlowStyle).set("prefix", leaf(r.Prefix)).changed(ruleFields(&r.Rule), ruleFields(&router.Rule{}))
	if r.with != "" {
		rule.set("together_with", leaf(r.with))
	} else if r.together {
		rule.set("together", leaf(true))
	}
	return rule.Node
}

func checkRule(r router.Rule) error {
	outside := func(d time.Duration) bool { return d != 0 && (d < time.Millisecond || d > maxRuleTime) }
	switch {
	case outside(r.FillGuard):
		return fmt.Errorf("fill_guard is %v; use 1ms to 1h, or 0 for none", r.FillGuard)
	case outside(r.NearCache):
		return fmt.Errorf("near_cache is %v; use 1ms to 1h, or 0 for none", r.NearCache)
	case r.TTLJitter < 0 || r.TTLJitter > maxJitter:
		return errors.New("ttl_jitter must be from 0% to 90%")
	}
	return nil
}

// rules checks what readRules leaves out, and the rest too for a topology that did not come through it.
func (in *inspector) rules(at path, p *router.Pool) {
	if n := max(len(p.Together), len(p.TogetherWith), len(p.Rules)); n > maxRules {
		in.fail(at, "there are %d rules; the limit is %d", n, maxRules)
		return
	}
	if n := len(joinRules(&p.Placement, p.Rules)); n > maxRules { // as many as an export would have
		in.fail(at, "there are %d rules; the limit is %d", n, maxRules)
	}
	for i, prefix := range p.Together {
		if prefix == "" {
			in.fail(at, `a rule needs a prefix, such as "jobs:"`)
		} else if slices.Contains(p.Together[:i], prefix) {
			in.fail(at, "two rules have the prefix %s; make them one", quote(prefix))
		}
	}
	for _, prefix := range slices.Sorted(maps.Keys(p.TogetherWith)) {
		anchor := p.TogetherWith[prefix]
		if _, follows := p.TogetherWith[anchor]; follows || !slices.Contains(p.Together, anchor) {
			in.fail(at, `the rule for %s has together_with %s; name the prefix of another rule, which has "together: true"`, quote(prefix), quote(anchor))
		} else if !slices.Contains(p.Together, prefix) {
			in.fail(at, "together_with has the prefix %s, which together lacks; list it in both", quote(prefix))
		}
	}
	for i, r := range p.Rules {
		if err := checkRule(r); err != nil {
			in.fail(at, "the rule for %s: %v", quote(r.Prefix), err)
		} else if slices.ContainsFunc(p.Rules[:i], func(other router.Rule) bool { return other.Prefix == r.Prefix }) {
			in.fail(at, "two rules have the prefix %s; make them one", quote(r.Prefix))
		}
	}
}

// shielding checks the pool's settings that go with its rules.
func (in *inspector) shielding(at path, p *router.Pool) {
	if size := p.NearCacheLimit(); size < minNearCache || size > maxBuffer {
		in.fail(at.key("near_cache_memory"), "near_cache_memory is %d bytes; use %v to %v", size, formatSize(minNearCache), formatSize(maxBuffer))
	}
	if _, err := store.NewPolicy(p.NearCacheEviction); err != nil {
		in.fail(at.key("near_cache_eviction"), "%v", err)
	}
	if p.RecentKeys < 0 || p.RecentKeys > maxRecentKeys {
		in.fail(at.key("recent_keys"), "recent_keys is %d; use 0 to %d", p.RecentKeys, maxRecentKeys)
	}
	if slices.ContainsFunc(p.Rules, func(r router.Rule) bool { return r.NearCache > 0 }) {
		return
	}
	if p.NearCacheMemory != 0 {
		in.warn(at.key("near_cache_memory"), "near_cache_memory has no effect until a rule has near_cache")
	}
	if p.NearCacheEviction != "" {
		in.warn(at.key("near_cache_eviction"), "near_cache_eviction has no effect until a rule has near_cache")
	}
}
