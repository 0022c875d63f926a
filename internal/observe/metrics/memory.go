package metrics

import (
	"ringproxy/internal/observe/survey"
	"ringproxy/router"
)

var (
	memoryUsed  = gauge("node_memory_used_bytes", "Memory of the node's primary that counts towards its limit. Absent while unknown.", "pool", "node")
	memoryLimit = gauge("node_memory_limit_bytes", "The memory limit of the node's primary, or 0 if it has none. Absent while unknown.", "pool", "node")
	evictions   = counter("node_evictions_total", "Keys that the node's primary has evicted since it started. Absent while unknown.", "pool", "node")
)

func (out sink) memory(p *router.Pool, usageOf func(pool, addr string) survey.Usage) {
	for _, n := range p.Nodes {
		putKnown := func(f *family, figure *int64) {
			if figure != nil {
				put(out, f, *figure, p.Name, n.Name)
			}
		}
		usage := usageOf(p.Name, n.Addr)
		putKnown(memoryUsed, usage.Used)
		putKnown(memoryLimit, usage.Limit)
		putKnown(evictions, usage.Evictions)
	}
}
