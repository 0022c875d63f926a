package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"ringproxy/proxy/stats"
)

var (
	requests        = counter("requests_total", "Commands that clients sent.", "pool")
	failures        = counter("request_failures_total", "Commands that the proxy could not carry out.", "pool")
	refusals        = counter("refusals_total", "Errors that clients got, from the proxy or a node, by cause.", "pool", "cause")
	commandRequests = counter("command_requests_total", "Requests of one command, refused ones included.", "pool", "command")
	commandErrors   = counter("command_errors_total", "Those that got an error.", "pool", "command")
	commandSeconds  = counter("command_seconds_total", "Their time from being read to being answered. Waiting on purpose, as in BLPOP, is left out.", "pool", "command")
	fragments       = counter("fragments_total", "Requests that multi-key commands were split into.", "pool")
	crossNode       = counter("cross_node_requests_total", "Transactions, scripts and commands that took locks to act across nodes.", "pool")
	clients         = gauge("clients", "Client connections that are open.", "pool")
	connections     = counter("client_connections_total", "Client connections accepted.", "pool")
	disconnects     = counter("client_disconnects_total", "Client connections ended, by cause: eof, error, buffer_limit or no_login.", "pool", "cause")
	wrongPasswords  = counter("wrong_passwords_total", "Logins refused for a wrong name or password.", "pool")
	userHeld        = counter("user_held_seconds_total", "Time for which the user's connections waited for its rate, added up.", "pool", "user")
	userWaiting     = gauge("user_held_clients", "The user's connections that wait for its rate now.", "pool", "user")
	nearHits        = counter("near_cache_hits_total", "Reads answered from the near cache.", "pool")
	nearBytes       = gauge("near_cache_bytes", "Size of the near cache's contents.", "pool")
	fillLoads       = counter("fill_guard_loads_total", "Misses that the fill guard let through.", "pool")
	fillWaits       = counter("fill_guard_waits_total", "Reads that the fill guard made wait.", "pool")
	leaseHeld       = gauge("lease_held", "1 if the proxy has the pool's lease or needs none. At 0, requests wait and then fail.", "pool")
	nodeUp          = gauge("node_up", "1 if this proxy can reach the node's primary.", "pool", "node")
	nodeRequests    = counter("node_requests_total", "Requests sent to the node.", "pool", "node")
	nodeHits        = counter("node_hits_total", "Keys looked up and found.", "pool", "node")
	nodeMisses      = counter("node_misses_total", "Keys looked up and not found.", "pool", "node")
	nodeErrors      = counter("node_errors_total", "Requests that went wrong, by kind: no_reply or error_reply.", "pool", "node", "kind")
	nodeSent        = counter("node_sent_bytes_total", "Bytes of requests.", "pool", "node")
	nodeReceived    = counter("node_received_bytes_total", "Bytes of replies.", "pool", "node")
	nodeLinks       = gauge("node_connections", "Shared connections to the node that are open.", "pool", "node")
	nodeLinkLosses  = counter("node_disconnects_total", "Shared connections lost, by cause: timeout, eof or error.", "pool", "node", "cause")
	nodeInFlight    = gauge("node_in_flight_requests", "Requests that await a reply.", "pool", "node")
	nodeUnsent      = gauge("node_unsent_bytes", "Bytes of requests that the node has not taken yet.", "pool", "node")
	nodeLatency     = histogram("node_latency_seconds", "Time from queueing a request for the node to reading its reply.", "pool", "node")
)

func (out sink) traffic(p *stats.Pool) {
	put(out, requests, p.Commands, p.Name)
	put(out, failures, p.Failures, p.Name)
	put(out, fragments, p.Fragments, p.Name)
	put(out, crossNode, p.CrossNode, p.Name)
	put(out, clients, p.Clients, p.Name)
	put(out, connections, p.Connections, p.Name)
	put(out, disconnects, p.ClientEOFs, p.Name, "eof")
	put(out, disconnects, p.ClientErrors, p.Name, "error")
	put(out, disconnects, p.Expelled, p.Name, "buffer_limit")
	put(out, disconnects, p.NeverLoggedIn, p.Name, "no_login")
	put(out, wrongPasswords, p.WrongPasswords, p.Name)
	put(out, nearHits, p.NearHits, p.Name)
	put(out, nearBytes, p.NearCacheBytes, p.Name)
	put(out, fillLoads, p.FillLoads, p.Name)
	put(out, fillWaits, p.FillWaits, p.Name)
	put(out, leaseHeld, bit(p.Leased), p.Name)
	for _, r := range p.Rates {
		put(out, userHeld, r.Held.Seconds(), p.Name, r.User)
		put(out, userWaiting, r.Waiting, p.Name, r.User)
	}
	for _, r := range p.Refusals {
		put(out, refusals, r.Count, p.Name, string(r.Cause))
	}
	for i := range p.ByCommand {
		c := &p.ByCommand[i]
		put(out, commandRequests, c.Calls+c.Rejected, p.Name, c.Name)
		put(out, commandErrors, c.Failed+c.Rejected, p.Name, c.Name)
		put(out, commandSeconds, c.Latency.Sum.Seconds(), p.Name, c.Name)
	}
	for i := range p.Nodes {
		out.node(p.Name, &p.Nodes[i])
	}
}

func (out sink) node(pool string, n *stats.Node) {
	put(out, nodeUp, bit(n.Up), pool, n.Name)
	put(out, nodeRequests, n.Requests, pool, n.Name)
	put(out, nodeHits, n.Hits, pool, n.Name)
	put(out, nodeMisses, n.Misses, pool, n.Name)
	put(out, nodeErrors, n.Failures, pool, n.Name, "no_reply")
	put(out, nodeErrors, n.ErrorReplies, pool, n.Name, "error_reply")
	put(out, nodeSent, n.RequestBytes, pool, n.Name)
	put(out, nodeReceived, n.ReplyBytes, pool, n.Name)
	put(out, nodeLinks, n.Links, pool, n.Name)
	put(out, nodeLinkLosses, n.LinkTimeouts, pool, n.Name, "timeout")
	put(out, nodeLinkLosses, n.LinkEOFs, pool, n.Name, "eof")
	put(out, nodeLinkLosses, n.LinkErrors, pool, n.Name, "error")
	put(out, nodeInFlight, n.InFlight, pool, n.Name)
	put(out, nodeUnsent, n.UnsentBytes, pool, n.Name)

	var count uint64
	atMost := make(map[float64]uint64, len(n.Latency.Buckets))
	for i, observed := range n.Latency.Buckets {
		if count += observed; i < len(n.Latency.Buckets)-1 {
			atMost[float64(stats.LatencyBound(i))/1e9] = count // Seconds would give 1.6383999999999999
		}
	}
	metric, err := prometheus.NewConstHistogram(nodeLatency.desc, count, n.Latency.Sum.Seconds(), atMost, pool, n.Name)
	out.send(nodeLatency, metric, err)
}
