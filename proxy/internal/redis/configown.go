package redis

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ringproxy/proxy/internal/redis/internal/info"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// ownSetting describes what a client meets at the proxy, where a node's value would mislead it.
type ownSetting struct {
	value func(proxySide) string
	// advice says how to change it.
	advice string
}

// proxySide is what those values come from. nodes have the setting if package setting lists it.
type proxySide struct {
	pool   wire.Pool
	routes *router.Routes
	nodes  []nodeSettings
}

const (
	changeListen = "change the pool's listen or tls in the topology"
	noChange     = "that cannot be changed"
)

var ownSettings = map[string]ownSetting{
	"port":       {func(p proxySide) string { return p.port(false) }, changeListen},
	"tls-port":   {func(p proxySide) string { return p.port(true) }, changeListen},
	"bind":       {func(p proxySide) string { host, _, _ := splitListen(p.pool.Listen()); return host }, changeListen},
	"unixsocket": {func(p proxySide) string { _, _, path := splitListen(p.pool.Listen()); return path }, changeListen},
	"maxclients": {func(p proxySide) string { return strconv.Itoa(p.pool.Limits().Clients) }, "change limits.clients in the topology"},
	"databases":  {proxySide.databases, "change the pool's databases in the topology, or restart the servers with another number"},
	"proto-max-bulk-len": {
		func(p proxySide) string { return p.least("proto-max-bulk-len", p.pool.Limits().ValueSize) },
		"change limits.value_size in the topology, and this setting on each server of the pool",
	},

	"timeout":         always("0", "the proxy closes no client for being idle"),
	"cluster-enabled": always("no", "a pool always looks like one server"),
	"replicaof":       always("", "give a node its replicas in the topology"),
	"slaveof":         always("", "give a node its replicas in the topology"),

	"slowlog-log-slower-than":           always(fmt.Sprint(stats.SlowRequest.Microseconds()), noChange),
	"slowlog-max-len":                   always(fmt.Sprint(wire.MostSlowRecords), noChange),
	"latency-tracking":                  always("yes", noChange),
	"latency-tracking-info-percentiles": always(strings.Trim(fmt.Sprint(info.Percentiles), "[]"), noChange),
}

func always(value, advice string) ownSetting {
	return ownSetting{func(proxySide) string { return value }, advice}
}

// port is 0 for the kind of connection that the pool does not take.
func (p proxySide) port(encrypted bool) string {
	_, port, _ := splitListen(p.pool.Listen())
	if encrypted != (p.routes.Pool.TLS != nil) {
		port = 0
	}
	return strconv.Itoa(port)
}

// databases is one more than the highest number that SELECT takes.
func (p proxySide) databases() string {
	limit := 1 << 16
	if clustered(p.routes) {
		limit = 1
	} else if owned := p.routes.Pool.Databases; len(owned) > 0 {
		limit = slices.Max(owned) + 1
	}
	return p.least("databases", limit)
}

// least returns the lowest of the proxy's limit and the nodes' values of a setting.
func (p proxySide) least(name string, limit int) string {
	for _, node := range p.nodes {
		if n, err := strconv.Atoi(node.values[name]); err == nil {
			limit = min(limit, n)
		}
	}
	return strconv.Itoa(limit)
}
