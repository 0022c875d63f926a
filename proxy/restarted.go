package proxy

import (
	"errors"
	"slices"
	"strings"
)

var errRestarted = errors.New("it has restarted or is not on record, and has yet to be compared with the node's other servers, which may have later writes")

// restarted reports whether a connection is to a primary with replicas, or to a
// replica in sync, that is not the process on record. Nothing may be read from it or
// written to it. Every table that a worker may still send under has its say. A Redis
// connection's identity ends in the run_id, if the server tells that.
func (s *server) restarted(identity string) bool {
	words := strings.Fields(identity)
	if len(words)%2 == 0 {
		return false
	}
	runID := words[len(words)-1]
	if vouched := s.vouched.Load(); vouched != nil && *vouched == runID {
		return false
	}
	refuses := func(table *poolTable) bool {
		if table == nil || table.users.Load() == 0 {
			return false
		}
		required := table.routes.RunIDs[s.addr]
		return required != "" && required != runID
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return refuses(s.pool.current.Load()) || slices.ContainsFunc(s.pool.older, refuses)
}

// superseded reports whether a link, opened while no process was on record for its
// server, leads to another than the one that is now.
func (l *link) superseded() bool {
	required := l.home.table.routes.RunIDs[l.server.addr]
	return l.state == linkOpen && !strings.HasSuffix(l.identity, required) && l.server.restarted(l.identity)
}

// TrustPrimary lets a restarted primary be served although the table has another
// process on record for it. An empty runID withdraws that.
func (p *Proxy) TrustPrimary(name, addr, runID string) {
	pool := p.pool(name)
	if pool == nil {
		return
	}
	s := pool.current.Load().servers[addr]
	if s == nil {
		return
	}
	switch old := s.vouched.Swap(&runID); {
	case old != nil && *old == runID:
	case runID != "":
		s.retrySoon()
	case old != nil && s.restarted(*old):
		s.markDown(errRestarted, nil)
	}
}
