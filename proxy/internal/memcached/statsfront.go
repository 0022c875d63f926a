package memcached

// The statistics that describe connections are the proxy's. A node's would describe the proxy's links.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

var started = time.Now()

// front is the clients' side of one pool on this proxy.
type front struct {
	mu      sync.Mutex
	clients map[*session]struct{}
	// connections and refused are the counts at the last stats reset.
	connections, refused atomic.Uint64
}

func frontOf(shared *wire.Shared) *front {
	return shared.Get(func() any { return &front{clients: map[*session]struct{}{}} }).(*front)
}

func (f *front) add(s *session) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.clients[s] = struct{}{}
}

func (f *front) remove(s *session) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.clients, s)
}

func (f *front) list() []*session {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.clients))
}

func (f *front) reset(pool wire.Pool) {
	f.connections.Store(pool.Figures().Connections)
	f.refused.Store(pool.RefusedClients())
}

// describeProxy puts the proxy's own figures among the general statistics.
func describeProxy(total *statTotal, pool wire.Pool) {
	f := frontOf(pool.Shared())
	connections, refused := f.connections.Load(), f.refused.Load() // first, so that they are never the newer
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

// connectionStats lists the pool's clients on this proxy, by their ids.
func connectionStats(_ context.Context, peer wire.Peer) (stats []stat, _ error) {
	clients, listen := frontOf(peer.Pool().Shared()).list(), withScheme(peer.Pool().Listen())
	slices.SortFunc(clients, func(a, b *session) int { return cmp.Compare(a.peer.ID(), b.peer.ID()) })
	for _, s := range clients {
		addr := listen // the client of a Unix socket has no address of its own
		if !strings.HasPrefix(listen, "unix:") {
			addr = withScheme(s.peer.Addr())
		}
		stats = append(stats, stat{fmt.Sprint(s.peer.ID(), ":addr"), addr}, stat{fmt.Sprint(s.peer.ID(), ":listen_addr"), listen})
	}
	return stats, nil
}

// withScheme words an address as memcached does.
func withScheme(addr string) string {
	if strings.HasPrefix(addr, "[") {
		return "tcp6:" + addr
	}
	return router.Network(addr) + ":" + addr
}
