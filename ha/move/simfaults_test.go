package move

import (
	"fmt"

	"ringproxy/router"
)

// simFaults are the things that can go wrong.
var simFaults = []func(*sim){
	(*sim).freezeProxy, (*sim).cutProxy,
	(*sim).killProxy, (*sim).freezeLeader, (*sim).restartServer, (*sim).evictMarker, (*sim).failOver, (*sim).flush, (*sim).abort,
}

func (s *sim) anyProxy() *simProxy { return s.proxies[s.IntN(len(s.proxies))] }

func (s *sim) anyServer() string {
	placement := &s.pool().Placement
	if move := s.pool().Move; move != nil && s.oneIn(2) {
		placement = &move.To
	}
	return placement.Nodes[s.IntN(len(placement.Nodes))].Addr
}

func (s *sim) disable(p *simProxy, what string, flag func(*simProxy) *bool) {
	if !p.inTouch() {
		return
	}
	s.tell("%s %s", p.name, what)
	*flag(p) = true
	s.after(1+s.IntN([]int{30, 400}[s.IntN(2)]), func() { *flag(p) = false })
	if s.leader != nil && s.leader.host == p {
		s.depose()
	}
}

func (s *sim) freezeProxy() {
	s.disable(s.anyProxy(), "freezes", func(p *simProxy) *bool { return &p.frozen })
}

func (s *sim) cutProxy() {
	s.disable(s.anyProxy(), "is cut off", func(p *simProxy) *bool { return &p.cut })
}

func (s *sim) freezeLeader() {
	if s.leader != nil {
		s.disable(s.leader.host, "freezes", func(p *simProxy) *bool { return &p.frozen })
	}
}

func (s *sim) killProxy() {
	i := s.IntN(len(s.proxies))
	p := s.proxies[i]
	if !p.inTouch() {
		return
	}
	s.tell("%s dies", p.name)
	if p.dead = true; s.leader != nil && s.leader.host == p {
		s.leader.cancel()
		s.depose()
	}
	s.after(s.IntN(60), func() {
		s.proxies[i] = &simProxy{sim: s, name: fmt.Sprintf("p%d/%d", i, s.tick)}
		s.proxies[i].learn()
	})
}

func (s *sim) restartServer() {
	addr := s.anyServer()
	s.tell("%s restarts", addr)
	server := s.servers[addr]
	s.empty(server)
	server.boot, server.marker, server.touches = server.boot+1, 0, server.touches+1
	server.unchecked = server.secured
}

func (s *sim) empty(server *simServer) {
	clear(server.data)
	for _, name := range simKeys {
		if s.authority(name) == server {
			s.lose(name)
		}
	}
}

func (s *sim) evictMarker() {
	addr := s.anyServer()
	s.tell("%s evicts its marker", addr)
	s.servers[addr].marker = 0
	s.servers[addr].touches++
}

// failOver moves a node to a replica that has all of its writes.
func (s *sim) failOver() {
	s.topology = s.topology.Clone()
	node := &s.pool().Nodes[s.IntN(len(s.pool().Nodes))]
	s.tell("%s fails over", node.Addr)
	old := s.servers[node.Addr]
	promoted := *old
	old.retired, old.data = true, map[string]int{}
	node.Addr += "'"
	s.servers[node.Addr] = &promoted
	s.pool().Epoch++
}

func (s *sim) flush() {
	p := s.anyProxy()
	if !p.inTouch() || p.routes.Pool.Epoch != s.pool().Epoch || p.routes.HeldAny(true) {
		return
	}
	s.tell("%s flushes", p.name)
	for _, node := range s.pool().Nodes {
		s.empty(s.servers[node.Addr])
	}
	p.notes.Lost = s.keeps(noticeFlush)
}

func (s *sim) abort() {
	l := s.leader
	if l == nil || s.pool().Move == nil {
		return
	}
	s.tell("abort")
	s.topology = s.topology.Clone()
	abandon(s.pool(), router.MoveAborted, new(progress))
	running := l.job
	s.after(s.IntN(10), running.cancel)
	s.spawn(l, func() {}, func() {
		s.waitUntil(func() bool { return running.done })
		l.launch(false)
	})
}
