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
	// Process and Started tell one run of the server from another. Started is a
	// Unix time, or 0 where Process is enough.
	Process string
	Started int64
	// Release is the server's version.
	Release string
	// Input counts the bytes that it has read. It falls when its statistics are reset.
	Input int64
	// Keys counts those of all databases, and Expiring those of a Redis that have a deadline.
	Keys, Expiring int64
	// Data is the bytes that those keys take, with the server's overhead for each.
	Data int64
	// Evicts means that the server's policy is to make room by evicting, and
	// EvictsAny that this is not only for the keys that have a deadline.
	Evicts, EvictsAny bool
	// LargestItem is the most that a memcached takes, as Server.Sizes measures it, or 0.
	LargestItem int64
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
		Evicts: policy != "noeviction", EvictsAny: strings.HasPrefix(policy, "allkeys"), empty: info.Int("used_memory_startup"),
		Release: cmp.Or(info.Get("valkey_version"), info.Get("redis_version")), Input: info.Int("total_net_input_bytes"),
	}
	m.Data = info.Int("used_memory") - m.empty
	for _, other := range []string{"mem_clients_normal", "mem_clients_slaves", "mem_replication_backlog", "mem_aof_buffer", "used_memory_scripts"} {
		m.Data = max(m.Data-info.Int(other), 0)
	}
	for database, keys := range info.Keys() {
		m.Keys += keys
		m.Expiring += info.Parts(fmt.Sprint("db", database)).Int("expires")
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
		Keys: stats.Int("curr_items"), Data: stats.Int("bytes"), Evicts: evicts, EvictsAny: evicts, slabs: readSlabs(stats, settings, classes),
		Release: stats.Get("version"), Input: stats.Int("bytes_read"), LargestItem: settings.Int("item_size_max"),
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
	m.Used, m.Keys, m.Expiring = min(m.Used, m.empty), 0, 0
	if m.slabs != nil {
		m.slabs = m.slabs.emptied()
	}
	return m
}

// LastingShare returns the share of the keys that have no deadline.
func (m Memory) LastingShare() float64 { return 1 - float64(m.Expiring)/float64(max(m.Keys, 1)) }

// Lasting returns the memory as it would be without the keys that have a deadline,
// taking those to be of average size.
func (m Memory) Lasting() Memory {
	m.Used -= int64(float64(max(m.Used-m.empty, 0)) * (1 - m.LastingShare()))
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
