package metrics

import (
	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/advice"
	"ringproxy/internal/shell"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// busyHere is well below advice.Busy, since a scrape has the requests of only one proxy.
const busyHere = 1

var busyPrefixes = gauge("cross_node_prefix_requests_per_second",
	"Recent requests that took locks, for up to 5 sets of key prefixes with 1 a second or more, and the command that would gather each.",
	"pool", "prefixes", "command")

// busyPrefixes keeps only the busiest series if the prefixes are hidden, so that alerts on it still fire.
func (out sink) busyPrefixes(t *router.Topology, p *stats.Pool, hide bool) {
	pool := t.Pool(p.Name)
	if pool == nil {
		return
	}
	gatherings := advice.Gather(t, pool, p.Crossings, busyHere)
	if hide && gatherings != nil {
		put(out, busyPrefixes, gatherings[0].PerSecond, p.Name, api.Hidden, "proxyctl status")
		return
	}
	for _, a := range gatherings {
		put(out, busyPrefixes, a.PerSecond, p.Name, shell.Line(a.Prefixes...), a.Command)
	}
}
