// Package history sends reads, writes, deletes and increments through proxies,
// records what each client saw, and checks that one cache could have said all
// of it:
//
//	traffic, err := history.Start(history.Config{Protocol: router.Redis, Addrs: addrs})
//	// Change the topology, or break something.
//	report := traffic.Stop()
//	if !report.Linearizable() { t.Error(report) }
//
// A write that got an error or no reply may take effect at any later time, or
// never.
package history

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/router"
)

// Config describes the traffic. Only Protocol and Addrs are required.
type Config struct {
	Protocol router.Protocol
	// Addrs are the pool's addresses, one for each proxy.
	Addrs []string
	// Clients is the number of connections to each address (2).
	Clients int
	// Keys is the number of keys (256), named Prefix ("history:") and a number.
	Keys   int
	Prefix string
	// Pace is each client's rest between requests (1 ms).
	Pace time.Duration
	// Timeout bounds the wait for one reply (5 s).
	Timeout time.Duration
	// MayForget lets a key vanish at any time, as when a server is lost. An
	// old value must still never come back.
	MayForget bool
	// MayHide lets a read or an increment miss a key that is still there, as
	// while its node is ejected.
	MayHide bool
	// Excused, if set, is asked at the end for the keys to leave unchecked.
	Excused func(key string) bool
	Seed    uint64
	// Dial reaches an address that a plain dial would not.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
}

const (
	// maxUnknown is how many writes of unknown outcome a key takes before it is
	// only read. Each one doubles the orders that the checker may have to try.
	maxUnknown = 4
	// restAfterError keeps an outage from using up every key's maxUnknown.
	restAfterError = 20 * time.Millisecond
	// valueStride spaces the values written, so that no run of increments
	// reaches the next.
	valueStride = 1_000_000
)

// Traffic is a running load.
type Traffic struct {
	config  Config
	began   time.Time
	cancel  context.CancelFunc
	running sync.WaitGroup
	clients []*client
	unknown []atomic.Int32 // by key
	values  atomic.Int64

	report func() Report
}

// client is one connection and what it saw.
type client struct {
	conn     conn
	log      []operation
	answered atomic.Int64
}

// Start writes every key through the first address, then starts the clients.
func Start(config Config) (*Traffic, error) {
	config.Clients, config.Keys = cmp.Or(config.Clients, 2), cmp.Or(config.Keys, 256)
	config.Prefix = cmp.Or(config.Prefix, "history:")
	config.Pace, config.Timeout = cmp.Or(config.Pace, time.Millisecond), cmp.Or(config.Timeout, 5*time.Second)
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}

	t := &Traffic{config: config, began: time.Now(), unknown: make([]atomic.Int32, config.Keys)}
	t.report = sync.OnceValue(t.finish)
	for _, addr := range config.Addrs {
		for range config.Clients {
			t.clients = append(t.clients, &client{conn: conn{protocol: config.Protocol, addr: addr, timeout: config.Timeout, dial: config.Dial}})
		}
	}
	for key := range config.Keys {
		if err := t.do(t.clients[0], set, key); err != nil {
			return nil, fmt.Errorf("write the first values: %w", err)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	t.cancel = cancel
	for i, c := range t.clients {
		t.running.Go(func() { t.run(ctx, c, rand.New(rand.NewPCG(config.Seed, uint64(i)))) })
	}
	return t, nil
}

// mix is half reads, and leaves most keys present.
var mix = []verb{get, get, get, get, get, set, set, incr, incr, del}

func (t *Traffic) run(ctx context.Context, c *client, random *rand.Rand) {
	for ctx.Err() == nil {
		verb, key := mix[random.IntN(len(mix))], random.IntN(t.config.Keys)
		if t.unknown[key].Load() >= maxUnknown {
			verb = get
		}
		rest := t.config.Pace
		if t.do(c, verb, key) != nil {
			rest = restAfterError
		}
		time.Sleep(rest)
	}
}

// do sends one request and records it.
func (t *Traffic) do(c *client, verb verb, key int) error {
	op := operation{verb: verb, key: key, via: c.conn.addr}
	if verb == set {
		op.value = t.values.Add(1) * valueStride
	}
	op.call = time.Since(t.began)
	if op.err = c.conn.open(); op.err == nil {
		op.sent = true
		op.result, op.err = c.conn.exchange(verb, t.key(key), op.value)
	}
	op.done = time.Since(t.began)
	if op.err == nil {
		c.answered.Add(1)
	} else if op.unknown() {
		t.unknown[key].Add(1)
	}
	c.log = append(c.log, op)
	return op.err
}

func (t *Traffic) key(i int) string { return fmt.Sprint(t.config.Prefix, i) }

// Answered returns how many requests have had a reply that is no error.
func (t *Traffic) Answered() int {
	total := 0
	for _, c := range t.clients {
		total += int(c.answered.Load())
	}
	return total
}

// Await returns once n more requests have been answered, or fails after 30 s.
func (t *Traffic) Await(n int) error {
	from, deadline := t.Answered(), time.Now().Add(30*time.Second)
	for t.Answered() < from+n {
		if time.Now().After(deadline) {
			return fmt.Errorf("only %d of %d requests were answered in 30 s", t.Answered()-from, n)
		}
		time.Sleep(t.config.Pace)
	}
	return nil
}

// Stop ends the traffic, reads every key once more, and checks the history.
// Later calls return the same report.
func (t *Traffic) Stop() Report { return t.report() }

func (t *Traffic) finish() Report {
	t.cancel()
	t.running.Wait()
	// A client that fails is dropped, so a frozen proxy costs one timeout.
	readers := slices.Clone(t.clients)
	slices.SortFunc(readers, func(a, b *client) int { return cmp.Compare(b.lastAnswer(), a.lastAnswer()) })
	for key := 0; key < t.config.Keys && len(readers) > 0; key++ {
		if t.do(readers[0], get, key) != nil && !readers[0].conn.isOpen() {
			readers = readers[1:]
		}
	}
	var all []operation
	for _, c := range t.clients {
		c.conn.close()
		all = append(all, c.log...)
	}
	return t.config.check(all)
}

func (c *client) lastAnswer() time.Duration {
	for _, op := range slices.Backward(c.log) {
		if op.err == nil {
			return op.done
		}
	}
	return 0
}
