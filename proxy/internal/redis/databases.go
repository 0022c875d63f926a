package redis

// A pool with the setting `databases` keeps its clients within those. A request is
// checked when it arrives, and again under the routes that it finally runs with,
// since the setting may change while it is queued or blocked.

import (
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// checkUse refuses a database that the pool's setting leaves out.
func checkUse(pool *router.Pool, database int) error {
	if pool.MayUse(database) {
		return nil
	}
	return errorf("ERR DB index is out of range: database %d is not among the pool's databases, %v", database, pool.Databases)
}

// checkDatabases refuses a request that would touch a database outside the pool's.
// The client's own is outside if the setting has changed since it was selected.
func (s *session) checkDatabases(r request) error {
	pool := s.codec.env.Routes.Pool
	if len(pool.Databases) == 0 {
		return nil
	}
	if database, ok := r.spec.Destination(r.args); ok && !pool.MayUse(database) {
		return checkUse(pool, database)
	}
	if r.spec.Name == "function|load" {
		return checkLibrary(r.args[len(r.args)-1])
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
