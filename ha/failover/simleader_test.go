package failover

import (
	"maps"
	"slices"
	"strings"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
	"ringproxy/router"
)

// simLeader is what a leader has in memory, and loses when it dies.
type simLeader struct {
	seen     map[string]server
	failures map[string]int
	login    replicationLogin
}

func (l *simLeader) forget() { *l = simLeader{seen: map[string]server{}, failures: map[string]int{}} }

// probe takes a second, and three that fail make a server count as down.
func (s *sim) probe(r *simServer) {
	l := &s.leader
	state := l.seen[r.addr]
	if state.Answers, state.Ended = r.answers(), !r.running; !state.Answers {
		l.failures[r.addr]++
		state.Error, state.Agreed = "silent", health.Verdict(min(l.failures[r.addr], int(health.Down)))
		state.InDoubt = !state.Ended && state.Agreed != health.Down
		l.seen[r.addr] = state
		return
	}
	if state.Seen && state.RunID != r.runID {
		state.Earlier = new(state.Info)
	}
	if r.linked && r.data != s.at(r.follows).data {
		r.behind++
	}
	state.Info, state.Seen, state.InDoubt, state.Error, state.Agreed, l.failures[r.addr] = r.info(), true, false, "", health.Up, 0
	state.Steady, state.Lagging = time.Duration(s.now-r.since)*time.Second, r.linked && r.behind > 3
	l.seen[r.addr] = state
}

func (s *sim) probeAll() {
	for _, addr := range health.Servers(s.node) {
		s.probe(s.at(addr))
	}
}

// look is the keeper's: it asks again only the servers that were answering.
func (s *sim) look() view {
	for _, addr := range health.Servers(s.node) {
		if state := s.leader.seen[addr]; state.Answers || state.Error == "" {
			s.probe(s.at(addr))
		}
	}
	return s.view()
}

func (s *sim) view() view {
	v := newView(&router.Topology{Cluster: "cluster", Format: router.FormatStamps}, &s.pool, s.node, s.record.clone())
	for _, r := range s.servers {
		v.Servers[r.addr] = s.leader.seen[r.addr]
	}
	if s.leader.login.primary == tenure(v.primary().Info) {
		v.Invited = s.leader.login.invited
	}
	return v
}

// reach is connect: it finds a server only as the process, in the role, that was seen.
func (s *sim) reach(v view, addr string) *simServer {
	if r, seen := s.at(addr), v.Servers[addr]; r.answers() && r.runID == seen.RunID && r.follows == seen.Follows {
		return r
	}
	return nil
}

// lead takes the steps of keeper.tend, with room for a fault after each.
func (s *sim) lead() {
	v := s.look()
	d := decide(v)
	maps.Copy(s.record.Strayed, v.unrecordedForks(d))
	switch d.Kind {
	case install:
		if !s.install(v, d) {
			return
		}
	case sound, handOver:
		if !s.keepUp(v, d) {
			return
		}
	case wait, stuck:
		if d.Kind == stuck {
			s.note("is stuck", d.Why)
		}
		if v.awaitsFirstLook() {
			s.record.RunIDs[v.Addr] = unseen
		}
	}
	s.node.Held = false
}

func (s *sim) install(v view, d decision) (alive bool) {
	if v.Sync && d.Heir != v.Addr && !v.unjudged() {
		if s.node.Held = true; s.interrupted() {
			return false
		}
		v = s.look()
		if d = decide(v); d.Kind != install {
			return true
		}
	}
	excused, foreign := s.excuses(s.at(d.Heir)), s.unordered(s.at(d.Heir))
	if heir := v.Servers[d.Heir]; heir.Follows != "" && !d.Fork {
		s.record.Promoting[d.Heir] = heir.RunID
	}
	if s.interrupted() {
		return false
	}
	heir := s.reach(v, d.Heir)
	if heir == nil {
		return true
	}
	if heir.follows != "" {
		heir.stopFollowing()
	}
	s.probe(heir)
	now := s.leader.seen[d.Heir].Info
	if !emancipated(v.Servers[d.Heir].Info, now) {
		return true
	}
	s.choosing(heir, excused)
	if s.interrupted() {
		return false
	}
	generation := v.nextGeneration(d, now)
	s.installing(heir, d.Why)
	for _, w := range foreign {
		w.imposed = true
	}
	s.record.install(s.node, d.Heir, now, generation)
	s.record.prune(&s.pool)
	if s.node.Held = true; s.interrupted() {
		return false
	}
	s.stamp(heir, generation, now)
	if s.interrupted() {
		return false
	}
	s.relink(now)
	return true
}

func (s *sim) relink(heir health.Info) {
	s.probe(s.at(s.node.Addr))
	v := s.view()
	kin, awaited := v.kin(heir)
	if v.primary().Writes(v.Generation) {
		s.attach(v, v.maintain().Aside, kin)
	}
	var linked []string
	for _, addr := range v.Replicas {
		if slices.Contains(awaited, addr) || slices.Contains(addrsOf(kin), addr) {
			s.at(addr).replicate()
			s.probe(s.at(addr))
			if r := s.leader.seen[addr]; r.Copies(v.Addr) && levelWith(v.primary().State)(r.State) {
				linked = append(linked, addr)
			}
		}
	}
	s.probe(s.at(v.Addr))
	s.record.relinked(s.node, s.view(), linked)
	s.record.prune(&s.pool)
}

func (s *sim) keepUp(v view, d decision) (alive bool) {
	if s.interrupted() {
		return false
	}
	if d.amends(v) {
		s.note("in sync", d.InSync)
		s.record.account(s.node, v, d.upkeep)
		s.record.prune(&s.pool)
	}
	s.stamp(s.at(v.Addr), v.generation(), v.primary().Info)
	if s.interrupted() {
		return false
	}
	s.attach(v, d.Aside, d.Attach)
	s.admit()
	return true
}

func (s *sim) admit() {
	p := s.at(s.node.Addr)
	s.record.Joining = slices.DeleteFunc(s.record.Joining, func(addr string) bool {
		r := s.at(addr)
		return p.answers() && p.runID == s.record.RunIDs[p.addr] && r.answers() && r.at.History == p.at.History && r.at.Offset >= p.at.Offset
	})
}

func (s *sim) stamp(p *simServer, generation *stamp.Stamp, seen health.Info) {
	next := dueStamp(generation, seen)
	if next != nil && p.answers() && p.runID == seen.RunID && p.follows == "" && p.info().Stamp == seen.Stamp {
		p.apply(&write{id: -1, key: -1, stamp: next})
	}
}

// attach is shelter, protect and attach.
func (s *sim) attach(v view, aside, proved []finding) {
	for _, f := range aside {
		s.note("sets aside", f.Addr, f.Why)
	}
	for _, addr := range v.exposed(aside) {
		if s.reach(v, addr) == nil {
			return
		}
		s.at(addr).stopFollowing()
	}
	g, p := &s.leader.login, s.reach(v, v.Addr)
	g.follow(v)
	if p == nil {
		return
	}
	p.password, p.login, p.byHand = g.primary, g.primary, false
	for _, f := range proved {
		if r := s.reach(v, f.Addr); r != nil && !gained(v.Servers[f.Addr].Info, r.info()) {
			s.note("attaches", f.Addr, f.Why)
			s.attaching(r)
			r.follow(v.Addr)
			g.invite(f.Addr, r.runID)
		}
	}
	for _, r := range s.servers {
		if r.answers() && r.follows == v.Addr && g.invited[r.addr] == r.runID {
			r.password, r.login = g.primary, g.primary
		}
	}
}

// discardAll is an operator who agrees to erase whatever is set aside.
func (s *sim) discardAll() {
	v := s.look()
	aside := decide(v).Aside
	for _, f := range aside {
		s.note("discards", f.Addr)
	}
	if aside != nil {
		s.attach(v, nil, aside)
	}
	for _, f := range aside {
		s.at(f.Addr).byHand = true
	}
}

// settleDoubt is an operator who is asked to choose between two servers.
func (s *sim) settleDoubt() {
	v := s.look()
	if d := decide(v); d.Kind == stuck && strings.HasPrefix(d.Remedy, "choose one") {
		s.note("is forced")
		s.at(v.Addr).byHand = true
		s.install(v, v.install(v.Addr, "an operator asked"))
		s.node.Held = false
	}
}
