package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"ringproxy/ha/internal/peer"
)

// replaceAfter is how long a voter may be silent before a follower gets its vote.
const replaceAfter = 5 * time.Second

// seat is one member, as the choice of voters sees it.
type seat struct {
	raft.Server
	inTouch bool
	// fit means that it could vote: in touch, serving, and up with the log.
	fit    bool
	silent time.Duration
}

func countVoters(servers []raft.Server) (n int) {
	for _, s := range servers {
		if s.Suffrage == raft.Voter {
			n++
		}
	}
	return n
}

// seats returns the members in the order that they joined.
func (l *leader) seats() []seat {
	l.mu.Lock()
	defer l.mu.Unlock()
	var seats []seat
	for _, server := range l.m.servers() {
		s := seat{Server: server}
		if f := l.followers[server.ID]; f != nil {
			s.inTouch, s.silent = f.inTouch(), time.Since(f.heard)
			s.fit = s.inTouch && !f.echo.Leaving && f.echo.Error == "" && f.echo.Saved > 0 &&
				f.echo.LastIndex > 0 && f.echo.LastIndex+entriesPerSnapshot > l.m.raft.LastIndex()
		}
		seats = append(seats, s)
	}
	return seats
}

// nextVote returns the member whose vote should be given or taken next, if any.
// A silent voter loses its vote only when a follower is fit to have it.
func nextVote(seats []seat) (chosen raft.Server, found bool) {
	heir := slices.IndexFunc(seats, func(s seat) bool { return s.Suffrage != raft.Voter && s.fit })
	if heir < 0 {
		return chosen, false
	}
	voters := slices.DeleteFunc(slices.Clone(seats), func(s seat) bool { return s.Suffrage != raft.Voter })
	if len(voters) < maxVoters {
		return seats[heir].Server, true
	}
	if i := slices.IndexFunc(voters, func(s seat) bool { return s.silent > replaceAfter }); i >= 0 {
		return voters[i].Server, true
	}
	return chosen, false
}

// tend keeps the right members voting, and logs those that come and go.
func (l *leader) tend() {
	away := make(map[raft.ServerID]bool)
	var arrived time.Time
	for {
		news := l.tendNow.wait()
		l.tendVotes()
		for _, s := range l.seats() {
			if gone := s.silent > silentAfter; gone && !away[s.ID] {
				l.m.log.Warn("a proxy is out of touch", "proxy", ProxyID(string(s.ID)), "error", l.failureOf(s.ID))
			} else if !gone && away[s.ID] {
				l.m.log.Info("a proxy is back in touch", "proxy", ProxyID(string(s.ID)))
			}
			away[s.ID] = s.silent > silentAfter
		}
		wait := time.Second
		if servers := l.m.servers(); time.Since(arrived) < time.Second && countVoters(servers) < min(len(servers), maxVoters) {
			wait = 10 * time.Millisecond // a newcomer is about to be fit
			l.beatNow.fire()
		}
		select {
		case <-news:
			arrived = time.Now()
		case <-time.After(wait):
		case <-l.ctx.Done():
			return
		}
	}
}

func (l *leader) failureOf(name raft.ServerID) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.followers[name]; f != nil && f.failure != nil {
		return f.failure
	}
	return context.DeadlineExceeded
}

// tendVotes leaves a change that fails to its next call.
func (l *leader) tendVotes() {
	l.reshape.Lock()
	defer l.reshape.Unlock()
	if l.relocate(l.m.name, l.m.address()) != nil {
		return
	}
	for server, found := nextVote(l.seats()); found; server, found = nextVote(l.seats()) {
		var future raft.Future
		if server.Suffrage == raft.Voter {
			future = l.m.raft.DemoteVoter(server.ID, 0, 0)
		} else {
			future = l.m.raft.AddVoter(server.ID, server.Address, 0, 0)
		}
		if l.reconfigured(future) != nil {
			return
		}
	}
}

// reconfigured waits for a change of the membership. l.reshape must be held.
func (l *leader) reconfigured(future raft.Future) error {
	err := await(l.ctx, future)
	l.enrol()
	l.beatNow.fire()
	l.m.reshaped.fire()
	if err != nil {
		return fmt.Errorf("%w (%s)", ErrNotLeader, err.Error())
	}
	return nil
}

func (l *leader) find(name raft.ServerID) (server raft.Server, found bool) {
	servers := l.m.servers()
	if i := slices.IndexFunc(servers, func(s raft.Server) bool { return s.ID == name }); i >= 0 {
		return servers[i], true
	}
	return server, false
}

// relocate records a member's address, or adds it without a vote. A voter keeps
// its vote. l.reshape must be held.
func (l *leader) relocate(name raft.ServerID, at raft.ServerAddress) error {
	if server, _ := l.find(name); server.Address == at {
		return nil
	}
	return l.reconfigured(l.m.raft.AddNonvoter(name, at, 0, 0))
}

// hear answers a member's announcement.
func (l *leader) hear(ctx context.Context, a announcement) (removed bool, err error) {
	ctx, cancel := within(ctx, l.ctx)
	defer cancel()
	if err := l.confirm(ctx); err != nil {
		return false, err
	}
	l.reshape.Lock()
	defer l.reshape.Unlock()
	if _, found := l.find(a.Member); !found {
		// The removal is final only once it is committed.
		return true, await(ctx, l.m.raft.Barrier(0))
	}
	return false, l.relocate(a.Member, address(a.Member, a.Addr))
}

// admit adds a proxy to the cluster. It takes the place of a silent one with
// its id, which is what it was before its data directory was lost.
func (l *leader) admit(a announcement) (refusal string, err error) {
	if err := l.reach(a.Member, a.Addr); err != nil {
		return "", fmt.Errorf("the leader cannot call this proxy back; check --advertise: %w", err)
	}
	l.reshape.Lock()
	defer l.reshape.Unlock()
	id := ProxyID(string(a.Member))
	seats := l.seats()
	i := slices.IndexFunc(seats, func(s seat) bool { return ProxyID(string(s.ID)) == id })
	switch format := l.current().format(); {
	case max(a.Format, firstFormat) < format:
		return fmt.Sprintf("the cluster is in format %d, which this proxy's release does not know; upgrade this proxy", format), nil
	case i < 0 && len(seats) >= maxProxies:
		return fmt.Sprintf("the cluster has its limit of %d proxies; remove those that are gone with \"proxyctl remove-proxy\"", maxProxies), nil
	case i < 0 || seats[i].ID == a.Member:
	case seats[i].ID == l.m.name || l.reach(seats[i].ID, target(seats[i].Address).Addr) == nil:
		return fmt.Sprintf("the id %q is in use by the proxy at %s; choose another with --id", id, target(seats[i].Address).Addr), nil
	default:
		if err := l.unseat(seats, i); err != nil {
			return "", err
		}
	}
	if err := l.relocate(a.Member, address(a.Member, a.Addr)); err != nil {
		return "", err
	}
	l.m.log.Info("a proxy joined", "proxy", id, "addr", a.Addr)
	return "", nil
}

// reach checks that a proxy is at an address at this moment.
func (l *leader) reach(name raft.ServerID, addr string) error {
	ctx, cancel := context.WithTimeout(l.ctx, connectWaitLimit)
	defer cancel()
	defer l.m.peers.Forget(peer.Target{Addr: addr})
	var there card
	if err := l.m.peers.Call(ctx, peer.Target{Addr: addr}, methodMeet, struct{}{}, &there); err != nil {
		return err
	}
	if there.Member != string(name) {
		return fmt.Errorf("proxy %q answers at %s", ProxyID(there.Member), addr)
	}
	return nil
}
