package requests

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"ringproxy/integration/testbed"
)

func (s *stack) runTool(name string, args ...string) string {
	s.t.Helper()
	command := []string{testbed.Program(s.t, name), "-h", "127.0.0.1", "-p", testbed.Port(s.proxy.Addr(pool))}
	return testbed.Host{}.Exec(s.t, append(command, args...)...).Must(s.t)
}

func expectEqual[V any](t *testing.T, what string, got, want V) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestRedisCLI(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.start(patient)
		a, b := s.keyOn(nodeA), s.keyOn(nodeB)
		expectEqual(t, "MSET", s.runTool("redis-cli", "MSET", a, "1", b, "2"), "OK\n")
		expectEqual(t, "MGET", s.runTool("redis-cli", "MGET", b, a), "2\n1\n")

		commands := s.proxy.WriteFile("commands", strings.Repeat(s.incr(a), 1000))
		output := testbed.Host{}.Exec(t, "sh", "-c", `redis-cli -p "$0" --pipe < "$1"`, testbed.Port(s.proxy.Addr(pool)), commands).Must(t)
		if !strings.Contains(output, "errors: 0, replies: 1000") {
			t.Errorf("--pipe printed:\n%s", output)
		}
		s.fetch(s.dial(), a, "1001")
	})
}

func TestRedisBenchmark(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.start(patient)
		// It exits with an error on the first error reply.
		s.runTool("redis-benchmark", "-q", "-n", "200", "-c", "10", "-P", "4", "-r", "1000")
		s.runTool("redis-benchmark", "-q", "-n", "500", "-c", "10", "INCR", "count")
		s.fetch(s.dial(), "count", "500")
	})
}

func TestGoRedis(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.start(patient)
		a, b, ctx := s.keyOn(nodeA), s.keyOn(nodeB), t.Context()
		for _, protocol := range []int{2, 3} {
			client := redis.NewClient(&redis.Options{
				Addr: s.proxy.Addr(pool), Protocol: protocol, ClientName: "app", ReadTimeout: testbed.Patience,
			})
			defer client.Close()
			_, err := client.Pipelined(ctx, func(p redis.Pipeliner) error {
				p.Set(ctx, a, "1", time.Hour)
				p.Incr(ctx, b)
				p.HSet(ctx, "hash", "field", "value")
				return nil
			})
			testbed.Must(t, err)
			expectEqual(t, "MGET", client.MGet(ctx, a, "none", b).Val(), []any{"1", nil, "1"})
			expectEqual(t, "HGETALL", client.HGetAll(ctx, "hash").Val(), map[string]string{"field": "value"})
			expectEqual(t, "script", redis.NewScript("return redis.call('INCR', KEYS[1])").Run(ctx, client, []string{b}).Val(), any(int64(2)))
			expectEqual(t, "DEL", client.Del(ctx, a, b, "hash").Val(), 3)
			expectEqual(t, "miss", errors.Is(client.Get(ctx, a).Err(), redis.Nil), true)
		}
	})
}

func TestGomemcache(t *testing.T) {
	memcachedStacks(t, func(t *testing.T, s *stack) {
		s.start(patient)
		client := memcache.New(s.proxy.Addr(pool))
		client.Timeout = testbed.Patience
		defer client.Close()
		testbed.Must(t, client.Ping())

		keys := []string{s.keyOn(nodeA), s.keyOn(nodeB), s.keyOn(nodeC)}
		for i, key := range keys {
			testbed.Must(t, client.Set(&memcache.Item{Key: key, Value: fmt.Append(nil, i), Flags: uint32(i)}))
		}
		items, err := client.GetMulti(append(keys, "none"))
		if err != nil || len(items) != len(keys) {
			t.Fatalf("GetMulti gave %v and error %v", items, err)
		}
		for i, key := range keys {
			expectEqual(t, "value", string(items[key].Value), fmt.Sprint(i))
			expectEqual(t, "flags", items[key].Flags, uint32(i))
		}

		first := items[keys[0]]
		testbed.Must(t, client.CompareAndSwap(first))
		expectEqual(t, "CAS with a used token", client.CompareAndSwap(first), memcache.ErrCASConflict)
		expectEqual(t, "Add of a present key", client.Add(first), memcache.ErrNotStored)
		sum, err := client.Increment(first.Key, 5)
		testbed.Must(t, err)
		expectEqual(t, "Increment", sum, 5)
		_, err = client.GetAndTouch(first.Key, 100)
		testbed.Must(t, err)
		testbed.Must(t, client.Delete(first.Key))
		expectEqual(t, "Touch of a deleted key", client.Touch(first.Key, 1), memcache.ErrCacheMiss)
	})
}
