package redis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"ringproxy/internal/testbed"
	"ringproxy/ring"
	"ringproxy/router"
)

// member is a server of a Redis Cluster.
type member struct {
	*testbed.Server
	id, busPort string
	admin       *goredis.Client // for any goroutine
}

func startMember(t *testing.T, args ...string) *member {
	m := &member{busPort: testbed.Port(testbed.FreeAddr(t))}
	m.Server = testbed.StartRedis(t, append([]string{
		"--cluster-enabled", "yes", "--cluster-port", m.busPort, "--cluster-allow-replica-migration", "no",
		"--repl-ping-replica-period", "1", "--notify-keyspace-events", "Kl",
	}, args...)...)
	m.id = textsOf(m.Do("CLUSTER", "MYID"))[0]
	m.admin = goredis.NewClient(&goredis.Options{Addr: m.Addr, MaxRetries: -1, ReadTimeout: testbed.Patience})
	t.Cleanup(func() { _ = m.admin.Close() })
	return m
}

func (m *member) must(t *testing.T, args ...string) {
	t.Helper()
	if reply := m.Do(args...); reply[0] == '-' {
		t.Fatalf("%q: %s", args, reply)
	}
}

// redisCluster is a proxy in front of a cluster, with the first member as its
// only seed.
type redisCluster struct {
	*pool
	members []*member
}

// startRedisCluster gives the first three members a third of the slots each,
// and leaves any others empty.
func startRedisCluster(t *testing.T, size int, settings ...string) *redisCluster {
	t.Parallel()
	c := new(redisCluster)
	for i := range size {
		m := startMember(t)
		m.must(t, "CLUSTER", "SET-CONFIG-EPOCH", fmt.Sprint(i+1))
		if i < 3 {
			m.must(t, "CLUSTER", "ADDSLOTSRANGE", fmt.Sprint(i*ring.SlotCount/3), fmt.Sprint((i+1)*ring.SlotCount/3-1))
		}
		for _, other := range c.members {
			m.must(t, "CLUSTER", "MEET", "127.0.0.1", testbed.Port(other.Addr), other.busPort)
		}
		c.members = append(c.members, m)
	}
	for _, m := range c.members {
		testbed.Eventually(t, "the cluster to form", func() bool {
			nodes := m.Do("CLUSTER", "NODES")
			return strings.Contains(m.Do("CLUSTER", "INFO"), "cluster_state:ok") &&
				!slices.ContainsFunc(c.members, func(other *member) bool { return !strings.Contains(nodes, other.id) })
		})
	}
	topology := clusterTopology(t, c.members[0].Addr, withTimeout(settings)...)
	c.pool = &pool{Proxy: testbed.StartProxy(t, topology, "--data-dir", t.TempDir()), t: t}
	return c
}

func clusterTopology(t *testing.T, seed string, settings ...string) string {
	return testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), "cache", router.RedisCluster, []string{seed}, settings...))
}

// tagOn returns a hash tag, in braces, whose slot the member had at the start.
func tagOn(member int, prefix string) string {
	for i := 0; ; i++ {
		if tag := fmt.Sprintf("{%s%d}", prefix, i); ring.Slot([]byte(tag))*3/ring.SlotCount == member {
			return tag
		}
	}
}

// migration moves one slot by the steps that redis-cli takes. Any goroutine may
// call its methods.
type migration struct {
	cluster  *redisCluster
	slot     int
	from, to *member
}

func (c *redisCluster) migration(key string, from, to int) migration {
	return migration{c, ring.Slot([]byte(key)), c.members[from], c.members[to]}
}

func (m migration) open(ctx context.Context) error {
	return errors.Join(
		m.to.admin.Do(ctx, "CLUSTER", "SETSLOT", m.slot, "IMPORTING", m.from.id).Err(),
		m.from.admin.Do(ctx, "CLUSTER", "SETSLOT", m.slot, "MIGRATING", m.to.id).Err())
}

func (m migration) carry(ctx context.Context, key string) error {
	host, port, _ := net.SplitHostPort(m.to.Addr)
	return m.from.admin.Do(ctx, "MIGRATE", host, port, key, 0, testbed.Patience.Milliseconds()).Err()
}

// finish carries the keys that are left, one by one, and hands the slot over.
func (m migration) finish(ctx context.Context) error {
	for {
		keys, err := m.from.admin.ClusterGetKeysInSlot(ctx, m.slot, 1).Result()
		if err != nil {
			return err
		} else if len(keys) == 0 {
			break
		} else if err := m.carry(ctx, keys[0]); err != nil {
			return err
		}
	}
	for _, told := range append([]*member{m.to, m.from}, m.cluster.members...) {
		if err := told.admin.Do(ctx, "CLUSTER", "SETSLOT", m.slot, "NODE", m.to.id).Err(); err != nil {
			return err
		}
	}
	return nil
}

// reshard keeps moving the keys' slots to one member after another, until the
// function that it returns is called. That reports how many moves were made.
func (c *redisCluster) reshard(keys []string) (stop func() int) {
	owners := make([]int, len(keys))
	for i, key := range keys {
		owners[i] = ring.Slot([]byte(key)) * 3 / ring.SlotCount
	}
	ctx, moves := c.t.Context(), 0
	var stopping atomic.Bool
	var mover errgroup.Group
	mover.Go(func() error {
		for to := 0; !stopping.Load(); to = (to + 1) % 3 {
			for i, key := range keys {
				if m := c.migration(key, owners[i], to); m.from != m.to {
					if err := errors.Join(m.open(ctx), m.finish(ctx)); err != nil {
						return err
					}
					owners[i] = to
					moves++
				}
			}
			// A member that has not heard of these moves would claim the slots
			// back under too low an epoch, and leave them with no owner.
			for !c.agreed(ctx) && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
		}
		return nil
	})
	return func() int {
		stopping.Store(true)
		testbed.Must(c.t, mover.Wait())
		return moves
	}
}

// agreed reports whether all members know each other's epochs.
func (c *redisCluster) agreed(ctx context.Context) bool {
	const epochField = 6
	known := map[[2]string]bool{}
	for _, m := range c.members {
		for line := range strings.Lines(m.admin.ClusterNodes(ctx).Val()) {
			fields := strings.Fields(line)
			known[[2]string{fields[0], fields[epochField]}] = true
		}
	}
	return len(known) == len(c.members)
}

func (c *redisCluster) awaitOwner(key string, m *member) {
	c.t.Helper()
	testbed.Eventually(c.t, "the proxy to find "+key+" on "+m.Addr, func() bool {
		return c.Ctl("locate", key).Stdout == m.Addr+"\t"+key+"\n"
	})
}
