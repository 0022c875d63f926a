package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"ringproxy/ha/internal/peer"
	"ringproxy/router"
)

const (
	lobbyPoll = 100 * time.Millisecond
	// joinTimeout bounds one attempt to join.
	joinTimeout = 4 * connectWaitLimit
	// pledgeTime is how long a proxy waits for the founder that it has backed.
	// It leaves that one time to count its backers and be met again.
	pledgeTime = 3 * connectWaitLimit
	// lobbyReminder is how often a proxy says what it is waiting for.
	lobbyReminder = 10 * time.Second
)

// lobby is where a proxy waits until it has founded a cluster or joined one.
type lobby struct {
	*Cluster

	mu      sync.Mutex
	backed  string // the member that may count this proxy towards Expect
	backing time.Time
}

// card introduces a proxy to a stranger.
type card struct {
	Member    string `json:"member"`
	InCluster bool   `json:"in_cluster,omitempty"`
	// Cluster is the id of the one that it is in, once it has a topology.
	Cluster string `json:"cluster,omitempty"`
	Expect  int    `json:"expect,omitempty"`
	// HasTopology means that it has a file to found a cluster with.
	HasTopology bool `json:"has_topology,omitempty"`
	// Format is as in an echo.
	Format router.Format `json:"format,omitempty"`
	// Postponed is Cluster.Postponed.
	Postponed string `json:"postponed,omitempty"`

	addr string
}

// admission answers a request to join. It has one field set, or none if the
// proxy asked knows of no leader.
type admission struct {
	Lineage string `json:"lineage,omitempty"`
	Leader  string `json:"leader,omitempty"` // the address to ask instead
	Refusal string `json:"refusal,omitempty"`
}

// hopeless is a failure to join that waiting will not cure.
type hopeless struct{ error }

func (h hopeless) Unwrap() error { return h.error }

func (b *lobby) answerMeet(context.Context, struct{}) (card, error) {
	stored := b.dir.read()
	var cluster string
	if stored.State != nil {
		cluster = stored.State.Topology.Cluster
	}
	return card{
		Member: stored.Member, InCluster: stored.Lineage != "", Cluster: cluster, Expect: b.config.Expect,
		HasTopology: b.config.Topology != nil, Format: b.newestFormat, Postponed: b.Postponed(),
	}, nil
}

// MemberAt reports whether the proxy at a peer address is, or may be, a member of
// the cluster with that id. It may be called from Config.Vet.
func (c *Cluster) MemberAt(ctx context.Context, addr, cluster string) (bool, error) {
	if c.peers == nil {
		return false, errors.New("a proxy without --peer cannot call others")
	}
	defer c.peers.Forget(peer.Target{Addr: addr})
	var there card
	err := c.peers.Call(ctx, peer.Target{Addr: addr}, methodMeet, struct{}{}, &there)
	return there.InCluster && cmp.Or(there.Cluster, cluster) == cluster, err
}

// answerPledge backs one founder at a time, so that two cannot both count this
// proxy.
func (b *lobby) answerPledge(_ context.Context, founder string) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dir.read().Lineage != "" || b.backed != founder && time.Since(b.backing) < pledgeTime {
		return false, nil
	}
	b.backed, b.backing = founder, time.Now()
	return true, nil
}

func (c *Cluster) answerJoin(_ context.Context, a announcement) (admission, error) {
	if !validID.MatchString(ProxyID(string(a.Member))) || !dialable(a.Addr) {
		return admission{Refusal: "its id or advertised address is malformed"}, nil
	}
	if leading := c.leading(); leading != nil {
		if l, ok := leading.Leader.(*leader); ok {
			refusal, err := l.admit(a)
			if refusal != "" || err != nil {
				return admission{Refusal: refusal}, err
			}
			return admission{Lineage: c.dir.read().Lineage}, nil
		}
	}
	if m := c.member.Load(); m != nil {
		leader, _ := m.raft.LeaderWithID()
		return admission{Leader: target(leader).Addr}, nil
	}
	return admission{}, nil
}

// enter returns once the data directory names this proxy's cluster.
func (b *lobby) enter(ctx context.Context) error {
	if stored := b.dir.read(); stored.Member == "" || stored.ID != b.id {
		b.dir.draft(func(r *record) { r.ID, r.Member = b.id, b.id+"/"+nonce() })
	}
	if len(b.config.Join) == 0 {
		first, err := b.awaitFirstState(ctx)
		if err != nil {
			return err
		}
		return b.found(first)
	}
	for _, addr := range b.config.Join {
		defer b.peers.Forget(peer.Target{Addr: addr})
	}
	remind := time.Now().Add(leaseTime)
	for {
		err := b.try(ctx)
		if err == nil || errors.As(err, new(hopeless)) {
			return err
		}
		if time.Now().After(remind) {
			remind = time.Now().Add(lobbyReminder)
			b.log.Warn("waiting to join a cluster", "reason", err)
		}
		if !pause(ctx, lobbyPoll, nil) {
			return fmt.Errorf("join a cluster: %s: %w", err.Error(), ctx.Err())
		}
	}
}

func (b *lobby) found(first *state) error {
	if err := b.local.adopt(first); err != nil {
		return err
	}
	return b.enlist(func(r *record) { r.Lineage, r.Founder, r.State = nonce(), true, first })
}

// enlist creates Raft's files after a record, without which they are damage, and
// before the record that makes their loss an error.
func (b *lobby) enlist(change func(*record)) error {
	if err := b.dir.saveDraft(); err != nil {
		return err
	}
	store, err := b.dir.openStore()
	if err != nil {
		return err
	}
	if err := store.Close(); err != nil {
		return err
	}
	return b.dir.update(change)
}

// try makes one attempt to join or found a cluster.
func (b *lobby) try(ctx context.Context) error {
	others, failure := b.meet(ctx)
	clustered := false
	for _, other := range others {
		if other.InCluster {
			clustered = true
			b.postponed.Store("")
			if failure = b.join(ctx, other.addr); failure == nil || errors.As(failure, new(hopeless)) {
				return failure
			}
		}
	}
	switch {
	case clustered:
		return failure
	case b.config.Expect > 0:
		return b.tryFounding(ctx, others, failure)
	case errors.Is(failure, peer.ErrSecret), errors.Is(failure, peer.ErrRefused):
		return hopeless{fmt.Errorf("join a cluster: %w", failure)}
	}
	return cmp.Or(failure, errors.New("no proxy in --join is in a cluster; start one without --join, or all with --expect"))
}

// meet returns the other proxies that answer, and why some do not.
func (b *lobby) meet(ctx context.Context) ([]card, error) {
	ctx, cancel := context.WithTimeout(ctx, connectWaitLimit)
	defer cancel()
	cards, failures := make([]card, len(b.config.Join)), make([]error, len(b.config.Join))
	var calls sync.WaitGroup
	for i, addr := range b.config.Join {
		cards[i].addr = addr
		calls.Go(func() { failures[i] = b.peers.Call(ctx, peer.Target{Addr: addr}, methodMeet, struct{}{}, &cards[i]) })
	}
	calls.Wait()
	// The list may name this proxy, and another under two addresses.
	cards = slices.DeleteFunc(cards, func(c card) bool { return c.Member == "" || c.Member == b.dir.read().Member })
	slices.SortFunc(cards, func(a, b card) int { return cmp.Compare(a.Member, b.Member) })
	return slices.CompactFunc(cards, func(a, b card) bool { return a.Member == b.Member }), errors.Join(failures...)
}

func (b *lobby) join(ctx context.Context, addr string) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	if err := b.dir.saveDraft(); err != nil { // the leader is about to list this name
		return hopeless{err}
	}
	self := announcement{raft.ServerID(b.dir.read().Member), b.advertised(), b.newestFormat}
	for range 2 { // the proxy asked, then the leader that it names
		defer b.peers.Forget(peer.Target{Addr: addr})
		var answer admission
		switch err := b.peers.Call(ctx, peer.Target{Addr: addr}, methodJoin, self, &answer); {
		case err != nil:
			return err
		case answer.Refusal != "":
			return hopeless{fmt.Errorf("join the cluster at %s: %s", addr, answer.Refusal)}
		case answer.Lineage != "":
			if err := b.enlist(func(r *record) { r.Lineage = answer.Lineage }); err != nil {
				return hopeless{err}
			}
			return nil
		}
		addr = cmp.Or(answer.Leader, addr)
	}
	return fmt.Errorf("the cluster at %s has no leader", addr)
}

// tryFounding founds the cluster if enough proxies back this one. The first by
// name that has a topology asks them to, and the rest then join it.
func (b *lobby) tryFounding(ctx context.Context, others []card, absent error) error {
	self, expect := b.dir.read().Member, b.config.Expect
	others = slices.DeleteFunc(others, func(c card) bool { return c.Expect != expect })
	if len(others)+1 < expect {
		b.postponed.Store("")
		return errors.Join(fmt.Errorf("%d of the %d proxies with --expect %d have met", len(others)+1, expect, expect), absent)
	}
	first := slices.IndexFunc(others, func(c card) bool { return c.HasTopology })
	switch {
	case first < 0 && b.config.Topology == nil:
		return errors.New("none of the proxies has a topology; start one with --config")
	case first >= 0 && (b.config.Topology == nil || others[first].Member < self):
		b.postponed.Store(others[first].Postponed)
		return fmt.Errorf("proxy %q is to found the cluster", ProxyID(others[first].Member))
	}
	// The new cluster would turn it away, and be smaller than was asked for.
	if i := slices.IndexFunc(others, func(c card) bool { return max(c.Format, firstFormat) < b.newestFormat }); i >= 0 {
		return fmt.Errorf("proxy %q runs an older release; upgrade it, since a new cluster starts in the newest format", ProxyID(others[i].Member))
	}
	founded, err := b.firstState(ctx)
	if errors.Is(err, ErrPostponed) {
		return err
	} else if err != nil {
		return hopeless{err}
	}
	ctx, cancel := context.WithTimeout(ctx, connectWaitLimit)
	defer cancel()
	backed, _ := b.answerPledge(ctx, self)
	backers := 1
	for _, other := range others {
		var pledged bool
		if backed && b.peers.Call(ctx, peer.Target{Addr: other.addr}, methodPledge, self, &pledged) == nil && pledged {
			backers++
		}
	}
	if !backed || backers < expect || ctx.Err() != nil {
		return errors.New("another proxy may be founding the cluster")
	}
	if err := b.found(founded); err != nil {
		return hopeless{err}
	}
	return nil
}
