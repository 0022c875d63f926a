package memcached

// The statistics that describe connections are the proxy's. A node's would describe the proxy's links.

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

var started = time.Now()

// lastReset has the proxy's counts of connections at a pool's last stats reset.
type lastReset struct{ connections, refused atomic.Uint64 }

func lastResetOf(pool wire.Pool) *lastReset {
	return pool.Shared().Get(func() any { return new(lastReset) }).(*lastReset)
}

func resetConnections(pool wire.Pool) {
	last := lastResetOf(pool)
	last.connections.Store(pool.Figures().Connections)
	last.refused.Store(pool.RefusedClients())
}

// describeProxy puts the proxy's own figures among the general statistics.
func describeProxy(total *statTotal, pool wire.Pool) {
	last := lastResetOf(pool)
	connections, refused := last.connections.Load(), last.refused.Load() // first, so that they are never the newer
	figures := pool.Figures()
	total.set("pid", strconv.Itoa(os.Getpid()))
	total.set("uptime", strconv.Itoa(int(time.Since(started).Seconds())))
	total.set("time", strconv.FormatInt(time.Now().Unix(), 10))
	total.set("version", version)
	total.set("max_connections", strconv.Itoa(pool.Limits().Clients))
	total.set("curr_connections", strconv.Itoa(figures.Clients))
	total.set("connection_structures", strconv.Itoa(figures.Clients))
	total.set("total_connections", fmt.Sprint(figures.Connections-connections))
	total.set("rejected_connections", fmt.Sprint(pool.RefusedClients()-refused))
}

// describeListener does the same for the settings.
func describeListener(total *statTotal, pool wire.Pool) {
	const none = "NULL"
	host, port, socket := "", "0", pool.Listen()
	if router.Network(socket) != "unix" {
		host, port, _ = net.SplitHostPort(socket)
		socket = none
	}
	total.set("maxconns", strconv.Itoa(pool.Limits().Clients))
	total.set("tcpport", port)
	total.set("udpport", "0")
	total.set("inter", cmp.Or(host, none))
	total.set("domain_socket", socket)
	total.set("idle_timeout", "0")
}

// connectionStats lists the pool's clients on this proxy, by their ids. A user who is limited
// to some keys sees only its own.
func connectionStats(peer wire.Peer, r *rights) (stats []stat) {
	byID, listen := map[uint64]wire.ClientFacts{}, peer.Pool().Listen()
	peer.Pool().Clients(func(c wire.Client) {
		other := c.Session().(*session)
		if account := other.Account(); r.allKeys || account != nil && account.Name == r.account.Name {
			byID[other.peer.ID()] = c.Facts()
		}
	})
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		facts, state := byID[id], "conn_waiting"
		if facts.Congested {
			state = "conn_mwrite"
		} else if facts.Busy || facts.Input > 0 {
			state = "conn_parse_cmd"
		}
		if router.Network(listen) == "unix" { // whose clients have no address of their own
			facts.Addr, facts.LocalAddr = listen, listen
		}
		prefix := fmt.Sprint(id, ":")
		stats = append(stats, stat{prefix + "addr", withScheme(facts.Addr)}, stat{prefix + "listen_addr", withScheme(facts.LocalAddr)},
			stat{prefix + "state", state}, stat{prefix + "secs_since_last_cmd", strconv.Itoa(int(facts.Idle.Seconds()))})
	}
	return stats
}

// withScheme words an address as memcached does.
func withScheme(addr string) string {
	if strings.HasPrefix(addr, "[") {
		return "tcp6:" + addr
	}
	return router.Network(addr) + ":" + addr
}
