package health

import (
	"context"
	"net"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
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
	Followers []protocol.Replica
	// Saves changes with each CONFIG REWRITE and ACL SAVE, from Redis 7 on.
	Saves string
	// Reached is the IP address and port at which it answered.
	Reached string
}

// Inspect asks a server about itself. Of memcached it learns nothing more than
// that it answers.
func Inspect(ctx context.Context, conn *backend.Conn) (Info, error) {
	if conn.Protocol() == router.Memcached {
		return Info{}, conn.Ping(ctx)
	}
	fields, err := conn.Info(ctx, "default", "commandstats")
	if err != nil {
		return Info{}, err
	}
	info := infoFrom(fields)
	info.Reached = conn.RemoteAddr().String()
	return info, nil
}

func infoFrom(fields protocol.Info) Info {
	info := Info{
		RunID:     fields.Get("run_id"),
		Loading:   fields.Get("loading") == "1",
		Linked:    fields.Get("master_link_status") == "up",
		History:   fields.Get("master_replid"),
		Previous:  fields.Get("master_replid2"),
		Offset:    fields.Int("master_repl_offset"),
		Followers: fields.Replicas(),
		Saves:     fields.Get("cmdstat_config|rewrite") + fields.Get("cmdstat_acl|save"),
	}
	for _, keys := range fields.Keys() {
		info.Keys += keys
	}
	if host := fields.Get("master_host"); host != "" {
		info.Follows = net.JoinHostPort(host, fields.Get("master_port"))
	}
	downFor := fields.Get("master_link_down_since_seconds")
	wasLinked := downFor != "" && downFor != "-1"
	info.Replicated = !info.Loading && (wasLinked || info.Linked || info.Offset > 0)
	return info
}
