package lock

import (
	"slices"
	"sync"
	"time"
)

const (
	// lossShown is how long a request that was given up is reported.
	lossShown = 5 * time.Minute
	// mostLosses is how many of those are remembered.
	mostLosses = 64
)

// losses has the latest requests of which a part may have been given up. Every proxy
// keeps them, and passes them on when a session begins, so that they outlast a leader.
type losses struct {
	mu  sync.Mutex
	all []loss
}

type loss struct {
	pool, id string
	nodes    []string
	at       time.Time
}

// note takes a message of the kind gaveUp, and reports whether that was news.
func (ls *losses) note(m message) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if slices.ContainsFunc(ls.all, func(l loss) bool { return l.id == m.ID }) {
		return false
	}
	ls.all = append(ls.all, loss{m.Pool, m.ID, m.Nodes, time.Now().Add(-time.Duration(m.Number))})
	slices.SortStableFunc(ls.all, func(a, b loss) int { return a.at.Compare(b.at) })
	ls.all = ls.all[max(len(ls.all)-mostLosses, 0):]
	return true
}

// recent returns a message for each loss that is still reported.
func (ls *losses) recent() (messages []message) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.all {
		if age := time.Since(l.at); age < lossShown {
			messages = append(messages, message{Kind: gaveUp, Pool: l.pool, ID: l.id, Nodes: l.nodes, Number: uint64(age)})
		}
	}
	return messages
}

// spread tells every proxy of a loss, unless the leader has known of it. It needs mu.
func (l *leader) spread(m message) {
	if l.losses.note(m) {
		for _, s := range l.sessions {
			s.send(m)
		}
	}
}

// giveUp reports an attempt that may have been left unfinished for want of some nodes' journals.
func (o *order) giveUp(id string, nodes []string) {
	o.leader.log.Warn("gave up a request that spans nodes, since a node has left or lost its journal; it may have taken effect in part",
		"pool", o.pool, "nodes", nodes)
	o.leader.spread(message{Kind: gaveUp, Pool: o.pool, ID: id, Nodes: nodes})
}
