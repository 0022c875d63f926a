// Package vip keeps a virtual IP address on one ready proxy of a cluster.
//
// The holder renews a short lifetime on the address, so the kernel removes it
// from a proxy that dies, and announces it four times a second by gratuitous
// ARP or NDP. When the announcements stop, the Raft leader assigns another
// holder. With no leader, a proxy takes the address once nobody else answers
// its probes. A partition may leave a holder on each side; when they hear each
// other, both agree on which one lets go.
//
// The address only steers clients. Leases keep the data safe, whoever holds it.
package vip

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"ringproxy/ha"
	"ringproxy/router"
)

// strandedAfter outlasts the differences in when proxies notice a node's failure.
const strandedAfter = 3 * time.Second

// handOverLimit bounds the wait for a successor, of which there may be none.
const handOverLimit = silence + time.Second

// Cluster is what a Keeper needs of package cluster.
type Cluster interface {
	Participant() string
	Watch() (table *router.Table, changed <-chan struct{})
	Handle(method string, handler ha.Handler)
	OnLead(func(context.Context, ha.Leader))
}

// Keeper looks after the topology's VIP on this proxy, if it has one.
type Keeper struct {
	cluster Cluster
	ready   func() bool
	reaches func() bool
	log     *slog.Logger
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	vip      router.VIP // what link was opened for
	link     *link      // nil if there is no VIP, or it could not be opened
	holder   *holder    // nil when link is
	held     bool       // the address is on the interface
	leaving  bool
	reached  time.Time // when the proxy last reached a node
	named    string    // the holder in the last order
	err      error     // why link is nil
	failures rate.Sometimes
}

// New registers a Keeper with a cluster that has not started. ready reports
// whether the proxy can serve requests, and reaches whether any node is up for it.
func New(cluster Cluster, ready, reaches func() bool, log *slog.Logger) *Keeper {
	k := &Keeper{cluster: cluster, ready: ready, reaches: reaches, reached: time.Now(), log: log, stop: func() {}, failures: rate.Sometimes{Interval: time.Minute}}
	cluster.Handle(orderMethod, k.obey)
	cluster.OnLead(k.lead)
	return k
}

// Check reports what would keep this process from holding an address.
func Check(vip router.VIP) error {
	l, err := openLink(vip)
	if err != nil {
		return fmt.Errorf("vip %s: %w", vip.Address, err)
	}
	return l.close()
}

// Start begins once the cluster has a table. It fails if this host cannot hold
// that table's VIP; trouble with a later one is logged, and tried again.
func (k *Keeper) Start() error {
	table, _ := k.cluster.Watch()
	if vip := table.Topology.VIP; vip != nil {
		if err := Check(*vip); err != nil {
			return err
		}
	}
	var ctx context.Context
	ctx, k.stop = context.WithCancel(context.Background())
	k.running.Go(func() { k.run(ctx) })
	return nil
}

func (k *Keeper) run(ctx context.Context) {
	beats := time.NewTicker(beat)
	defer beats.Stop()
	for {
		table, changed := k.cluster.Watch()
		k.beat(table.Topology.VIP)
		next := beats.C
		if table.Topology.VIP == nil {
			next = nil
		}
		select {
		case <-next:
		case <-changed:
		case <-ctx.Done():
			k.beat(nil)
			return
		}
	}
}

// beat follows the topology, and takes one step.
func (k *Keeper) beat(vip *router.VIP) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.link != nil && (vip == nil || *vip != k.vip) {
		k.closeLink()
	}
	if vip == nil {
		k.err = nil
		return
	}
	if k.reaches() {
		k.reached = time.Now()
	}
	if k.link == nil {
		k.vip = *vip
		l, err := openLink(*vip)
		if err != nil {
			k.fail(err)
			return
		}
		k.link, k.holder, k.err = l, newHolder(time.Now(), l.mac), nil
		k.holder.leaving = k.leaving
		k.running.Go(func() { k.listen(l) })
	}
	k.step()
}

// step carries out the holder's decision. After a failure the link is opened
// afresh, since its interface may be down or have been replaced.
func (k *Keeper) step() {
	now := time.Now()
	act := k.holder.step(now, k.ready())
	err := k.link.check()
	if err == nil {
		err = k.hold(act)
	}
	if err == nil && act == announce {
		err = k.link.announce(k.holder.claim(now).assigned)
	} else if err == nil && act == probe {
		err = k.link.probe()
	}
	if err != nil {
		k.fail(err)
		k.closeLink()
	}
}

// hold adds or renews the address, or removes it.
func (k *Keeper) hold(act action) (err error) {
	hold := act == retain || act == announce
	if hold {
		err = k.link.renew()
	} else if k.held && act != abandon {
		err = k.link.remove()
	}
	if err == nil && hold != k.held {
		if k.held = hold; hold {
			k.log.Info("took the VIP", "address", k.vip.Address, "assigned", k.holder.claim(time.Now()).assigned)
		} else {
			k.log.Info("released the VIP", "address", k.vip.Address)
		}
	}
	return err
}

// closeLink gives up the address. Should that fail, it lapses by itself.
func (k *Keeper) closeLink() {
	_ = k.hold(abandon)
	_ = k.link.remove()
	_ = k.link.close()
	k.link, k.holder, k.held = nil, nil, false
}

func (k *Keeper) fail(err error) {
	k.err = err
	k.failures.Do(func() { k.log.Error("cannot hold the VIP", "address", k.vip.Address, "error", err) })
}

// listen passes on other hosts' claims until the link closes or fails.
func (k *Keeper) listen(l *link) {
	for open := true; open; {
		c, err := l.nextClaim()
		k.mu.Lock()
		switch open = k.link == l && err == nil; {
		case open:
			if k.holder.hear(time.Now(), c); k.holder.beaten {
				k.step()
			}
		case k.link == l:
			k.fail(err)
			k.closeLink()
		}
		k.mu.Unlock()
	}
}

// obey answers the leader's poll.
func (k *Keeper) obey(_ context.Context, decode func(any) error) (any, error) {
	var o order
	if err := decode(&o); err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.named = o.Holder; k.link == nil {
		return report{}, nil
	}
	now, a := time.Now(), o.meaning(k.cluster.Participant())
	if k.holder.obey(now, a); a == mine && !k.held || a == theirs && k.held && !k.leaving {
		if k.step(); k.link == nil {
			return report{}, nil
		}
	}
	r := k.holder.report(now, k.ready())
	r.Stranded = now.Sub(k.reached) > strandedAfter
	return r, nil
}

// Holder returns the participant that holds the address, as far as this proxy
// knows, or "".
func (k *Keeper) Holder() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.held:
		return k.cluster.Participant()
	case k.link != nil && k.holder.led(time.Now()) && k.holder.assignment == theirs:
		return k.named
	}
	return ""
}

// Err returns what keeps this proxy from holding the address, if anything.
func (k *Keeper) Err() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.err
}

// HandOver makes this proxy ineligible for good. If it has the address, it goes
// on serving it in silence, and returns once a successor has taken over.
func (k *Keeper) HandOver() {
	for deadline := time.Now().Add(handOverLimit); k.leave() && time.Now().Before(deadline); {
		time.Sleep(beat / 10)
	}
}

func (k *Keeper) leave() (held bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.leaving = true; k.holder != nil {
		k.holder.leaving = true
	}
	return k.held
}

// Close gives up the address and stops.
func (k *Keeper) Close() {
	k.stop()
	k.running.Wait()
}
