package owner

import (
	"context"
	"reflect"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

// post is the leader's work at one place.
type post struct {
	*duty
	at     place
	server *server // nil while not connected
	// due is the time of the next visit, and glanceDue that of the next glance, if
	// the post has those.
	due, glanceDue time.Time
	// settled means that it has been seen to have no other owner, or one that may be
	// replaced. heardFree means that it has at some time had none.
	settled, heardFree bool
	// heardAlike means that it has had the record of another cluster with the same placement.
	heardAlike bool
	// vanished is when the record that this leader wrote was last found missing.
	vanished time.Time
	// evicts is from the last reading.
	evicts bool
	// left is when the place ceased to be listed, if it has.
	left time.Time
	// written means that this leader has put its record there.
	written bool
	// swept is the tenure in which the markers of replaced owners were deleted.
	swept uint64
	// refused means that the last visit ended in a refusal, which was logged.
	refused bool

	// foreign is the last record found of another cluster. It has been the same
	// since unchanged, and refreshed means that it was once seen to change.
	foreign   *record
	unchanged time.Time
	refreshed bool

	conflict *conflict
}

// assign gives the post its duty under a new topology.
func (p *post) assign(d *duty) {
	if old := p.duty; old == nil || !reflect.DeepEqual(old.gate, d.gate) || !sameNews(old.record, d.record) || !p.left.IsZero() {
		p.due = time.Time{}
	}
	if p.duty != nil && (backend.LoginFor(p.pool) != backend.LoginFor(d.pool) || !reflect.DeepEqual(p.pool.BackendTLS, d.pool.BackendTLS)) {
		p.hangUp()
	}
	if d.gate.listedReplica && p.settled {
		p.hangUp()
		p.conflict, p.written = nil, false
	}
	p.duty, p.left = d, time.Time{}
}

// sameNews reports whether one record need not hurry to replace the other.
func sameNews(a, b record) bool {
	a.Version = b.Version
	return reflect.DeepEqual(a, b)
}

func (p *post) hangUp() {
	if p.server != nil {
		p.server.Close()
		p.server = nil
	}
}

// read connects again at once if the connection turns out to have been closed.
func (p *post) read(ctx context.Context) (r *reading, err error) {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	if p.server != nil {
		if r, err = p.server.read(ctx); err == nil {
			return r, nil
		}
		p.hangUp()
	}
	if p.server, err = connect(ctx, p.pool, p.at); err != nil {
		return nil, err
	}
	return p.server.read(ctx)
}

// glance reports whether the place has an owner record, with a single request.
func (p *post) glance(ctx context.Context) (present bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	if p.server == nil {
		if p.server, err = connect(ctx, p.pool, p.at); err != nil {
			return false, err
		}
	}
	found, err := p.server.get(ctx, router.OwnerKey)
	if err != nil && !backend.Refused(err) {
		p.hangUp()
	}
	return found != nil, err
}

// follow notes whether the record of another cluster is being refreshed.
func (p *post) follow(r *reading) {
	switch {
	case r.owner == nil || r.owner.Cluster == p.record.Cluster:
		p.foreign = nil
		return
	case p.foreign == nil || p.foreign.Cluster != r.owner.Cluster:
		age, _ := r.age(r.owner)
		p.unchanged, p.refreshed = time.Now().Add(-age), false
	case p.foreign.Written != r.owner.Written:
		p.unchanged, p.refreshed = time.Now(), true
	}
	p.foreign = r.owner
}

// sweep deletes the markers of the owners that the cluster has replaced, which
// would make every move refuse the server. One that still runs writes its
// markers again, so they are swept again once it has gone quiet.
func (p *post) sweep(ctx context.Context, r *reading, book *ledger) error {
	if r.rival != nil && r.rival.Cluster != p.record.Cluster {
		p.swept = 0
		return nil
	} else if p.swept == book.TakeOvers {
		return nil
	}
	for _, replaced := range book.TookOver {
		if replaced.Cluster == p.record.Cluster {
			continue
		}
		for _, name := range replaced.Pools {
			if err := p.server.remove(ctx, router.MarkerKey(replaced.Cluster, name)); err != nil {
				return err
			}
		}
	}
	p.swept = book.TakeOvers
	return nil
}
