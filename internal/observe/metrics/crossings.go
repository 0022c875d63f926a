package metrics

import (
	"ringproxy/internal/cli"
	"ringproxy/internal/observe/advice"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// busyHere is well below advice.Busy, since a scrape has the requests of only one proxy.
const busyHere = 1

var busyPrefixes = gauge("cross_node_prefix_requests_per_second",
	"Recent requests that took locks, for up to 5 sets of key prefixes with 1 a second or more, and the command that would gather each.",
	"pool", "prefixes", "command")

func (out sink) busyPrefixes(t *router.Topology, p *stats.Pool) {
	if pool := t.Pool(p.Name); pool != nil {
		for _, a := range advice.Gather(t, pool, p.Crossings, busyHere) {
			put(out, busyPrefixes, a.PerSecond, p.Name, cli.ShellLine(a.Prefixes...), a.Command)
		}
	}
}
