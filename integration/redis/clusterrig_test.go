package redis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"ringproxy/integration/testbed"
	"ringproxy/ring"
	"ringproxy/router"
)

// member is a server of a Redis Cluster.
type member struct {
	*testbed.ClusterServer
	admin *goredis.Client // for any goroutine
}

// redisCluster is a proxy in front of a cluster, with the first member as its
// only seed.
type redisCluster struct {
	*pool
	members  []*member
	gathered map[int]bool // slots
}

func startRedisCluster(t *testing.T, size int, settings ...string) *redisCluster {
	t.Parallel()
	c := &redisCluster{gathered: map[int]bool{}}
	for _, s := range testbed.StartRedisCluster(t, size,
		"--cluster-allow-replica-migration", "no", "--repl-ping-replica-period", "1", "--notify-keyspace-events", "Kl") {
		admin := goredis.NewClient(&goredis.Options{Addr: s.Addr, MaxRetries: -1, ReadTimeout: testbed.Patience})
		t.Cleanup(func() { _ = admin.Close() })
		c.members = append(c.members, &member{s, admin})
	}
	topology := clusterTopology(t, c.members[0].Addr, withTimeout(settings)...)
	c.pool = &pool{Proxy: testbed.StartProxy(t, topology, "--data-dir", t.TempDir()), t: t}
	return c
}

// splitSlots is for a test with transactions that span slots.
const splitSlots = "cross_node_multi: split"

func clusterTopology(t *testing.T, seed string, settings ...string) string {
	return testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), "cache", router.RedisCluster, []string{seed}, settings...))
}

// tagOn returns a hash tag, in braces, whose slot the member had at the start.
func tagOn(member int, prefix string) string {
	for i := 0; ; i++ {
		if tag := fmt.Sprintf("{%s%d}", prefix, i); testbed.FirstOwner(tag) == member {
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
		m.to.admin.Do(ctx, "CLUSTER", "SETSLOT", m.slot, "IMPORTING", m.from.ID).Err(),
		m.from.admin.Do(ctx, "CLUSTER", "SETSLOT", m.slot, "MIGRATING", m.to.ID).Err())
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
		if err := told.admin.Do(ctx, "CLUSTER", "SETSLOT", m.slot, "NODE", m.to.ID).Err(); err != nil {
			return err
		}
	}
	return nil
}

// gather migrates the keys' slots to the third member. That has the highest
// epoch; moving slots to and fro this fast makes Redis's gossip drop keys.
func (c *redisCluster) gather(ctx context.Context, keys []string) error {
	for _, key := range keys {
		slot := ring.Slot([]byte(key))
		if m := c.migration(key, testbed.FirstOwner(key), 2); m.from != m.to && !c.gathered[slot] {
			if err := errors.Join(m.open(ctx), m.finish(ctx)); err != nil {
				return err
			}
			c.gathered[slot] = true
		}
	}
	return nil
}

func (c *redisCluster) awaitOwner(key string, m *member) {
	c.t.Helper()
	testbed.Eventually(c.t, "the proxy to find "+key+" on "+m.Addr, func() bool {
		return c.Ctl("locate", key).Stdout == m.Addr+"\t"+key+"\n"
	})
}
