package redis

// A pool with the setting `databases`, or with neighbours on its servers, keeps its clients
// within its own databases. A request is checked when it arrives, and again under the routes
// that it finally runs with, since those may change while it is queued or blocked.

import (
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/keyevent"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// checkUse refuses a database that is not the pool's.
func checkUse(pool *router.Pool, database int) error {
	if err := pool.CheckUse(database); err != nil {
		return errorf("ERR DB index is out of range: %v", err)
	}
	return nil
}

// checkChannel refuses a channel of the keyspace notifications of a database that is not the pool's.
func checkChannel(pool *router.Pool, channel []byte) error {
	if database, notifies := keyevent.Database(channel); notifies {
		return checkUse(pool, database)
	}
	return nil
}

// checkDatabases refuses a request that would touch a database outside the pool's.
// The client's own is outside if the topology has changed since it was selected.
func (s *session) checkDatabases(r request) error {
	pool := s.codec.env.Routes.Pool
	if !pool.Confined() {
		return nil
	}
	if database, ok := r.spec.Destination(r.args); ok && !pool.MayUse(database) {
		return checkUse(pool, database)
	}
	if r.spec.Name == "publish" || r.spec.Name == "pubsub|numsub" { // a subscriber just hears nothing
		for _, channel := range r.spec.Channels(r.args) {
			if err := checkChannel(pool, channel); err != nil {
				return err
			}
		}
	}
	if touchesKeys(r.spec) {
		return checkUse(pool, int(s.mode.Database))
	}
	return nil
}

func touchesKeys(spec *command.Spec) bool {
	switch spec.Route {
	case command.Keyed, command.Split, command.Script, command.Blocking:
		return spec.Name != "publish" && spec.Name != "spublish"
	case command.EveryNode:
		return spec.Write || readsKeyspace(spec)
	}
	return false
}

// checkAccess is checkDatabases for a task that has its permit.
func checkAccess(pool *router.Pool, a wire.Access) error {
	for _, database := range a.Elsewhere {
		if err := checkUse(pool, database); err != nil {
			return err
		}
	}
	if len(a.Keys) == 0 && !a.All {
		return nil
	}
	return checkUse(pool, a.Database)
}
