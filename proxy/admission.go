package proxy

import (
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// admission counts clients, and keeps them from taking the descriptors that
// links, probes, Raft and the admin port need.
type admission struct {
	clients, limit  atomic.Int64
	lastID, refused atomic.Uint64
	complaint       rate.Sometimes
	tlsComplaint    rate.Sometimes
	dialComplaint   rate.Sometimes

	// private counts the connections that sessions have of their own to servers.
	// They and the clients share room descriptors.
	private, room atomic.Int64
}

// complaintInterval is the least time between two log lines of one kind.
const complaintInterval = 10 * time.Second

func (a *admission) setLimit(wanted int, table *router.Table, workers int) {
	const (
		fixed     = 32 // standard files, listeners, Raft and the admin port
		perServer = 3  // beside the links: probes, markers and a move's copier
	)
	reserve := fixed + 2*workers
	for _, routes := range table.Pools {
		for _, node := range routes.Pool.Nodes {
			reserve += (1 + len(node.Replicas)) * (workers + perServer)
		}
	}
	room := math.MaxInt32
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil && files.Cur < 1<<31 {
		all := int(files.Cur)
		room = max(all-reserve-all/32, all/8)
	}
	a.room.Store(int64(room))
	a.limit.Store(int64(wanted))
}

// enter counts a client in, if there is room. Only the first worker calls it.
func (a *admission) enter(log *slog.Logger) bool {
	// An eighth is left for those who are in already to block and subscribe.
	limit := min(a.limit.Load(), a.room.Load()*7/8-a.private.Load())
	if a.clients.Load() < limit {
		a.clients.Add(1)
		return true
	}
	a.refused.Add(1)
	a.complaint.Do(func() {
		log.Warn("refusing clients: too many are connected", "limit", limit, "remedy", "raise limits.clients or the open-file limit")
	})
	return false
}

var errNoDescriptors = fmt.Errorf("%w: %w: this proxy is at its open-file limit", wire.ErrUnavailable, wire.ErrFull)

// takePrivate counts a private connection in, and returns what counts it out.
func (a *admission) takePrivate() (release func(), err error) {
	release = sync.OnceFunc(func() { a.private.Add(-1) })
	if a.private.Add(1)+a.clients.Load() > a.room.Load() {
		release()
		return nil, errNoDescriptors
	}
	return release, nil
}

// handshakeFailed logs why, now and then. Any goroutine may call it.
func (a *admission) handshakeFailed(log *slog.Logger, client net.Addr, err error) {
	a.tlsComplaint.Do(func() { log.Warn("a client's TLS handshake failed", "client", client, "error", err) })
}

// dialFailed does the same for a private connection, which subscribers retry.
func (a *admission) dialFailed(s *server, err error) {
	a.dialComplaint.Do(func() {
		s.pool.proxy.log.Warn("cannot open a connection for a client", "pool", s.pool.name, "addr", s.addr, "error", err)
	})
}

func (a *admission) leave() { a.clients.Add(-1) }
