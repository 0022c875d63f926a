package backend_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
)

func open(t *testing.T, server *testbed.Server) *backend.Conn {
	conn, err := backend.Open(t.Context(), testbed.LoginPool(server, "", ""), server.Addr)
	testbed.Must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func TestPingLeavesTheConnectionUsable(t *testing.T) {
	t.Parallel()
	server := testbed.StartMemcached(t)
	conn := open(t, server)
	for range 2 {
		testbed.Must(t, conn.Ping(t.Context()))
		if stats, err := conn.Stats(t.Context()); err != nil || stats.Int("pid") != int64(server.PID()) {
			t.Errorf("stats: %v, %v", stats, err)
		}
	}
	server.Kill()
	if err := conn.Ping(t.Context()); err == nil || backend.Refused(err) {
		t.Errorf("a killed server gave %v", err)
	}
}

// thawed is the context of a process that was frozen past its deadline, and
// whose timer has yet to fire.
type thawed struct{ context.Context }

func (thawed) Deadline() (time.Time, bool) { return time.Now().Add(-time.Second), true }

func TestNothingIsSentPastTheDeadline(t *testing.T) {
	t.Parallel()
	conn := open(t, testbed.StartRedis(t))
	if _, err := conn.Do(thawed{t.Context()}, "SET", "k", "v"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a late order gave %v", err)
	}
	if reply, err := conn.Do(t.Context(), "GET", "k"); err != nil || !reply.Null() {
		t.Errorf("afterwards the key is %+v, %v", reply, err)
	}
}

func TestALateReplyIsNeverTakenForTheNext(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	conn := open(t, server)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error)
	go func() {
		_, err := conn.Do(ctx, "BLPOP", "list", "0")
		ended <- err
	}()
	testbed.Eventually(t, "the pop to block", func() bool { return server.Stat("blocked_clients") == "1" })
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled call gave %v", err)
	}
	server.Do("RPUSH", "list", "x")
	if reply, err := conn.Do(t.Context(), "PING"); err == nil {
		t.Errorf("the next call got %+v", reply)
	}
}

func TestRedisCalls(t *testing.T) {
	t.Parallel()
	server, ctx := testbed.StartRedis(t), t.Context()
	conn := open(t, server)

	_, err := conn.Do(ctx, "CONFIG", "SET", "s3cret", "x") // Redis names the option in its error
	if refusal, ok := errors.AsType[*backend.Refusal](err); !ok || refusal.Code != "ERR" || err.Error() != "the server refuses CONFIG (ERR)" {
		t.Errorf("a refused command gave %v", err)
	}

	var p protocol.Pipeline
	p.Add("SELECT", "3")
	p.AddBytes("SET", []byte("a\r\nb"), []byte("\x00"))
	p.Add("LPOP", "a\r\nb")
	p.Add("GET", "a\r\nb")
	replies, err := conn.Run(ctx, &p)
	if err != nil || !replies[2].Says("WRONGTYPE") || string(replies[3].Text) != "\x00" {
		t.Errorf("a pipeline gave %+v, %v", replies, err)
	}

	info, err := conn.Info(ctx, "server", "keyspace")
	if err != nil || info.Get("run_id") != server.Stat("run_id") || !maps.Equal(info.Keys(), map[int]int64{3: 1}) {
		t.Errorf("INFO gave %v, %v", info, err)
	}

	server.Do("SETRANGE", "big", "17000000", "x")
	if _, err := open(t, server).Do(ctx, "GET", "big"); err == nil || !strings.Contains(err.Error(), "longer than 16 MiB") {
		t.Errorf("a reply past the limit gave %v", err)
	}
}

func TestMemcachedCalls(t *testing.T) {
	t.Parallel()
	conn, ctx := open(t, testbed.StartMemcached(t)), t.Context()
	expect := func(what string, want bool) func(bool, error) {
		return func(stored bool, err error) {
			if stored != want || err != nil {
				t.Errorf("%s: stored %v, %v", what, stored, err)
			}
		}
	}
	expect("a new key", true)(conn.Add(ctx, "k", "a\r\nEND"))
	expect("a key that exists", false)(conn.Add(ctx, "k", "b"))
	item, err := conn.Gets(ctx, "k")
	if err != nil || string(item.Value) != "a\r\nEND" {
		t.Fatalf("gets gave %+v, %v", item, err)
	}
	expect("a current token", true)(conn.CompareAndSwap(ctx, "k", "c", item.CAS))
	expect("a used token", false)(conn.CompareAndSwap(ctx, "k", "d", item.CAS))
	for _, key := range []string{"", "a b", "a\r\nb", strings.Repeat("k", 251)} {
		if _, err := conn.Add(ctx, key, "delete k"); err == nil {
			t.Errorf("key %q was accepted", key)
		}
	}
	if item, err := conn.Gets(ctx, "k"); err != nil || string(item.Value) != "c" {
		t.Errorf("at the end the key is %+v, %v", item, err)
	}
}
