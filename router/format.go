package router

import (
	"slices"
	"strings"
)

// Format is the version of what a cluster stores and does. A release drops the
// fields that it does not know, so a cluster rises to a format only once every
// listed proxy knows it, and uses nothing of that format before.
type Format int

const (
	// FormatStamps brought stamps, owner records, Settings.PromoteAny,
	// Settings.Databases, Settings.TimeoutUnstated, Settings.AtomicCrossNode, Settings.SplitChosen,
	// Settings.Users, Settings.ProxyProtocol, Pool.LockRound, Placement.TogetherWith, Node.Drained, a space in a pool's name, and the near cache and fill guard of a
	// Redis Cluster. A topology from before it has no Format.
	FormatStamps Format = 2
	// NewestFormat is the newest that this release knows.
	NewestFormat = FormatStamps
)

// NewestSetting is Settings.NewestSetting with the placement included, and that of
// a move under way.
func (p *Pool) NewestSetting() (setting string, needs Format) {
	if method := p.newMethod(); method != "" {
		return method, FormatStamps
	}
	if p.Move != nil && p.Move.To.newMethod() != "" {
		return p.Move.To.newMethod(), FormatStamps
	}
	if p.anyDrained() || p.Move != nil && p.Move.To.anyDrained() {
		return "weight: 0", FormatStamps
	}
	if strings.Contains(p.Name, " ") {
		return "a space in its name", FormatStamps
	}
	if len(p.TogetherWith) > 0 || p.Move != nil && len(p.Move.To.TogetherWith) > 0 {
		return "together_with", FormatStamps
	}
	if p.Protocol == RedisCluster && slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.NearCache > 0 || r.FillGuard > 0 }) {
		return "near_cache or fill_guard with redis-cluster", FormatStamps
	}
	return p.Settings.NewestSetting()
}

// NewestSetting returns the pool's setting that needs the newest format, as a
// topology file spells it, and that format. It is 0 if any format will do.
func (s *Settings) NewestSetting() (setting string, needs Format) {
	switch {
	case len(s.Users) > 0:
		return "users", FormatStamps
	case len(s.ProxyProtocol) > 0:
		return "proxy_protocol", FormatStamps
	case s.PromoteAny:
		return "promote: any", FormatStamps
	case len(s.Databases) > 0:
		return "databases", FormatStamps
	case s.AtomicCrossNode:
		return "cross_node_multi: atomic", FormatStamps
	case s.SplitChosen:
		return "split_chosen", FormatStamps
	case s.TimeoutUnstated:
		return "timeout_unstated", FormatStamps
	}
	return "", 0
}
