package keyspace

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"ringproxy/internal/protocol"
)

// keyOverhead is about what a key takes in a Redis's tables, which MEMORY USAGE leaves out.
const keyOverhead = 24

// Memory is how full a server is.
type Memory struct {
	protocol.Memory
	// Process and Started tell one run of the server from another. Started is in
	// seconds, may be off by one, and is 0 where Process is enough.
	Process string
	Started int64
	// Keys counts those of all databases.
	Keys int64
	// Evicts means that the server's policy is to make room by evicting, and
	// Evictable that it also has keys to which that policy applies.
	Evicts, Evictable bool
	// Freeing means that deleted values still take some of the memory.
	Freeing bool

	empty int64  // Used, had it no keys
	slabs *slabs // nil unless it is a memcached
}

// Memory implements Server.
func (r *Redis) Memory() (Memory, error) {
	info, err := r.info()
	if err != nil {
		return Memory{}, err
	}
	policy := cmp.Or(info.Get("maxmemory_policy"), "noeviction")
	m := Memory{
		Memory: info.RedisMemory(), Process: info.Get("run_id"), Freeing: info.Int("lazyfree_pending_objects") > 0,
		Evicts: policy != "noeviction", Evictable: strings.HasPrefix(policy, "allkeys"), empty: info.Int("used_memory_startup"),
	}
	for database, keys := range info.Keys() {
		m.Keys += keys
		m.Evictable = m.Evictable || m.Evicts && info.Parts(fmt.Sprint("db", database)).Int("expires") > 0
	}
	return m, nil
}

func (m *memcached) Memory() (Memory, error) {
	stats, err := m.report("stats")
	if err != nil {
		return Memory{}, err
	}
	settings, err := m.report("stats settings")
	var classes protocol.Info
	if err == nil && settings.Get("slab_chunk_max") != "" { // an embedded node has no slabs
		classes, err = m.report("stats slabs")
	}
	if err != nil {
		return Memory{}, err
	}
	evicts := settings.Get("evictions") != "off"
	return Memory{
		Memory: stats.MemcachedMemory(), Process: stats.Get("pid"), Started: stats.Int("time") - stats.Int("uptime"),
		Keys: stats.Int("curr_items"), Evicts: evicts, Evictable: evicts, slabs: readSlabs(stats, settings, classes),
	}, nil
}

// report returns the answer to one of the stats commands.
func (m *memcached) report(command string) (stats protocol.Info, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	err = m.exchange([]byte(command+"\r\n"), func() (err error) {
		stats, err = protocol.ReadStats(m.in)
		return err
	})
	return stats, err
}

// Emptied returns the memory as it would be without its keys.
func (m Memory) Emptied() Memory {
	m.Used, m.Keys = min(m.Used, m.empty), 0
	if m.slabs != nil {
		m.slabs = m.slabs.emptied()
	}
	return m
}

// AverageSize is the best guess at the size of a key whose size is unknown.
func (m Memory) AverageSize() int64 { return max((m.Used-m.empty)/max(m.Keys, 1), 1) }

// Load is the memory that some keys would take on one server.
type Load struct {
	bytes  float64
	chunks [mostSlabClasses]float64
}

// Bytes returns by how much the keys would raise Memory.Used.
func (l *Load) Bytes() int64 { return int64(math.Round(l.bytes)) }

// Add adds to a load a number of keys of one of Server.Sizes. The number may be
// a fraction, or negative.
func (m Memory) Add(load *Load, size int64, keys float64) {
	switch {
	case size <= 0:
	case m.slabs == nil:
		load.bytes += float64(size+keyOverhead) * keys
	default:
		load.bytes += float64(size) * keys
		m.slabs.add(load, size, keys)
	}
}

// HasPages reports whether a memcached has the right chunks free for a load, or
// the pages to make them from. Memory that it has given to items of other sizes
// is of no use, even if it is free. Any other server has.
func (m Memory) HasPages(load *Load) bool { return m.slabs == nil || m.slabs.hold(load) }
