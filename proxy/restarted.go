package proxy

import (
	"errors"
	"strings"
)

var errRestarted = errors.New("it has restarted, and has yet to be compared with the node's other servers, which may have writes that it lost")

// restarted reports whether a connection is to a primary with replicas, or to a
// replica in sync, that is not the process on record. Nothing may be read from it or
// written to it. A Redis connection's identity ends in the run_id, if the server tells that.
func (s *server) restarted(identity string) bool {
	current, words := s.pool.current.Load(), strings.Fields(identity)
	if current == nil || len(words)%2 == 0 {
		return false
	}
	required, runID := current.routes.RunIDs[s.addr], words[len(words)-1]
	vouched := s.vouched.Load()
	return required != "" && required != runID && (vouched == nil || *vouched != runID)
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
