package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"ringproxy/ha"
)

const (
	// electionTimeout is how long a leader may be silent.
	electionTimeout = 500 * time.Millisecond
	raftCallTimeout = 2 * time.Second
	// Each entry is a whole topology, so the log is kept short.
	entriesPerSnapshot = 64
	snapshotInterval   = 10 * time.Second
)

// member is a proxy whose Raft is running.
type member struct {
	*Cluster
	name    raft.ServerID
	raft    *raft.Raft
	store   *store
	machine *machine
	born    time.Time // what this process's stamps count from

	term    atomic.Pointer[leader] // nil unless it leads
	leaving atomic.Bool
	roster  atomic.Pointer[[]ProxyStatus] // as the leader last sent it
	// rebuffs has, by address, how each member answered this proxy's last
	// announcement: the error if it refused to talk, and otherwise nothing.
	rebuffs sync.Map

	leasing sync.Mutex
	vouched time.Time            // when the last lease from a leader ends
	leases  map[string]poolLease // by pool
}

func (c *Cluster) startMember(ctx context.Context) error {
	ctx, cancel := within(ctx, c.ctx)
	defer cancel()
	lobby := &lobby{Cluster: c}
	c.answerPeers(lobby)
	fresh := c.dir.read().Lineage == ""
	if fresh {
		if err := lobby.enter(ctx); err != nil {
			return err
		}
	}
	stored := c.dir.read()
	c.shutOutOlder(stored.State)
	if err := c.local.adopt(stored.State); err != nil {
		return err
	}
	m, err := c.startRaft(stored)
	if err != nil {
		return err
	}
	if fresh || stored.State == nil {
		err = m.awaitWelcome(ctx)
	}
	if cause := c.Err(); cause != nil {
		return cause
	}
	return err
}

func (c *Cluster) answerPeers(lobby *lobby) {
	c.peers.HandleStrangers(methodMeet, typed(lobby.answerMeet))
	c.peers.HandleStrangers(methodPledge, typed(lobby.answerPledge))
	c.peers.HandleStrangers(methodJoin, typed(c.answerJoin))
	c.peers.Handle(methodCall, typed(c.answerCall))
	c.peers.Handle(methodForward, typed(c.answerForward))
	c.peers.Handle(methodBeat, asMember(c, (*member).answerBeat))
	c.peers.Handle(methodDrain, asMember(c, (*member).answerDrain))
	c.peers.Handle(methodPrepare, asMember(c, (*member).answerPrepare))
	c.peers.Handle(methodAnnounce, asMember(c, (*member).answerAnnounce))
	c.peers.Handle(methodDismiss, asMember(c, (*member).answerDismiss))
	c.peers.Serve()
}

// asMember makes a Handler of a method that needs Raft to be running.
func asMember[In, Out any](c *Cluster, f func(*member, context.Context, In) (Out, error)) ha.Handler {
	return typed(func(ctx context.Context, in In) (out Out, err error) {
		m := c.member.Load()
		if m == nil {
			return out, errors.New("the proxy is still starting")
		}
		return f(m, ctx, in)
	})
}

func raftConfig(name raft.ServerID) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = name
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	// Beats carry committed states, so this only paces retries.
	config.CommitTimeout = 250 * time.Millisecond
	config.SnapshotThreshold, config.TrailingLogs, config.SnapshotInterval = entriesPerSnapshot, entriesPerSnapshot, snapshotInterval
	return config
}

func soleVoter(name raft.ServerID, at raft.ServerAddress) raft.Configuration {
	return raft.Configuration{Servers: []raft.Server{{ID: name, Address: at}}}
}

func (c *Cluster) startRaft(stored *record) (m *member, err error) {
	m = &member{
		Cluster: c, name: raft.ServerID(stored.Member), machine: &machine{failed: c.stop},
		born: time.Now(), leases: make(map[string]poolLease),
	}
	m.vouched = m.born // not the zero time, whose distance from now overflows
	if m.store, err = c.dir.openStore(); err != nil {
		return nil, err
	}
	config := raftConfig(m.name)
	config.Logger = raftLogger(c.log)
	layer := &streams{peers: c.peers, self: m.address(), persist: m.replicatesTo}
	layer.ctx, layer.stop = context.WithCancel(c.ctx)
	transport := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: layer, Logger: config.Logger, MaxPool: 2, MaxRPCsInFlight: 1, Timeout: raftCallTimeout,
	})
	if stored.Founder {
		err = raft.BootstrapCluster(config, m.store, m.store, m.store.snapshots, transport, soleVoter(m.name, m.address()))
	}
	if err == nil || errors.Is(err, raft.ErrCantBootstrap) {
		m.raft, err = raft.NewRaft(config, m.machine, m.store, m.store, m.store.snapshots, transport)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start Raft from data directory %s: %w", c.dir.path, err), transport.Close(), m.store.Close())
	}
	c.member.Store(m)
	c.peers.Identify(stored.Lineage, stored.Member)
	for _, job := range []func(){m.followLeadership, m.saveStates, m.leaseByMarkers, m.seekLeader} {
		c.running.Go(job)
	}
	return m, nil
}

func (m *member) address() raft.ServerAddress { return address(m.name, m.advertised()) }

// servers returns the members as this proxy's log has them.
func (m *member) servers() []raft.Server { return m.raft.GetConfiguration().Configuration().Servers }

func (m *member) replicatesTo(at raft.ServerAddress) bool {
	return m.term.Load() != nil && slices.ContainsFunc(m.servers(), func(s raft.Server) bool { return s.Address == at })
}

// awaitWelcome waits for a new member's first topology, and then briefly for
// its lease and its vote, so that a proxy that has started can be counted on.
func (m *member) awaitWelcome(ctx context.Context) error {
	if err := m.local.changed.until(ctx, func() bool { return m.local.now().known != nil }); err != nil {
		return err
	}
	if err := m.local.now().err; err != nil {
		return err
	}
	for deadline := time.Now().Add(2 * leaseTime); time.Now().Before(deadline); {
		servers := m.servers()
		votes := slices.ContainsFunc(servers, func(s raft.Server) bool { return s.ID == m.name && s.Suffrage == raft.Voter })
		saved := m.dir.read().State != nil
		if m.Current() && saved && (votes || countVoters(servers) >= maxVoters) || !pause(ctx, 5*time.Millisecond, nil) {
			break
		}
	}
	return ctx.Err()
}

// followLeadership runs a leader for each term that this proxy wins.
func (m *member) followLeadership() {
	resign := func() {}
	defer func() { resign() }()
	for {
		select {
		case <-m.ctx.Done():
			return
		case won := <-m.raft.LeaderCh():
			resign()
			resign = func() {}
			if won {
				resign = m.takeOffice()
			}
		}
	}
}

// saveStates keeps the data directory up with the local state, off the path that
// releases held requests.
func (m *member) saveStates() {
	failing := false
	for m.local.changed.until(m.ctx, func() bool { return m.local.now().known.serial() > m.dir.read().State.serial() }) == nil {
		err := m.dir.update(func(r *record) { r.State = m.local.now().known })
		if err != nil && !failing {
			m.log.Error("cannot save the topology, so changes wait for this proxy's lease to end", "error", err,
				"remedy", "check the free space and the permissions of its --data-dir")
		}
		if failing = err != nil; failing && !pause(m.ctx, leaseTime, nil) {
			return
		}
	}
}

// await returns a Raft operation's outcome, unless ctx ends first.
func await(ctx context.Context, future raft.Future) error {
	outcome := make(chan error, 1)
	go func() { outcome <- future.Error() }()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
