package health

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"ringproxy/ha/internal/stamp"
	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	// fewKeys is the most that a server can have and still be searched to see
	// whether all are reserved. scanTries bounds that search in each database.
	fewKeys   = 256
	scanTries = 16
	// sentinelChannel is subscribed to by each Sentinel, on every server that it watches.
	sentinelChannel = "__sentinel__:hello"
)

// Identify asks a server who it is and what its role is. Of memcached it learns
// nothing more than that it answers.
func Identify(ctx context.Context, conn *backend.Conn) (Info, error) {
	if conn.Protocol() == router.Memcached {
		return Info{}, conn.Ping(ctx)
	}
	fields, err := conn.Info(ctx)
	return infoFrom(fields), err
}

// inspector learns all of an Info over one connection to a Redis, and writes nothing.
type inspector struct {
	conn *backend.Conn
	// writes says of each command that the server has run whether it is a write.
	writes map[string]bool
	// noConfig means that the server denies CONFIG GET, and would log each try.
	noConfig bool
}

// inspect leaves out what matters only of a server that might be erased, if this
// one is a linked replica, or is listed as the primary and writes its own stamp.
func (in *inspector) inspect(ctx context.Context, database int, primary bool) (Info, error) {
	info, fields, err := in.basics(ctx, database)
	if err == nil && fields.Int("pubsub_channels") > 0 {
		info.Sentinel, err = in.sentinel(ctx)
	}
	if err != nil || info.Loading || info.Linked || primary && info.Writes(info.Stamp) {
		return info, err
	}
	if info.Pristine, err = in.pristine(ctx, fields); err == nil && info.Diverged() && !info.Writes(info.Stamp) {
		info.OtherStamps, err = in.otherStamps(ctx, fields.Keys(), database)
	}
	if err == nil && info.Keys <= fewKeys {
		err = in.search(ctx, &info, fields.Keys())
	}
	return info, err
}

// otherStamps returns those that other pools keep on the server, each of which may have promoted it.
func (in *inspector) otherStamps(ctx context.Context, databases map[int]int64, own int) (stamps []*stamp.Stamp, err error) {
	var p protocol.Pipeline
	for database := range databases {
		if database != own {
			p.Add("SELECT", strconv.Itoa(database))
			p.Add("GET", stamp.Key)
		}
	}
	if p.Len() == 0 {
		return nil, nil
	}
	replies, err := in.conn.Run(ctx, &p)
	for pair := range slices.Chunk(replies, 2) {
		if s, unreadable := stamp.Parse(string(pair[len(pair)-1].Text)); unreadable == nil {
			stamps = append(stamps, s)
		}
	}
	return stamps, err
}

// basics asks in one write, so that the stamp and the counts are of one moment.
func (in *inspector) basics(ctx context.Context, database int) (Info, protocol.Info, error) {
	var p protocol.Pipeline
	p.Add("SELECT", strconv.Itoa(database))
	p.Add("GET", stamp.Key)
	p.Add("PING")
	p.Add("INFO")
	p.Add("INFO", "commandstats")
	if !in.noConfig {
		p.Add("CONFIG", "GET", "save")
		p.Add("CONFIG", "GET", "replica-priority")
		p.Add("CONFIG", "GET", "appendfsync")
	}
	replies, err := in.conn.Run(ctx, &p)
	if err != nil {
		return Info{}, nil, err
	}
	selected, value, pong, general, commands, config := replies[0], replies[1], replies[2], replies[3], replies[4], replies[5:]
	if err := backend.Check("INFO", general); err != nil {
		return Info{}, nil, err
	} else if err := backend.Check("INFO", commands); err != nil {
		return Info{}, nil, err
	}
	fields := protocol.ParseInfo(string(general.Text) + string(commands.Text))
	info := infoFrom(fields)
	info.Reached, info.CannotSave = in.conn.RemoteAddr().String(), pong.Says("MISCONF")
	if value.Kind == protocol.Bulk && (database == 0 || !selected.Failed()) {
		info.StampText = string(value.Text)
		info.Stamp, _ = stamp.Parse(info.StampText) // one that cannot be read proves nothing
	}
	if in.noConfig = in.noConfig || config[0].Unavailable(); !in.noConfig {
		if save := config[0].Field("save"); !save.Null() {
			info.Persistent = info.AOF || len(save.Text) > 0
		}
		info.Durable = info.AOF && string(config[2].Field("appendfsync").Text) == "always"
		if priority, err := strconv.ParseInt(string(config[1].Field("replica-priority").Text), 10, 64); err == nil {
			info.Priority = priority
		}
	}
	return info, fields, nil
}

// sentinel goes by the clients' names where it may, since any client can subscribe
// to Sentinel's channel.
func (in *inspector) sentinel(ctx context.Context) (bool, error) {
	count, err := in.conn.Do(ctx, "PUBSUB", "NUMSUB", sentinelChannel)
	if err != nil || count.Item(1).Int == 0 {
		return false, unlessRefused(err)
	}
	clients, err := in.conn.Do(ctx, "CLIENT", "LIST", "TYPE", "pubsub")
	return err != nil || strings.Contains(string(clients.Text), " name=sentinel-"), unlessRefused(err)
}

// pristine goes by the server's count of commands, which leaves out what it loaded.
func (in *inspector) pristine(ctx context.Context, fields protocol.Info) (bool, error) {
	var ran, unknown []string
	for field := range fields {
		if name, ok := strings.CutPrefix(field, "cmdstat_"); ok && fields.Parts(field).Int("calls") > 0 {
			if _, known := in.writes[name]; !known {
				unknown = append(unknown, name)
			}
			ran = append(ran, name)
		}
	}
	if unknown != nil {
		commands, err := in.conn.Do(ctx, append([]string{"COMMAND", "INFO"}, unknown...)...)
		if err != nil {
			return false, unlessRefused(err)
		}
		if in.writes == nil {
			in.writes = map[string]bool{}
		}
		for i, name := range unknown {
			flags := commands.Item(i).Item(2).Texts()
			in.writes[name] = commands.Item(i).Null() || slices.ContainsFunc(flags, func(flag []byte) bool { return string(flag) == "write" })
		}
	}
	return !slices.ContainsFunc(ran, func(name string) bool { return in.writes[name] }), nil
}

// search fills in what a listing of all the server's keys shows.
func (in *inspector) search(ctx context.Context, info *Info, databases map[int]int64) error {
	var clients int64
	for database := range databases {
		keys, all, err := in.list(ctx, database)
		if !all {
			return unlessRefused(err)
		}
		for _, key := range keys {
			if !router.Reserved(key) {
				clients++
				continue
			}
			cluster, err := in.clusterOf(ctx, string(key))
			if err != nil {
				return unlessRefused(err)
			} else if cluster != "" && !slices.Contains(info.Clusters, cluster) {
				info.Clusters = append(info.Clusters, cluster)
			}
		}
	}
	info.ClientKeys, info.Empty = clients, clients == 0
	return nil
}

// list selects a database, and reports whether it could list all of it.
func (in *inspector) list(ctx context.Context, database int) (keys [][]byte, all bool, err error) {
	if _, err := in.conn.Do(ctx, "SELECT", strconv.Itoa(database)); err != nil && (database != 0 || !backend.Refused(err)) {
		return nil, false, err
	}
	cursor := "0"
	for range scanTries {
		page, err := in.conn.Do(ctx, "SCAN", cursor, "COUNT", strconv.Itoa(4*fewKeys))
		if err != nil {
			return nil, false, err
		}
		keys = append(keys, page.Item(1).Texts()...)
		if cursor = string(page.Item(0).Text); cursor == "0" {
			return keys, true, nil
		}
	}
	return nil, false, nil
}

// clusterOf returns the cluster that a marker or an owner record names, or "".
func (in *inspector) clusterOf(ctx context.Context, key string) (string, error) {
	if cluster, isMarker := router.MarkerCluster(key); isMarker {
		return cluster, nil
	} else if key != router.OwnerKey && key != router.RivalKey {
		return "", nil
	}
	record, err := in.conn.Do(ctx, "GET", key)
	return router.OwnerCluster(record.Text), err
}

// unlessRefused drops a server's refusal, which leaves a fact unknown but the
// server alive.
func unlessRefused(err error) error {
	if backend.Refused(err) {
		return nil
	}
	return err
}
