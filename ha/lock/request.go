package lock

import (
	"time"

	"ringproxy/internal/txn"
)

// request is a txn.Lock of this proxy's. member.mu guards it.
type request struct {
	member *member
	pool   string
	made   time.Time
	// link is nil until the request is sent, and id changes each time that it is.
	link *link
	id   string
	// wanted is what the next grant adds.
	wanted txn.Scope
	// granted says that it has had a grant, and asking that the leader owes it an answer.
	granted, asking bool
	answers         chan txn.Answer
}

func (m *member) request(pool string, scope txn.Scope) *request {
	r := &request{member: m, pool: pool, made: time.Now(), wanted: scope, asking: true, answers: make(chan txn.Answer, 1)}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.link != nil {
		m.link.ask(r)
	} else {
		m.unsent[r] = struct{}{}
	}
	return r
}

func (r *request) answer(a txn.Answer) {
	r.asking = false
	r.answers <- a
}

func (r *request) ID() string { return r.id }

func (r *request) Answers() <-chan txn.Answer { return r.answers }

func (r *request) Extend(more txn.Scope, wait bool) {
	m := message{Kind: extendOrFail, Scope: &more}
	if wait {
		m.Kind = extend
	}
	r.askFor(more, m)
}

func (r *request) Renew(node, refused string) {
	r.askFor(txn.Scope{}, message{Kind: renew, Node: node, Text: refused})
}

func (r *request) askFor(wanted txn.Scope, m message) {
	r.member.mu.Lock()
	defer r.member.mu.Unlock()
	if r.member.link != r.link {
		r.answer(txn.Answer{Err: txn.ErrLost})
		return
	}
	r.wanted, r.asking, m.Pool, m.ID = wanted, true, r.pool, r.id
	r.link.send(m)
}

// Release lifts the lock here first, so that this proxy's clients who have waited for the
// keys get them before the next request that the leader has queued.
func (r *request) Release() {
	k, shut := r.end(true)
	if shut {
		r.member.proxy.Lift(r.pool, k.localID(r.id))
	}
	if k != nil {
		k.send(message{Kind: release, Pool: r.pool, ID: r.id})
	}
}

func (r *request) Abandon(commit txn.Commit) {
	if k, _ := r.end(false); k != nil {
		k.send(message{Kind: abandon, Pool: r.pool, ID: r.id, Commit: &commit})
	}
}

// end forgets the request, and with lifting its lock too. It returns its link, if it has
// one, and whether there is a lock to lift.
func (r *request) end(lifting bool) (k *link, shut bool) {
	m := r.member
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.unsent, r)
	if k = r.link; k == nil {
		return nil, false
	}
	delete(k.requests, r.id)
	if lifting {
		locks := m.pool(r.pool).shut
		_, shut = locks[k.localID(r.id)]
		delete(locks, k.localID(r.id))
	}
	return k, shut
}
