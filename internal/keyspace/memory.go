package keyspace

import (
	"cmp"
	"fmt"
	"strings"

	"ringproxy/internal/protocol"
)

// Memory is how full a server is.
type Memory struct {
	protocol.Memory
	// Process differs once the server has restarted.
	Process string
	// Keys counts those of all databases.
	Keys int64
	// Evicts means that the server's policy is to make room by evicting, and
	// Evictable that it also has keys to which that policy applies.
	Evicts, Evictable bool
}

// Memory implements Server.
func (r *Redis) Memory() (Memory, error) {
	info, err := r.info()
	if err != nil {
		return Memory{}, err
	}
	policy := cmp.Or(info.Get("maxmemory_policy"), "noeviction")
	m := Memory{Memory: info.RedisMemory(), Process: info.Get("run_id"), Evicts: policy != "noeviction", Evictable: strings.HasPrefix(policy, "allkeys")}
	for database, keys := range info.Keys() {
		m.Keys += keys
		m.Evictable = m.Evictable || m.Evicts && info.Parts(fmt.Sprint("db", database)).Int("expires") > 0
	}
	return m, nil
}

func (m *memcached) Memory() (Memory, error) {
	stats, err := m.report("stats")
	return Memory{Memory: stats.MemcachedMemory(), Keys: stats.Int("curr_items")}, err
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
