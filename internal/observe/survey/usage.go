package survey

import (
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// Usage is what a server says of its memory. A figure is nil if it is not known.
type Usage struct {
	// Used is the bytes that count towards Limit, which is 0 if there is none.
	Used, Limit *int64
	// Evictions counts the keys that it has evicted since it started.
	Evictions *int64
}

// readUsage takes only the figures that a server's INFO or stats has.
func readUsage(p router.Protocol, info protocol.Info) Usage {
	given := func(field string, figure int64) *int64 {
		if info.Get(field) == "" {
			return nil
		}
		return &figure
	}
	if p == router.Memcached {
		m := info.MemcachedMemory()
		return Usage{given("bytes", m.Used), given("limit_maxbytes", m.Limit), given("evictions", m.Evictions)}
	}
	m := info.RedisMemory()
	return Usage{given("used_memory", m.Used), given("maxmemory", m.Limit), given("evicted_keys", m.Evictions)}
}
