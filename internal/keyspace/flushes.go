package keyspace

// Flushes implements Server.
func (r *Redis) Flushes() (int64, error) {
	info, err := r.info("commandstats")
	return info.Parts("cmdstat_flushall").Int("calls") + info.Parts("cmdstat_flushdb").Int("calls") + info.Parts("cmdstat_swapdb").Int("calls"), err
}

func (m *memcached) Flushes() (int64, error) {
	stats, err := m.report("stats")
	return stats.Int("cmd_flush"), err
}
