package daemon

import (
	"slices"

	"ringproxy/ha/cluster"
	"ringproxy/ha/move"
	"ringproxy/internal/cli"
	"ringproxy/internal/observe/metrics"
)

// scrape gathers what /metrics reports. It asks no other proxy.
func (d *Daemon) scrape(mover *move.Mover) metrics.Scrape {
	s := metrics.Scrape{
		Release: cli.Version(), Ready: d.Ready(), Rejected: d.rejected.Load() != nil,
		MemoryBudget: d.config.Memory, TotalBuffer: d.Limits().TotalBuffer,
		HoldsVIP: cluster.ProxyID(d.vip.Holder()) == d.cluster.ID(),
		Stats:    d.proxy.Stats(), Cluster: d.cluster.Status(), Moves: map[string]move.Status{}, Usage: d.admin.Usage,
	}
	if table := d.cluster.Table(); table != nil {
		s.Topology = table.Topology
		s.Topology.Pools = slices.Clone(s.Topology.Pools)
	}
	for i, pool := range s.Topology.Pools {
		if found, _ := d.proxy.Discovered(pool.Name); found != nil {
			s.Topology.Pools[i].Placement = *found
		}
		if status, err := mover.Status(pool.Name); err == nil {
			s.Moves[pool.Name] = status
		}
	}
	return s
}
