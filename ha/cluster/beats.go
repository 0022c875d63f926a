package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

const (
	beatInterval = 200 * time.Millisecond
	// silentAfter is how long a member may take over a beat.
	silentAfter = time.Second
	// connectWaitLimit is allowed instead where a call needs a new connection. On
	// an overloaded host, handshakes that are cut short only add to the load.
	connectWaitLimit = 4 * time.Second
)

// follower is what the leader knows of one member at one address. The leader
// is its own follower too. leader.mu guards the fields that change.
type follower struct {
	name    raft.ServerID
	address raft.ServerAddress
	ctx     context.Context // ends when it leaves or moves
	stop    context.CancelFunc

	voter     bool
	tried     bool  // a beat has been answered or has failed
	failure   error // of the last beat
	echo      echo  // the last one
	heard     time.Time
	confirmed time.Time // when the last beat was sent that found it in this term
	roster    []ProxyStatus
	// offered is the newest state that it may have been given.
	offered *state
}

func (f *follower) inTouch() bool {
	return f.tried && f.failure == nil && time.Since(f.heard) < silentAfter
}

func (l *leader) everyFollower(is func(*follower) bool) bool {
	for _, f := range l.followers {
		if !is(f) {
			return false
		}
	}
	return true
}

func (l *leader) followerWhere(is func(*follower) bool) *follower {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.followers {
		if is(f) {
			return f
		}
	}
	return nil
}

// enrol brings the followers into line with Raft's members.
func (l *leader) enrol() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return
	}
	defer l.progress.fire()
	servers := l.m.servers()
	for name, f := range l.followers {
		if !slices.ContainsFunc(servers, func(s raft.Server) bool { return s.Address == f.address }) {
			f.stop()
			delete(l.followers, name)
		}
	}
	for _, server := range servers {
		f := l.followers[server.ID]
		if f == nil {
			f = &follower{name: server.ID, address: server.Address, offered: l.state, heard: time.Now()}
			f.ctx, f.stop = context.WithCancel(l.ctx)
			l.followers[server.ID] = f
			l.running.Go(func() { l.keepBeating(f) })
		}
		f.voter = server.Suffrage == raft.Voter
	}
}

// horizon returns the latest that a lease from this leader may end: one lease
// after a majority was last known to be in its term. Any successor was elected
// after that moment, and waits out a lease before it counts on a change.
//
// Raft's VerifyLeader would not do, as it counts members that do not vote.
func (l *leader) horizon() time.Time {
	var confirmed []time.Time
	for _, f := range l.followers {
		if f.voter {
			confirmed = append(confirmed, f.confirmed)
		}
	}
	if confirmed == nil {
		return time.Time{}
	}
	slices.SortFunc(confirmed, time.Time.Compare)
	return confirmed[(len(confirmed)-1)/2].Add(leaseTime)
}

// confirm returns once a majority has been in this term at a time after now.
func (l *leader) confirm(ctx context.Context) error {
	wanted := time.Now().Add(leaseTime)
	l.beatNow.fire()
	return l.until(ctx, func() bool { return l.horizon().After(wanted) })
}

// keepTime makes all beats leave together, which lets an idle leader sleep.
func (l *leader) keepTime() {
	for pause(l.ctx, beatInterval, nil) {
		l.beatNow.fire()
	}
}

func (l *leader) keepBeating(f *follower) {
	defer l.m.peers.Forget(target(f.address))
	for f.ctx.Err() == nil {
		due := l.beatNow.wait()
		if again := l.beat(f); !again {
			select {
			case <-due:
			case <-f.ctx.Done():
			}
		}
	}
}

// beat exchanges one beat, and reports whether another should follow at once
// because the member has only now become able to take a state and a lease.
func (l *leader) beat(f *follower) (again bool) {
	sent := time.Now()
	b := l.compose(f)
	waitLimit := silentAfter
	if b.Participant == "" {
		waitLimit = connectWaitLimit
	}
	ctx, cancel := context.WithTimeout(f.ctx, waitLimit)
	defer cancel()
	var e echo
	var err error
	if f.name == l.m.name {
		e, err = l.m.answerBeat(ctx, b)
	} else {
		err = l.m.peers.Call(ctx, target(f.address), methodBeat, b, &e)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.progress.fire()
	f.tried, f.failure = true, err
	if err != nil {
		f.roster = nil
		return false
	}
	if e.Participant != f.echo.Participant {
		f.roster = nil
		l.tendNow.fire()
	}
	f.echo, f.heard = e, time.Now()
	if e.Term <= l.term {
		f.confirmed = sent
	}
	return e.Participant != b.Participant
}

// compose writes a member's next beat. One that is not answering is offered no
// state, so that what it may be serving stays known and can be fenced once.
func (l *leader) compose(f *follower) beat {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := beat{Serial: l.state.Serial}
	if !f.tried || f.failure != nil {
		return b
	}
	if f.echo.Serial < l.state.Serial {
		b.State, f.offered = l.state, l.state
	}
	if roster := l.roster(); !slices.Equal(roster, f.roster) {
		b.Roster, f.roster = roster, roster
	}
	// The stamp was taken before it was heard, so this errs on the early side.
	b.Participant = f.echo.Participant
	if horizon := l.horizon(); horizon.After(f.heard) {
		b.Until = f.echo.Stamp + horizon.Sub(f.heard)
	}
	return b
}
