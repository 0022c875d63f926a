package survey

import (
	"time"

	"ringproxy/internal/protocol"
)

// redisMemory follows a Redis's count of the writes for which it had no room. One
// that is nearly full takes the small probe, and refuses larger values.
type redisMemory struct {
	counted bool
	refused int64
	// at is when refused last rose.
	at time.Time
}

func (m *redisMemory) refusal(info protocol.Info, now time.Time) *Refusal {
	refused := info.Parts("errorstat_OOM").Int("count")
	// With no limit, the count can rise only by a script that words such an error itself.
	if m.counted && refused > m.refused && info.Get("maxmemory") != "0" {
		m.at = now
	}
	if m.counted, m.refused = true, refused; refused == 0 || now.Sub(m.at) > refusalLife {
		return nil
	}
	return &Refusal{Cause: "it had no room for one at " + m.at.UTC().Format(time.TimeOnly) + " UTC (OOM)", Remedy: refusals["OOM"].Remedy}
}

// memcachedMemory follows a memcached's count of the writes for which it had no
// room. It cannot be asked whether it would take one.
type memcachedMemory struct {
	counted bool
	refused int64
	// at is when refused last rose, and bytes and limit are from then.
	at           time.Time
	bytes, limit int64
}

// refusalLife is how long a refused write counts after memory has been freed.
const refusalLife = 10 * time.Second

func (m *memcachedMemory) refusal(stats protocol.Info, now time.Time) *Refusal {
	refused, used, limit := stats.Int("store_no_memory"), stats.Int("bytes"), stats.Int("limit_maxbytes")
	if m.counted && refused > m.refused {
		m.at, m.bytes, m.limit = now, used, limit
	}
	// One that evicts makes room by itself.
	stillFull := used >= m.bytes && limit <= m.limit && stats.Int("evictions") == 0
	if refused == 0 || !stillFull && now.Sub(m.at) > refusalLife {
		m.at = time.Time{}
	}
	m.counted, m.refused = true, refused
	if m.at.IsZero() {
		return nil
	}
	return &Refusal{
		Cause:  "it ran out of memory for one at " + m.at.UTC().Format(time.TimeOnly) + " UTC",
		Remedy: "give it more memory with -m, delete items or add a node; for a cache, start it without -M, so that it evicts",
	}
}
