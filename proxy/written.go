package proxy

import (
	"slices"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// written is the primaries that have answered a client's writes, for WAIT. Only the
// client's worker uses it.
type written struct {
	traces []trace
	// index has the place of each server's trace, once there are more than fewTraces.
	index map[string]int
	// since is the pool's upheavals at the first write, or when the traces were last settled.
	since upheavals
	// doubtful says that a server's earlier writes may be gone, and lost that the client was told.
	doubtful, lost bool
}

const fewTraces = 16

// trace is the writes to one server.
type trace struct {
	term *term
	// identity is that of the connection of the latest.
	identity string
	// unconfirmed says that some did not wait for replicas. fresh is as in wire.Written.
	unconfirmed, fresh bool
}

// note adds a write. It is on the path of every one.
func (w *written) note(under *poolTable, in *term, identity string, confirmed bool) {
	i := 0
	if w.index != nil {
		i = w.index[in.addr]
	}
	for i < len(w.traces) && w.traces[i].term != in {
		i++
	}
	if i == len(w.traces) || w.traces[i].identity != identity {
		i = w.place(under, in, identity)
	}
	t := &w.traces[i]
	t.fresh, t.unconfirmed = true, t.unconfirmed || !confirmed
}

// place returns the place of a server's trace, and makes that lead to a term and a connection.
func (w *written) place(under *poolTable, in *term, identity string) int {
	if len(w.traces) == 0 {
		w.since = under.upheavals
	}
	i := w.find(in.addr)
	if i < 0 {
		return w.add(trace{term: in, identity: identity})
	}
	t := &w.traces[i]
	if old := runIDOf(t.identity); t.term != in || old != "" && old != runIDOf(identity) {
		w.doubtful = w.doubtful || t.term == in || !t.survives(under)
	}
	t.term, t.identity = in, identity
	return i
}

func (w *written) find(addr string) int {
	if w.index == nil {
		return slices.IndexFunc(w.traces, func(t trace) bool { return t.term.addr == addr })
	} else if i, found := w.index[addr]; found {
		return i
	}
	return -1
}

func (w *written) add(t trace) int {
	if w.traces = append(w.traces, t); len(w.traces) > fewTraces {
		if w.index == nil {
			w.index = map[string]int{}
		}
		for i := len(w.index); i < len(w.traces); i++ {
			w.index[w.traces[i].term.addr] = i
		}
	}
	return len(w.traces) - 1
}

// keepsWrites reports whether a replica is promoted only if it has every confirmed write.
func (t *poolTable) keepsWrites() bool {
	return t.routes.Pool.SyncReplication && !t.routes.Pool.PromoteAny
}

// survives reports whether the writes have outlasted the end of their term.
func (t *trace) survives(under *poolTable) bool {
	return t.term.end == handedOver || t.term.end == promoted && !t.unconfirmed && under.keepsWrites()
}

// settle follows the writes to the primaries that have them under a table.
func (w *written) settle(under *poolTable) {
	old, pool := *w, under.routes.Pool
	wroteSince := slices.ContainsFunc(old.traces, func(t trace) bool { return t.fresh })
	*w = written{since: under.upheavals, lost: old.doubtful || old.lost && !wroteSince}
	var heirs []string
	for _, t := range old.traces {
		addr := t.term.addr
		switch current := under.terms[addr] == t.term; {
		case current && !under.servers[addr].outlived(runIDOf(t.identity)):
			w.add(t)
		case current || !t.survives(under):
			w.lost = true
		case pool.Node(t.term.node) != nil:
			heirs = append(heirs, pool.Node(t.term.node).Addr)
		}
	}
	// Which keys were written is not kept, so after a move any node may have them.
	if len(old.traces) > 0 && old.since.moves != under.upheavals.moves {
		w.lost = w.lost || old.since.coldMoves != under.upheavals.coldMoves ||
			old.since.replacements != under.upheavals.replacements && !under.keepsWrites()
		for _, n := range pool.Nodes {
			if !n.Drained {
				heirs = append(heirs, n.Addr)
			}
		}
	}
	for _, addr := range heirs {
		i := w.find(addr)
		if i < 0 {
			i = w.add(trace{term: under.terms[addr], unconfirmed: len(under.routes.Sync[addr].Replicas) == 0})
		}
		w.traces[i].fresh = true
	}
}

func (p *permit) Written() (primaries []wire.Written, lost bool) {
	p.home.worker.call(func() {
		w := &p.client.written
		w.settle(p.table)
		for i := range w.traces {
			t := &w.traces[i]
			primaries = append(primaries, wire.Written{Addr: t.term.addr, RunID: runIDOf(t.identity), Fresh: t.fresh})
			t.fresh = false
		}
		lost = w.lost
	})
	return primaries, lost
}

func (p *permit) WroteOn(conn wire.PrivateConn, confirmed bool) {
	c := conn.(*privateConn)
	in := c.server.term.Load()
	p.home.worker.loop.Post(func() { p.client.written.note(p.table, in, c.identity, confirmed) })
}

// noteWrite follows a server's reply to a call that may write.
func (l *link) noteWrite(b *batch) {
	if b.writer != nil && l.home.pool.speaks != router.Memcached {
		b.writer.written.note(l.home.table.poolTable, l.server.term.Load(), l.identity, l.mustWithhold() && l.replication.needed)
	}
}
