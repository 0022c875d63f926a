// Package daemon assembles one proxy from the request path, the cluster, the
// key mover and the admin API, and stops them in the order that loses no
// request. It has no global state but GOMAXPROCS, so a test can run several:
//
//	d, err := daemon.Start(ctx, daemon.Config{File: "ringproxy.yaml", Admin: "127.0.0.1:0"})
//	err = d.Run(ctx, hangups) // until ctx ends
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/ha/cluster"
	"ringproxy/ha/failover"
	"ringproxy/ha/lock"
	"ringproxy/ha/move"
	"ringproxy/ha/owner"
	"ringproxy/ha/vip"
	"ringproxy/internal/admin"
	"ringproxy/internal/admin/access"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/live"
	"ringproxy/internal/observe/logs"
	"ringproxy/internal/observe/metrics"
	"ringproxy/internal/observe/recent"
	"ringproxy/proxy"
	"ringproxy/router"
)

const (
	// spareProcs keep Raft and the admin API running while every worker is busy.
	spareProcs = 2

	yieldTimeout      = time.Second
	handOverTimeout   = 3 * time.Second
	drainTimeout      = 10 * time.Second
	lastAnswerTimeout = time.Second
)

// Config follows the flags of "ringproxy serve", which errors name.
type Config struct {
	// Cluster's Proxy, Vet and Logger are filled in by Start, and its Topology is
	// read from File. One that is given a Topology in place of a File accepts
	// changes without a DataDir, and forgets them when it stops.
	Cluster cluster.Config
	File    string
	// Admin is the address of the admin API, which is off without one.
	Admin string
	// AdminCert, AdminKey and ViewerTokenFile are those of access.Files.
	AdminCert, AdminKey, ViewerTokenFile string

	Workers int
	// Memory is proxy.Options.Memory.
	Memory int
	// LowLatency is proxy.Options.LowLatency.
	LowLatency bool
	// Listen replaces the listening addresses of the pools that it names.
	Listen map[string]string
	// TakeOver is owner.Config.TakeOver.
	TakeOver []string
	// ShutdownDelay is how long /ready fails before clients are turned away.
	ShutdownDelay time.Duration
	// Waiting, unless nil, is called each time that Start finds a pool with no
	// server that answers, and so waits.
	Waiting func()
	Logger  *slog.Logger
}

// fileIsTruth reports whether File, and not the cluster, decides the topology.
func (c *Config) fileIsTruth() bool { return c.File != "" && c.Cluster.DataDir == "" }

// Daemon is a running proxy.
type Daemon struct {
	config   Config
	log      *slog.Logger
	events   *logs.Handler
	proxy    *proxy.Proxy
	cluster  *cluster.Cluster
	failover *failover.Service
	locks    *lock.Service
	owners   *owner.Service
	recent   *recent.Keeper
	vip      *vip.Keeper
	admin    *admin.Server
	listener net.Listener
	web      *http.Server

	serving     atomic.Bool
	rejected    atomic.Pointer[api.Problem] // the last reload, if it failed
	credentials credentialWatch
}

// Start returns once the proxy serves its pools, which for one that joins a
// cluster, or waits for its servers, may take until ctx ends. The admin API
// answers meanwhile.
func Start(ctx context.Context, config Config) (*Daemon, error) {
	d := &Daemon{config: config, events: logs.Wrap(cmp.Or(config.Logger, slog.Default()).Handler())}
	d.log = slog.New(d.events)
	if err := d.start(ctx); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *Daemon) start(ctx context.Context) (err error) {
	members := d.config.Cluster
	if d.config.File != "" {
		if members.Topology, err = d.loadAtStart(); err != nil {
			return err
		}
	}
	if err := d.assemble(members); err != nil {
		return err
	}
	if stored := d.cluster.Stored(); stored != nil {
		if err := d.owners.Recheck(ctx, stored); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			d.owners.Part(stored, nil)
			return err
		}
	}
	if err := d.cluster.Start(ctx); err != nil {
		return err
	}
	if err := d.checkStarted(); err != nil {
		return err
	}
	if err := d.vip.Start(); err != nil {
		return err
	}
	if members.Topology != nil && members.DataDir != "" {
		d.reportDifferences(*members.Topology)
	}
	d.serving.Store(true)
	return nil
}

// assemble builds the parts and connects them. Only the admin API starts.
func (d *Daemon) assemble(members cluster.Config) (err error) {
	if d.config.Admin != "" {
		if d.listener, err = net.Listen(router.ListenNetwork(d.config.Admin), d.config.Admin); err != nil {
			return fmt.Errorf("admin API: %w; choose another address with --admin", err)
		}
	}
	workers := cmp.Or(d.config.Workers, proxy.DefaultWorkers(d.config.Memory))
	options := proxy.Options{Workers: workers, Memory: d.config.Memory, LowLatency: d.config.LowLatency, Listen: d.config.Listen, Logger: d.log}
	if d.proxy, err = proxy.New(options); err != nil {
		return err
	}
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), workers+spareProcs))

	members.Proxy, members.Logger = d.proxy, d.log
	members.Vet = d.vet
	if d.cluster, err = cluster.New(members); err != nil {
		return err
	}
	d.owners = owner.New(d.cluster, owner.Config{DataDir: members.DataDir, TakeOver: d.config.TakeOver, Logger: d.log})
	d.locks = lock.New(d.cluster, d.proxy, d.log)
	d.proxy.UseLocker(d.locks)
	d.cluster.HandleStream(d.locks.Serve)
	d.cluster.OnChair(d.locks.Lead)
	mover := move.New(d.proxy, d.log)
	mover.AwaitTransactions(d.locks.Quiet)
	for method, handler := range mover.Handlers() {
		d.cluster.Handle(method, handler)
	}
	d.cluster.OnLead(mover.Lead)
	d.vip = vip.New(d.cluster, d.Ready, d.reachesANode, d.log)
	d.recent = recent.Keep(d.proxy.Tap, d.cluster.Watch, members.DataDir, d.log)
	d.failover = failover.New(d.cluster, d.proxy, d.log)

	d.admin, err = admin.New(admin.Config{
		Cluster: d.cluster, Proxy: d.proxy, Mover: mover, Failover: d.failover, Logger: d.log,
		Owners: d.owners, Keys: d.proxy, Recent: d.recent, Memory: d.config.Memory,
		Addr: d.AdminAddr(), ReadOnly: d.config.fileIsTruth(),
		DescribeVIP: d.describeVIP, Ready: d.Ready, CanServe: d.canServe, Problems: d.problems,
		Meter: live.NewMeter(d.proxy.Stats), Events: d.events.Events, Tail: d.proxy.Tail,
		Metrics:       metrics.Handler(func() metrics.Scrape { return d.scrape(mover) }, d.log),
		ViewerMetrics: metrics.Handler(func() metrics.Scrape { return d.scrape(mover).WithoutKeys() }, d.log),
		Access:        access.Files{Secret: members.SecretFile, ViewerTokens: d.config.ViewerTokenFile, Cert: d.config.AdminCert, Key: d.config.AdminKey},
	})
	if err != nil {
		return err
	}
	if d.listener != nil {
		d.web = serveHTTP(d.admin.Listen(d.listener), d.admin, d.log)
	}
	return nil
}

// vet is cluster.Config.Vet.
func (d *Daemon) vet(ctx context.Context, t *router.Topology) error {
	err := d.owners.VetFounding(ctx, t)
	if !errors.Is(err, owner.ErrUnheard) {
		return err
	}
	if d.config.Waiting != nil {
		d.config.Waiting()
	}
	return fmt.Errorf("%w: %w", cluster.ErrPostponed, err)
}

// Ready reports whether the proxy can serve requests and is not stopping.
func (d *Daemon) Ready() bool { return d.serving.Load() && d.proxy.Ready() }

// Limits returns the limits in force on clients.
func (d *Daemon) Limits() router.Limits { return d.proxy.Limits() }

// Addrs returns the address on which each pool is served, by the pool's name.
func (d *Daemon) Addrs() map[string]string {
	addrs := make(map[string]string)
	for _, pool := range d.cluster.Topology().Pools {
		addrs[pool.Name] = d.proxy.Addr(pool.Name)
	}
	return addrs
}

// AdminAddr returns the address of the admin API, or "" if it is off.
func (d *Daemon) AdminAddr() string {
	if d.listener == nil {
		return ""
	}
	return d.listener.Addr().String()
}

// Run reloads the file at each signal. It stops the proxy, and returns, when
// ctx ends, the proxy is removed from its cluster, or its servers turn out to be
// another's.
func (d *Daemon) Run(ctx context.Context, reloads <-chan os.Signal) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { d.owners.ObeyFlag(ctx) })
	background.Go(func() { d.credentials.run(ctx, d.credentialsInUse) })
	refused := make(chan error, 1)
	background.Go(func() {
		if err := d.owners.Watch(ctx); err != nil {
			refused <- err
		}
	})
	for {
		select {
		case err := <-refused: // with no delay, since each request may go to the wrong server
			d.serving.Store(false)
			return errors.Join(err, d.close())
		case <-reloads:
			d.reload(ctx)
		case <-ctx.Done():
			return d.stop()
		case <-d.cluster.Done():
			if err := d.cluster.Err(); !errors.Is(err, cluster.ErrRemoved) {
				return errors.Join(err, d.stop())
			}
			// No failure, or a supervisor would keep starting it again.
			d.log.Warn("this proxy was removed from its cluster, and is stopping")
			return d.stop()
		}
	}
}

// stop fails /ready, hands over the VIP and the leadership, and finishes requests.
func (d *Daemon) stop() error {
	d.serving.Store(false)
	delay := time.After(d.config.ShutdownDelay)
	d.vip.HandOver()
	d.handOver()
	<-delay
	return d.close()
}

// handOver lets the requests that hold locks end first, so that the next leader need
// interrupt none.
func (d *Daemon) handOver() {
	if d.config.Cluster.Peer != "" {
		ctx, cancel := context.WithTimeout(context.Background(), yieldTimeout)
		defer cancel()
		defer d.locks.Yield(ctx)()
	}
	ctx, cancel := context.WithTimeout(context.Background(), handOverTimeout)
	defer cancel()
	if err := d.cluster.HandOver(ctx); err != nil {
		d.log.Warn("cannot hand over the leadership; the others will elect a leader", "error", err)
	}
}

// close ends the parts that exist. The cluster outlasts the request path,
// whose last requests need their lease.
func (d *Daemon) close() (err error) {
	if d.proxy != nil {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		if err := d.proxy.Shutdown(ctx); err != nil {
			d.log.Warn("closed clients that were still waiting", "after", drainTimeout, "error", err)
		}
	}
	if d.locks != nil {
		d.locks.Close()
	}
	if d.vip != nil {
		d.vip.Close()
	}
	if d.recent != nil {
		d.recent.Close()
	}
	if d.cluster != nil {
		peers, _ := d.cluster.Peers()
		err = d.cluster.Close()
		if table := d.cluster.Table(); table != nil && d.cluster.Err() == nil {
			d.owners.Part(&table.Topology, peers)
		}
	}
	if d.failover != nil {
		d.failover.Close()
	}
	if d.admin != nil {
		d.admin.Close()
	}
	if d.web != nil {
		// The request that removed this proxy may still be owed its answer.
		ctx, cancel := context.WithTimeout(context.Background(), lastAnswerTimeout)
		defer cancel()
		_ = d.web.Shutdown(ctx)
		_ = d.web.Close()
	} else if d.listener != nil {
		_ = d.listener.Close()
	}
	d.events.Flush()
	return err
}
