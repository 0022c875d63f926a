package info

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"ringproxy/router"
)

// redis-cli takes the first place at which a field's name occurs. So used_memory and loading
// must come before the longer names that contain them.

var started = time.Now()

// server gives no run_id. That is how every release tells a pool from a server, and so never
// takes one for a node or a replica, or erases it.
func (p *page) server() {
	uptime := int64(time.Since(started).Seconds())
	p.put("redis_version", p.Version)
	p.common("server_name valkey_version redis_git_sha1 redis_git_dirty redis_build_id")
	p.put("redis_mode", "standalone")
	p.put("os", strings.ToUpper(runtime.GOOS[:1])+runtime.GOOS[1:]+" "+runtime.GOARCH)
	p.least("arch_bits")
	p.put("process_id", os.Getpid())
	p.put("tcp_port", p.Proxy.Port)
	p.put("server_time_usec", time.Now().UnixMicro())
	p.put("uptime_in_seconds", uptime)
	p.put("uptime_in_days", uptime/(24*60*60))
	p.least("hz configured_hz")
	p.most("io_threads_active")
}

func (p *page) clients() {
	p.put("connected_clients", p.Proxy.Clients)
	p.put("maxclients", p.Proxy.MaxClients)
	p.put("blocked_clients", uint64(p.total("blocked_clients"))+p.Proxy.Waiting)
	p.put("tracking_clients", p.Proxy.Tracking().Clients)
	p.most("pubsub_clients") // each listens on every node
	p.sum("cluster_connections clients_in_timeout_table total_watched_keys total_blocking_keys total_blocking_keys_on_nokey")
}

func (p *page) memory() {
	used := p.total("used_memory")
	p.sizes("used_memory used_memory_rss used_memory_peak", add)
	p.ratio("used_memory_peak_perc", used, p.total("used_memory_peak"))
	p.sum("used_memory_overhead used_memory_startup used_memory_dataset")
	p.ratio("used_memory_dataset_perc", p.total("used_memory_dataset"), used-p.total("used_memory_startup"))
	p.sum("allocator_allocated allocator_active allocator_resident allocator_muzzy")
	p.sizes("used_memory_lua used_memory_vm_total used_memory_scripts", add)
	p.sum("used_memory_vm_eval used_memory_scripts_eval used_memory_vm_functions used_memory_functions")
	p.most("number_of_cached_scripts number_of_functions number_of_libraries") // each is loaded on every node
	p.sizes("maxmemory", func(limits []float64) float64 {
		if slices.Contains(limits, 0) { // one node without a limit leaves the pool without one
			return 0
		}
		return add(limits)
	})
	p.worst("maxmemory_policy", evictions)
	p.excess("allocator_frag", "allocator_active")
	p.excess("allocator_rss", "allocator_resident")
	p.excess("rss_overhead", "used_memory_rss")
	p.excess("mem_fragmentation", "used_memory_rss")
	p.sum(`mem_not_counted_for_evict mem_replication_backlog mem_total_replication_buffers mem_clients_slaves
		mem_clients_normal mem_cluster_links mem_aof_buffer`)
	p.common("mem_allocator")
	p.most("active_defrag_running")
	p.sum("lazyfree_pending_objects")
}

// evictions ranks a policy by the keys that it may evict. Job queues warn unless none can be.
func evictions(policy string) int {
	switch {
	case policy == "noeviction":
		return 0
	case strings.HasPrefix(policy, "volatile-"):
		return 1
	}
	return 2
}

// excess writes by what factor, and by how many bytes, one size is over the size that it holds.
func (p *page) excess(prefix, size string) {
	p.ratio(prefix+"_ratio", p.total(size), p.total(size)-p.total(prefix+"_bytes"))
	p.sum(prefix + "_bytes")
}

func (p *page) persistence() {
	// Clients hold back all requests while this is 1. A node that is loading counts as down,
	// and the pool serves the others' keys.
	p.put("loading", 0)
	p.most("async_loading")
	p.sum("current_cow_peak current_cow_size current_save_keys_processed current_save_keys_total rdb_changes_since_last_save")
	p.most("rdb_bgsave_in_progress rdb_last_bgsave_time_sec rdb_current_bgsave_time_sec rdb_last_cow_size")
	p.least("rdb_last_save_time aof_enabled")
	p.sum("rdb_last_load_keys_expired rdb_last_load_keys_loaded")
	p.most(`aof_rewrite_in_progress aof_rewrite_scheduled aof_last_rewrite_time_sec aof_current_rewrite_time_sec
		aof_rewrites_consecutive_failures aof_last_cow_size aof_pending_rewrite module_fork_in_progress module_fork_last_cow_size`)
	p.sum("aof_current_size aof_base_size aof_buffer_length aof_rewrite_buffer_length aof_pending_bio_fsync")
	p.worst("rdb_last_bgsave_status aof_last_bgrewrite_status aof_last_write_status", func(status string) int {
		if status == "ok" {
			return 0
		}
		return 1
	})
	p.counted(persistenceCounters, whole)
}

// The nodes' fields that only rise. CONFIG RESETSTAT leaves the CPU's alone.
const (
	persistenceCounters = "rdb_saves aof_rewrites aof_delayed_fsync"
	statsCounters       = `expired_keys expired_subkeys expired_time_cap_reached_count expire_cycle_cpu_milliseconds evicted_keys
		evicted_scripts total_eviction_exceeded_time keyspace_hits keyspace_misses sync_full sync_partial_ok sync_partial_err
		total_net_repl_input_bytes total_net_repl_output_bytes total_forks active_defrag_hits active_defrag_misses
		active_defrag_key_hits active_defrag_key_misses total_active_defrag_time unexpected_error_replies dump_payload_sanitizations`
	cpuCounters = "used_cpu_sys used_cpu_user used_cpu_sys_children used_cpu_user_children"
)

func (p *page) stats() {
	figures, tracking := p.figures(), p.Proxy.Tracking()
	var calls, errors uint64
	for _, c := range figures.ByCommand {
		calls += c.Calls
	}
	for _, n := range figures.Errors {
		errors += n
	}
	p.put("total_connections_received", figures.Connections)
	p.put("total_commands_processed", calls)
	p.put("total_net_input_bytes", figures.BytesIn)
	p.put("total_net_output_bytes", figures.BytesOut)
	p.put("rejected_connections", p.refused)
	p.put("evicted_clients", figures.Expelled)
	p.put("total_error_replies", errors)
	p.sum("instantaneous_ops_per_sec")
	p.each("instantaneous_input_kbps instantaneous_output_kbps instantaneous_input_repl_kbps instantaneous_output_repl_kbps", add, hundredths)
	p.counted(statsCounters, whole)
	p.each("expired_stale_perc", slices.Max, hundredths)
	p.most("current_eviction_exceeded_time current_active_defrag_time latest_fork_usec")
	p.most("pubsub_channels pubsub_patterns") // each is subscribed to on every node
	if p.Pool.Protocol == router.RedisCluster {
		p.sum("pubsubshard_channels")
	} else {
		p.most("pubsubshard_channels")
	}
	p.sum("migrate_cached_sockets slave_expires_tracked_keys")
	p.put("tracking_total_keys", tracking.Keys)
	p.put("tracking_total_items", tracking.Items)
	p.put("tracking_total_prefixes", tracking.Prefixes)
	p.put("acl_access_denied_auth", p.Proxy.Denials.Logins)
	p.put("acl_access_denied_cmd", p.Proxy.Denials.Commands)
	p.put("acl_access_denied_key", p.Proxy.Denials.Keys)
	p.put("acl_access_denied_channel", p.Proxy.Denials.Channels)
}

// replication lists no replica, since some clients connect to those that are listed.
func (p *page) replication() {
	p.put("role", "master")
	replicas := p.numbers("connected_slaves")
	if replicas == nil {
		replicas = []float64{0}
	}
	p.put("connected_slaves", whole(slices.Min(replicas))) // as many as WAIT can count for any key
	p.sum("master_repl_offset")
	p.most("repl_backlog_active")
	p.sum("repl_backlog_size repl_backlog_histlen")
}

func (p *page) cpu() {
	p.counted(cpuCounters, func(seconds float64) string { return strconv.FormatFloat(seconds, 'f', 6, 64) })
}

// cluster is what a client must assume, also when the nodes are a Redis Cluster.
func (p *page) cluster() { p.put("cluster_enabled", 0) }

func (p *page) ringproxy() {
	p.put("nodes", len(router.Undrained(p.Pool.Nodes)))
	p.put("nodes_answering", len(p.Nodes))
}

// keyspace writes a line for each of the pool's databases that is in use.
func (p *page) keyspace() {
	type counts struct {
		keys, expires int64
		ttl           float64 // of all that expire
	}
	databases := map[int]counts{p.ReservedIn: {keys: -int64(p.Reserved)}}
	for _, node := range p.Nodes {
		for number, keys := range node.Keys() {
			parts, sofar := node.Parts("db"+strconv.Itoa(number)), databases[number]
			expires := parts.Int("expires")
			databases[number] = counts{sofar.keys + keys, sofar.expires + expires, sofar.ttl + float64(parts.Int("avg_ttl"))*float64(expires)}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(databases)) {
		if c := databases[number]; c.keys > 0 && p.Pool.MayUse(number) {
			p.put(fmt.Sprint("db", number), fmt.Sprintf("keys=%d,expires=%d,avg_ttl=%.0f", c.keys, c.expires, c.ttl/float64(max(c.expires, 1))))
		}
	}
}
