package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"ringproxy/integration/testbed"
)

// crossing is an episode's traffic across the nodes of the pool under sync: a
// bank and a queue. That pool keeps what it acknowledged unless a node is exposed.
type crossing struct {
	*episode
	pool *pool
	// clients has one for each proxy.
	clients []*redis.Client
	bank    *bank
	queue   *queue

	// ending is cancelled when the clients should send no more.
	ending  context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	requests, errors atomic.Int64
}

// request is one kind of a client's work.
type request struct {
	name string
	send func(*redis.Client) error
}

// result is what a client knows of a request's effect.
type result int

const (
	// unknown: it got an error or no reply, so it took effect once or not at all.
	unknown result = iota
	acknowledged
	// declined: EXEC returned null, so it had no effect.
	declined
)

func (r result) String() string { return [...]string{"in doubt", "acknowledged", "declined"}[r] }

// allows reports whether the request may have taken effect so many times.
func (r result) allows(times int) bool {
	return times == 0 && r != acknowledged || times == 1 && r != declined
}

func (e *episode) startCrossing() *crossing {
	c := &crossing{episode: e, pool: e.replicated[0]}
	c.ending, c.end = context.WithCancel(e.t.Context())
	for _, addr := range e.cluster.Addrs(c.pool.name) {
		c.clients = append(c.clients, e.dial(addr, e.proxyHosts))
	}
	e.t.Cleanup(c.close)
	c.bank, c.queue = newBank(c.key), newQueue(c.key, len(c.clients), e.number%2 == 0)
	for i, client := range c.clients {
		// A transfer that waits for a lock must not keep the plain requests from looking meanwhile.
		c.repeat(client, *crossingPace, c.bank.transfers()...)
		c.repeat(client, *crossingPace/2, c.bank.others()...)
		// Jobs come more slowly than the workers take them, so that the workers do block.
		c.repeat(client, *crossingPace*3, c.queue.producer())
		c.repeat(client, *crossingPace, c.queue.worker(i))
	}
	return c
}

// A placement is the index of a key's node while the pool's spare is out, and while it is in.
type placement struct{ without, with int }

var (
	staysOnA    = placement{0, 0}
	staysOnB    = placement{1, 1}
	leavesNodeA = placement{0, 2}
	leavesNodeB = placement{1, 2}
)

// key returns a key of this episode that has the placement.
func (c *crossing) key(name string, at placement) string {
	p := c.pool
	if *oneTag {
		return fmt.Sprintf("{%d}:%s", c.number, name)
	}
	for i := range 10_000 {
		key := fmt.Sprintf("%d:%s:%d", i*7919, name, c.number)
		if p.home(p.without, key) == p.nodes[at.without] && p.home(p.with, key) == p.nodes[at.with] {
			return key
		}
	}
	c.t.Fatalf("found no key with the placement %v", at)
	return ""
}

// repeat sends the requests in turn, with random pauses that average pause.
func (c *crossing) repeat(client *redis.Client, pause time.Duration, requests ...request) {
	c.running.Go(func() {
		for i := rand.IntN(len(requests)); ; i++ {
			select {
			case <-c.ending.Done():
				return
			case <-time.After(rand.N(2*pause + 1)):
			}
			c.requests.Add(1)
			if requests[i%len(requests)].send(client) != nil {
				c.errors.Add(1)
			}
		}
	})
}

func (c *crossing) close() {
	c.end()
	c.running.Wait()
	each(c.clients, func(client *redis.Client) { client.Close() })
}

// judge needs a whole cluster. An exposed node excuses wrong contents, but never a key that stays locked.
func (c *crossing) judge(v *verdict) {
	c.end()
	c.running.Wait()
	defer c.close()
	c.seen.crossRequests += int(c.requests.Load())
	c.seen.crossErrors += int(c.errors.Load())

	deadline := time.Now().Add(testbed.Patience)
	insist := func(r request, client *redis.Client) bool {
		err := r.send(client)
		for ; err != nil && time.Now().Before(deadline); err = r.send(client) {
			time.Sleep(20 * time.Millisecond)
		}
		if err != nil {
			c.fail("%s fails through %s although the cluster is whole: %v", r.name, client.Options().Addr, err)
		}
		return err == nil
	}
	keys := slices.Concat(c.bank.keys(), c.queue.keys())
	for _, client := range c.clients {
		insist(request{"a plain read of every key", func(client *redis.Client) error {
			return client.Exists(context.Background(), keys...).Err()
		}}, client)
	}
	// A kind of request that always failed would leave nothing to find fault with.
	for i, r := range slices.Concat(c.bank.transfers(), c.bank.others(), []request{c.queue.oneJob()}) {
		insist(r, c.clients[(i+int(c.number))%len(c.clients)])
	}

	excused := slices.ContainsFunc(c.pool.nodes, v.isExposed)
	for name, audit := range map[string]func(*redis.Client) ([]string, error){"the bank": c.bank.audit, "the queue": c.queue.audit} {
		var findings []string
		insist(request{"the audit of " + name, func(client *redis.Client) (err error) {
			findings, err = audit(client)
			return err
		}}, c.clients[0])
		const mostShown = 8
		switch shown := findings[:min(len(findings), mostShown)]; {
		case len(findings) == 0:
		case excused:
			c.note("an exposed node left %d errors in %s, such as: %s", len(findings), name, findings[0])
		default:
			c.seen.crossFindings += len(findings)
			c.fail("%s has %d errors although every node kept its writes, such as:\n\t%s", name, len(findings), strings.Join(shown, "\n\t"))
		}
	}
	insist(request{"deleting every key", func(client *redis.Client) error { return client.Del(context.Background(), keys...).Err() }}, c.clients[0])
}

// journalKey is the hash on each node that has the records of requests across nodes.
const journalKey = "__ringproxy:journal"

// awaitTidyJournals wants no record left on any primary. A pool may put off
// deleting them until its next request across nodes, so it gets one now and then.
func (w *world) awaitTidyJournals(p *pool) {
	client := w.dial(w.cluster.Addrs(p.name)[0], w.proxyHosts)
	defer client.Close()
	began := time.Now()
	for try := 0; ; try++ {
		left := w.journalRecords(p)
		switch {
		case len(left) == 0:
			return
		case time.Since(began) > testbed.Patience:
			w.fail("the journals of pool %s keep %d fields, such as %q", p.name, len(left), left[:min(len(left), 8)])
			return
		case try%40 == 10:
			// The keys do not exist, and are enough to cover every node.
			_, _ = client.TxPipelined(context.Background(), func(tx redis.Pipeliner) error {
				for i := range 30 {
					tx.Del(context.Background(), fmt.Sprintf("%d:absent", i*7919))
				}
				return nil
			})
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (w *world) journalRecords(p *pool) (records []string) {
	for _, n := range p.nodes {
		if !w.listed(n) {
			continue
		}
		client := w.dial(w.primary(n).Addr, w.machines)
		fields, err := client.HKeys(context.Background(), journalKey).Result()
		client.Close()
		testbed.Must(w.t, err)
		for _, field := range without(fields, "fence", "members") {
			records = append(records, n.name+": "+field)
		}
	}
	return records
}
