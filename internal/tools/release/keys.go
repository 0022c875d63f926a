package release

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	// returnWait is the time in which a proxy that has gone unnoticed would write its keys again.
	returnWait = router.OwnerRefresh + time.Second
	// replicaWait bounds the wait for a replica to follow a deletion.
	replicaWait = 5 * time.Second
	replicaPoll = 100 * time.Millisecond
)

// inventory finds the reserved keys, the journals and the state of replication.
func (s *server) inventory(ctx context.Context) error {
	found, err := s.listReserved(ctx)
	if errors.Is(err, keyspace.ErrUnsupported) && !s.isRedis() {
		s.left = append(s.left, fmt.Sprintf("perhaps markers of earlier clusters, since it does not list its keys: %v", err))
		found, err = s.stillThere(ctx, map[int][][]byte{0: s.knownKeys()})
	}
	if err != nil {
		return err
	}
	s.keys, s.journals, s.shared = map[int][][]byte{}, map[int]protocol.Reply{}, s.neighbour
	for _, database := range slices.Sorted(maps.Keys(found)) {
		if !slices.Contains(s.homes(), database) && slices.ContainsFunc(found[database], marksAPool) {
			s.shared = true
			s.left = append(s.left, fmt.Sprintf("the reserved keys in database %d, which belong to a pool that is not in the file", database))
		} else if slices.ContainsFunc(s.pools, func(pool *router.Pool) bool { return pool.MayUse(database) }) {
			s.keys[database] = found[database]
		}
	}
	if !s.isRedis() {
		return nil
	}
	return s.visit(ctx, func(ctx context.Context, conn *backend.Conn) (err error) {
		for _, database := range s.homes() {
			if !slices.ContainsFunc(s.keys[database], func(key []byte) bool { return string(key) == router.JournalKey }) {
				continue
			}
			if err = selectDatabase(ctx, conn, database); err == nil {
				s.journals[database], err = conn.Do(ctx, "HGETALL", router.JournalKey)
			}
			if err != nil {
				return fmt.Errorf("read its journal: %w", err)
			}
		}
		return s.readReplication(ctx, conn)
	})
}

// marksAPool reports whether a reserved key is one that is kept only in a pool's own database.
func marksAPool(key []byte) bool {
	_, isMarker := router.MarkerCluster(string(key))
	return isMarker || slices.Contains([]string{router.OwnerKey, router.RivalKey, router.StampKey, router.JournalKey}, string(key))
}

func (s *server) listReserved(ctx context.Context) (map[int][][]byte, error) {
	conn, err := keyspace.Dial(ctx, s.pools[0], s.addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	var listing keyspace.Listing
	if redis, ok := conn.(*keyspace.Redis); ok {
		counts, err := redis.Count()
		if err != nil {
			return nil, err
		}
		// A database that the login may not select is none of the proxies' business.
		listing = redis.ListReservedIn(slices.DeleteFunc(slices.Sorted(maps.Keys(counts)), func(database int) bool {
			return !slices.Contains(s.homes(), database) && errors.Is(redis.VetDatabase(database), keyspace.ErrUnsupported)
		}))
	} else {
		listing = conn.ListReserved()
	}
	defer listing.Close()
	found, seen := map[int][][]byte{}, map[recordPlace]bool{}
	for {
		batch, err := listing.Next()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		for _, key := range batch.Reserved {
			if place := (recordPlace{batch.Database, string(key)}); !seen[place] {
				seen[place], found[batch.Database] = true, append(found[batch.Database], key)
			}
		}
	}
}

// knownKeys returns the reserved keys whose names need no listing.
func (s *server) knownKeys() (keys [][]byte) {
	names := []string{router.OwnerKey, router.RivalKey, keyspace.IdentityKey}
	for _, r := range s.owners() {
		for _, pool := range r.Pools {
			names = append(names, router.MarkerKey(r.Cluster, pool.Name))
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		keys = append(keys, []byte(name))
	}
	return keys
}

// stillThere returns those of some keys that exist.
func (s *server) stillThere(ctx context.Context, keys map[int][][]byte) (found map[int][][]byte, err error) {
	found = map[int][][]byte{}
	err = s.visit(ctx, func(ctx context.Context, conn *backend.Conn) error {
		for _, database := range slices.Sorted(maps.Keys(keys)) {
			if err := selectDatabase(ctx, conn, database); err != nil {
				return err
			}
			for _, key := range keys[database] {
				if there, err := exists(ctx, conn, string(key)); err != nil {
					return err
				} else if there {
					found[database] = append(found[database], key)
				}
			}
		}
		return nil
	})
	return found, err
}

func exists(ctx context.Context, conn *backend.Conn, key string) (bool, error) {
	if conn.Protocol() == router.Memcached {
		value, err := get(ctx, conn, key)
		return value != nil, err
	}
	reply, err := conn.Do(ctx, "EXISTS", key)
	return reply.Int > 0, err
}

func countKeys(keys map[int][][]byte) (n int) {
	for _, some := range keys {
		n += len(some)
	}
	return n
}

func (s *server) keyCount() int { return countKeys(s.keys) }

// whyKeysStay is "" unless the server is a replica that no deletion can reach.
func (s *server) whyKeysStay() string {
	released := func(fellow *server) bool { return fellow.failure == nil && !fellow.isReplica() }
	if s.keyCount() == 0 || !s.isReplica() || s.linked() && slices.ContainsFunc(s.fellows, released) {
		return ""
	}
	return "its reserved keys, since it is a replica, and is not linked to a primary that is being released"
}

// deleteKeys deletes on the primaries, and then looks at every server to see what has gone.
func (j *Job) deleteKeys(ctx context.Context, log *slog.Logger) {
	if !slices.ContainsFunc(j.servers, func(s *server) bool { return s.failure == nil && s.keyCount() > 0 }) {
		return
	}
	failures := make(map[*server]*error, len(j.servers))
	for _, s := range j.servers {
		failures[s] = new(error)
	}
	j.each(func(s *server) {
		if !s.isReplica() && s.keyCount() > 0 {
			*failures[s] = s.erase(ctx, log)
		}
	})
	_ = pause(ctx, returnWait) // if ctx has ended, so do the looks below
	j.each(func(s *server) { s.checkGone(ctx, *failures[s]) })
}

func (s *server) erase(ctx context.Context, log *slog.Logger) error {
	conn, err := keyspace.Dial(ctx, s.pools[0], s.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	proof := erase.Worthless("they are the proxies' own, and the proxies have stopped with no work unfinished")
	return erase.Do(ctx, log, proof, erase.Reserved{Server: conn, Keys: s.keys})
}

// checkGone counts the keys that have gone, and says why any have not. failure is that of their deletion.
func (s *server) checkGone(ctx context.Context, failure error) {
	if s.keyCount() == 0 {
		return
	}
	remaining, stay := s.keys, s.whyKeysStay()
	err := poll(ctx, replicaWait, replicaPoll, func() (_ bool, err error) {
		remaining, err = s.stillThere(ctx, remaining)
		return len(remaining) == 0 || !s.isReplica() || stay != "", err
	})
	if err != nil && !errors.Is(err, errTimeUp) {
		s.leave("perhaps its reserved keys, since it could not be looked at again: %v", err)
		return
	}
	switch s.outcome.Keys = s.keyCount() - countKeys(remaining); {
	case len(remaining) == 0:
	case failure != nil:
		s.leave("reserved keys that could not be deleted: %v", failure)
	case stay != "":
		s.leave("%s", stay)
	case s.isReplica():
		s.leave("reserved keys that its primary still has, or whose deletion has yet to reach it")
	default:
		s.leave("reserved keys that were written again, so a proxy is still running; stop it")
	}
}
