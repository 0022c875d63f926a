package metrics

import "ringproxy/router"

var (
	info     = gauge("info", "Always 1. The labels name the proxy, its cluster and its release.", "id", "cluster_id", "release")
	ready    = gauge("ready", "1 if /ready succeeds.")
	buffered = gauge("buffered_bytes", "Bytes of requests and replies that the proxy holds.")
	mayHold  = gauge("buffer_limit_bytes", "The total_buffer in force.")
	budget   = gauge("memory_budget_bytes", "The memory that the proxy may use, from which its default limits follow.")
	refused  = counter("clients_refused_total", "Clients turned away at the connection limit.")
	rejected = gauge("reload_rejected", "1 if the last reload of the topology file was rejected.")
	vipHeld  = gauge("vip_held", "1 if this proxy holds the VIP. Absent without a VIP.")
)

func (out sink) process(s *Scrape) {
	put(out, info, 1, s.Cluster.ID, s.Cluster.Cluster, s.Release)
	put(out, ready, bit(s.Ready))
	put(out, buffered, s.Stats.BufferedBytes)
	put(out, mayHold, s.TotalBuffer)
	put(out, budget, s.MemoryBudget)
	put(out, refused, s.Stats.RefusedClients)
	put(out, rejected, bit(s.Rejected))
	if s.Topology.VIP != nil {
		put(out, vipHeld, bit(s.HoldsVIP))
	}
}

var (
	version   = gauge("topology_version", "Version of the topology being served.")
	current   = gauge("topology_current", "1 if a leader has just confirmed that the topology is the newest.")
	isLeader  = gauge("raft_is_leader", "1 on the leader, and on a proxy that stands alone.")
	hasLeader = gauge("raft_has_leader", "1 if this proxy knows of a leader.")
	term      = gauge("raft_term", "Raft's term, which rises with each election. 0 on a proxy that stands alone.")
	voters    = gauge("raft_voters", "Proxies that vote.")
	inTouch   = gauge("raft_member_in_touch", "1 if the leader hears from the member. Only the leader reports it.", "member")
)

func (out sink) cluster(s *Scrape) {
	c := &s.Cluster
	leads, voting := c.Leader == c.ID, 0
	put(out, version, c.Version)
	put(out, current, bit(c.Current))
	put(out, isLeader, bit(leads))
	put(out, hasLeader, bit(c.Leader != ""))
	put(out, term, c.Term)
	for _, member := range c.Proxies {
		voting += bit(member.Voter)
		if leads {
			put(out, inTouch, bit(member.InTouch), member.ID)
		}
	}
	put(out, voters, voting)
}

var (
	epoch    = gauge("epoch", "The pool's epoch, which rises with each step of a move and each failover.", "pool")
	nodeInfo = gauge("node_info", "Always 1. The label addr is the node's primary.", "pool", "node", "addr")
	ejected  = gauge("node_ejected", "1 if other nodes stand in for the node.", "pool", "node")
	drained  = gauge("node_drained", "1 if the node has weight 0, and so no keys.", "pool", "node")
	replicas = gauge("node_replicas", "Replicas that the node has.", "pool", "node")
	inSync   = gauge("node_replicas_in_sync", "Replicas that may be promoted.", "pool", "node")
)

func (out sink) placement(p *router.Pool) {
	put(out, epoch, p.Epoch, p.Name)
	for _, n := range p.Nodes {
		put(out, nodeInfo, 1, p.Name, n.Name, n.Addr)
		put(out, ejected, bit(n.Ejected), p.Name, n.Name)
		put(out, drained, bit(n.Drained), p.Name, n.Name)
		put(out, replicas, len(n.Replicas), p.Name, n.Name)
		put(out, inSync, len(n.InSync), p.Name, n.Name)
	}
}
