package clients_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"ringproxy/integration/testbed"
)

const (
	// roundPatience is how long a client waits for a message or a job.
	roundPatience = 10 * time.Second
	// roundPause paces the load.
	roundPause = 50 * time.Millisecond
)

// app is a client at work, in rounds, on connections that it keeps. A round
// reads what the last one wrote and writes it again. It logs "done", or
// "failed: WHY" after an error or a miss. An out-of-date value ends the test.
type app struct {
	name    string
	log     func() string
	running func() bool
}

// startProgram runs a client of another language.
func startProgram(t *testing.T, name, addr string, command ...string) app {
	t.Helper()
	return launch(t, name, roundsEnv(addr, roundPatience, roundPause), command)
}

// roundsEnv tells a program where the pool is, how long to wait for a result, and how long between rounds.
func roundsEnv(addr string, patience, pause time.Duration) []string {
	return []string{
		"POOL_PORT=" + testbed.Port(addr),
		fmt.Sprint("ROUND_SECONDS=", patience.Seconds()),
		fmt.Sprint("PAUSE_SECONDS=", pause.Seconds()),
	}
}

func launch(t *testing.T, name string, env, command []string) app {
	t.Helper()
	p := testbed.Host{Env: env}.NewProcess(t, name, locate(t, command)...)
	p.Launch()
	return app{name, p.Log, p.Running}
}

// startRounds runs a Go client.
func startRounds(t *testing.T, name string, round func(ctx context.Context, n int) error) app {
	var mu sync.Mutex
	var log strings.Builder
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for n := 1; t.Context().Err() == nil; n++ {
			line := "done\n"
			if err := round(t.Context(), n); err != nil {
				line = fmt.Sprintln("failed:", err)
			}
			mu.Lock()
			log.WriteString(line)
			mu.Unlock()
			time.Sleep(roundPause)
		}
	})
	read := func() string {
		mu.Lock()
		defer mu.Unlock()
		return log.String()
	}
	return app{name, read, func() bool { return !t.Failed() }}
}

// spread returns enough keys that every node has some.
func spread(prefix string) (keys []string) {
	for i := range 40 {
		keys = append(keys, fmt.Sprint(prefix, ":", i))
	}
	return keys
}

func startGoRedis(t *testing.T, addr string) app {
	client := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: roundPatience})
	t.Cleanup(func() { client.Close() })
	swap := redis.NewScript("return tonumber(redis.call('GETSET', KEYS[1], ARGV[1]) or 0)")
	keys, written := spread("go-redis"), 0
	return startRounds(t, "go-redis", func(ctx context.Context, n int) error {
		for _, key := range keys {
			old, err := swap.Run(ctx, client, []string{key}, n).Int()
			if err != nil {
				return err
			}
			if old < written {
				t.Errorf("go-redis read %d from %s after round %d", old, key, written)
			}
		}
		written = n
		return nil
	})
}

// startRueidis reads through the client's own cache, which the proxy must invalidate.
func startRueidis(t *testing.T, addr string) app {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, ConnWriteTimeout: roundPatience})
	testbed.Must(t, err)
	t.Cleanup(client.Close)
	return startRounds(t, "rueidis", func(ctx context.Context, n int) error {
		ctx, cancel := context.WithTimeout(ctx, roundPatience)
		defer cancel()
		for _, key := range spread("rueidis")[:10] {
			err := client.Do(ctx, client.B().Set().Key(key).Value(strconv.Itoa(n)).Build()).Error()
			for got := int64(0); err == nil && got != int64(n); time.Sleep(time.Millisecond) {
				got, err = client.DoCache(ctx, client.B().Get().Key(key).Cache(), time.Hour).AsInt64()
				err = cmp.Or(err, ctx.Err())
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func startGomemcache(t *testing.T, addr string) app {
	client := memcache.New(addr)
	client.Timeout = roundPatience
	t.Cleanup(func() { client.Close() })
	keys, written := spread("gomemcache"), 0
	return startRounds(t, "gomemcache", func(_ context.Context, n int) error {
		items, err := client.GetMulti(keys)
		if err != nil {
			return err
		}
		for key, item := range items {
			if old, _ := strconv.Atoi(string(item.Value)); old < written {
				t.Errorf("gomemcache read %q from %s after round %d", item.Value, key, written)
			}
		}
		for _, key := range keys {
			if err := client.Set(&memcache.Item{Key: key, Value: fmt.Append(nil, n)}); err != nil {
				return err
			}
		}
		if written > 0 && len(items) < len(keys) {
			err = errors.New("a key is gone")
		}
		written = n
		return err
	})
}

// awaitRounds waits until each app has done three more rounds in a row.
func awaitRounds(t *testing.T, apps []app, after string) {
	t.Helper()
	for _, a := range apps {
		start := len(a.log())
		testbed.Retry(t, a.name+" to work after "+after, func() error {
			running, log := a.running(), a.log()
			if !running {
				t.Fatalf("%s has stopped after %s", a.name, after)
			}
			if !strings.HasSuffix(log[start:], "done\ndone\ndone\n") {
				return fmt.Errorf("its log ends in %q", log[max(0, len(log)-300):])
			}
			return nil
		})
	}
}

// expectUnnoticed is awaitRounds for apps that must never have failed.
func expectUnnoticed(t *testing.T, apps []app, change string) {
	t.Helper()
	awaitRounds(t, apps, change)
	for _, a := range apps {
		if log := a.log(); strings.Contains(log, "failed:") {
			t.Fatalf("%s noticed %s:\n%s", a.name, change, strings.ReplaceAll(log, "done\n", ""))
		}
	}
}
