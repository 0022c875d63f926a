package lock

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/txn"
)

// orphan is an attempt that its proxy will not finish.
type orphan struct {
	txn.Case
	trail
	claim *claim // nil if it keeps no keys locked
	since time.Time
	// busy says that the leader is working on it. version rises when that ends, and so
	// dates what was read before.
	busy    bool
	version int
	// failure is why the last try failed, and retry when the next is due.
	failure error
	retry   time.Time
}

// trail is what the leader knows of an attempt, whatever the servers evict.
type trail struct {
	// It may have entries on the nodes, from the fence numbered under on.
	under uint64
	nodes []string
	// commit is the last one seen, if any.
	commit txn.Commit
}

// erasedFrom returns the nodes whose loss may be why the attempt has no entries. One that
// is half done has some on at least two.
func (t trail) erasedFrom(journals map[string]txn.Journal) []string {
	lost := slices.DeleteFunc(slices.Clone(t.nodes), func(node string) bool { return !journals[node].LostSince(t.under) })
	if len(lost) < 2 {
		return nil
	}
	return lost
}

// orphanage is the part of an order that is about recovery.
type orphanage struct {
	orphans map[string]*orphan
	// unread names the nodes that are locked whole, since their journals may show more.
	unread      []string
	unreadID    string
	unreadSince time.Time
}

// findings is what the leader has read of a pool's journals.
type findings struct {
	round   uint64
	serving []string
	// fence is on every node in journals. unfenced says why each other node lacks it.
	fence    string
	journals map[string]txn.Journal
	unfenced map[string]error
	// blank has the nodes of unfenced that showed no entries and can get none.
	blank map[string]bool
	rival string

	// As of before the reading, disowned has the claims with no holder, and idle the version
	// of each orphan that the leader was not working on.
	disowned []*claim
	idle     map[string]int
	// commits has what is known of both.
	commits map[string]txn.Commit
	// review says that the fence is an old one, so that others are still writing.
	review bool
}

// beforeReading notes what a reading that is about to begin will be able to settle.
func (o *order) beforeReading(f *findings) {
	f.idle, f.commits = map[string]int{}, map[string]txn.Commit{}
	for id, orphan := range o.orphans {
		if !orphan.busy {
			f.idle[id], f.commits[id] = orphan.version, orphan.commit
		}
	}
	for _, c := range o.sorted() {
		if c.owner == nil && c.granted && !strings.HasPrefix(c.id, orphanPrefix) && !f.review {
			f.disowned, f.commits[c.id] = append(f.disowned, c), c.trail.commit
		}
	}
}

// orphanPrefix starts the names of the leader's own locks.
const orphanPrefix = "orphan-"

// adopt makes the locks follow the journals. New locks are sent before those that they
// replace are lifted.
func (o *order) adopt(f findings) {
	for _, c := range f.disowned {
		o.orphans[c.id], f.idle[c.id] = &orphan{trail: c.trail, since: time.Now()}, 0
	}
	doubtful := !o.known || len(o.orphans) > 0
	var unread []string
	for _, node := range slices.Sorted(maps.Keys(f.unfenced)) {
		if !f.blank[node] && (doubtful || slices.Contains(o.unread, node)) {
			unread = append(unread, node)
		}
	}

	cases := map[string]txn.Case{}
	for _, c := range txn.Judge(f.serving, f.journals, f.commits) {
		if o.orphans[c.ID] == nil && o.claims[c.ID] == nil && !f.review {
			// An attempt that this leader has seen end has left only litter. That goes all at
			// once, since a later leader would take a part of it for a broken request.
			found := &orphan{since: time.Now()}
			switch seenToEnd := strings.HasPrefix(c.ID, o.leader.name); {
			case !seenToEnd:
				found.trail = trail{under: txn.FenceNumber(f.fence), nodes: f.serving}
			case c.Missing != nil:
				continue
			default:
				c.Dismiss()
			}
			o.orphans[c.ID], f.idle[c.ID] = found, 0
		}
		cases[c.ID] = c
	}
	replaced := slices.Clone(f.disowned)
	for _, id := range slices.Sorted(maps.Keys(f.idle)) {
		orphan := o.orphans[id]
		if orphan == nil || orphan.busy || orphan.version != f.idle[id] {
			continue
		}
		c, found := cases[id]
		if commit, known := c.Commit(); known {
			orphan.commit = commit
		}
		if orphan.Case = c; !found && len(f.unfenced) == 0 {
			delete(o.orphans, id)
			if nodes := orphan.erasedFrom(f.journals); nodes != nil {
				o.giveUp(id, nodes)
			}
		}
		if old := orphan.claim; old == nil || !reflect.DeepEqual(old.held, c.Scope.With(txn.Scope{})) {
			if orphan.claim = o.lockForOrphan(c); old != nil {
				replaced = append(replaced, old)
			}
		}
	}
	o.lockUnread(unread)
	for _, c := range replaced {
		o.remove(c)
	}
}

// lockForOrphan need wait for no proxy. Each has had the keys that the orphan has used
// locked all along, or has served nothing since. For its other keys, see mustYield.
func (o *order) lockForOrphan(c txn.Case) *claim {
	if c.Scope.Empty() && c.Verdict != txn.Resume {
		return nil
	}
	lock := &claim{id: orphanPrefix + o.leader.nextName(), granted: true}
	o.claims[lock.id] = lock
	o.queue.force(lock, c.Scope)
	o.tell(message{Kind: shut, Pool: o.pool, ID: lock.id, Scope: new(lock.held)})
	return lock
}

// tell sends a change of locks to the proxies, unless they are yet to be told of all.
func (o *order) tell(m message) {
	for _, s := range o.leader.sessions {
		if o.known {
			s.send(m)
		}
	}
}

func (o *order) lockUnread(nodes []string) {
	if slices.Equal(nodes, o.unread) {
		return
	}
	old, oldID := o.unread, o.unreadID
	o.unread, o.unreadID = nodes, orphanPrefix+o.leader.nextName()
	if nodes != nil {
		o.tell(message{Kind: shut, Pool: o.pool, ID: o.unreadID, Scope: &txn.Scope{Nodes: nodes}})
	}
	if old != nil {
		o.tell(message{Kind: lift, Pool: o.pool, ID: oldID})
	} else {
		o.unreadSince = time.Now()
	}
}

// mustYield reports whether an orphan cannot be resumed yet. A node that was read late may
// show keys which the orphan had locked and not used, and which others have taken since.
// Only the holder of the token adds keys after it is recorded, so no two wait for each other.
func (o *order) mustYield(orphan *orphan) bool {
	return orphan.Verdict == txn.Resume && orphan.Scope.Token && o.queue.shared(orphan.claim)
}

// due returns the orphans to work on now, and marks them busy.
func (o *order) due() (due []*orphan) {
	for _, id := range slices.Sorted(maps.Keys(o.orphans)) {
		orphan := o.orphans[id]
		if !orphan.busy && orphan.Verdict != txn.Wait && !time.Now().Before(orphan.retry) && !o.mustYield(orphan) {
			if orphan.busy = true; orphan.claim != nil {
				orphan.claim.answers = make(chan txn.Answer, 1)
			}
			due = append(due, orphan)
		}
	}
	return due
}

// retryPause is the wait after a failure to finish an orphan.
const retryPause = 250 * time.Millisecond

// worked follows the leader's work on an orphan. needsFence says that some of that may yet land.
func (o *order) worked(orphan *orphan, failure error, needsFence bool) {
	verdict := orphan.Verdict
	orphan.busy, orphan.version, orphan.failure, orphan.Verdict = false, orphan.version+1, failure, txn.Wait
	if c := orphan.claim; c != nil {
		c.answers, c.awaited = nil, nil
		o.shut(o.queue.withdraw(c))
	}
	switch {
	case failure != nil:
		orphan.retry, o.stale = time.Now().Add(retryPause), o.stale || needsFence
	case verdict == txn.Forget:
		delete(o.orphans, orphan.ID)
		if orphan.claim != nil {
			o.remove(orphan.claim)
		}
		if orphan.Broken != nil {
			o.giveUp(orphan.ID, orphan.Broken)
		}
		o.leader.progress()
	}
	o.reconsider()
}

// recoveryLock is an orphan's lock, as a resumed request sees it.
type recoveryLock struct {
	order   *order
	id      string
	claim   *claim
	answers chan txn.Answer
}

func (r recoveryLock) ID() string                 { return r.id }
func (r recoveryLock) Answers() <-chan txn.Answer { return r.answers }

func (r recoveryLock) Extend(more txn.Scope, _ bool) {
	o := r.order
	o.leader.mu.Lock()
	defer o.leader.mu.Unlock()
	o.shut(o.queue.ask(r.claim, more))
	o.reconsider()
}

// drain waits until no proxy has a request in flight for the orphan's keys.
func (r recoveryLock) drain(limit time.Duration) error {
	o := r.order
	o.leader.mu.Lock()
	r.claim.wanted = r.claim.held
	o.shut([]*claim{r.claim})
	o.reconsider()
	o.leader.mu.Unlock()
	select {
	case <-r.answers:
		return nil
	case <-time.After(limit):
		return txn.ErrNoAnswer
	case <-o.leader.ctx.Done():
		return errDeposed
	}
}

// Renew refuses, since the journals must be read again behind any other fence.
func (r recoveryLock) Renew(string, string) { r.answers <- txn.Answer{Err: txn.ErrFenced} }

// Release and Abandon leave the lock until the journals show that the request is whole.
func (recoveryLock) Release()           {}
func (recoveryLock) Abandon(txn.Commit) {}
