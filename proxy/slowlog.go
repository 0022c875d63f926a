package proxy

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/slow"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

const (
	// shownSlow is how many culprits are in a pool's figures, and how many others.
	shownSlow = 20
	// testimonyWait is how long a server gets to give its slow log.
	testimonyWait = 2 * time.Second
)

// slowLog is a pool's slow.Log, with the way to its servers.
type slowLog struct {
	slow.Log
	pool *pool
	// judgingAside says that a goroutine is judging for a reader that did not wait.
	judgingAside atomic.Bool
}

// SlowLog is for wire.Pool.
func (p *pool) SlowLog() wire.SlowLog { return &p.slow }

func (l *slowLog) Records() []wire.SlowRecord {
	l.Judge(l.ask)
	return l.Log.Records()
}

func (l *slowLog) Forget() {
	l.Judge(l.ask)
	l.Log.Forget()
}

// latest never waits for a server. What has yet to be judged is there for the next caller.
func (l *slowLog) latest() []stats.Slow {
	if l.judgingAside.CompareAndSwap(false, true) {
		go func() {
			defer l.judgingAside.Store(false)
			l.Judge(l.ask)
		}()
	}
	return l.Latest(shownSlow)
}

// ask reads the servers' slow logs, each over a connection of its own.
func (l *slowLog) ask(addrs []string) []slow.Evidence {
	witness, ok := l.pool.protocol.(wire.Witness)
	if !ok {
		return nil
	}
	table := l.pool.current.Load()
	var evidence []slow.Evidence
	for _, node := range table.routes.Pool.Nodes {
		for _, addr := range append([]string{node.Addr}, node.Replicas...) {
			if s := table.servers[addr]; s != nil && !s.down() && (slices.Contains(addrs, addr) || addr == node.Addr && addrs[0] == "") {
				evidence = append(evidence, slow.Evidence{Server: addr, Node: node.Name, Shared: table.routes.Pool.Confined()})
			}
		}
	}
	var asking sync.WaitGroup
	for i := range evidence {
		asking.Go(func() {
			e := &evidence[i]
			c, err := table.servers[e.Server].dialWithin(context.Background(), defaultMode(table.routes.Pool), testimonyWait)
			if err != nil {
				return
			}
			defer func() { _ = c.Close() }()
			_ = c.SetDeadline(time.Now().Add(testimonyWait)) // a closed connection fails the next read
			e.Testimony, _ = witness.Testify(c)              // without it, the stall stays unexplained
		})
	}
	asking.Wait()
	return evidence
}
