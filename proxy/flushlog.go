package proxy

import (
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"ringproxy/proxy/internal/wire"
)

const (
	// In one flushPeriod, flushLines flushes of each of flushSources sources get a line each.
	flushPeriod  = time.Minute
	flushLines   = 10
	flushSources = 256
	// longestLoggedText bounds what a client's own words add to a line.
	longestLoggedText = 128
)

// flushLog writes who flushed a pool. Every flush is in some line, and the lines of a period
// are bounded: a source's later flushes are summed up at its end. A flood from one source
// takes nothing from another's lines.
type flushLog struct {
	log *slog.Logger

	mu      sync.Mutex
	sources map[flushSource]*flushTally // in this period; nil between periods
	timer   *time.Timer
}

// flushSource has no host if there were too many to tell apart.
type flushSource struct {
	pool, user string
	host       netip.Addr
}

type flushTally struct {
	logged, unlogged int
	latest           []any
}

// LogFlush is for wire.Peer.
func (p *peer) LogFlush(user, command string) {
	name, pool := "", p.client.home.pool
	if namer, ok := p.client.session.(wire.Namer); ok {
		name = namer.Name()
	}
	pool.proxy.flushes.record(flushSource{pool.name, user, p.addr.Addr()}, []any{
		"pool", pool.name, "client", p.Addr(), "user", user,
		"name", name[:min(len(name), longestLoggedText)], "command", command[:min(len(command), longestLoggedText)],
	})
}

func (l *flushLog) record(source flushSource, fields []any) {
	if l.count(source, fields) {
		l.log.Warn("a client flushes the pool", fields...)
	}
}

// count reports whether the flush gets a line of its own.
func (l *flushLog) count(source flushSource, fields []any) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sources == nil {
		l.sources, l.timer = make(map[flushSource]*flushTally), time.AfterFunc(flushPeriod, l.endPeriod)
	}
	if l.sources[source] == nil && len(l.sources) >= flushSources {
		source.host = netip.Addr{}
	}
	tally := l.sources[source]
	if tally == nil {
		tally = new(flushTally)
		l.sources[source] = tally
	}
	if tally.logged < flushLines {
		tally.logged++
		return true
	}
	tally.unlogged, tally.latest = tally.unlogged+1, fields
	return false
}

// endPeriod sums up the flushes that had no line.
func (l *flushLog) endPeriod() {
	l.mu.Lock()
	sources := l.sources
	if l.sources = nil; sources != nil {
		l.timer.Stop()
	}
	l.mu.Unlock()
	for _, tally := range sources {
		if tally.unlogged > 0 {
			l.log.Warn("clients flushed the pool more times; this is the latest", append(tally.latest, "times", tally.unlogged)...)
		}
	}
}
