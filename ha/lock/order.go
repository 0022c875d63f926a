package lock

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"ringproxy/internal/txn"
)

// refusalLife is how long the leader repeats why it cannot lock, before it looks again.
const refusalLife = time.Second

// claim is one lock, at the leader.
type claim struct {
	place
	id string
	// owner is nil if the lock has lost its holder, or stands for an orphan.
	owner *session
	// answers is where the leader's own recovery waits to extend an orphan's lock.
	answers chan txn.Answer
	// granted says that the owner may have begun.
	granted bool
	// since is when it first got keys.
	since time.Time
	// trail is for the orphan that the claim may leave.
	trail trail
	// awaited has the proxies that have yet to answer the shut of that number.
	awaited map[string]bool
	number  uint64
	// refusedBy is the node that the owner asks a new fence for, if it does.
	refusedBy string
	// handovers counts the claims before it that have kept its keys locked without a break.
	handovers int
	// unread is for txn.Answer, as of when the claim last got keys.
	unread []string
}

// order is the leader's account of one pool's locks. leader.mu guards it.
type order struct {
	leader *leader
	pool   string
	queue  queue
	claims map[string]*claim
	// absent has the proxies that may serve the pool, and that no lock can reach.
	absent map[string]bool
	// rounds are those whose locks every proxy with a session has been told of.
	rounds []uint64
	// unsettled says that some proxy may still serve under a round before the table's.
	unsettled bool

	// known says that the journals have been read in this term, so that claims has every
	// lock that must stay.
	known bool
	// fence is "" until one has been set. stale says that it must be replaced, and
	// regrouping that this is being done.
	fence             string
	stale, regrouping bool
	// fenceNumber is that of the last fence tried, which may be on a node that cannot be read.
	fenceNumber uint64
	// As of the time regrouped, fenced has the nodes with the fence, unfenced why each other
	// lacks it, and refusal why nothing may be locked.
	regrouped time.Time
	fenced    []string
	refusal   error
	unfenced  map[string]error

	orphanage
	// wake is for tend, and ended tells keepSweeping that some attempt has.
	wake, ended chan struct{}
}

// handle acts on a proxy's message.
func (o *order) handle(from *session, m message) {
	c := o.claims[m.ID]
	switch {
	case m.Kind == acquire && c == nil:
		o.acquire(from, m)
	case m.Kind == drained:
		if c != nil && c.number == m.Number {
			o.excuse(c, from.member)
		}
	case c == nil || c.owner != from:
		if m.Kind != release && m.Kind != abandon {
			from.send(message{Kind: lost, Pool: o.pool, ID: m.ID})
		}
	case m.Kind == extendOrFail && !o.queue.free(c, m.scope().Without(c.held)):
		from.send(message{Kind: busy, Pool: o.pool, ID: m.ID})
	case m.Kind == extend, m.Kind == extendOrFail:
		o.shut(o.queue.ask(c, m.scope()))
	case m.Kind == renew:
		o.renew(c, m.Node, m.Text)
	case m.Kind == release:
		o.remove(c)
	case m.Kind == abandon:
		if m.Commit != nil {
			c.trail.commit = *m.Commit
		}
		o.disown(c)
	}
	o.reconsider()
}

func (o *order) acquire(from *session, m message) {
	c := &claim{id: m.ID, owner: from}
	if o.refusal != nil && time.Since(o.regrouped) < refusalLife {
		o.answer(c, o.refusal)
		return
	}
	o.claims[c.id] = c
	o.shut(o.queue.pause(o.mustPause()))
	o.shut(o.queue.ask(c, m.scope()))
}

// shut sends the claims' new keys to every proxy. An owner shuts its own when it gets the grant.
func (o *order) shut(admitted []*claim) { o.shutAfter(nil, admitted) }

// shutAfter is shut for claims whose keys an earlier one, unless it is nil, still has shut
// on every proxy but its owner. Those need not answer.
func (o *order) shutAfter(earlier *claim, admitted []*claim) {
	for _, c := range admitted {
		if c.since.IsZero() {
			c.since = time.Now()
		}
		c.number, c.awaited, c.unread = c.number+1, maps.Clone(o.absent), o.unread
		if !c.granted && len(o.unfenced) > 0 {
			// An entry that names a node which has never had a fence would look like one
			// from before the node lost its data.
			c.unread = slices.AppendSeq(slices.Clip(c.unread), maps.Keys(o.unfenced))
		}
		for member, s := range o.leader.sessions {
			switch {
			case s == c.owner:
			case earlier != nil && s != earlier.owner:
				s.sendLater(message{Kind: shut, Pool: o.pool, ID: c.id, Scope: new(c.wanted)})
			default:
				c.awaited[member] = true
				s.send(message{Kind: shut, Pool: o.pool, ID: c.id, Scope: new(c.wanted), Number: c.number})
			}
		}
		o.excuse(c, "")
	}
}

// excuse stops waiting for a proxy, and grants the claim if that was the last.
func (o *order) excuse(c *claim, member string) {
	if delete(c.awaited, member); c.awaited != nil && len(c.awaited) == 0 {
		if !c.granted {
			c.trail = trail{under: txn.FenceNumber(o.fence), nodes: o.fenced}
		}
		c.awaited, c.granted = nil, true
		o.answer(c, nil)
	}
}

func (o *order) answer(c *claim, refusal error) {
	switch {
	case c.answers != nil:
		select {
		case c.answers <- txn.Answer{Fence: o.fence, Unread: c.unread, Err: refusal}:
		default:
		}
	case c.owner == nil:
	case refusal != nil:
		c.owner.send(message{Kind: deny, Pool: o.pool, ID: c.id, Text: refusal.Error()})
	default:
		c.owner.send(message{Kind: grant, Pool: o.pool, ID: c.id, Text: o.fence, Nodes: c.unread, Number: o.leader.epoch(o.pool)})
	}
}

func (o *order) renew(c *claim, node, refused string) {
	switch {
	case o.regrouping:
		c.refusedBy = node
	case o.wasSlow(node):
		c.refusedBy = node
		notify(o.wake)
	case o.unfenced[node] != nil && time.Since(o.regrouped) < refusalLife:
		o.answer(c, o.unfenced[node])
	case refused != o.fence:
		o.answer(c, nil)
	default:
		c.refusedBy, o.stale = node, true
	}
}

// wasSlow reports whether a node lacks the fence only because of one late answer. Claims wait for such a node.
func (o *order) wasSlow(node string) bool { return errors.Is(o.unfenced[node], errSlow) }

// retrySlow asks for a new fence once a node that a claim waits for has answered, or failed to.
// If some claim still waits, the result says when to call it again.
func (o *order) retrySlow(nodes *surveyor) (answered <-chan struct{}) {
	for _, c := range o.claims {
		switch {
		case !o.wasSlow(c.refusedBy):
		case nodes.busy(c.refusedBy):
			answered = nodes.answeredLate
		default:
			o.stale = true
		}
	}
	return answered
}

// remove lifts a lock on every proxy. An owner that releases has lifted its own.
func (o *order) remove(c *claim) {
	if delete(o.claims, c.id); c.granted {
		notify(o.ended)
	}
	held, holds := c.held, c.holds
	admitted := o.queue.remove(c)
	var heir *claim // which keeps all the keys locked
	if len(admitted) == 1 && c.mayHandOver(held, admitted[0]) {
		if held.Without(admitted[0].wanted).Empty() {
			heir = admitted[0]
		}
		admitted[0].handovers = c.handovers + 1
		o.shutAfter(c, admitted)
		admitted = nil
	}
	for _, s := range o.leader.sessions {
		switch m := (message{Kind: lift, Pool: o.pool, ID: c.id}); {
		case !holds || s == c.owner:
		case heir != nil && s != heir.owner:
			s.sendLater(m) // with the lifting of the heir's lock, at the latest
		default:
			s.sendSoon(m)
		}
	}
	o.shut(admitted)
	o.leader.progress()
}

// mostHandovers is how many claims in a row may keep plain requests from their keys.
const mostHandovers = 8

// mayHandOver reports whether the next claim can have keys that c has held, with no
// moment between in which they are served. That spares a busy key a round of answers.
func (c *claim) mayHandOver(held txn.Scope, next *claim) bool {
	rest := next.wanted.Without(held)
	return c.owner != nil && c.granted && c.awaited == nil && c.handovers < mostHandovers && !rest.All && len(rest.Names) == 0
}

// disown follows the loss of a claim's holder. Its keys stay locked until the journals
// have been read behind a new fence.
func (o *order) disown(c *claim) {
	if !c.granted {
		o.remove(c)
		return
	} else if _, waits := o.queue.waiting[c]; waits || c.refusedBy != "" || c.awaited != nil {
		c.owner.send(message{Kind: lost, Pool: o.pool, ID: c.id})
	}
	c.owner, c.awaited, c.refusedBy, o.stale = nil, nil, "", true
	o.shut(o.queue.withdraw(c))
}

// sorted returns the claims in an order that does not depend on chance.
func (o *order) sorted() []*claim {
	claims := make([]*claim, 0, len(o.claims))
	for _, id := range slices.Sorted(maps.Keys(o.claims)) {
		claims = append(claims, o.claims[id])
	}
	return claims
}

// join follows the start of a session.
func (o *order) join(s *session) {
	delete(o.absent, s.member)
	if o.known {
		o.tellAll(s)
	} else if o.rounds != nil {
		s.send(message{Kind: rounds, Pool: o.pool, Rounds: o.rounds})
	}
	o.reconsider()
}

// tellAll gives a proxy the locks, in place of whatever it had.
func (o *order) tellAll(s *session) {
	for _, c := range o.sorted() {
		if m := (message{Kind: shut, Pool: o.pool, ID: c.id, Scope: new(c.held)}); c.holds && c.owner != s {
			if c.awaited[s.member] {
				m.Number = c.number
			}
			s.send(m)
		}
	}
	if o.unread != nil {
		s.send(message{Kind: shut, Pool: o.pool, ID: o.unreadID, Scope: &txn.Scope{Nodes: o.unread}})
	}
	s.send(message{Kind: reset, Pool: o.pool, Rounds: o.rounds})
}

// leave follows the end of a session. Unless the proxy has said that it serves no more,
// no lock is granted until it is back or has been shut out.
func (o *order) leave(s *session, stopped bool) {
	if !stopped {
		o.absent[s.member] = true
	}
	o.queue.pause(true)
	for _, c := range o.sorted() {
		if c.owner == s {
			o.disown(c)
		} else if stopped {
			o.excuse(c, s.member)
		}
	}
	o.reconsider()
}

// announce tells the proxies of rounds, the first of which is in the table.
func (o *order) announce(current ...uint64) {
	o.rounds = current
	for _, s := range o.leader.sessions {
		s.send(message{Kind: rounds, Pool: o.pool, Rounds: current})
	}
}

// shutOut follows the end of the leases of some proxies that have missed the new round.
func (o *order) shutOut(members map[string]*session) {
	for member, last := range members {
		// One that has had a session since may have heard of the round.
		if o.leader.latest[member] != last || o.leader.sessions[member] != nil {
			continue
		}
		delete(o.absent, member)
		for _, c := range o.sorted() {
			o.excuse(c, member)
		}
	}
}

// unready reports whether a regroup must come before the next grant.
func (o *order) unready() bool {
	routes := o.leader.routes(o.pool)
	return o.stale || o.fence == "" || o.refusal != nil || len(o.absent) > 0 ||
		routes == nil || routes.Pool.LockRound == 0 || !slices.Contains(o.rounds, routes.Pool.LockRound)
}

func (o *order) mustPause() bool { return o.regrouping || o.leader.yielding || o.unready() }

// wantsRegroup is false for a pool that nobody locks and that has no past to look into.
// A proxy that is only restarting then costs no change of topology.
func (o *order) wantsRegroup() bool {
	routes := o.leader.routes(o.pool)
	switch {
	case routes == nil:
		return false
	case o.stale, routes.MayHaveLocks() && (!o.known || !slices.Contains(o.rounds, routes.Pool.LockRound)):
		return true
	case !o.unready():
		return false
	}
	for _, c := range o.claims {
		if _, waits := o.queue.waiting[c]; waits && !c.holds || c.awaited != nil && len(o.absent) > 0 {
			return true
		}
	}
	return false
}

// reconsider follows every change.
func (o *order) reconsider() {
	paused := o.mustPause()
	if o.shut(o.queue.pause(paused)); paused && !o.regrouping {
		notify(o.wake)
	}
}

// conclude ends a regroup that has set a fence, or found no need of one.
func (o *order) conclude(f findings) {
	o.fence, o.unfenced, o.refusal, o.regrouped, o.regrouping = f.fence, f.unfenced, nil, time.Now(), false
	o.fenced = slices.Sorted(maps.Keys(f.journals))
	if f.rival != "" {
		o.refusal = fmt.Errorf("another ringproxy (%s) uses this pool's servers, and would not heed this one's locks; "+
			"make them one cluster, or set cross_node_multi: split", f.rival)
	}
	// A step's guard is a script, and would not stop the step on a node that runs none.
	for _, node := range slices.Sorted(maps.Keys(f.unfenced)) {
		if o.refusal == nil && errors.As(f.unfenced[node], new(denial)) {
			o.refusal = f.unfenced[node]
		}
	}
	o.queue.pause(true)
	o.adopt(f)
	if !o.known {
		o.known = true
		o.rounds = []uint64{f.round}
		for _, s := range o.leader.sessions {
			o.tellAll(s)
		}
	} else if !slices.Contains(o.rounds, f.round) {
		o.announce(f.round)
	}
	for _, c := range o.sorted() {
		switch {
		case o.wasSlow(c.refusedBy):
		case c.refusedBy != "":
			o.answer(c, f.unfenced[c.refusedBy])
			c.refusedBy = ""
		case o.refusal != nil && !c.holds:
			o.answer(c, o.refusal)
			o.remove(c)
		}
	}
	o.reconsider()
	o.leader.progress()
}
