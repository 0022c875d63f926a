package owner

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

// server is a connection to one place.
type server struct {
	*backend.Conn
	at place
}

// reading is what a server says of itself and of its owner.
type reading struct {
	at place
	// process is a Redis's run_id or a memcached's pid, and uptime its age in
	// seconds. A server that refuses to say leaves them, and primary, empty.
	process string
	uptime  int64
	primary bool
	// evicts means that it may drop a key that has no TTL.
	evicts bool
	// owner and rival are nil where the key is absent.
	owner, rival *record
}

// age returns the least time that has passed since a record was written, if
// this server process took the write.
func (r *reading) age(of *record) (age time.Duration, known bool) {
	if of.Server == "" || of.Server != r.process || of.Uptime <= 0 || r.uptime < of.Uptime {
		return 0, false
	}
	return time.Duration(max(r.uptime-of.Uptime-1, 0)) * time.Second, true
}

func connect(ctx context.Context, pool *router.Pool, at place) (*server, error) {
	conn, err := backend.Open(ctx, pool, at.addr)
	if err != nil {
		return nil, err
	}
	if at.database != 0 {
		if _, err := conn.Do(ctx, "SELECT", strconv.Itoa(at.database)); err != nil {
			conn.Close()
			return nil, err
		}
	}
	return &server{conn, at}, nil
}

// readOnce reads a place on a connection of its own.
func readOnce(ctx context.Context, pool *router.Pool, at place) (*reading, error) {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	s, err := connect(ctx, pool, at)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.read(ctx)
}

func (s *server) read(ctx context.Context) (r *reading, err error) {
	r = &reading{at: s.at}
	if r.owner, err = s.get(ctx, router.OwnerKey); err != nil {
		return nil, err
	}
	if r.rival, err = s.get(ctx, router.RivalKey); err != nil {
		return nil, err
	}
	if s.Protocol() == router.Memcached {
		stats, err := s.Stats(ctx)
		r.process, r.uptime, r.primary = stats.Get("pid"), stats.Int("uptime"), true
		r.evicts = true
		return r, err
	}
	info, err := s.Info(ctx)
	if backend.Refused(err) {
		return r, nil
	}
	r.process, r.uptime, r.primary = info.Get("run_id"), info.Int("uptime_in_seconds"), info.Get("role") != "slave"
	r.evicts = info.Int("maxmemory") > 0 && strings.HasPrefix(info.Get("maxmemory_policy"), "allkeys")
	return r, err
}

func (s *server) get(ctx context.Context, key string) (*record, error) {
	if s.Protocol() == router.Memcached {
		item, err := s.Gets(ctx, key)
		if err != nil || !item.Found {
			return nil, err
		}
		return parse(item.Value), nil
	}
	reply, err := s.Do(ctx, "GET", key)
	if err != nil || reply.Null() {
		return nil, err
	}
	return parse(reply.Text), nil
}

// setWhenFull deletes first because Redis lets a script that has written go on
// writing past maxmemory.
const setWhenFull = `redis.call('DEL', KEYS[1]) return redis.call('SET', KEYS[1], unpack(ARGV))`

// put writes a record, dated by a reading on this connection. It expires after
// life, unless that is 0.
func (s *server) put(ctx context.Context, key string, r record, now *reading, life time.Duration) error {
	r.Written, r.Server, r.Uptime = time.Now().UTC().Format(time.RFC3339Nano), now.process, now.uptime
	if s.Protocol() == router.Memcached {
		return s.Set(ctx, key, r.encode(), life)
	}
	args := []string{key, r.encode()}
	if life > 0 {
		args = append(args, "PX", strconv.FormatInt(life.Milliseconds(), 10))
	}
	_, err := s.Do(ctx, append([]string{"SET"}, args...)...)
	if refusal, ok := errors.AsType[*backend.Refusal](err); ok && refusal.Code == "OOM" {
		_, err = s.Do(ctx, append([]string{"EVAL", setWhenFull, "1"}, args...)...)
	}
	return err
}

// remove deletes a record or a marker, which are the proxies' own keys.
func (s *server) remove(ctx context.Context, key string) error {
	if s.Protocol() == router.Memcached {
		return s.Delete(ctx, key)
	}
	_, err := s.Do(ctx, "DEL", key)
	return err
}
