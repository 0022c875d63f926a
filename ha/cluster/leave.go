package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"ringproxy/ha"
	"ringproxy/router"
)

// unseat removes a member, unless that would cost the quorum.
func (l *leader) unseat(seats []seat, i int) error {
	voters, present := 0, 0
	for j, s := range seats {
		if j != i && s.Suffrage == raft.Voter {
			voters++
			if s.inTouch {
				present++
			}
		}
	}
	if 2*present <= voters {
		return fmt.Errorf("only %d of the other %d voters are in touch, which is no majority; remove the silent proxies first", present, voters)
	}
	return l.reconfigured(l.m.raft.RemoveServer(seats[i].ID, 0, 0))
}

// HandOver gives the leadership to another voter, if this proxy has it and one
// is in touch, and keeps others from handing it here. The proxy goes on
// serving until Close.
func (c *Cluster) HandOver(ctx context.Context) error {
	m := c.member.Load()
	if m == nil {
		return nil
	}
	m.leaving.Store(true)
	if l := m.term.Load(); l != nil {
		if _, err := l.handOver(ctx); err != nil {
			return fmt.Errorf("hand over the leadership: %w", err)
		}
	}
	return nil
}

// handOver reports whether another voter took the leadership.
func (l *leader) handOver(ctx context.Context) (done bool, err error) {
	for _, s := range l.seats() {
		if s.ID == l.m.name || s.Suffrage != raft.Voter || !s.fit {
			continue
		}
		if err = await(ctx, l.m.raft.LeadershipTransferToServer(s.ID, s.Address)); err == nil || l.m.raft.State() != raft.Leader {
			return true, nil
		}
	}
	return false, err
}

// RemoveProxy takes a proxy out of the cluster for good. One that is running
// learns of it, and its Done is closed. The error is ErrUnknownProxy if it has
// been removed already, and another if the cluster never had it.
func (c *Cluster) RemoveProxy(ctx context.Context, id string) error {
	var found bool
	err := c.Forward(ctx, methodRemove, id, &found)
	if err == nil && !found {
		err = ErrUnknownProxy
	}
	if err != nil && (id != c.id || !errors.Is(c.Err(), ErrRemoved)) {
		return fmt.Errorf("remove proxy %q: %w", id, err)
	}
	return nil
}

func (c *Cluster) answerRemove(ctx context.Context, leading ha.Leader, decode func(any) error) (found any, err error) {
	var id string
	if err := decode(&id); err != nil {
		return nil, err
	}
	l, amongPeers := leading.(*leader)
	if id != c.id {
		members := []string{c.id}
		if amongPeers {
			members = l.Members()
		}
		if err := noteRemoval(ctx, leading, members, id); err != nil || !amongPeers {
			return false, err
		}
		return l.remove(id)
	}
	if amongPeers {
		if done, _ := l.handOver(ctx); done {
			return nil, errNotRun
		}
	}
	return nil, errors.New("it leads the cluster, and no other voter is in touch to take over")
}

// noteRemoval puts a member's id on record before it goes, so that a repeated removal can be
// told from a misspelt one. It fails for an id that the cluster neither has nor had.
func noteRemoval(ctx context.Context, leading ha.Leader, members []string, id string) error {
	name, t := router.ProxyName(id), leading.Topology()
	if t.MayHaveHad(name) {
		return nil
	}
	if !slices.Contains(members, id) {
		return fmt.Errorf("the cluster has no such proxy; its proxies are %s", strings.Join(slices.Sorted(slices.Values(members)), ", "))
	}
	_, err := leading.Commit(ctx, func(t *router.Topology) error {
		t.NoteDeparted(name)
		return nil
	})
	return err
}

func (l *leader) remove(id string) (found bool, err error) {
	// A new leader may still be connecting to a proxy, which is no sign that it is silent.
	calling, cancel := context.WithTimeout(l.ctx, connectWaitLimit)
	defer cancel()
	l.awaitRollCall(calling)
	l.reshape.Lock()
	defer l.reshape.Unlock()
	seats := l.seats()
	i := slices.IndexFunc(seats, func(s seat) bool { return ProxyID(string(s.ID)) == id })
	if i < 0 {
		return false, nil
	}
	if err := l.unseat(seats, i); err != nil {
		return true, err
	}
	l.m.log.Info("removed a proxy", "proxy", id)
	l.tendNow.fire()
	if seats[i].inTouch {
		// If this fails, the proxy is told when it asks why the beats stopped.
		ctx, cancel := context.WithTimeout(l.ctx, silentAfter)
		defer cancel()
		_ = l.m.peers.CallAfresh(ctx, target(seats[i].Address), methodDismiss, struct{}{}, nil)
		// No change waits for it from now on, so its last lease must end first.
		pause(l.ctx, leaseWait, nil)
	}
	return true, nil
}
