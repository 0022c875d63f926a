package proxy

import (
	"errors"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/acks"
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
	// askFor is how many replicas the next WAIT asks for, if others have
	// answered the last in place of those that count.
	askFor int
	// needed caches whether writes must wait under routes.
	routes *router.Routes
	needed bool
}

type withheld struct {
	exchange
	reply reply
}

// replicasWanted returns the replicas that must have a write to this link's
// server, and false if that is no longer a primary.
func (l *link) replicasWanted() ([]string, bool) {
	routes := l.shard.env.Routes
	if demand, found := routes.Sync[l.server.addr]; found {
		return demand.Replicas, true
	}
	return nil, slices.ContainsFunc(routes.Pool.Nodes, func(n router.Node) bool { return n.Addr == l.server.addr })
}

// mustWithhold reports whether the reply to a write may have to wait. It need not
// if the server is a primary with no replica in sync.
func (l *link) mustWithhold() bool {
	routes := l.shard.env.Routes
	if !routes.Pool.SyncReplication {
		return false
	}
	if l.replication.routes != routes {
		wanted, primary := l.replicasWanted()
		l.replication.routes, l.replication.needed = routes, len(wanted) > 0 || !primary
	}
	return l.replication.needed || len(l.replication.writes) > 0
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
	case len(wanted) == 0:
		l.releaseWithheld(len(state.writes), nil)
		return
	}
	frame := acks.Request(l.worker.text[:0], max(len(wanted), state.askFor), min(longestWait, config.Patience()/2))
	_, shape := l.shard.pool.protocol.Probe(l.lane)
	state.asking = true
	l.send(frame, &exchange{to: (*replicaCount)(l), shape: shape, extra: acks.Replies - 1, own: true})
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
	wanted, primary := l.replicasWanted()
	confirmed, askFor, err := acks.Judge(r.bytes, wanted)
	switch state.askFor = askFor; {
	case err != nil:
		l.releaseWithheld(len(state.writes), errUnreplicated)
	case !primary:
		l.releaseWithheld(len(state.writes), errOutdated)
	case confirmed:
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

var errRestarted = errors.New("it has restarted, and its replicas may have writes that it lost")

// restarted reports whether a connection is to a later process than the one
// that the replicas copied. A Redis connection's identity ends in the run_id.
func (s *server) restarted(identity string) bool {
	current, words := s.pool.current.Load(), strings.Fields(identity)
	if current == nil || len(words) < 3 {
		return false
	}
	required := current.routes.Sync[s.addr].RunID
	return required != "" && required != words[2]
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
