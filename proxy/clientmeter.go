package proxy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

const (
	// shownClients is well above what anyone lists, since a client's parts on several proxies are added up.
	shownClients = 100
	// mostDeparted is how many hosts and names a worker counts closed connections under.
	// The rest are counted together.
	mostDeparted = 4096
)

// sender says which connection a request came from.
type sender struct {
	addr netip.AddrPort
	name string
}

func (c *client) sender() sender {
	s := sender{addr: c.peer.addr}
	if session, ok := c.session.(wire.Namer); ok {
		s.name = session.Name()
	}
	return s
}

func (s sender) shown() stats.Sender {
	return stats.Sender{Client: showAddr(s.addr), ClientName: s.name}
}

// unixHost stands for the host of every client of a Unix socket.
const unixHost = "unix"

func showAddr(addr netip.AddrPort) string {
	if !addr.IsValid() {
		return unixHost + ":0"
	}
	return addr.String()
}

// source is the connections of one host that share a name.
type source struct {
	host netip.Addr
	name string
	// overflow marks the one that stands for all that there was no room for.
	overflow bool
}

func (s sender) source() source { return source{host: s.addr.Addr(), name: s.name} }

func (s source) shownHost() string {
	switch {
	case s.overflow:
		return "others"
	case !s.host.IsValid():
		return unixHost
	}
	return s.host.String()
}

// usage is what connections have sent and got.
type usage struct {
	requests, errors, in, out uint64
	// closed counts the connections that have ended.
	closed uint64
}

func (u *usage) add(other usage) {
	u.requests += other.requests
	u.errors += other.errors
	u.in += other.in
	u.out += other.out
	u.closed += other.closed
}

// meter keeps the usage of the present second and the one before.
type meter struct {
	end               instant // of the present second
	present, previous usage
}

// at returns the usage to add to now.
func (m *meter) at(now instant) *usage {
	if now >= m.end {
		m.turn(now)
	}
	return &m.present
}

func (m *meter) turn(now instant) {
	if m.previous = m.present; now >= m.end+time.Second {
		m.previous = usage{}
	}
	m.present, m.end = usage{}, now.Truncate(time.Second)+time.Second
}

// recent returns the usage since the start of the second before.
func (m *meter) recent(now instant) usage {
	sum := *m.at(now)
	sum.add(m.previous)
	return sum
}

// recentSpan returns the time that recent covers.
func recentSpan(now instant) time.Duration { return time.Second + now%time.Second }

// traffic is a client's own counts.
type traffic struct {
	// meter is ownMeter until the client has closed, and then that of its source.
	meter    *meter
	ownMeter meter
	total    usage
	// latestVerb is that of the request last read, at latestAt.
	latestVerb wire.Verb
	latestAt   instant
}

func (c *client) countUsage(requests, in, out int) {
	for _, u := range [...]*usage{c.meter.at(c.worker.now), &c.total} {
		u.requests += uint64(requests)
		u.in += uint64(in)
		u.out += uint64(out)
	}
	c.home.counts.BytesIn += uint64(in)
	c.home.counts.BytesOut += uint64(out)
}

// departed has the recent usage of closed connections, so that a client which connects
// for each request is seen too.
type departed struct {
	bySource map[source]*departure
	pruned   instant
}

type departure struct {
	meter
	// The rest describe the latest connection.
	addr     netip.AddrPort
	verb     wire.Verb
	requests uint64
}

// depart follows the closing of the client, whose requests in flight are still to be counted.
func (c *client) depart() {
	d, now := &c.home.activity.departed, c.worker.now
	used := c.meter.recent(now)
	if used.requests == 0 && c.first == nil && c.task == nil {
		return
	}
	from := c.sender().source()
	if d.bySource[from] == nil && len(d.bySource) >= mostDeparted {
		from = source{overflow: true}
	}
	if d.bySource == nil {
		d.bySource = make(map[source]*departure)
	}
	if d.bySource[from] == nil {
		d.bySource[from] = new(departure)
	}
	to := d.bySource[from]
	to.at(now).add(c.meter.present)
	to.present.closed++
	to.previous.add(c.meter.previous)
	to.addr, to.verb, to.requests, c.meter = c.peer.addr, c.latestVerb, used.requests, &to.meter
}

func (d *departed) prune(now instant) {
	if now-d.pruned >= time.Second {
		d.pruned = now
		maps.DeleteFunc(d.bySource, func(_ source, gone *departure) bool { return gone.recent(now) == usage{} })
	}
}

// clientSums adds up the recent usage of the workers' connections.
type clientSums map[source]*clientSum

type clientSum struct {
	stats.Client
	addr netip.AddrPort
	verb wire.Verb
}

// add runs on the worker.
func (s clientSums) add(h *workerPool) {
	now := h.worker.now
	seconds := recentSpan(now).Seconds()
	add := func(from source, u usage, connections int, addr netip.AddrPort, verb wire.Verb, requests uint64) {
		if s[from] == nil {
			s[from] = new(clientSum)
		}
		sum := s[from]
		sum.Connections += connections
		sum.Requests += float64(u.requests) / seconds
		sum.Errors += float64(u.errors) / seconds
		sum.RequestBytes += float64(u.in) / seconds
		sum.ReplyBytes += float64(u.out) / seconds
		if rate := float64(requests) / seconds; rate >= sum.BusiestRequests {
			sum.BusiestRequests, sum.addr, sum.verb = rate, addr, verb
		}
	}
	for c := range h.worker.clients {
		if c.home != h || c.peer.addr == ownAddr {
			continue
		}
		if u := c.meter.recent(now); u.requests+u.out > 0 {
			add(c.sender().source(), u, 1, c.peer.addr, c.latestVerb, u.requests)
		}
	}
	for from, gone := range h.activity.departed.bySource {
		if u := gone.recent(now); u.requests > 0 && gone.addr != ownAddr {
			add(from, u, max(int(u.closed), 1), gone.addr, gone.verb, min(gone.requests, u.requests))
		}
	}
}

// busiest returns the sources with the most requests, and those with the most bytes.
func (s clientSums) busiest() (clients []stats.Client) {
	all := slices.Collect(maps.Keys(s))
	slices.SortFunc(all, func(a, b source) int {
		return cmp.Or(cmp.Compare(s[b].Requests, s[a].Requests), a.host.Compare(b.host), cmp.Compare(a.name, b.name))
	})
	if len(all) > shownClients {
		bytesOf := func(from source) float64 { return s[from].RequestBytes + s[from].ReplyBytes }
		rest := all[shownClients/2:]
		slices.SortStableFunc(rest, func(a, b source) int { return cmp.Compare(bytesOf(b), bytesOf(a)) })
		all = all[:shownClients]
	}
	for _, from := range all {
		sum := s[from]
		sum.Host, sum.Name, sum.Busiest, sum.Command = from.shownHost(), from.name, showAddr(sum.addr), sum.verb.String()
		clients = append(clients, sum.Client)
	}
	slices.SortStableFunc(clients, func(a, b stats.Client) int { return cmp.Compare(b.Requests, a.Requests) })
	return clients
}
