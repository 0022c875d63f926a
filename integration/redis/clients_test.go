package redis

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"ringproxy/integration/testbed"
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestGoRedis(t *testing.T) {
	p, ctx := startPool(t, "password: secret"), t.Context()
	c := goredis.NewClient(&goredis.Options{Addr: p.Addr("cache"), Password: "secret", DB: 1, ReadTimeout: testbed.Patience})
	defer c.Close()

	_, err := c.TxPipelined(ctx, func(tx goredis.Pipeliner) error {
		tx.MSet(ctx, "a", 1, "b", 2, "c", 3)
		tx.HSet(ctx, "h", "f", "v")
		tx.ZAdd(ctx, "z", goredis.Z{Score: 1.5, Member: "m"})
		return nil
	})
	testbed.Must(t, err)
	equal(t, "MGET", fmt.Sprint(c.MGet(ctx, "c", "none", "a").Val()), "[3 <nil> 1]")
	equal(t, "HGETALL", fmt.Sprint(c.HGetAll(ctx, "h").Val()), "map[f:v]")
	equal(t, "BZPOPMIN", fmt.Sprint(c.BZPopMin(ctx, time.Second, "z").Val()), "&{{1.5 m} z}")
	equal(t, "script", goredis.NewScript("return redis.call('GET', KEYS[1])").Run(ctx, c, []string{"b"}).Val(), any("2"))

	keys := slices.Sorted(c.Scan(ctx, 0, "", 2).Iterator().Vals(ctx))
	equal(t, "SCAN", fmt.Sprint(keys), "[a b c h]")

	subscription := c.PSubscribe(ctx, "news.*")
	defer subscription.Close()
	_, err = subscription.Receive(ctx)
	testbed.Must(t, err)
	equal(t, "PUBLISH", c.Publish(ctx, "news.a", "hi").Val(), 1)
	message, err := subscription.ReceiveMessage(ctx)
	testbed.Must(t, err)
	equal(t, "message", message.Payload, "hi")
}

// Optimistic increments and queue workers must lose nothing while their keys move.
func TestGoRedisDuringMoves(t *testing.T) {
	p, ctx := startPool(t), t.Context()
	counter, queue := p.keyOn(0, "n"), p.keyOn(0, "q")
	c := goredis.NewClient(&goredis.Options{Addr: p.Addr("cache"), MaxRetries: -1, ReadTimeout: testbed.Patience})
	defer c.Close()
	increment := func(tx *goredis.Tx) error {
		n, _ := tx.Get(ctx, counter).Int()
		_, err := tx.TxPipelined(ctx, func(tx goredis.Pipeliner) error { return tx.Set(ctx, counter, n+1, 0).Err() })
		return err
	}

	moving, moved := make(chan struct{}), make(chan struct{})
	var workers errgroup.Group
	var rounds [3]int
	for i := range rounds {
		workers.Go(func() error {
			for <-moving; ; rounds[i]++ {
				select {
				case <-moved:
					return nil
				default:
				}
				err := error(goredis.TxFailedErr)
				for errors.Is(err, goredis.TxFailedErr) {
					err = c.Watch(ctx, increment, counter)
				}
				popped := make(chan error)
				go func() { popped <- c.BLPop(ctx, testbed.Patience, queue).Err() }()
				if err := errors.Join(err, c.RPush(ctx, queue, "job").Err(), <-popped); err != nil {
					return err
				}
			}
		})
	}
	close(moving)
	p.replace(0)
	p.replace(0)
	close(moved)
	testbed.Must(t, workers.Wait())
	equal(t, "count", c.Get(ctx, counter).Val(), strconv.Itoa(rounds[0]+rounds[1]+rounds[2]))
	equal(t, "jobs left", c.LLen(ctx, queue).Val(), 0)
}

func TestRueidisCache(t *testing.T) {
	p, ctx := startPool(t), t.Context()
	c, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{p.Addr("cache")}})
	testbed.Must(t, err)
	defer c.Close()
	equal(t, "tracking before any cached read", p.nodes[0].Stat("tracking_clients"), "0")

	key := p.keyOn(0, "k")
	cached := func(want string) {
		t.Helper()
		testbed.Eventually(t, "a cache hit on "+want, func() bool {
			result := c.DoCache(ctx, c.B().Get().Key(key).Cache(), time.Hour)
			got, _ := result.ToString()
			return got == want && result.IsCacheHit()
		})
	}
	for i := range 3 {
		p.nodes[0].Do("SET", key, strconv.Itoa(i))
		cached(strconv.Itoa(i))
		if i == 1 {
			p.replace(0)
			cached("1")
		}
	}

	values, err := rueidis.MGetCache(c, ctx, time.Hour, []string{key, "x", "y", "z"})
	testbed.Must(t, err)
	equal(t, "values", len(values), 4)

	// Writes race with cached reads, and the last must always show.
	for i := range 300 {
		testbed.Must(t, c.Do(ctx, c.B().Set().Key(key).Value(fmt.Sprint("v", i)).Build()).Error())
		c.DoCache(ctx, c.B().Get().Key(key).Cache(), time.Hour)
	}
	cached("v299")
}
