package info

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"ringproxy/proxy/stats"
)

// Counts is what one proxy remembers of a pool between INFOs. It keeps every counter from
// falling, except at Reset. A plain sum would fall when a node fails and leap when it returns,
// and a reader of rates would take that leap for traffic. The zero value is ready, and any
// goroutine but a worker may use it.
type Counts struct {
	mu sync.Mutex

	servers map[string]*reading // by address
	totals  map[string]float64  // by field
	// looked is when any server's counters were last read.
	looked time.Time

	// base and refused are the proxy's own counts at the last Reset.
	base    stats.Pool
	refused uint64
}

// reading is one server's counters, as last seen.
type reading struct {
	runID           string
	asked, answered time.Time
	values          map[string]float64
}

var (
	resettable = strings.Fields(persistenceCounters + " " + statsCounters)
	counters   = slices.Concat(resettable, strings.Fields(cpuCounters))
)

// observe adds to the totals what the nodes have counted since they were last seen.
func (c *Counts) observe(look Look) {
	if c.servers == nil {
		c.servers, c.totals = map[string]*reading{}, map[string]float64{}
	}
	now, before := time.Now(), c.looked
	for _, node := range look.Nodes {
		if _, counts := node.Info["keyspace_hits"]; !counts { // it was asked for another section
			continue
		}
		c.looked = now
		next := &reading{node.Get("run_id"), look.Asked, now, map[string]float64{}}
		for _, name := range counters {
			if value, err := strconv.ParseFloat(node.Get(name), 64); err == nil {
				next.values[name] = value
			}
		}
		last, unseenSince := c.servers[node.Addr], before
		if last != nil {
			unseenSince = last.asked
		}
		switch uptime := time.Duration(node.Int("uptime_in_seconds")-1) * time.Second; {
		case last != nil && look.Asked.Before(last.asked):
			continue // another client's INFO has overtaken this one
		case last != nil && last.runID == next.runID:
			c.advance(last, next)
		case before.IsZero(), uptime <= now.Sub(unseenSince):
			c.advance(&reading{}, next)
		default: // such as a promoted replica, whose past is no news
			c.advance(next, next)
		}
		c.servers[node.Addr] = next
	}
	if len(c.servers) > len(look.Nodes) {
		primaries := map[string]bool{}
		for _, node := range look.Pool.Nodes {
			primaries[node.Addr] = true
		}
		maps.DeleteFunc(c.servers, func(addr string, _ *reading) bool { return !primaries[addr] })
	}
}

// advance adds the difference between two readings of one process.
func (c *Counts) advance(last, next *reading) {
	for name, value := range next.values {
		switch was := last.values[name]; {
		case value >= was:
			c.totals[name] += value - was
		case next.asked.After(last.answered): // the server's own counts were reset
			c.totals[name] += value
		default: // the two overlapped, and the server answered this one first
			next.values[name] = was
		}
	}
}

// Reset is CONFIG RESETSTAT. The look must be of the usual sections.
func (c *Counts) Reset(look Look) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observe(look)
	for _, name := range resettable {
		if _, found := c.totals[name]; found {
			c.totals[name] = 0
		}
	}
	// What a silent node counted before now must not show up when it answers.
	maps.DeleteFunc(c.servers, func(_ string, r *reading) bool { return r.answered.Before(look.Asked) })
	c.looked, c.base, c.refused = time.Now(), look.Proxy.Figures(), look.Proxy.Refused
}

// Figures returns those of the proxy's counts that INFO shows, since the last Reset.
func (c *Counts) Figures(current func() stats.Pool) stats.Pool {
	c.mu.Lock()
	base := c.base // before the figures, so that it is never the newer
	c.mu.Unlock()
	now := current()
	since := stats.Pool{Errors: map[string]uint64{}, PoolCounts: stats.PoolCounts{
		Connections: less(now.Connections, base.Connections), Expelled: less(now.Expelled, base.Expelled),
		BytesIn: less(now.BytesIn, base.BytesIn), BytesOut: less(now.BytesOut, base.BytesOut),
	}}
	for code, n := range now.Errors {
		since.Errors[code] = less(n, base.Errors[code])
	}
	for _, command := range now.ByCommand {
		if i, found := slices.BinarySearchFunc(base.ByCommand, command.Name, func(c stats.Command, name string) int {
			return strings.Compare(c.Name, name)
		}); found {
			subtract(&command.CommandCounts, &base.ByCommand[i].CommandCounts)
		}
		since.ByCommand = append(since.ByCommand, command)
	}
	return since
}

func subtract(c, base *stats.CommandCounts) {
	c.Calls, c.Failed, c.Rejected = less(c.Calls, base.Calls), less(c.Failed, base.Failed), less(c.Rejected, base.Rejected)
	for i, n := range base.Latency.Buckets {
		c.Latency.Buckets[i] = less(c.Latency.Buckets[i], n)
	}
	c.Latency.Sum = max(c.Latency.Sum-base.Latency.Sum, 0)
}

func less(n, base uint64) uint64 { return n - min(n, base) }
