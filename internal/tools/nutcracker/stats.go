// Package nutcracker is what Twemproxy's process offers beside its pools: the
// statistics port, the log that signals steer, the pid file and running as a
// daemon. Scripts and exporters written for Twemproxy 0.5 find each as they
// expect it. Package config reads its file.
package nutcracker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// pool and server are a proxy's figures with those that only Stats keeps.
type pool struct {
	*stats.Pool
	ejects uint64
}

type server struct {
	*stats.Node
	ejectedAt uint64 // microseconds since 1970
}

// figure is one number of the report, in Twemproxy's name and order.
type figure[T any] struct {
	name, meaning string
	of            func(T) uint64
}

var poolFigures = []figure[pool]{
	{"client_eof", "clients that hung up in good order", func(p pool) uint64 { return p.ClientEOFs }},
	{"client_err", "client connections that failed or passed a limit", func(p pool) uint64 { return p.ClientErrors + p.Expelled }},
	{"client_connections", "clients connected now", func(p pool) uint64 { return uint64(p.Clients) }},
	{"server_ejects", "ejections of a server", func(p pool) uint64 { return p.ejects }},
	{"forward_error", "commands that could not be carried out", func(p pool) uint64 { return p.Failures }},
	{"fragments", "requests that multi-key commands were split into", func(p pool) uint64 { return p.Fragments }},
}

var serverFigures = []figure[server]{
	{"server_eof", "connections that the server closed", func(s server) uint64 { return s.LinkEOFs }},
	{"server_err", "connections that failed", func(s server) uint64 { return s.LinkErrors }},
	{"server_timedout", "connections closed for a timeout", func(s server) uint64 { return s.LinkTimeouts }},
	{"server_connections", "connections open now", func(s server) uint64 { return uint64(s.Links) }},
	{"server_ejected_at", "time of the last ejection, in microseconds since 1970", func(s server) uint64 { return s.ejectedAt }},
	{"requests", "requests sent", func(s server) uint64 { return s.Requests }},
	{"request_bytes", "bytes of those requests", func(s server) uint64 { return s.RequestBytes }},
	{"responses", "replies received", server.replies},
	{"response_bytes", "bytes of those replies", func(s server) uint64 { return s.ReplyBytes }},
	{"in_queue", "requests waiting to be sent", func(s server) uint64 { return uint64(s.Unsent) }},
	{"in_queue_bytes", "bytes waiting to be sent", func(s server) uint64 { return uint64(s.UnsentBytes) }},
	{"out_queue", "requests sent and not yet answered", func(s server) uint64 { return uint64(s.InFlight - s.Unsent) }},
	{"out_queue_bytes", "bytes sent and not yet answered", func(s server) uint64 { return uint64(max(s.InFlightBytes-s.UnsentBytes, 0)) }},
}

func (s server) replies() (n uint64) {
	for _, count := range s.Latency.Buckets {
		n += count
	}
	return n
}

// Describe writes what each figure of the report means.
func Describe(w io.Writer) {
	describe(w, "pool stats:", poolFigures)
	describe(w, "\nserver stats:", serverFigures)
}

func describe[T any](w io.Writer, heading string, figures []figure[T]) {
	fmt.Fprintln(w, heading)
	for _, f := range figures {
		fmt.Fprintf(w, "  %-20s%q\n", f.name, f.meaning)
	}
}

// Source is a running proxy.
type Source interface {
	Stats() stats.Proxy
	// Watch returns the table being served, and a channel that is closed when
	// there is a newer one.
	Watch() (*router.Table, <-chan struct{})
}

// Stats reports on a proxy in Twemproxy's form.
type Stats struct {
	source  Source
	release string
	started time.Time

	mu        sync.Mutex
	ejections map[nodeID]ejections
}

type nodeID struct{ pool, node string }

type ejections struct {
	count, lastAt uint64
	out           bool
}

// NewStats counts the uptime from now.
func NewStats(source Source, release string) *Stats {
	return &Stats{source: source, release: release, started: time.Now(), ejections: make(map[nodeID]ejections)}
}

func (s *Stats) noteEjections(t *router.Topology) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range t.Pools {
		for _, n := range p.Nodes {
			id := nodeID{p.Name, n.Name}
			e := s.ejections[id]
			if n.Ejected && !e.out {
				e.count, e.lastAt = e.count+1, uint64(time.Now().UnixMicro())
			}
			e.out = n.Ejected
			s.ejections[id] = e
		}
	}
}

// report returns one line of JSON. Its order and spacing are Twemproxy's too,
// for scripts that read it with grep and cut.
func (s *Stats) report() []byte {
	s.mu.Lock()
	ejected := maps.Clone(s.ejections)
	s.mu.Unlock()

	sorted := s.source.Stats().Pools // by name; Twemproxy puts shorter names first
	slices.SortStableFunc(sorted, func(a, b stats.Pool) int { return len(a.Name) - len(b.Name) })

	var pools bytes.Buffer
	var total, open uint64 // Twemproxy counts listeners, clients and links alike
	for i, p := range sorted {
		total, open = total+1+p.Connections, open+1+uint64(p.Clients)
		var servers bytes.Buffer
		var ejects uint64
		for j, n := range p.Nodes {
			e := ejected[nodeID{p.Name, n.Name}]
			ejects += e.count
			total, open = total+uint64(n.Links)+n.LinkEOFs+n.LinkErrors+n.LinkTimeouts, open+uint64(n.Links)
			begin(&servers, j, n.Name, serverFigures, server{&n, e.lastAt})
			servers.WriteString("}")
		}
		begin(&pools, i, p.Name, poolFigures, pool{&p, ejects})
		fmt.Fprintf(&pools, ", %s}", &servers)
	}
	host, _ := os.Hostname() // a report with no source is still of use
	return fmt.Appendf(nil, `{"service":"nutcracker", "source":%s, "version":%s, "uptime":%d, "timestamp":%d, `+
		`"total_connections":%d, "curr_connections":%d, %s}`+"\n",
		quote(host), quote(s.release), time.Since(s.started)/time.Second, time.Now().Unix(), total, open, &pools)
}

// begin writes item number i of a list, all but its closing brace.
func begin[T any](out *bytes.Buffer, i int, name string, figures []figure[T], item T) {
	if i > 0 {
		out.WriteString(",")
	}
	separator := string(quote(name)) + ": {"
	for _, f := range figures {
		fmt.Fprintf(out, `%s"%s":%d`, separator, f.name, f.of(item))
		separator = ", "
	}
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return quoted
}
