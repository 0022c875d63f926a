// Package cluster keeps the topology and tells the request path what to serve.
// It has three modes behind one API: in memory, alone with a data directory,
// and as one of several proxies that agree through Raft.
//
// Among several, a proxy serves a pool only under a lease on the pool's epoch,
// from the leader or from the markers on the pool's servers. So once
// Leader.Settle returns, no proxy answers from an earlier epoch, even one that
// is frozen or cut off.
//
//	c, err := cluster.New(cluster.Config{Proxy: proxy, Topology: &fromFile})
//	defer c.Close()
//	c.OnLead(func(ctx context.Context, leader ha.Leader) { ... })
//	err = c.Start(ctx)
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"ringproxy/ha"
	"ringproxy/ha/internal/peer"
	"ringproxy/router"
)

// Errors that callers can test for.
var (
	// ErrNotLeader is how a Leader's methods fail after its leadership.
	ErrNotLeader = errors.New("this proxy no longer leads the cluster")
	// ErrNoLeader means that a call was not run, for want of a leader.
	ErrNoLeader = errors.New("the cluster has no leader")
	// ErrInterrupted means that a call may or may not have been run.
	ErrInterrupted = errors.New("lost touch with the leader before it answered")
	// ErrUnknownProxy means that no proxy of the cluster has that id.
	ErrUnknownProxy = errors.New("no such proxy in the cluster")
	// ErrRemoved means that this proxy is no longer a member of its cluster.
	ErrRemoved = errors.New("this proxy was removed from its cluster; to join again, empty its data directory and start it with --join")
)

// Cluster is one proxy's part in keeping the topology.
type Cluster struct {
	config      Config
	log         *slog.Logger
	id          string
	participant string
	local       *localState
	dir         *dataDir   // nil in memory
	peers       *peer.Node // nil without Config.Peer
	solo        soloHistory
	// newestFormat is router.NewestFormat, but in tests of upgrades.
	newestFormat router.Format

	handlers       map[string]ha.Handler
	leaderHandlers map[string]LeaderHandler
	callbacks      []*callback

	member     atomic.Pointer[member] // set once Raft runs
	leadership atomic.Pointer[leadership]
	reshaped   signal       // this proxy, as the leader, has changed the members
	postponed  atomic.Value // the string that Postponed returns

	ctx     context.Context // ends at Close, or when the proxy cannot go on
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	close   func() error
}

// New locks and checks the data directory and opens the peer address. Nothing
// is served before Start.
func New(config Config) (_ *Cluster, err error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	c := &Cluster{
		config:         config,
		newestFormat:   router.NewestFormat,
		log:            cmp.Or(config.Logger, slog.Default()),
		handlers:       make(map[string]ha.Handler),
		leaderHandlers: make(map[string]LeaderHandler),
	}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	c.close = sync.OnceValue(c.release)
	defer func() {
		if err != nil {
			_ = c.Close()
		}
	}()
	if config.DataDir != "" {
		if c.dir, err = openDataDir(config.DataDir); err != nil {
			return nil, err
		}
		if err := c.dir.suits(&config); err != nil {
			return nil, err
		}
	}
	if config.Peer != "" {
		c.peers, err = peer.Listen(peer.Options{Addr: config.Peer, SecretFile: config.SecretFile, Logger: c.log})
		if err != nil {
			return nil, err
		}
	}
	if c.id, err = c.chooseID(); err != nil {
		return nil, err
	}
	c.participant = c.id + "/" + nonce()
	c.local = newLocalState(config.Proxy, router.Options{Participant: c.participant, Leased: c.peers != nil})
	c.HandleLeader(methodRemove, c.answerRemove)
	return c, nil
}

func (c *Cluster) chooseID() (string, error) {
	switch {
	case c.config.ID != "":
		return c.config.ID, nil
	case c.dir != nil && c.dir.read().ID != "":
		return c.dir.read().ID, nil
	case c.peers != nil:
		return c.advertised(), nil
	}
	host, err := os.Hostname()
	if err != nil || !validID.MatchString(host) {
		return "", errors.New("the host's name cannot serve as this proxy's id; pass --id")
	}
	return host, nil
}

func (c *Cluster) advertised() string { return cmp.Or(c.config.Advertise, c.peers.Addr()) }

func nonce() string { return strings.ToLower(rand.Text()[:12]) }

// Stored returns a copy of the topology in the data directory, or nil.
func (c *Cluster) Stored() *router.Topology {
	if c.dir == nil || c.dir.read().State == nil {
		return nil
	}
	return new(c.dir.read().State.Topology.Clone())
}

// Start returns once the proxy has a topology, which for one that joins or is
// postponed can take any time. ctx bounds that wait alone.
func (c *Cluster) Start(ctx context.Context) error {
	if c.peers == nil {
		return c.startAlone(ctx)
	}
	return c.startMember(ctx)
}

// firstState returns the stored topology, or else the file's under a new
// cluster id. There is no other member yet for the newest format to wait for.
func (c *Cluster) firstState(ctx context.Context) (*state, error) {
	if c.dir != nil && c.dir.read().State != nil {
		stored := c.dir.read().State
		if stored.format() < c.newestFormat {
			return stored.inFormat(c.newestFormat), nil
		}
		return stored, nil
	}
	if c.config.Topology == nil {
		return nil, errors.New("there is no stored topology; pass --config, or --peer and --join to take a cluster's")
	}
	file := c.config.Topology.Clone()
	if err := c.vet(ctx, &file); err != nil {
		return nil, err
	}
	return founding(file, c.newestFormat), nil
}

// Close stops taking part, and with that ends the proxy's leases. It waits for
// the leadership callbacks to return.
func (c *Cluster) Close() error { return c.close() }

func (c *Cluster) release() (err error) {
	c.stop(nil)
	m := c.member.Load()
	if m != nil {
		err = m.raft.Shutdown().Error()
	}
	if c.peers != nil {
		c.peers.Close()
	}
	c.running.Wait()
	if m != nil {
		err = errors.Join(err, m.store.Close())
	}
	if c.dir != nil {
		err = errors.Join(err, c.dir.close())
	}
	if err != nil {
		return fmt.Errorf("leave the cluster: %w", err)
	}
	return nil
}

// Done is closed at Close, and when the proxy cannot go on and should shut down.
func (c *Cluster) Done() <-chan struct{} { return c.ctx.Done() }

// Err says why the proxy cannot go on, such as ErrRemoved. It is nil until
// then, and after a plain Close.
func (c *Cluster) Err() error {
	if err := context.Cause(c.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// ID returns this proxy's id.
func (c *Cluster) ID() string { return c.id }

// Participant returns this process's name in Leader.Participants.
func (c *Cluster) Participant() string { return c.participant }

// ProxyID returns the id of the proxy that a participant is a process of.
func ProxyID(participant string) string {
	id, _, _ := strings.Cut(participant, "/")
	return id
}

// Table returns the table that the proxy serves. It is nil before Start.
func (c *Cluster) Table() *router.Table {
	table, _ := c.Watch()
	return table
}

// Watch returns Table, and a channel that is closed when there is a newer one.
func (c *Cluster) Watch() (*router.Table, <-chan struct{}) {
	changed := c.local.tableChanged.wait()
	return c.local.now().table, changed
}

// Topology returns a copy of the topology that the proxy serves.
func (c *Cluster) Topology() router.Topology {
	if table := c.Table(); table != nil {
		return table.Topology.Clone()
	}
	return router.Topology{}
}
