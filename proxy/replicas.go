package proxy

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/wire"
	"ringproxy/router"
)

// longestWait bounds one WAIT, which stalls the requests behind it. It is
// repeated until the pool's patience runs out, so a write survives the loss of
// a replica if the topology drops that replica in time.
const longestWait = 50 * time.Millisecond

// replication withholds the replies to a link's writes, under `replication:
// sync`, until the node's replicas have them. One WAIT covers all the writes
// sent before it, and only one is in flight, so batches grow with the load.
type replication struct {
	writes []withheld
	asking bool
	// wanted is how many replicas the WAIT in flight asks for.
	wanted int
}

type withheld struct {
	exchange
	reply reply
}

// replicasWanted returns how many replicas must have a write to this link's
// server, and false if that is no longer a primary.
func (l *link) replicasWanted() (int, bool) {
	nodes := l.shard.env.Routes.Pool.Nodes
	i := slices.IndexFunc(nodes, func(n router.Node) bool { return n.Addr == l.server.addr })
	if i < 0 {
		return 0, false
	}
	return len(nodes[i].InSync), true
}

func (l *link) withhold(e exchange, r reply) {
	l.replication.writes = append(l.replication.writes, withheld{e, l.worker.own(r)})
	l.markDirty()
}

// askReplicas sends a WAIT if a withheld write needs one.
func (l *link) askReplicas() {
	state := &l.replication
	if state.asking || len(state.writes) == 0 {
		return
	}
	config := l.shard.env.Routes.Pool
	wanted, primary := l.replicasWanted()
	switch {
	case !primary:
		l.releaseWithheld(len(state.writes), errOutdated)
		return
	case wanted == 0 || !config.SyncReplication:
		l.releaseWithheld(len(state.writes), nil)
		return
	}
	wait := max(min(longestWait, config.Patience()/2), time.Millisecond)
	frame := redcon.AppendBulkString(redcon.AppendArray(l.worker.text[:0], 3), "WAIT")
	frame = redcon.AppendBulkInt(redcon.AppendBulkInt(frame, int64(wanted)), wait.Milliseconds())
	_, shape := l.shard.pool.protocol.Probe(l.lane)
	state.asking, state.wanted = true, wanted
	l.send(frame, exchange{to: (*replicaCount)(l), shape: shape, own: true})
}

// replicaCount is a link as the recipient of its own WAITs.
type replicaCount link

func (c *replicaCount) replied(_ int32, r reply) {
	l := (*link)(c)
	defer l.worker.drop(r)
	state := &l.replication
	if state.asking = false; r.err != nil {
		return
	}
	count, err := strconv.Atoi(string(bytes.Trim(r.bytes, ":\r\n")))
	switch {
	case err != nil: // the server has become a replica, or forbids WAIT
		l.releaseWithheld(len(state.writes), errUnreplicated)
	case count >= state.wanted:
		l.releaseWithheld(len(state.writes), nil)
	default:
		oldest := l.worker.now - l.shard.env.Routes.Pool.Patience()
		overdue := 0
		for overdue < len(state.writes) && state.writes[overdue].sent < oldest {
			overdue++
		}
		l.releaseWithheld(overdue, errUnreplicated)
	}
	l.markDirty()
}

// releaseWithheld passes on the first n replies, or err in their place.
func (l *link) releaseWithheld(n int, err error) {
	for _, write := range l.replication.writes[:n] {
		if err != nil {
			l.worker.drop(write.reply)
			write.reply = reply{err: err}
		}
		write.to.replied(write.part, write.reply)
	}
	l.replication.writes = slices.Delete(l.replication.writes, 0, n)
}

// TrustReplica lets the replica at addr serve reads until the given time.
func (p *Proxy) TrustReplica(name, addr string, until time.Time) {
	if pool := p.pool(name); pool != nil {
		if s := pool.current.Load().servers[addr]; s != nil {
			s.trusted.set(until)
		}
	}
}

// replicaLink returns a link to one of a node's replicas that may serve reads,
// or nil. A client keeps to one, so that its reads do not go back in time.
func (v *view) replicaLink(node int, lane wire.Lane, client uint64) *link {
	w, replicas := v.shard.worker, v.routes.Pool.Nodes[node].Replicas
	for i := range uint64(len(replicas)) {
		s := v.servers[replicas[(client+i)%uint64(len(replicas))]]
		if s.trusted.covers(w.now) && s.failure.Load() == nil {
			return w.link(v.shard, s, lane)
		}
	}
	return nil
}
