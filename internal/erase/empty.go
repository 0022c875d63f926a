package erase

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// flushWait bounds the few commands that empty a Redis.
const flushWait = 10 * time.Second

// Empty deletes every key of a server, the reserved ones too. It has no fence, so
// it is for a server that no proxy is using. A replica is detached from its
// primary first. A consent is checked against a survey of the very process.
type Empty struct {
	// Pool gives the protocol and the login.
	Pool *router.Pool
	Addr string
	// Spared are databases to leave alone, as other pools use them.
	Spared []int
	// OnlyListed also spares those outside Pool.Databases, which are another program's.
	OnlyListed bool
}

func (e Empty) describe() (addr, name string) { return e.Addr, "empty" }

func (e Empty) perform(ctx context.Context, consent *router.Consent) (erased int64, err error) {
	server, err := keyspace.Dial(ctx, e.Pool, e.Addr)
	if err != nil {
		return 0, err
	}
	defer server.Close()
	found, err := e.survey(server)
	if err == nil && consent != nil {
		err = CheckConsent(*consent, found)
	}
	if err != nil {
		return 0, err
	}
	databases := slices.Concat(slices.Collect(maps.Keys(found.Keys)), slices.Collect(maps.Keys(found.Reserved)))
	slices.Sort(databases)
	databases = slices.Compact(databases)
	if e.Pool.Protocol == router.Redis {
		if databases, erased, err = e.flush(ctx, found, databases); err != nil || len(databases) == 0 {
			return erased, err
		}
	}
	everything := func(batch keyspace.Batch) ([][]byte, error) { return slices.Concat(batch.Keys, batch.Reserved), nil }
	deleted, err := Selected{Server: server, Fence: Unfenced(), Databases: databases, Choose: everything}.perform(ctx, nil)
	return erased + deleted, err
}

// flush empties a Redis's databases at once, and returns those that are left
// because the server does not allow that.
func (e Empty) flush(ctx context.Context, found Contents, databases []int) (left []int, erased int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, flushWait)
	defer cancel()
	conn, err := backend.Open(ctx, e.Pool, e.Addr)
	if err != nil {
		return nil, 0, err
	}
	defer conn.Close()
	info, err := conn.Info(ctx)
	if err == nil && info.Get("run_id") != found.Identity {
		err = fmt.Errorf("server %s %w: it has just been restarted or replaced", e.Addr, ErrLapsed)
	}
	if err == nil && info.Get("role") == "slave" {
		_, err = conn.Do(ctx, "REPLICAOF", "NO", "ONE")
	}
	if err != nil {
		return nil, 0, err
	}
	for _, database := range databases {
		if _, err := conn.Do(ctx, "SELECT", strconv.Itoa(database)); err != nil && database != 0 {
			return nil, erased, err
		}
		switch _, err := conn.Do(ctx, "FLUSHDB", "ASYNC"); {
		case backend.Refused(err):
			left = append(left, database)
		case err != nil:
			return nil, erased, err
		default:
			erased += found.Keys[database]
		}
	}
	return left, erased, nil
}

// Unfenced returns a fence that lets every batch land, for keys whose worth does
// not depend on who leads.
func Unfenced() keyspace.Fence {
	return keyspace.Fence{Key: router.ReservedPrefix, Check: func(string, []byte) error { return nil }}
}
