package failover

import (
	"context"
	"log/slog"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/internal/health"
	"ringproxy/router"
)

const (
	// vouchPause is how often a proxy looks for restarted primaries that no leader will judge.
	vouchPause = 250 * time.Millisecond
	// electionGrace outlasts an ordinary election.
	electionGrace = 3 * time.Second
)

// voucher lets this proxy serve a restarted primary while there is no leader to
// compare it with its replicas, if the leader would keep it.
type voucher struct {
	cluster Cluster
	proxy   ha.Proxy
	monitor *health.Monitor
	log     *slog.Logger
	// vouched has the run_id of each primary that it has let the proxy serve.
	vouched map[[2]string]string // by pool and address
	// led is when there last was a leader, or else when this proxy started.
	led time.Time
}

func (u *voucher) run(ctx context.Context) {
	ticker := time.NewTicker(vouchPause)
	defer ticker.Stop()
	for u.led = time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		leaderless := u.cluster.Leader() == ""
		if !leaderless {
			u.led = time.Now()
		}
		if table, _ := u.cluster.Watch(); table != nil && (leaderless || len(u.vouched) > 0) {
			u.review(ctx, &table.Topology, leaderless)
		}
	}
}

// review vouches for primaries only if there is no leader, and withdraws its word
// whenever a replica turns out to have later data.
func (u *voucher) review(ctx context.Context, t *router.Topology, leaderless bool) {
	old := u.vouched
	u.vouched = map[[2]string]string{}
	for i := range t.Pools {
		pool := &t.Pools[i]
		r := recordOf(t, pool.Name)
		for j := range pool.Nodes {
			node := &pool.Nodes[j]
			id, primary := [2]string{pool.Name, node.Addr}, u.monitor.State(pool.Name, node.Addr)
			if len(node.Replicas) == 0 || !primary.Seen || r.Accepts(node.Addr, primary.RunID) {
				continue
			}
			known := old[id] == primary.RunID
			if known && (!primary.Answers || u.view(t, pool, node, r).servesWithoutLeader()) ||
				!known && leaderless && u.vouch(ctx, t, pool, node, r) {
				u.vouched[id] = primary.RunID
			}
		}
	}
	for id := range old {
		if u.vouched[id] == "" {
			u.proxy.TrustPrimary(id[0], id[1], "")
		}
	}
	for id, runID := range u.vouched {
		u.proxy.TrustPrimary(id[0], id[1], runID)
	}
}

func (u *voucher) view(t *router.Topology, pool *router.Pool, node *router.Node, r record) view {
	v := newView(t, pool, node, r)
	v.Leaderless = true
	for _, addr := range health.Servers(node) {
		state := u.monitor.State(pool.Name, addr)
		v.Servers[addr] = server{State: state, Agreed: state.Verdict}
	}
	return v
}

// vouch reports whether a primary may be served. If it could then acknowledge
// writes, it is first given a generation, so that a leader sees that it has.
func (u *voucher) vouch(ctx context.Context, t *router.Topology, pool *router.Pool, node *router.Node, r record) bool {
	if v := u.view(t, pool, node, r); !v.servesWithoutLeader() || v.awaitsElection(time.Since(u.led)) {
		return false
	}
	for _, addr := range health.Servers(node) {
		u.monitor.Probe(ctx, pool.Name, addr)
	}
	v := u.view(t, pool, node, r)
	if !v.servesWithoutLeader() {
		return false
	}
	if primary := v.primary(); t.Format >= router.FormatStamps && !v.confirms() && !primary.Writes(primary.Stamp) {
		var w stamper
		defer w.hangUp()
		_ = w.write(ctx, pool, v.Addr, v.generation(), primary.Info) // the probe below shows whether it landed
		u.monitor.Probe(ctx, pool.Name, v.Addr)
		if now := u.monitor.State(pool.Name, v.Addr); now.RunID != primary.RunID || !now.Writes(now.Stamp) {
			return false
		}
	}
	u.log.Warn("serving a restarted primary with no leader, since no replica that answers has later data", "pool", pool.Name, "node", node.Name, "addr", v.Addr)
	return true
}

// awaitsElection reports whether to go on waiting for a leader. Writes that no replica
// can confirm would fail and yet land, and the leader would then set the primary aside.
func (v view) awaitsElection(leaderless time.Duration) bool {
	return v.confirms() && leaderless < electionGrace
}

func (v view) servesWithoutLeader() bool {
	d := decide(v)
	return d.Kind == install && d.Heir == v.Addr && v.primary().Follows == ""
}
