package move

import (
	"context"
	"errors"
	"slices"

	"ringproxy/router"
)

var errSimFault = errors.New("simulated fault")

// simProxy is a model of the request path and its lease.
type simProxy struct {
	*sim
	name              string
	dead, frozen, cut bool
	routes            *router.Routes
	leases            map[uint64]int // by epoch, the tick at which each ends
	notes             router.Notes
}

func (p *simProxy) inTouch() bool { return !p.dead && !p.frozen && !p.cut }

func (p *simProxy) leased(epoch uint64) bool {
	return p.leases[epoch] > p.tick || !p.keeps(leaseReplies)
}

func (p *simProxy) renew() { p.leases[p.routes.Pool.Epoch] = p.tick + int(simLease/simTick) }

func moveID(r *router.Routes) uint64 {
	if r == nil || r.Pool.Move == nil {
		return 0
	}
	return r.Pool.Move.ID
}

// learn applies the newest topology.
func (p *simProxy) learn() {
	if p.routes == nil {
		p.leases = map[uint64]int{}
	} else if p.routes.Pool.Epoch == p.pool().Epoch {
		return
	}
	topology := p.topology.Clone()
	if move := topology.Pools[0].Move; move != nil {
		move.Hold = move.Hold && p.keeps(holdRequests)
		if !p.keeps(holdOutsiders) {
			move.Participants = append(move.Participants, p.name)
		}
	}
	table := must(router.Compile(topology, router.Options{Participant: p.name}))
	if moveID(table.Pools[0]) != moveID(p.routes) {
		p.notes = router.Notes{}
	}
	p.routes = table.Pools[0]
}

func (p *simProxy) poll() {
	p.learn()
	p.renew()
}

func (p *simProxy) step() {
	switch {
	case p.dead || p.frozen:
		return
	case !p.oneIn(5):
	case !p.cut && p.leader != nil:
		p.poll()
	case p.markersAgree():
		p.renew()
	case p.oneIn(4): // Raft may get through where calls do not
		p.learn()
	}
	if !p.oneIn(6) || !p.leased(p.routes.Pool.Epoch) {
		return
	}
	r := &simRequest{proxy: p, epoch: p.routes.Pool.Epoch, name: simKeys[p.IntN(len(simKeys))], write: p.oneIn(3)}
	if !p.routes.Held([]byte(r.name), r.write) {
		r.server = p.servers[p.routes.Pool.Nodes[p.routes.Owner([]byte(r.name))].Addr]
		r.boot, r.floor, r.undeclared = r.server.boot, p.floor[r.name], p.announces && p.oneIn(3)
		r.lands, r.expires = p.tick+p.IntN(4), p.tick+20
		if p.oneIn(8) {
			r.lands += p.IntN(60)
		}
		p.requests = append(p.requests, r)
	}
}

// markersAgree is the lease of a proxy that has no leader.
func (p *simProxy) markersAgree() bool {
	marked := 0
	for _, node := range p.routes.Pool.Nodes {
		switch server := p.servers[node.Addr]; {
		case server.marker > p.routes.Pool.Epoch:
			return false
		case server.marker > 0 && !server.retired:
			marked++
		}
	}
	return 2*marked > len(p.routes.Pool.Nodes)
}

// simRequest is a client's command on its way to a server and back.
type simRequest struct {
	proxy             *simProxy
	server            *simServer
	name              string
	write, undeclared bool
	epoch             uint64
	boot, floor       int
	lands, expires    int
	version           int
	landed, answered  bool
	dropped           bool
}

// step returns true when nothing more can come of the request.
func (r *simRequest) step() bool {
	p := r.proxy
	r.dropped = r.dropped || !r.landed && (r.server.boot != r.boot || r.server.retired)
	if !r.landed && !r.dropped && p.tick >= r.lands {
		if r.landed, r.version = true, r.server.data[r.name]; r.write {
			r.version = p.write(r.server, r.name, p.oneIn(3))
		}
	}
	if !r.answered && !p.dead && !p.frozen && (r.landed && p.oneIn(2) || p.tick >= r.expires) {
		r.answered = true
		if r.write && !r.undeclared && p.routes.Moving([]byte(r.name)) {
			p.notes.Keys = append(p.notes.Keys, router.NotedKey{Key: []byte(r.name), Unsure: !r.landed && p.keeps(repeatUnsure)})
		}
		if r.landed && p.leased(r.epoch) {
			p.observe(r.name, r.floor, r.version)
		}
	}
	return (r.answered || p.dead) && (r.landed || r.dropped)
}

// simLeader is one term of leadership.
type simLeader struct {
	*sim
	host   *simProxy
	ctx    context.Context
	cancel func()
	job    *task
	// seen is the topology as of its last commit, and known its newest.
	seen, known router.Topology
}

func (s *sim) elect(begin func(*simLeader)) {
	host := s.proxies[s.IntN(len(s.proxies))]
	if !host.inTouch() {
		s.after(1, func() { s.elect(begin) })
		return
	}
	s.leader = &simLeader{sim: s, host: host}
	s.leader.ctx, s.leader.cancel = context.WithCancel(context.Background())
	s.tell("%s leads", host.name)
	begin(s.leader)
	s.leader.seen, s.leader.known = s.topology, s.topology
}

// depose ends the leadership, which the leader may take long to notice.
func (s *sim) depose() {
	old := s.leader
	s.spawn(old, old.cancel, func() {
		s.waitUntil(func() bool { return s.oneIn(20) })
		old.cancel()
	})
	s.leader = nil
	s.after(s.IntN(20), func() { s.elect(func(l *simLeader) { l.launch(true) }) })
}

func (l *simLeader) leads() bool { return l.leader == l }

func (l *simLeader) Topology() router.Topology {
	if l.leads() || l.host.inTouch() {
		l.known = l.topology
	}
	return l.known.Clone()
}

func (l *simLeader) Commit(ctx context.Context, change func(*router.Topology) error) (router.Topology, error) {
	if !l.wait() || !l.leads() || ctx.Err() != nil {
		return router.Topology{}, errSimFault
	}
	next := l.topology.Clone()
	if move := l.seen.Pools[0].Move; !l.keeps(switchOnOwnHold) && move != nil && move.Hold {
		next = l.seen.Clone()
		next.Pools[0].Epoch = max(next.Pools[0].Epoch, l.pool().Epoch-1)
	}
	if err := change(&next); err != nil {
		return router.Topology{}, err
	}
	if pool := &next.Pools[0]; l.pool().Move != nil && pool.LastMove.Outcome == router.MoveSwitched {
		for _, name := range simKeys {
			if to := locate(&pool.Placement, name); to != locate(&l.pool().Placement, name) && (pool.LastMove.Options.Cold || l.servers[to].unchecked) {
				l.lose(name)
			}
		}
	}
	l.topology, l.seen, l.known = next, next, next
	l.tell("commit epoch %d, move %v %s", l.pool().Epoch, l.pool().Move != nil && l.pool().Move.Hold, l.pool().LastMove.Outcome)
	if !l.wait() || !l.leads() {
		return router.Topology{}, errSimFault // though it has been committed
	}
	return next.Clone(), nil
}

func (l *simLeader) Settle(context.Context, string) (acknowledged []string, err error) {
	if !l.wait() || !l.leads() {
		return nil, errSimFault
	}
	pool := l.pool()
	for _, node := range pool.Nodes {
		l.servers[node.Addr].raise(pool.Epoch)
	}
	deadline := l.tick + int(simLease/simTick)
	l.waitUntil(func() bool {
		for _, p := range l.proxies {
			if !p.inTouch() || !l.leads() || slices.Contains(acknowledged, p.name) {
				continue
			}
			p.poll()
			if !l.keeps(drainRequests) || !slices.ContainsFunc(l.requests, func(r *simRequest) bool { return r.proxy == p && r.epoch < pool.Epoch && !r.answered }) {
				acknowledged = append(acknowledged, p.name)
			}
		}
		return len(acknowledged) == len(l.proxies) && !slices.ContainsFunc(l.proxies, func(p *simProxy) bool { return !slices.Contains(acknowledged, p.name) }) || l.tick > deadline
	})
	if !l.leads() {
		return nil, errSimFault
	}
	if move := pool.Move; move != nil && move.ID == pool.Epoch && !l.announces {
		// The stated limit of a server that announces nothing: a write sent
		// before an attempt began must not land after that.
		for _, r := range l.requests {
			r.dropped = r.dropped || !r.landed && r.epoch < pool.Epoch
		}
	} else if move != nil && !l.keeps(missParticipant) {
		return slices.Clone(move.Participants), nil
	}
	return acknowledged, nil
}

func (l *simLeader) Participants() (names []string) {
	for _, p := range l.proxies {
		if move := l.pool().Move; p.inTouch() && (l.keeps(holdOutsiders) || move == nil || slices.Contains(move.Participants, p.name)) {
			names = append(names, p.name)
		}
	}
	return names
}

func (l *simLeader) Call(_ context.Context, participant, _ string, request, response any) error {
	alive := l.wait()
	i := slices.IndexFunc(l.proxies, func(p *simProxy) bool { return p.name == participant && p.inTouch() })
	switch {
	case !alive || !l.leads() || i < 0 && l.keeps(missParticipant):
		return errSimFault
	case i < 0:
		return nil
	}
	p, notes := l.proxies[i], router.Notes{Lost: true}
	if moveID(p.routes) == request.(notesRequest).ID {
		notes, p.notes = p.notes, router.Notes{}
	}
	if !l.keeps(catchUpOnNotes) {
		notes.Keys = nil
	}
	*response.(*router.Notes) = notes
	return nil
}
