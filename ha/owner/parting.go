package owner

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"ringproxy/router"
)

// Part is a proxy's last visit to the servers, once it sends them no request and
// leads no more. It may be its cluster's last proxy, so it puts back the records
// that a flush or eviction has taken. After a refusal by Recheck it takes the
// cluster's own keys away instead, or they would keep the true owner out.
func (s *Service) Part(t *router.Topology, peers []string) {
	if s.config.DataDir == "" || t.Format < router.FormatStamps {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), visitTimeout)
	defer cancel()
	var visits errgroup.Group
	visits.SetLimit(atOnce)
	for at, d := range dutiesOf(t, ledgerOf(t), gatesOf(t), peers) {
		if !d.gate.listedReplica {
			visits.Go(func() error { return s.partFrom(ctx, at, d) })
		}
	}
	_ = visits.Wait() // a server that is down is reported by others
}

func (s *Service) partFrom(ctx context.Context, at place, d *duty) error {
	server, err := connect(ctx, d.pool, at)
	if err != nil {
		return err
	}
	defer server.Close()
	r, err := server.read(ctx)
	if err != nil || !d.gate.admits(r) {
		return err
	}
	ours := func(found *record) bool { return found != nil && found.Cluster == d.record.Cluster }
	if !s.refused.Load() {
		if r.owner == nil || ours(r.owner) && r.owner.Version < d.record.Version && !slices.Equal(r.owner.Pools, d.record.Pools) {
			return server.put(ctx, router.OwnerKey, d.record, r, 0)
		}
		return nil
	}
	var keys []string
	if ours(r.owner) {
		keys = append(keys, router.OwnerKey)
	}
	if ours(r.rival) {
		keys = append(keys, router.RivalKey)
	}
	for _, pool := range d.record.Pools {
		keys = append(keys, router.MarkerKey(d.record.Cluster, pool.Name))
	}
	for _, key := range keys {
		if err := server.remove(ctx, key); err != nil {
			return err
		}
	}
	return nil
}
