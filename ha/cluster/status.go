package cluster

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"ringproxy/ha/internal/peer"
	"ringproxy/router"
)

// Status is the cluster as one proxy sees it.
type Status struct {
	// ID is the proxy that answers, and Version the topology that it serves.
	ID      string `json:"id"`
	Cluster string `json:"cluster"`
	Version uint64 `json:"version"`
	// Leader is an id, or empty if the proxy knows of no leader.
	Leader  string `json:"leader"`
	Current bool   `json:"current"`
	// Term is Raft's, and 0 for a proxy that stands alone.
	Term uint64 `json:"term"`
	// Proxies are in the order of their ids.
	Proxies []ProxyStatus `json:"proxies"`
}

// ProxyStatus is one member of the cluster.
type ProxyStatus struct {
	ID string `json:"id"`
	// Addr is its peer address. A proxy that stands alone has none.
	Addr  string `json:"addr,omitempty"`
	Voter bool   `json:"voter"`
	// InTouch means that it answers the leader. With no leader, only the proxy
	// asked is in touch.
	InTouch bool `json:"in_touch"`
	// Version is the topology that it last said it serves.
	Version uint64 `json:"version"`
	// Error says why it is out of touch, or cannot serve the newest topology.
	Error string `json:"error,omitempty"`
	// Format is the newest that it last told the leader it knows. It is 0 if it
	// has not answered, or if the leader's release does not ask.
	Format router.Format `json:"format,omitempty"`
	// Foreign means that a member of another cluster answers at its address, as
	// after a recovery that left the proxy asked behind.
	Foreign bool `json:"foreign,omitempty"`
}

// Current reports whether the proxy serves the newest topology, on the word of
// a leader within the last second. One that stands alone always does.
func (c *Cluster) Current() bool {
	now := c.local.now()
	if now.table == nil || now.err != nil || c.ctx.Err() != nil {
		return false
	}
	m := c.member.Load()
	return c.peers == nil || m != nil && m.vouchedFor() > 0
}

// Unleased returns the pools that the proxy cannot serve for want of a lease.
func (c *Cluster) Unleased() (pools []string) {
	m, table := c.member.Load(), c.Table()
	if m == nil || table == nil {
		return nil
	}
	m.leasing.Lock()
	defer m.leasing.Unlock()
	for _, pool := range table.Topology.Pools {
		if lease := m.leases[pool.Name]; lease.epoch != pool.Epoch || time.Now().After(lease.until) {
			pools = append(pools, pool.Name)
		}
	}
	return pools
}

// Leader returns the id of the leader, or "" if this proxy knows of none.
func (c *Cluster) Leader() string {
	if m := c.member.Load(); m != nil {
		_, name := m.raft.LeaderWithID()
		return ProxyID(string(name))
	}
	if c.leading() != nil {
		return c.id
	}
	return ""
}

// Peers returns the members' peer addresses, and a channel that is closed when
// this proxy, as the leader, has changed them. One that stands alone has none.
func (c *Cluster) Peers() (addrs []string, changed <-chan struct{}) {
	changed = c.reshaped.wait()
	if m := c.member.Load(); m != nil {
		for _, server := range m.servers() {
			if addr := target(server.Address).Addr; addr != "" { // none just after a recovery
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs, changed
}

// Status asks nobody: a follower has what the leader's last beat told it.
func (c *Cluster) Status() Status {
	now := c.local.now()
	self := ProxyStatus{ID: c.id, Voter: c.peers == nil, InTouch: true, Format: c.newestFormat}
	self.Version, self.Error = now.served()
	status := Status{ID: c.id, Version: self.Version, Leader: c.Leader(), Current: c.Current(), Proxies: []ProxyStatus{self}}
	if now.known != nil {
		status.Cluster = now.known.Topology.Cluster
	}
	m := c.member.Load()
	if m == nil || len(m.servers()) == 0 {
		return status
	}
	status.Term = m.raft.CurrentTerm()
	var roster []ProxyStatus
	if l := m.term.Load(); l != nil {
		l.mu.Lock()
		roster = l.roster()
		l.mu.Unlock()
	} else if sent := m.roster.Load(); sent != nil && m.vouchedFor() > 0 {
		roster = *sent
	}
	status.Proxies = nil
	for _, server := range m.servers() {
		p := ProxyStatus{ID: ProxyID(string(server.ID))}
		if server.ID == m.name {
			p = self
		} else if i := slices.IndexFunc(roster, func(r ProxyStatus) bool { return r.ID == p.ID }); i >= 0 {
			p = roster[i]
		} else if rebuff, ok := m.rebuffs.Load(server.Address); ok {
			err := rebuff.(error)
			p.Error, p.Foreign = err.Error(), errors.Is(err, peer.ErrOtherCluster)
		}
		p.Addr, p.Voter = target(server.Address).Addr, server.Suffrage == raft.Voter
		status.Proxies = append(status.Proxies, p)
	}
	slices.SortFunc(status.Proxies, byID)
	return status
}

func byID(a, b ProxyStatus) int { return cmp.Compare(a.ID, b.ID) }

// served returns the version being served, and why it is not the newest.
func (s *servedState) served() (version uint64, problem string) {
	if s.table != nil {
		version = s.table.Topology.Version
	}
	if s.err != nil {
		problem = s.err.Error()
	}
	return version, problem
}

// roster returns what only the leader knows of each member. l.mu must be held.
func (l *leader) roster() []ProxyStatus {
	roster := make([]ProxyStatus, 0, len(l.followers))
	for _, f := range l.followers {
		p := ProxyStatus{ID: ProxyID(string(f.name)), InTouch: f.inTouch(), Version: f.echo.Version, Error: f.echo.Error}
		if f.echo.Participant != "" {
			p.Format = max(f.echo.Format, firstFormat)
		}
		if f.failure != nil {
			p.Error = f.failure.Error()
		}
		roster = append(roster, p)
	}
	slices.SortFunc(roster, byID)
	return roster
}
