package plan

import (
	"reflect"
	"slices"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// accessKeys are the settings that decide who may reach a pool's keys, and with whose rights.
var accessKeys = []string{
	"listen", "listen_mode", "database", "databases", "password", "tls", "proxy_protocol",
	"backend_user", "backend_password", "backend_tls",
}

// loginKeys are those of them that concern only clients. With the users, they may change during a
// move, so that nobody has to abort one to shut a client out.
var loginKeys = []string{"password", "tls", "proxy_protocol"}

// countDifferences returns how many lines a plan has for the users, and for the settings with these keys.
func countDifferences(keys []string, old, want *router.Pool) int {
	settings := slices.DeleteFunc(slices.Clone(poolSettings), func(s setting[router.Pool]) bool { return !slices.Contains(keys, s.key) })
	return len(differences(settings, old, want)) + len(userDifferences(old.Users, want.Users))
}

// touchesAccess reports whether a change adds or removes a pool, or alters who may get
// in to one, in either direction.
func touchesAccess(live, want *router.Topology, risks []api.Risk) bool {
	if len(live.Pools) != len(want.Pools) || !reflect.DeepEqual(live.VIP, want.VIP) ||
		slices.ContainsFunc(risks, func(r api.Risk) bool { return r.Kind == api.Opens }) {
		return true
	}
	return slices.ContainsFunc(want.Pools, func(pool router.Pool) bool {
		old := live.Pool(pool.Name)
		return old == nil || countDifferences(accessKeys, old, &pool) > 0
	})
}
