package health

import (
	"net"
	"strings"

	"ringproxy/ha/internal/stamp"
	"ringproxy/internal/protocol"
)

// defaultPriority is Redis's replica-priority, for a server that will not say.
const defaultPriority = 100

// Info is what a Redis says of itself.
type Info struct {
	// RunID changes when the server restarts.
	RunID   string
	Loading bool
	// Release is its program and version.
	Release string
	// Keys counts those of every database. ClientKeys leaves out the reserved ones
	// if the server was searched, and is otherwise too high by those few.
	Keys, ClientKeys int64
	// Clock is the server's time, in Unix milliseconds.
	Clock int64
	// Reached is the IP address and port at which it answered.
	Reached string

	// Follows is the address that the server replicates, or "" on a primary.
	// Linked means that it has finished its first copy and is in touch.
	Follows string
	Linked  bool
	// History names a stream of writes, of which the server has Offset bytes. A
	// promotion, or loading an RDB, starts a new one at byte Branch of the Previous.
	History, Previous string
	Offset, Branch    int64
	// Uncounted means that it keeps no backlog, so that its Offset may stand still as it writes.
	Uncounted bool
	// Owed is an Offset that it had long enough ago for a replica in sync to have it too.
	Owed int64
	// Followers are the replicas that it lists.
	Followers []protocol.Replica
	// Priority is its replica-priority. One with 0 is not to be promoted.
	Priority int64
	// Skipped counts the commands of a primary or of its AOF that failed on it, from Redis 7 on.
	Skipped int64
	// Ordered means that this process has been sent a REPLICAOF.
	Ordered bool
	// Sentinel means that Redis Sentinel watches the server, or did a moment ago.
	Sentinel bool

	// AOF means that it keeps an append-only file. Persistent means that it keeps
	// that or snapshots, or will not say, and Saved that this process has taken one.
	AOF, Persistent, Saved bool
	// Durable means that its AOF has each write before that is acknowledged.
	Durable bool
	// CannotSave means that it refuses writes because its disk does (MISCONF).
	CannotSave bool
	// Changes counts its writes since the last snapshot.
	Changes int64
	// Saves changes with each CONFIG REWRITE and ACL SAVE, from Redis 7 on.
	Saves string

	// Stamp is nil if the server has none that can be read. StampText is the value of its key.
	Stamp     *stamp.Stamp
	StampText string
	// OtherStamps are those of its other databases. They are read only from a server
	// that has Diverged, and that is neither linked nor the writer of its own stamp.
	OtherStamps []*stamp.Stamp
	// Pristine means that this process is known to have run no write, for a
	// client or for a primary, and Empty that it is known to have only reserved keys.
	Pristine, Empty bool
	// Clusters are those that have left a reserved key on it, if it was searched.
	Clusters []string
}

func infoFrom(fields protocol.Info) Info {
	info := Info{
		RunID:      fields.Get("run_id"),
		Loading:    fields.Get("loading") == "1",
		Release:    fields.Get("redis_version") + " " + fields.Get("valkey_version"),
		Skipped:    fields.Int("unexpected_error_replies"),
		Clock:      fields.Int("server_time_usec") / 1000,
		Linked:     fields.Get("master_link_status") == "up",
		History:    fields.Get("master_replid"),
		Offset:     fields.Int("master_repl_offset"),
		Uncounted:  fields.Get("repl_backlog_active") == "0",
		Followers:  fields.Replicas(),
		Priority:   defaultPriority,
		Ordered:    fields.Get("cmdstat_replicaof")+fields.Get("cmdstat_slaveof") != "",
		AOF:        fields.Get("aof_enabled") == "1",
		Persistent: true,
		Saved:      fields.Int("rdb_saves") > 0 || fields.Get("cmdstat_save")+fields.Get("cmdstat_bgsave") != "",
		Changes:    fields.Int("rdb_changes_since_last_save"),
		Saves:      fields.Get("cmdstat_config|rewrite") + fields.Get("cmdstat_acl|save"),
	}
	for _, keys := range fields.Keys() {
		info.Keys += keys
	}
	info.ClientKeys = info.Keys
	if host := fields.Get("master_host"); host != "" {
		info.Follows = net.JoinHostPort(host, fields.Get("master_port"))
	}
	if previous := fields.Get("master_replid2"); strings.Trim(previous, "0") != "" {
		info.Previous, info.Branch = previous, fields.Int("second_repl_offset")-1
	}
	if fields.Get("slave_priority") != "" {
		info.Priority = fields.Int("slave_priority")
	}
	return info
}

// Process returns the server's run and its replication ids.
func (i Info) Process() stamp.Process {
	return stamp.Process{RunID: i.RunID, History: i.History, Previous: i.Previous}
}

// Writes reports whether the server is the primary of a generation, which may be nil.
func (i Info) Writes(generation *stamp.Stamp) bool {
	return generation != nil && i.Follows == "" && i.Process().Continues(generation.Writer)
}

// Diverged reports whether the server may have writes past the end of the stream that it
// had before a promotion, its own or its primary's, or before loading a snapshot.
func (i Info) Diverged() bool {
	return i.Previous != "" && (i.Offset > i.Branch || i.Uncounted) && !i.Pristine
}

// Branched reports whether it has, and is a primary.
func (i Info) Branched() bool { return i.Follows == "" && i.Diverged() }

// Diskless reports whether the server's data would end with its process.
func (i Info) Diskless() bool { return !i.Persistent && !i.Saved }

// Data returns the evidence of what the server holds. It is Whole if it came from
// an AOF; whether that was current is for the caller to know.
func (i Info) Data() stamp.Data {
	if i.Loading || i.Keys == 0 {
		return stamp.Data{} // a server keeps its old ids when a copy empties it and then fails
	}
	return stamp.Data{
		Stamp:   i.Stamp,
		At:      stamp.Point{History: i.History, Offset: i.Offset},
		From:    stamp.Point{History: i.Previous, Offset: i.Branch},
		Primary: i.Follows == "",
		Writer:  i.Writes(i.Stamp),
		Whole:   i.AOF && i.Previous == "" && i.Stamp != nil && i.History != i.Stamp.Writer.History,
		Wrote:   !i.Pristine && i.Previous == "" || i.Diverged(),

		WroteEarlier: !i.Pristine,
	}
}
