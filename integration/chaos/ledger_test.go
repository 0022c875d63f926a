package chaos_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
	"ringproxy/internal/protocol"
)

// restingEntries are written before an episode's faults.
const restingEntries = 150

// ledger writes a new key with every request, through each proxy. Since nothing
// replaces one, each acknowledged write can be looked for afterwards, on any server.
type ledger struct {
	w       *world
	clients []*redis.Client
	stop    func()

	mu      sync.Mutex
	entries []entry
	errors  int
}

// entry is an acknowledged write.
type entry struct {
	key                string
	sent, acknowledged time.Time
	// resting means that every replica had it before the faults.
	resting bool
}

func (w *world) dial(addr string, hosts []*netns.Host) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr: addr, Dialer: netns.Beside(hosts), Protocol: 2, DisableIdentity: true,
		MaxRetries: -1, DialTimeout: clientTimeout, ReadTimeout: clientTimeout, PoolSize: 1000, // or a few failed dials stop it for a second
	})
}

func (e *episode) startLedger(p *pool) *ledger {
	l := &ledger{w: e.world}
	for _, addr := range e.cluster.Addrs(p.name) {
		l.clients = append(l.clients, e.dial(addr, e.proxyHosts))
	}
	key := func(writer, i int) string { return fmt.Sprintf("%d:ledger:%d:%d", i*7919, e.number, writer) }

	var pairs []any
	for i := range restingEntries {
		pairs = append(pairs, key(0, i), "v")
	}
	sent := time.Now()
	testbed.Retry(e.t, "the ledger's first writes", func() error { return l.clients[0].MSet(e.t.Context(), pairs...).Err() })
	for i := range restingEntries {
		l.entries = append(l.entries, entry{key(0, i), sent, time.Now(), true})
	}
	e.awaitReplicas(p)

	ctx, cancel := context.WithCancel(e.t.Context())
	var writing sync.WaitGroup
	l.stop = func() { cancel(); writing.Wait() }
	e.t.Cleanup(l.close)
	for writer, client := range l.clients {
		writing.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				l.write(client, key(writer+1, i))
				time.Sleep(pace)
			}
		})
	}
	return l
}

// awaitReplicas returns once they have all that their primaries have now.
func (e *episode) awaitReplicas(p *pool) {
	offset := func(s *server) int64 {
		return protocol.ParseInfo(s.Do("INFO", "replication")).Int("master_repl_offset")
	}
	for _, n := range p.nodes {
		if !e.listed(n) {
			continue
		}
		goal := offset(e.primary(n))
		for _, s := range without(n.servers, e.primary(n)) {
			testbed.Eventually(e.t, s.String()+" to catch up", func() bool { return offset(s) >= goal })
		}
	}
}

func (l *ledger) write(client *redis.Client, key string) {
	sent := time.Now()
	err := client.Set(context.Background(), key, "v", 0).Err()
	written := entry{key, sent, time.Now(), false}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.errors++
	} else {
		l.entries = append(l.entries, written)
	}
}

func (l *ledger) keys() (keys []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		keys = append(keys, e.key)
	}
	return keys
}

// find adds the keys that a proxy or a server has to found.
func (l *ledger) find(client *redis.Client, found map[string]bool) {
	for keys := range slices.Chunk(l.keys(), 500) {
		testbed.Retry(l.w.t, "the ledger to be read", func() error {
			values, err := client.MGet(context.Background(), keys...).Result()
			for i, value := range values {
				if value != nil {
					found[keys[i]] = true
				}
			}
			return err
		})
	}
}

func (l *ledger) findOn(s *server, found map[string]bool) {
	client := l.w.dial(s.Addr, l.w.machines)
	defer client.Close()
	l.find(client, found)
}

// finish returns the writes that the pool no longer serves, and deletes the others.
func (l *ledger) finish() (missing []entry) {
	l.stop()
	defer l.close()
	served := map[string]bool{}
	l.find(l.clients[0], served)
	testbed.Retry(l.w.t, "the ledger to be deleted", func() error { return l.clients[0].Del(context.Background(), l.keys()...).Err() })
	l.w.seen.requests, l.w.seen.errors = l.w.seen.requests+len(l.entries)+l.errors, l.w.seen.errors+l.errors
	return slices.DeleteFunc(slices.Clone(l.entries), func(e entry) bool { return served[e.key] })
}

func (l *ledger) close() {
	l.stop()
	for _, client := range l.clients {
		client.Close()
	}
}

// hushed keeps go-redis from logging each failed dial.
type hushed struct{}

func (hushed) Printf(context.Context, string, ...any) {}

func init() { redis.SetLogger(hushed{}) }
