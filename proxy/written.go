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
	// since is the first write, or when the traces were last settled.
	since moment
	// doubtful says that a server's earlier writes may be gone, and lost that the client was told.
	doubtful, lost bool
}

const fewTraces = 16

// moment is a place in a pool's history.
type moment struct {
	upheavals
	restarts uint32
}

func (t *poolTable) now() moment { return moment{t.upheavals, t.pool.restarts.Load()} }

// trace is the writes to one server.
type trace struct {
	term *term
	// identity is that of the connection of the latest, or only a run_id.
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
		w.since = under.now()
	}
	i := w.find(in.addr)
	if i < 0 {
		return w.add(trace{term: in, identity: identity})
	}
	t := &w.traces[i]
	if old := runIDOf(t.identity); t.term != in || old != "" && old != runIDOf(identity) {
		_, lost := t.follow(under)
		w.doubtful = w.doubtful || t.term == in || lost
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

// follow returns the term that has the writes under a table, or nil if a move has taken them.
// They are lost unless each process that had them passed them on.
func (t *trace) follow(under *poolTable) (in *term, lost bool) {
	in = t.term
	wrote := runIDOf(t.identity)
	if process, _ := in.served(); wrote != "" && process != "" && process != wrote {
		return nil, true
	} else if under.terms[in.addr] == in {
		return in, under.servers[in.addr].outlived(wrote)
	}
	for under.terms[in.addr] != in {
		if in.end != promoted || t.unconfirmed || !under.keepsWrites() {
			return nil, in.end != handedOver
		}
		in = in.heir
		if _, restarted := in.served(); restarted != 0 {
			return nil, true
		}
	}
	return in, false
}

// settle follows the writes to the primaries that have them under a table.
func (w *written) settle(under *poolTable) {
	old := *w
	wroteSince := slices.ContainsFunc(old.traces, func(t trace) bool { return t.fresh })
	*w = written{since: under.now(), lost: old.doubtful || old.lost && !wroteSince}
	var heirs []*term
	for _, t := range old.traces {
		switch in, lost := t.follow(under); {
		case lost:
			w.lost = true
		case in == t.term:
			w.add(t)
		case in != nil:
			heirs = append(heirs, in)
		}
	}
	for _, in := range heirs {
		w.inherit(under, in, 0)
	}
	switch {
	case len(old.traces) == 0 || old.since.moves == under.upheavals.moves:
	case under.routes.Pool.Protocol == router.RedisCluster:
		w.followSlots(under, old.since)
	default:
		w.followMoves(under, old.since)
	}
}

// inherit adds a primary that may have been given some of the writes. They are lost if its
// term is over, or it has restarted since the pool's count of restarts was as given.
func (w *written) inherit(under *poolTable, in *term, restarts uint32) {
	process, restarted := in.served()
	if restarted > restarts || under.terms[in.addr] != in {
		w.lost = true
		return
	}
	i := w.find(in.addr)
	if i < 0 {
		i = w.add(trace{term: in, identity: process, unconfirmed: len(under.routes.Sync[in.addr].Replicas) == 0})
	}
	w.traces[i].fresh = true
}

// followMoves adds every node, since it is not kept which keys were written.
func (w *written) followMoves(under *poolTable, since moment) {
	for _, n := range under.routes.Pool.Nodes {
		if !n.Drained {
			w.inherit(under, under.terms[n.Addr], since.restarts)
		}
	}
	now := under.now()
	w.lost = w.lost || since.restarts != now.restarts || since.drops != now.drops ||
		since.promotions != now.promotions && !under.keepsWrites()
}

// followSlots adds the primaries of a Redis Cluster that have got slots from those with writes.
func (w *written) followSlots(under *poolTable, since moment) {
	for i := 0; i < len(w.traces); i++ { //nolint:intrange // the traces grow meanwhile
		for _, to := range w.traces[i].term.receivers(since.moves, under.upheavals.moves) {
			w.inherit(under, to, since.restarts)
		}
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
