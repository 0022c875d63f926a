package move

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// mostStreams bounds the moving streams, which are all looked at during Hold.
const mostStreams = 1 << 18

// redisExtras is what a move of a Redis pool attends to besides plain keys. In
// a memcached pool it stays empty.
type redisExtras struct {
	feeds   map[string]*keyspace.ChangeFeed // by giver
	streams keySet
	// databases holds each one in which a receiver may have a copy.
	databases map[int]bool
	// replicas has nil for one that is not waited for.
	replicas map[string]*replica
	linking  map[string]*linking // by replica
}

func newRedisExtras(pool *router.Pool) redisExtras {
	return redisExtras{
		feeds: map[string]*keyspace.ChangeFeed{}, streams: keySet{},
		databases: map[int]bool{pool.Database: true}, replicas: map[string]*replica{}, linking: map[string]*linking{},
	}
}

// followGivers starts to hear of the writes that the proxies cannot note, above
// all those of scripts to keys that they do not declare.
func (c *copier) followGivers() error {
	if c.pool.Protocol != router.Redis || c.options.Cold {
		return nil
	}
	return onEach(c.givers, func(addr string) error {
		feed, err := keyspace.Follow(c.ctx, c.pool, addr, func(key []byte) bool { return c.destination(addr, key) != "" })
		switch {
		case err == nil:
			c.mu.Lock()
			defer c.mu.Unlock()
			c.feeds[addr] = feed
		case !errors.Is(err, keyspace.ErrCannotFollow):
			return err
		case c.servers[addr].(*keyspace.Redis).RunsScripts():
			c.progress.warn(err.Error() + ", so a write that a script made during the move to a key that it did not declare may be lost")
		}
		return nil
	})
}

func (c *copier) changed(keys keySet) error {
	return onEach(slices.Collect(maps.Keys(c.feeds)), func(addr string) error {
		names, lost, err := c.feeds[addr].Take()
		if lost {
			return interruption{fmt.Errorf("server %s was flushed, or changed more keys than could be noted", addr)}
		}
		var databases []int
		if err == nil && len(names) > 0 && len(c.pool.Databases) > 1 {
			databases, _, err = c.census(c.servers[addr])
		}
		if err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, database := range databases {
			c.databases[database] = true
		}
		for name := range names {
			for database := range c.databases { // Redis does not say which
				keys[key{name, database}] = struct{}{}
			}
		}
		return nil
	})
}

func (r *redisExtras) remember(database int, streams [][]byte) error {
	r.databases[database] = true
	for _, name := range streams {
		r.streams[key{string(name), database}] = struct{}{}
	}
	if len(r.streams) > mostStreams {
		return refuse("over %d streams would move, too many to check within a pause; move fewer keys at a time, or pass --cold", mostStreams)
	}
	return nil
}

// silent adds the streams that have consumer groups on either side.
func (c *copier) silent(keys keySet) error {
	for r, names := range c.byRoute(c.streams) {
		for _, addr := range []string{r.giver, r.receiver} {
			have, err := c.servers[addr].(*keyspace.Redis).HaveGroups(r.database, names)
			if err != nil {
				return err
			}
			for i, name := range names {
				if have[i] {
					keys[key{string(name), r.database}] = struct{}{}
				}
			}
		}
	}
	return nil
}

// equip copies the function libraries of the first old server that answers, to the
// receivers that are new or were drained.
func (c *copier) equip() error {
	serving := addrs(&router.Placement{Nodes: router.Undrained(c.pool.Nodes)})
	old := c.reached(serving)
	if c.pool.Protocol != router.Redis || len(old) == 0 {
		return nil
	}
	for _, addr := range c.receivers {
		if slices.Contains(serving, addr) {
			continue
		}
		if err := c.servers[old[0]].(*keyspace.Redis).CopyFunctionsTo(c.servers[addr].(*keyspace.Redis), c.strict); err != nil {
			return err
		}
	}
	return nil
}
