package health

import (
	"net"
	"strconv"
	"strings"

	"ringproxy/internal/acks"
)

// Info is what a Redis says of itself.
type Info struct {
	// RunID changes when the server restarts.
	RunID   string
	Loading bool
	Keys    int64
	// Follows is the address that the server replicates, or "" on a primary.
	// Linked means that it has finished its first copy and is in touch.
	Follows string
	Linked  bool
	// History names a stream of writes, of which the server has Offset bytes.
	// A promotion starts a new one and keeps the name of the Previous.
	History, Previous string
	Offset            int64
	// Replicated means that what the server holds is part of some History.
	Replicated bool
	// Followers are the replicas that it lists.
	Followers []acks.Replica
	// Saves changes with each CONFIG REWRITE and ACL SAVE, from Redis 7 on.
	Saves string
	// Reached is the IP address and port at which it answered.
	Reached string
}

func parseInfo(text string) (info Info) {
	info.Followers = acks.Listed(text)
	var host, port string
	saves := map[string]string{}
	for line := range strings.Lines(text) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); name {
		case "run_id":
			info.RunID = value
		case "loading":
			info.Loading = value == "1"
		case "master_host":
			host = value
		case "master_port":
			port = value
		case "master_link_status":
			info.Linked = value == "up"
		case "master_link_down_since_seconds":
			info.Replicated = value != "-1"
		case "master_replid":
			info.History = value
		case "master_replid2":
			info.Previous = value
		case "master_repl_offset":
			info.Offset, _ = strconv.ParseInt(value, 10, 64)
		case "cmdstat_config|rewrite", "cmdstat_acl|save":
			saves[name] = value
		default:
			if counts, ok := strings.CutPrefix(value, "keys="); ok && strings.HasPrefix(name, "db") {
				count, _, _ := strings.Cut(counts, ",")
				keys, _ := strconv.ParseInt(count, 10, 64)
				info.Keys += keys
			}
		}
	}
	info.Saves = saves["cmdstat_config|rewrite"] + saves["cmdstat_acl|save"] // in whatever order they came
	if host != "" {
		info.Follows = net.JoinHostPort(host, port)
	}
	info.Replicated = !info.Loading && (info.Replicated || info.Linked || info.Offset > 0)
	return info
}
