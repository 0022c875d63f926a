package redis

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	backendproto "ringproxy/internal/protocol"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// parseInfo reads a node's reply to INFO. An error has no fields.
func parseInfo(reply []byte) backendproto.Info {
	if resp.IsError(reply) {
		return nil
	}
	return backendproto.ParseInfo(string(resp.Text(reply)))
}

// infos are the INFO of the nodes that answered.
type infos []backendproto.Info

func collectInfo(results []wire.Result) (all infos) {
	for _, r := range results {
		if problem(r) == nil {
			all = append(all, parseInfo(r.Reply))
		}
	}
	return all
}

func (all infos) total(name string) (total uint64) {
	for _, node := range all {
		n, _ := strconv.ParseUint(node[name], 10, 64)
		total += n
	}
	return total
}

// totals returns a line for each of the names, with the nodes' sum.
func (all infos) totals(names string) (lines []string) {
	for name := range strings.FieldsSeq(names) {
		lines = append(lines, fmt.Sprint(name, ":", all.total(name)))
	}
	return lines
}

// first returns a line for each of the names that some node has.
func (all infos) first(names string) (lines []string) {
	for name := range strings.FieldsSeq(names) {
		if i := slices.IndexFunc(all, func(node backendproto.Info) bool { return node[name] != "" }); i >= 0 {
			lines = append(lines, name+":"+all[i][name])
		}
	}
	return lines
}

// keyspace returns a line for each of a pool's databases that is in use, leaving
// out the markers that one of them holds.
func (all infos) keyspace(pool *router.Pool, marked, markers int) (lines []string) {
	type counts struct{ keys, expires, ttl int64 }
	databases := map[int]counts{marked: {keys: -int64(markers)}}
	for _, node := range all {
		for number, keys := range node.Keys() {
			parts, sofar := node.Parts("db"+strconv.Itoa(number)), databases[number]
			expires := parts.Int("expires")
			databases[number] = counts{sofar.keys + keys, sofar.expires + expires, sofar.ttl + parts.Int("avg_ttl")*expires}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(databases)) {
		if c := databases[number]; c.keys > 0 && pool.MayUse(number) {
			lines = append(lines, fmt.Sprintf("db%d:keys=%d,expires=%d,avg_ttl=%d", number, c.keys, c.expires, c.ttl/max(c.expires, 1)))
		}
	}
	return lines
}

// assumedVersion is reported until a node has told its own.
const assumedVersion = "7.0.0"

// noteVersion returns the oldest version among the nodes, since a client may
// use whatever the version promises on any of them.
func (p *poolState) noteVersion(all infos) string {
	var versions []string
	for _, node := range all {
		if version := node["redis_version"]; version != "" {
			versions = append(versions, version)
		}
	}
	if versions != nil {
		p.version.Store(new(slices.MinFunc(versions, func(a, b string) int { return slices.Compare(numbers(a), numbers(b)) })))
	}
	if version := p.version.Load(); version != nil {
		return *version
	}
	return assumedVersion
}

func numbers(version string) (parts []int) {
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(part)
		parts = append(parts, n)
	}
	return parts
}

// version asks the nodes only if none has ever told it.
func (s *session) version(ctx context.Context) string {
	var results []wire.Result
	if s.state.version.Load() == nil {
		results, _ = s.survey(ctx, wire.Request{Mode: s.mode, Frame: serverInfoRequest})
	}
	return s.state.noteVersion(collectInfo(results))
}

// planInfo describes the pool as one server. It succeeds whatever nodes are
// down, because some clients will not connect without it.
func (s *session) planInfo(r request, routes *router.Routes) plan {
	reports := toEveryNode(routes, resp.Request("INFO"))
	return plan{slices.Concat(reports, markerCounts(routes)), func(results []wire.Result) []byte {
		all := collectInfo(results[:len(reports)])
		sections := []struct {
			title string
			lines []string
		}{
			{"Server", append([]string{"redis_version:" + s.state.noteVersion(all), "redis_mode:standalone"},
				all.first("arch_bits uptime_in_seconds uptime_in_days")...)},
			{"Clients", []string{
				fmt.Sprint("connected_clients:", s.state.clients.count()),
				fmt.Sprint("blocked_clients:", all.total("blocked_clients")+s.state.lobby.blockedCount()),
			}},
			{"Memory", slices.Concat(all.totals("used_memory used_memory_rss used_memory_peak maxmemory"),
				[]string{all.human("used_memory"), all.human("used_memory_peak")}, all.first("maxmemory_policy"))},
			{"Persistence", []string{"loading:0"}},
			{"Stats", all.totals("total_commands_processed instantaneous_ops_per_sec expired_keys evicted_keys keyspace_hits keyspace_misses")},
			{"Replication", []string{"role:master", "connected_slaves:0"}},
			{"Cluster", []string{"cluster_enabled:0"}},
			{"Ringproxy", []string{fmt.Sprint("nodes:", len(router.Undrained(routes.Pool.Nodes))), fmt.Sprint("nodes_answering:", len(all))}},
			{"Keyspace", all.keyspace(routes.Pool, int(s.mode.Database), sum(results[len(reports):]))},
		}
		var text []string
		for _, section := range sections {
			if wantsSection(r.args[1:], section.title) {
				text = append(text, strings.Join(append([]string{"# " + section.title}, section.lines...), "\r\n")+"\r\n")
			}
		}
		return s.dialect().AppendVerbatim(nil, []byte(strings.Join(text, "\r\n")))
	}}
}

// human returns the line that gives a sum of bytes as Redis does, as in 1.5M.
func (all infos) human(name string) string {
	return name + "_human:" + strings.TrimSuffix(strings.ReplaceAll(humanize.IBytes(all.total(name)), " ", ""), "iB")
}

func wantsSection(names [][]byte, title string) bool {
	return len(names) == 0 || slices.ContainsFunc(names, func(name []byte) bool {
		return resp.Is(name, strings.ToLower(title)) || resp.Is(name, "default") || resp.Is(name, "all") || resp.Is(name, "everything")
	})
}
