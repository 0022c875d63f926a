// Package live turns the counts of several proxies into what the cluster is
// doing now, for the dashboard and proxyctl top. It works only when asked, so
// a proxy that nobody watches pays nothing:
//
//	window := meter.Read()        // on each proxy
//	view := live.Combine(reports) // on the one that was asked
package live

import (
	"sync"
	"time"

	"ringproxy/proxy/stats"
)

// A window is from shortestWindow to longestWindow long.
const (
	shortestWindow = 500 * time.Millisecond
	longestWindow  = 5 * time.Second
)

// Window is what one proxy did in a short time, and its levels at the end. It
// travels between proxies as JSON: add fields, and never rename one.
type Window struct {
	Seconds       float64      `json:"seconds"`
	BufferedBytes int          `json:"buffered_bytes"`
	Pools         []PoolWindow `json:"pools"`
	// Itemized is false from or through an earlier release, whose pools end at Slow.
	Itemized bool `json:"itemized"`
}

// PoolWindow is a pool's part of a Window.
type PoolWindow struct {
	Name     string         `json:"name"`
	Clients  int            `json:"clients"`
	Commands uint64         `json:"commands"`
	Failures uint64         `json:"failures"`
	NearHits uint64         `json:"near_hits"`
	Nodes    []NodeWindow   `json:"nodes"`
	HotKeys  []stats.HotKey `json:"hot_keys"`
	Slow     []stats.Slow   `json:"slow"`
	// ByCommand has only the commands that were sent in the window.
	ByCommand []stats.Command `json:"by_command"`
	ByClient  []stats.Client  `json:"by_client"`
	Biggest   []stats.Value   `json:"biggest"`
	Refusals  []RefusalWindow `json:"refusals"`
}

// RefusalWindow has the errors of one cause since the proxy started, and how many of them are Recent.
type RefusalWindow struct {
	stats.Refusal
	Recent uint64 `json:"recent"`
}

// NodeWindow is a node's part of a Window.
type NodeWindow struct {
	Name         string `json:"name"`
	Requests     uint64 `json:"requests"`
	Hits         uint64 `json:"hits"`
	Misses       uint64 `json:"misses"`
	Failures     uint64 `json:"failures"`
	ErrorReplies uint64 `json:"error_replies"`
	// Latency has the buckets of a stats.Histogram.
	Latency [latencyBuckets]uint64 `json:"latency"`
}

const latencyBuckets = len(stats.Histogram{}.Buckets)

// Meter measures one proxy. It is safe for concurrent use.
type Meter struct {
	read func() stats.Proxy

	mu     sync.Mutex
	last   stats.Proxy
	at     time.Time
	window Window
}

// NewMeter returns a Meter of the counts that read returns.
func NewMeter(read func() stats.Proxy) *Meter { return &Meter{read: read} }

// Read returns what has happened since the last Read. Readers that come close
// together share a Window, which nobody may change. The first after a pause
// waits half a second.
func (m *Meter) Read() Window {
	m.mu.Lock()
	defer m.mu.Unlock()
	if age := time.Since(m.at); age < shortestWindow {
		return m.window
	} else if age > longestWindow {
		m.last, m.at = m.read(), time.Now()
		time.Sleep(shortestWindow)
	}
	figures, now := m.read(), time.Now()
	m.window = Window{Seconds: now.Sub(m.at).Seconds(), BufferedBytes: figures.BufferedBytes, Itemized: true}
	before := index(m.last.Pools, func(p *stats.Pool) string { return p.Name })
	for _, pool := range figures.Pools {
		m.window.Pools = append(m.window.Pools, poolWindow(before[pool.Name], pool))
	}
	m.last, m.at = figures, now
	return m.window
}

func poolWindow(was, is stats.Pool) PoolWindow {
	w := PoolWindow{
		Name: is.Name, Clients: is.Clients, HotKeys: is.HotKeys, Slow: is.Slow, ByClient: is.ByClient, Biggest: is.Biggest,
		Commands: rise(was.Commands, is.Commands), Failures: rise(was.Failures, is.Failures), NearHits: rise(was.NearHits, is.NearHits),
	}
	before := index(was.Nodes, func(n *stats.Node) string { return n.Name })
	for _, node := range is.Nodes {
		w.Nodes = append(w.Nodes, nodeWindow(before[node.Name], node))
	}
	commands := index(was.ByCommand, func(c *stats.Command) string { return c.Name })
	for _, c := range is.ByCommand {
		if c.CommandCounts = commandWindow(commands[c.Name].CommandCounts, c.CommandCounts); c.CommandCounts != (stats.CommandCounts{}) {
			w.ByCommand = append(w.ByCommand, c)
		}
	}
	refusals := index(was.Refusals, func(r *stats.Refusal) string { return string(r.Cause) })
	for _, r := range is.Refusals {
		w.Refusals = append(w.Refusals, RefusalWindow{r, rise(refusals[string(r.Cause)].Count, r.Count)})
	}
	return w
}

func commandWindow(was, is stats.CommandCounts) stats.CommandCounts {
	w := stats.CommandCounts{Calls: rise(was.Calls, is.Calls), Failed: rise(was.Failed, is.Failed), Rejected: rise(was.Rejected, is.Rejected)}
	w.Latency.Sum = rise(was.Latency.Sum, is.Latency.Sum)
	for i := range w.Latency.Buckets {
		w.Latency.Buckets[i] = rise(was.Latency.Buckets[i], is.Latency.Buckets[i])
	}
	return w
}

func nodeWindow(was, is stats.Node) NodeWindow {
	w := NodeWindow{
		Name: is.Name, Requests: rise(was.Requests, is.Requests), Hits: rise(was.Hits, is.Hits), Misses: rise(was.Misses, is.Misses),
		Failures: rise(was.Failures, is.Failures), ErrorReplies: rise(was.ErrorReplies, is.ErrorReplies),
	}
	for i := range w.Latency {
		w.Latency[i] = rise(was.Latency.Buckets[i], is.Latency.Buckets[i])
	}
	return w
}

// rise allows for a count that began again, with a pool or node of the same name.
func rise[N uint64 | time.Duration](was, is N) N {
	if is < was {
		return is
	}
	return is - was
}

func index[T any](items []T, name func(*T) string) map[string]T {
	byName := make(map[string]T, len(items))
	for i := range items {
		byName[name(&items[i])] = items[i]
	}
	return byName
}
