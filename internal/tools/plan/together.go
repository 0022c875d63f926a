package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/ring"
	"ringproxy/router"
)

// regroup makes the change of an api.Together or an api.Apart.
func (p *Plan) regroup(pool *router.Pool, c api.Goal) error {
	if pool.Protocol == router.RedisCluster {
		return errors.New("a Redis Cluster places its own keys; give them a hash tag, as in {bull}:jobs")
	}
	if err := c.VetPrefixes(); err != nil {
		return err
	}
	if c.Op == api.Apart {
		p.apart(pool, c.Prefixes)
		return nil
	}
	return p.together(pool, c.Prefixes)
}

// together gives the prefixes one family, along with all that are in a family with one of them.
// The first that has a rule already stays where it is.
func (p *Plan) together(pool *router.Pool, prefixes []string) error {
	if pool.Distribution == ring.Random {
		return errors.New("the random distribution cannot keep keys together; choose another first, with set-distribution")
	}
	before := pool.Placement.Clone()
	var anchors, added []string
	for _, prefix := range prefixes {
		rule, ruled := before.TogetherRule([]byte(prefix))
		covers := func(other string) bool { return other != prefix && strings.HasPrefix(prefix, other) }
		switch {
		case ruled:
			anchors = append(anchors, before.Anchor(rule))
			if rule != prefix {
				p.note(pool.Name, "the keys of %q fall under the rule for %q", prefix, rule)
			}
		case router.Reserved([]byte(prefix)):
			return fmt.Errorf("keys that start with %s are the proxies' own, and never move", router.ReservedPrefix)
		case strings.HasSuffix(prefix, "*"):
			return fmt.Errorf("the prefix %q is text and no pattern; leave out the *, or if the keys have one, add the rule with apply", prefix)
		case !slices.Contains(added, prefix) && !slices.ContainsFunc(prefixes, covers):
			added = append(added, prefix)
		}
	}
	anchors = append(anchors, added...)
	for _, prefix := range added {
		pool.Together = append(pool.Together, prefix)
		keepShielding(pool, prefix)
	}
	regroupUnder(&pool.Placement, anchors[0], func(prefix string) bool { return slices.Contains(anchors, before.Anchor(prefix)) })

	inside, outside := pool.FamilyPrefixes([]byte(anchors[0]))
	for _, prefix := range outside {
		p.note(pool.Name, "the keys of %q have a longer rule, and stay where they are; name that prefix too to gather them", prefix)
	}
	if pool.SameTogether(&before) {
		p.note(pool.Name, "the keys of %s are already together", quoteAll(prefixes))
	} else if pool.Protocol == router.Memcached {
		p.note(pool.Name, "memcached has no transactions, so the only gain is that a lookup of several of these keys asks one server")
	} else if pool.AtomicCrossNode || pool.RefuseCrossNodeMulti {
		p.note(pool.Name, "warning: a script that declares only keys of %s will be kept to those keys, and may fail after it has written "+
			"if it computes any other; name every prefix that such scripts use", quoteAll(inside))
	}
	for _, prefix := range added {
		if strings.Contains(prefix, ",") {
			p.note(pool.Name, "warning: %q is one prefix, with a comma in it; put spaces between several", prefix)
		}
	}
	return nil
}

// keepShielding gives a new `together` prefix the shielding that its keys have from a shorter
// one. In a file the two are one rule, and a rule inherits nothing from shorter ones.
func keepShielding(pool *router.Pool, prefix string) {
	routes := router.Routes{Pool: pool}
	if rule := *routes.Rule([]byte(prefix)); rule.Prefix != prefix && slices.Contains(pool.Rules, rule) {
		rule.Prefix = prefix
		pool.Rules = append(pool.Rules, rule)
	}
}

// apart removes the rules of the prefixes. The rest of a family stays together.
func (p *Plan) apart(pool *router.Pool, prefixes []string) {
	before := pool.Placement.Clone()
	pool.Together = slices.DeleteFunc(pool.Together, func(prefix string) bool { return slices.Contains(prefixes, prefix) })
	for _, prefix := range prefixes {
		shorter, covered := pool.TogetherRule([]byte(prefix))
		switch had := slices.Contains(before.Together, prefix); {
		case covered:
			p.note(pool.Name, "the keys of %q fall under the rule for %q; name that prefix to spread them", prefix, shorter)
		case !had:
			p.note(pool.Name, "there is no together rule for %q any more", prefix)
		}
		delete(pool.TogetherWith, prefix)
		follows := func(other string) bool { return before.Anchor(other) == prefix }
		if heir := slices.IndexFunc(pool.Together, follows); heir >= 0 {
			regroupUnder(&pool.Placement, pool.Together[heir], follows)
		}
	}
	if len(pool.Together) == 0 {
		pool.Together = nil
	}
	if len(pool.TogetherWith) == 0 {
		pool.TogetherWith = nil
	}
}

// regroupUnder makes one family, with that anchor, of the `together` prefixes that belong.
func regroupUnder(p *router.Placement, anchor string, belongs func(prefix string) bool) {
	with := map[string]string{}
	maps.Copy(with, p.TogetherWith)
	for _, prefix := range p.Together {
		if belongs(prefix) {
			with[prefix] = anchor
		}
	}
	delete(with, anchor)
	if len(with) == 0 {
		with = nil
	}
	p.TogetherWith = with
}

// togetherTexts is sorted, since the order of rules means nothing.
func togetherTexts(p *router.Placement) (texts []string) {
	for _, prefix := range slices.Sorted(slices.Values(p.Together)) {
		if anchor := p.Anchor(prefix); anchor != prefix {
			texts = append(texts, fmt.Sprintf("%q with %q", prefix, anchor))
		} else {
			texts = append(texts, strconv.Quote(prefix))
		}
	}
	return texts
}

func quoteAll(prefixes []string) string {
	return strings.Trim(fmt.Sprintf("%q", prefixes), "[]")
}
