package live

import (
	"slices"

	"ringproxy/internal/admin/api"
	"ringproxy/proxy/stats"
)

// slow is a slow request, with its entry in the node's slow log if it has one.
type slow struct {
	api.Slow
	entry string
}

func describeSlow(proxy string, s stats.Slow) slow {
	return slow{api.Slow{
		At: s.At, MS: milliseconds(s.Duration), Node: s.Node, Key: s.Key, Write: s.Write, ReplyBytes: s.ReplyBytes,
		Command: s.Command, Sender: sender(proxy, s.Sender), Role: string(s.Role), Others: s.Others, Behind: s.Behind, Foreign: s.Foreign,
	}, s.Entry}
}

// mergeSlow lists the slow requests of all proxies, newest first. Every proxy that waited
// for a culprit reports it, so it is listed once, by the proxy that knows its client if any does.
func mergeSlow(all []slow) []api.Slow {
	type logged struct{ node, entry string }
	listed := map[logged]bool{}
	for _, s := range all {
		if !s.Foreign {
			listed[logged{s.Node, s.entry}] = true
		}
	}
	var merged []api.Slow
	for _, s := range all {
		if id := (logged{s.Node, s.entry}); !s.Foreign || s.entry == "" || !listed[id] {
			merged, listed[id] = append(merged, s.Slow), true
		}
	}
	slices.SortStableFunc(merged, func(a, b api.Slow) int { return b.At.Compare(a.At) })
	return api.Shortlist(merged, shownItems)
}
