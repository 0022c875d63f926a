package proxy

import (
	"maps"

	"ringproxy/proxy/wire"
	"ringproxy/router"
)

// shard is one worker's part of a pool.
type shard struct {
	worker *worker
	pool   *pool
	env    wire.Env
	codec  wire.Codec
	view   *view
	// polled has when a waiting reader last asked after each claim. sweep drops
	// those whose readers have left.
	polled map[string]instant

	clients int
	counts  PoolCounts
	tallies map[string]*tally // by node name
	tallyAt map[string]*tally // the same, by address
	sample  sample
	slow    []Slow
}

// view is one worker's part of a snapshot. It keeps the snapshot from counting
// as drained until the requests sent under it are over.
type view struct {
	*snapshot
	shard     *shard
	lane      wire.Lane // the default
	primaries []primary // by node
	users     int       // requests in flight, and the shard until it advances
}

// primary saves looking up a node's server, and the link last used, by name.
type primary struct {
	server *server
	link   *link
	tally  *tally
}

func newShard(w *worker, snapshot *snapshot) *shard {
	s := &shard{worker: w, pool: snapshot.pool, polled: make(map[string]instant)}
	s.advance(snapshot)
	s.codec = s.pool.protocol.NewCodec(&s.env)
	return s
}

func (s *shard) advance(snapshot *snapshot) {
	config := snapshot.routes.Pool
	v := &view{snapshot: snapshot, shard: s, lane: defaultLane(config), primaries: make([]primary, len(config.Nodes)), users: 1}
	before := s.tallies
	s.tallies, s.tallyAt = make(map[string]*tally, len(config.Nodes)), make(map[string]*tally, len(config.Nodes))
	for i, node := range config.Nodes {
		t := before[node.Name]
		if t == nil {
			t = &tally{name: node.Name}
		}
		v.primaries[i] = primary{server: snapshot.servers[node.Addr], tally: t}
		s.tallies[node.Name], s.tallyAt[node.Addr] = t, t
		for _, addr := range node.Replicas {
			s.tallyAt[addr] = t
		}
	}
	for _, l := range s.worker.links {
		if l.shard == s {
			l.tally = s.tallyOf(l.server)
		}
	}
	if s.view != nil {
		s.view.leave()
	}
	s.view = v
	s.env = wire.Env{Routes: snapshot.routes, Limits: s.worker.limits, Shared: &s.pool.shared}
}

// tallyOf returns the counts of a server's node, or ones that nobody reads.
func (s *shard) tallyOf(server *server) *tally {
	if t := s.tallyAt[server.addr]; t != nil {
		return t
	}
	return new(tally)
}

func (s *shard) sweep() {
	w := s.worker
	if w == w.proxy.workers[0] {
		// These links' probes find a failure, and feed Status, before any client asks.
		for node := range s.view.primaries {
			_, _ = s.view.link(node, s.view.lane)
		}
	}
	s.sample.wane(w.now)
	maps.DeleteFunc(s.polled, func(_ string, asked instant) bool { return w.now-asked > idleSweep })
}

func (v *view) leave() {
	if v.users--; v.users == 0 {
		v.release()
	}
}

// link returns the link to a node's primary, unless that is down.
func (v *view) link(node int, lane wire.Lane) (*link, error) {
	p := &v.primaries[node]
	if failure := p.server.failure.Load(); failure != nil {
		return nil, failure
	}
	if l := p.link; l == nil || l.closed || l.lane != lane {
		p.link = v.shard.worker.link(v.shard, p.server, lane)
	}
	return p.link, nil
}

// obstacle returns why an access to keys must wait, or nil if it need not.
func (s *snapshot) obstacle(now instant, keys [][]byte, write bool) error {
	if !s.lease.covers(now) {
		return errNoLease
	}
	if !s.routes.Calm() {
		for _, key := range keys {
			if s.routes.Held(key, write) {
				return errHeld
			}
		}
	}
	return nil
}

func checkReserved(keys [][]byte) error {
	for _, key := range keys {
		if router.Reserved(key) {
			return wire.ErrReserved
		}
	}
	return nil
}

// unavailable is a reason, other than its server, why a key cannot be reached.
type unavailable string

func (u unavailable) Error() string { return "unavailable: " + string(u) }
func (u unavailable) Unwrap() error { return wire.ErrUnavailable }

const (
	errNoLease      unavailable = "this proxy cannot confirm that its topology is current"
	errHeld         unavailable = "the key is held for a change of topology that has not finished"
	errOutdated     unavailable = "the topology changed while the request was in flight"
	errUnreplicated unavailable = "the replicas did not confirm the write"
)
