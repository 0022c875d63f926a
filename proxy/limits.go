package proxy

import (
	"runtime"
	"slices"

	"ringproxy/router"
)

// idleClientCost is about what a connection takes while it holds no buffer.
const idleClientCost = 4 << 10

// DefaultWorkers returns the number of cores, or fewer if a memory budget of so
// many bytes would not hold the buffers that each worker has of its own.
func DefaultWorkers(budget int) int {
	return min(runtime.GOMAXPROCS(0), runtime.NumCPU(), router.Scaled(MaxWorkers, budget))
}

// Limits returns the limits in force: those of the last table applied, with the
// defaults that follow from Options.Memory.
func (p *Proxy) Limits() router.Limits {
	if limits := p.limits.Load(); limits != nil {
		return *limits
	}
	return router.Limits{}.Within(p.options.Memory)
}

// setLimits works out a topology's limits for this proxy, and warns of each
// setting that newly lets clients take more memory than it has.
func (p *Proxy) setLimits(t *router.Topology) router.Limits {
	budget := p.options.Memory
	limits := t.Limits.Within(budget)
	p.limits.Store(&limits)
	unfit := unfitSettings(t, budget)
	for _, s := range unfit {
		if !slices.Contains(p.unfit, s) {
			p.log.Warn("a setting does not fit the memory budget, so clients can make the proxy run out of memory",
				"setting", s.name, "value", s.value, "fits", s.fits, "budget", budget,
				"remedy", "remove or lower the setting, or give the proxy more memory")
		}
	}
	p.unfit = unfit
	return limits
}

// setting is an explicit limit, beside the most that a memory budget allows it.
type setting struct {
	name        string
	value, fits int
}

func unfitSettings(t *router.Topology, budget int) []setting {
	if budget == 0 {
		return nil
	}
	nearCaches := 0
	for _, pool := range t.Pools {
		if slices.ContainsFunc(pool.Rules, func(r router.Rule) bool { return r.NearCache > 0 }) {
			nearCaches += pool.NearCacheWithin(budget)
		}
	}
	return slices.DeleteFunc([]setting{
		{"limits.total_buffer", t.Limits.TotalBuffer, budget / 3},
		{"limits.client_buffer", t.Limits.ClientBuffer, budget / 6},
		{"limits.value_size", t.Limits.ValueSize, budget / 6},
		{"limits.arguments", t.Limits.Arguments, budget / 4 / wordCost},
		{"limits.line_length", t.Limits.LineLength, budget / 6},
		{"limits.clients", t.Limits.Clients, budget / 4 / idleClientCost},
		{"near_cache_memory of all pools", nearCaches, budget / 3},
	}, func(s setting) bool { return s.value <= s.fits })
}
