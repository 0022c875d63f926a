package lock

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"ringproxy/internal/txn"
)

// member is this proxy's side of the locks: it asks for its own, and keeps to everyone's.
type member struct {
	*Service
	ctx      context.Context
	stop     context.CancelFunc
	learning sync.WaitGroup

	mu sync.Mutex
	// term is that of the newest leader heard from, and link the session with it, or nil.
	term uint64
	link *link
	// unsent has the requests that wait for a session.
	unsent map[*request]struct{}
	pools  map[string]*knowledge
	// relearning keeps each lifting of many locks, and the Learn that follows, in order.
	relearning sync.Mutex
}

// knowledge is what this proxy has been told of one pool.
type knowledge struct {
	// shut has the id of each lock in the request path, with the link that brought it. That
	// is nil for one from the journals.
	shut   map[string]*link
	rounds []uint64
	// reset is the last link to have listed all locks.
	reset *link
	ownReading
}

// link is this proxy's end of one session. member.mu guards it.
type link struct {
	*member
	name     string
	send     func(message)
	hangUp   func()
	written  <-chan struct{} // nil unless messages take time to leave
	numbered uint64
	requests map[string]*request
}

func newMember(s *Service) *member {
	m := &member{Service: s, unsent: map[*request]struct{}{}, pools: map[string]*knowledge{}}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.learning.Go(m.learnWithoutLeader)
	return m
}

// pool needs mu.
func (m *member) pool(name string) *knowledge {
	if m.pools[name] == nil {
		m.pools[name] = &knowledge{shut: map[string]*link{}}
	}
	return m.pools[name]
}

func (m *member) serve(conn net.Conn) {
	stream := newStream(conn)
	defer stream.close()
	greeting, err := stream.read()
	if err != nil || greeting.Kind != hello {
		return
	}
	k := m.accept(greeting, stream.send, stream.close)
	if k == nil {
		return
	}
	defer k.end()
	m.mu.Lock()
	k.written = stream.written
	m.mu.Unlock()
	for message, err := stream.read(); err == nil; message, err = stream.read() {
		k.handle(message)
	}
}

// accept begins a session in place of any other. It returns nil if a later leader has called.
func (m *member) accept(greeting message, send func(message), hangUp func()) *link {
	m.mu.Lock()
	defer m.mu.Unlock()
	if greeting.Number < m.term || m.ctx.Err() != nil {
		return nil
	} else if m.link != nil {
		m.link.drop()
	}
	k := &link{member: m, name: greeting.Text, send: send, hangUp: hangUp, requests: map[string]*request{}}
	m.term, m.link = greeting.Number, k
	send(message{Kind: hello})
	for _, loss := range m.losses.recent() {
		send(loss)
	}
	for _, r := range slices.SortedFunc(maps.Keys(m.unsent), func(a, b *request) int { return a.made.Compare(b.made) }) {
		k.ask(r)
	}
	clear(m.unsent)
	return k
}

func (k *link) end() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.link == k {
		k.drop()
	}
}

// drop ends the session. Its locks stay, until a leader or the journals say which must. It needs mu.
func (k *link) drop() {
	k.link = nil
	k.hangUp()
	for _, r := range k.requests {
		if !r.granted {
			r.link, k.unsent[r] = nil, struct{}{}
		} else if r.asking {
			r.answer(txn.Answer{Err: txn.ErrLost})
		}
	}
	clear(k.requests)
}

// ask needs mu.
func (k *link) ask(r *request) {
	k.numbered++
	r.link, r.id = k, k.name+"-"+strconv.FormatUint(k.numbered, 36)
	k.requests[r.id] = r
	k.send(message{Kind: acquire, Pool: r.pool, ID: r.id, Scope: new(r.wanted)})
}

// localID keeps the locks of two sessions apart, in the request path.
func (k *link) localID(id string) string { return k.name + "/" + id }

// shut needs mu.
func (k *link) shut(pool, id string, scope txn.Scope, drained func()) {
	id = k.localID(id)
	k.pool(pool).shut[id] = k
	k.proxy.Shut(pool, id, scope, drained)
}

// handle acts on the leader's message.
func (k *link) handle(m message) {
	switch m.Kind {
	case reset, rounds:
		k.relearn(m)
		return
	case gaveUp:
		k.losses.note(m)
		return
	}
	k.mu.Lock()
	r, current := k.requests[m.ID], k.link == k
	switch {
	case !current:
	case m.Kind == shut && m.Number == 0:
		k.shut(m.Pool, m.ID, m.scope(), nil)
	case m.Kind == shut:
		k.shut(m.Pool, m.ID, m.scope(), func() { k.send(message{Kind: drained, Pool: m.Pool, ID: m.ID, Number: m.Number}) })
	case m.Kind == lift:
		delete(k.pool(m.Pool).shut, k.localID(m.ID))
	case r == nil || !r.asking:
	case m.Kind == grant:
		pass := func() { r.answers <- txn.Answer{Fence: m.Text, Unread: m.Nodes} }
		if !r.granted && k.epoch(r.pool) < m.Number {
			pass = k.onceAt(r.pool, m.Number, pass)
		}
		r.granted, r.asking = true, false
		k.shut(r.pool, r.id, r.wanted, pass)
	case m.Kind == deny:
		r.answer(txn.Answer{Err: errors.New(m.Text)})
	case m.Kind == busy:
		r.answer(txn.Answer{Err: txn.ErrBusy})
	case m.Kind == lost:
		r.answer(txn.Answer{Err: txn.ErrLost})
	}
	k.mu.Unlock()
	if current && m.Kind == lift {
		k.proxy.Lift(m.Pool, k.localID(m.ID))
	}
}

// onceAt returns what has f called when the pool has an epoch here. It never blocks. A
// proxy that has missed a move must not begin a request, which would go to the old owners.
func (m *member) onceAt(pool string, epoch uint64, f func()) func() {
	wait := func() {
		for m.ctx.Err() == nil {
			table, changed := m.cluster.Watch()
			if routes := table.Pool(pool); routes == nil || routes.Pool.Epoch >= epoch {
				f()
				return
			}
			select {
			case <-changed:
			case <-m.ctx.Done():
			}
		}
	}
	return func() { go wait() }
}

func (k *link) relearn(m message) {
	k.relearning.Lock()
	defer k.relearning.Unlock()
	routes := k.routes(m.Pool)
	k.mu.Lock()
	known, outdated := k.pool(m.Pool), []string(nil)
	if k.link != k || len(m.Rounds) == 0 {
		k.mu.Unlock()
		return
	}
	if m.Kind == reset {
		known.reset, known.ownReading, outdated = k, ownReading{}, known.takeAllBut(k)
	}
	// In a cluster, a pool has no locks before its first round.
	follows := known.reset == k || slices.Contains(known.rounds, m.Rounds[0]) || m.Rounds[0] == 0 && routes != nil && routes.Leased
	if follows {
		known.rounds = m.Rounds
	}
	k.mu.Unlock()
	k.liftAll(m.Pool, outdated)
	if follows {
		k.proxy.Learn(m.Pool, m.Rounds...)
	}
}

// takeAllBut forgets the locks that did not come by a link, or all if that is nil, and returns them.
func (known *knowledge) takeAllBut(k *link) (ids []string) {
	for id, from := range known.shut {
		if from != k || k == nil {
			ids = append(ids, id)
			delete(known.shut, id)
		}
	}
	return ids
}

func (m *member) liftAll(pool string, ids []string) {
	for _, id := range ids {
		m.proxy.Lift(pool, id)
	}
}

func (m *member) close() {
	m.stop()
	m.learning.Wait()
	m.mu.Lock()
	var written <-chan struct{}
	if k := m.link; k != nil {
		k.send(message{Kind: goodbye})
		k.drop()
		written = k.written
	}
	m.mu.Unlock()
	if written != nil {
		select {
		case <-written:
		case <-time.After(pingInterval):
		}
	}
}
