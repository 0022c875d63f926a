package router

// Redis pools that share a server are neighbours. Each keeps out of the databases that the others claim.

import (
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
)

// MayUse reports whether a database is the pool's. Only the pools of a Table know of their
// neighbours; for any other, see Topology.WithNeighbours.
func (s *Settings) MayUse(database int) bool {
	if len(s.Databases) > 0 {
		return slices.Contains(s.Databases, database)
	}
	return !slices.Contains(s.foreign, database)
}

// CheckUse returns why a database is not the pool's, or nil if it is.
func (s *Settings) CheckUse(database int) error {
	switch {
	case s.MayUse(database):
		return nil
	case len(s.Databases) > 0:
		return fmt.Errorf("database %d is not among the pool's databases, %v", database, s.Databases)
	}
	return fmt.Errorf("database %d is not among the pool's databases, since another pool on the same servers has it", database)
}

// Foreign returns, in order, the databases that only the pool's neighbours claim.
func (s *Settings) Foreign() []int { return s.foreign }

// Confined reports whether there is any database that the pool may not use.
func (s *Settings) Confined() bool { return len(s.Databases) > 0 || len(s.foreign) > 0 }

// Claims returns the databases that are the pool's for certain.
func (s *Settings) Claims() []int {
	if len(s.Databases) == 0 {
		return []int{s.Database}
	}
	return s.Databases
}

// SharedDatabase returns the first database that both pools claim, if there is one.
func (s *Settings) SharedDatabase(other *Settings) (database int, shared bool) {
	for _, database := range s.Claims() {
		if slices.Contains(other.Claims(), database) {
			return database, true
		}
	}
	return 0, false
}

// AliasRecord is the key in Topology.Records of the Aliases.
const AliasRecord = "aliases"

// Aliases has, for each address that was found to lead to the same server as an earlier one, the first such.
type Aliases map[string]string

// WithNeighbours returns a copy of one of the topology's pools that knows of its neighbours,
// as those of a Table do. It shares memory with the pool.
func (t *Topology) WithNeighbours(pool *Pool) *Pool {
	known := *pool
	if i := slices.IndexFunc(t.Pools, func(p Pool) bool { return p.Name == pool.Name }); i >= 0 {
		known.foreign = t.foreignDatabases()[i]
	}
	return &known
}

// foreignDatabases returns Settings.Foreign for each pool.
func (t *Topology) foreignDatabases() [][]int {
	foreign := make([][]int, len(t.Pools))
	if len(t.Pools) < 2 {
		return foreign
	}
	var aliases Aliases
	_, _ = t.Record(AliasRecord, &aliases) // the leader replaces one that cannot be read
	tenants, met := map[string][]int{}, map[[2]int]bool{}
	for i := range t.Pools {
		for _, name := range t.serverNames(&t.Pools[i], aliases) {
			for _, j := range tenants[name] {
				met[[2]int{i, j}], met[[2]int{j, i}] = true, true
			}
			tenants[name] = append(tenants[name], i)
		}
	}
	for pair := range met {
		own := t.Pools[pair[0]].Claims()
		for _, database := range t.Pools[pair[1]].Claims() {
			if !slices.Contains(own, database) {
				foreign[pair[0]] = append(foreign[pair[0]], database)
			}
		}
	}
	for i := range foreign {
		foreign[i] = slices.Compact(slices.Sorted(slices.Values(foreign[i])))
	}
	return foreign
}

// serverNames returns all that is known to tell a pool's servers by. Pools that have a name in common share a server.
func (t *Topology) serverNames(p *Pool, aliases Aliases) (names []string) {
	if p.Protocol != Redis {
		return nil
	}
	nodes := p.Nodes
	if p.Move != nil {
		nodes = slices.Concat(nodes, p.Move.To.Nodes)
	}
	if p.LastMove.Running() && p.LastMove.Leftovers != nil {
		nodes = slices.Concat(nodes, p.LastMove.Leftovers.Nodes)
	}
	runIDs := t.Primaries(p.Name).RunIDs
	for _, n := range nodes {
		for _, addr := range append([]string{n.Addr}, n.Replicas...) {
			names = append(names, PlainAddr(addr))
			if first := aliases[addr]; first != "" {
				names = append(names, PlainAddr(first))
			}
			if runID := runIDs[addr]; runID != "" {
				names = append(names, "run_id "+runID)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// PlainAddr gives one spelling to the addresses that lead to one server by their form alone.
// It takes localhost, 127.0.0.1 and ::1 for the same.
func PlainAddr(addr string) string {
	if Network(addr) == "unix" {
		return path.Clean(addr)
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return addr
	}
	if number, err := strconv.ParseUint(port, 10, 16); err == nil {
		port = strconv.FormatUint(number, 10)
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if ip, err := netip.ParseAddr(host); err == nil {
		if host = ip.Unmap().String(); host == "127.0.0.1" || host == "::1" || ip.Unmap().IsUnspecified() {
			host = "localhost"
		}
	}
	return net.JoinHostPort(host, port)
}
