package plan

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// riskList collects the risks of one pool, or with no name those of all.
type riskList struct {
	pool  string
	risks []api.Risk
}

func (l *riskList) opens(format string, args ...any) {
	l.risks = append(l.risks, api.Risk{Kind: api.Opens, Pool: l.pool, Text: fmt.Sprintf(format, args...)})
}

func (l *riskList) disrupts(format string, args ...any) {
	l.risks = append(l.risks, api.Risk{Kind: api.Disrupts, Pool: l.pool, Text: fmt.Sprintf(format, args...)})
}

// Risks returns each way in which going from live to want opens a pool up, or could stop its
// clients or lose their keys. Where that cannot be ruled out, as between two names for a
// password, it counts.
func Risks(live, want *router.Topology) []api.Risk {
	var l riskList
	if live.VIP != nil && (want.VIP == nil || *live.VIP != *want.VIP) {
		l.disrupts("those that connect to the virtual address %s may lose it", live.VIP.Address)
	}
	l.limits(live.Limits.Effective(), want.Limits.Effective())
	for _, old := range live.Pools {
		if l.pool = old.Name; want.Pool(old.Name) == nil {
			l.disrupts("the pool is removed")
		}
	}
	next := *want
	next.Records = live.Records // which know the addresses that are one server
	for i := range want.Pools {
		pool := &want.Pools[i]
		l.pool = pool.Name
		if old := live.Pool(pool.Name); old != nil {
			l.listener(old, pool)
			l.logins(old, pool)
			l.clientTLS(old.TLS, pool.TLS)
			l.backendLogin(old, pool)
			l.backendTLS(old.BackendTLS, pool.BackendTLS)
			l.databases(&old.Settings, &pool.Settings)
			if len(old.Databases) == 0 && len(pool.Databases) == 0 {
				l.foreignDatabases(live.WithNeighbours(old), next.WithNeighbours(pool))
			}
			l.balancers(old.ProxyProtocol, pool.ProxyProtocol)
			l.tuning(old, pool)
		} else if pool.BackendPassword != "" && !guarded(pool) && exposureOf(pool.Listen) > thisHost {
			l.opens("its servers ask for a password, and it serves them to anyone who can reach %s", pool.Listen)
		}
		l.neighbours(live, pool)
	}
	return l.risks
}

func (l *riskList) limits(from, to router.Limits) {
	for _, limit := range []struct {
		key      string
		from, to int
	}{
		{"value_size", from.ValueSize, to.ValueSize}, {"arguments", from.Arguments, to.Arguments},
		{"line_length", from.LineLength, to.LineLength}, {"clients", from.Clients, to.Clients},
		{"client_buffer", from.ClientBuffer, to.ClientBuffer}, {"total_buffer", from.TotalBuffer, to.TotalBuffer},
	} {
		if bound(limit.to) < bound(limit.from) {
			l.disrupts("limits.%s falls to %d, and whatever needs more is refused", limit.key, limit.to)
		}
	}
}

// bound lets a limit of 0, which means none, be compared with others.
func bound(limit int) int {
	if limit == 0 {
		return math.MaxInt
	}
	return limit
}

func (l *riskList) clientTLS(from, to *router.TLS) {
	switch {
	case reflect.DeepEqual(from, to):
		return
	case from == nil:
		l.disrupts("they must use TLS")
		return
	case to == nil:
		l.opens("tls is dropped, so passwords and values travel in the clear")
		l.disrupts("they must stop using TLS")
		return
	case from.Cert != to.Cert:
		l.disrupts("they must trust the certificate in %s", to.Cert)
	}
	switch {
	case from.CA == to.CA:
	case to.CA == "":
		l.opens("tls.ca is dropped, so clients need no certificate")
	case from.CA != "":
		l.opens("whoever has a certificate signed by %s is let in", to.CA)
		fallthrough
	default:
		l.disrupts("they need a certificate signed by %s", to.CA)
	}
}

// backendLogin adds only what a trial of the servers cannot show.
func (l *riskList) backendLogin(from, to *router.Pool) {
	was, is := cmp.Or(from.BackendUser, router.DefaultUser), cmp.Or(to.BackendUser, router.DefaultUser)
	switch {
	case to.Protocol != router.Memcached && was != is:
		l.disrupts("the servers may allow user %s fewer commands and keys than user %s", is, was)
	case to.Protocol == router.Memcached && from.BackendPassword == "" && to.BackendPassword != "":
		l.disrupts("with backend_password it refuses the binary protocol, which clients such as Dalli use")
	}
}

// backendTLS adds only what a trial of the servers cannot show.
func (l *riskList) backendTLS(from, to *router.TLS) {
	switch {
	case from == nil:
	case to == nil:
		l.opens("backend_tls is dropped, so backend_password and values travel to the servers in the clear")
	case from.CA != to.CA || from.ServerName != to.ServerName:
		l.opens("backend_tls trusts other certificates than before")
	}
}

func (l *riskList) databases(from, to *router.Settings) {
	switch gained := slices.DeleteFunc(slices.Clone(to.Databases), from.MayUse); {
	case len(from.Databases) > 0 && len(to.Databases) == 0:
		l.opens("databases is dropped, so clients can read and flush more than %s", databaseNames(from.Databases))
	case len(gained) > 0:
		l.opens("clients can read and flush %s", databaseNames(gained))
	}
	if lost := databasesGivenUp(from, to); lost != "" {
		l.disrupts("they can no longer use %s", lost)
	}
	if from.Database != to.Database {
		l.disrupts("they start in database %d, and miss their keys in database %d", to.Database, from.Database)
	}
}

// foreignDatabases is for a pool that lists no databases, and so has all but those of the other pools on its servers.
func (l *riskList) foreignDatabases(from, to *router.Pool) {
	if gained := slices.DeleteFunc(slices.Clone(from.Foreign()), func(database int) bool { return !to.MayUse(database) }); len(gained) > 0 {
		l.opens("clients can read and flush %s, which another pool had", databaseNames(gained))
	}
	if lost := slices.DeleteFunc(slices.Clone(to.Foreign()), func(database int) bool { return !from.MayUse(database) }); len(lost) > 0 {
		l.disrupts("they can no longer use %s, which another pool takes with any keys in it", databaseNames(lost))
	}
}

func (l *riskList) balancers(from, to []netip.Prefix) {
	if gained := uncovered(to, from); len(gained) > 0 {
		l.opens("hosts in %s can claim to be any client", show(gained))
		l.disrupts("those in %s must send a PROXY header", show(gained))
	}
	if lost := uncovered(from, to); len(lost) > 0 {
		l.disrupts("balancers in %s must stop sending a PROXY header", show(lost))
	}
}

// uncovered returns the networks that lie within none of the others.
func uncovered(networks, others []netip.Prefix) (texts []string) {
	for _, n := range networks {
		if !slices.ContainsFunc(others, func(o netip.Prefix) bool { return o.Bits() <= n.Bits() && o.Contains(n.Addr()) }) {
			texts = append(texts, n.String())
		}
	}
	return texts
}

// neighbours adds a risk for each running pool to whose servers or keys pool is a new way in.
func (l *riskList) neighbours(live *router.Topology, pool *router.Pool) {
	old := live.Pool(pool.Name)
	for i := range live.Pools {
		other := &live.Pools[i]
		if other == old || !shareServer(pool, other) {
			continue
		}
		database, shared := pool.SharedDatabase(&other.Settings)
		if old != nil && shareServer(old, other) {
			if _, before := old.SharedDatabase(&other.Settings); before || !shared {
				continue
			}
		}
		risk := riskList{pool: other.Name}
		switch {
		case guarded(other) && !guarded(pool):
			risk.opens("pool %s uses its servers, and lets clients in with no password", pool.Name)
		case shared && (guarded(other) || !guarded(pool) && exposureOf(pool.Listen) > max(exposureOf(other.Listen), thisHost)):
			risk.opens("the clients of pool %s can reach its keys, in database %d of the same servers", pool.Name, database)
		}
		l.risks = append(l.risks, risk.risks...)
	}
}

func shareServer(a, b *router.Pool) bool {
	addrs := map[string]bool{}
	for _, n := range a.Nodes {
		for _, addr := range servers(n) {
			addrs[router.PlainAddr(addr)] = true
		}
	}
	return slices.ContainsFunc(b.Nodes, func(n router.Node) bool {
		return slices.ContainsFunc(servers(n), func(addr string) bool { return addrs[router.PlainAddr(addr)] })
	})
}
