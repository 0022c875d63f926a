package protocol

// Memory is what a server reports of its memory.
type Memory struct {
	// Used is the bytes that count towards Limit, which is 0 if there is none.
	Used, Limit int64
	// Evictions counts the keys that it has evicted since it started.
	Evictions int64
}

// RedisMemory reads the memory and stats sections of INFO.
func (i Info) RedisMemory() Memory {
	return Memory{Used: i.Int("used_memory") - i.Int("mem_not_counted_for_evict"), Limit: i.Int("maxmemory"), Evictions: i.Int("evicted_keys")}
}

// MemcachedMemory reads the answer to stats.
func (i Info) MemcachedMemory() Memory {
	return Memory{Used: i.Int("bytes"), Limit: i.Int("limit_maxbytes"), Evictions: i.Int("evictions")}
}
