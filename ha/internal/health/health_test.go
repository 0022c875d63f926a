package health

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

func TestVerdicts(t *testing.T) {
	// Each letter is a probe of half a second, and each verdict its first letter,
	// which is small while the server is in doubt.
	outcomes := map[rune]error{
		'.': nil,
		'r': &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED},
		'u': &net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded},
		's': &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded},
		'e': &backend.Refusal{Code: "BUSY"},
	}
	tests := []struct {
		name         string
		protocol     router.Protocol
		limit        int
		probes, want string
	}{
		{"a killed server", router.Redis, 0, ".rrr.", "UFFDU"},
		{"a host that is cut off", router.Redis, 0, ".suu", "UffD"},
		{"failures that are not in a row", router.Redis, 0, "rr.rr.", "FFUFFU"},
		{"a command of five seconds", router.Redis, 0, "ssssssssss.", "fffaaaaaaaU"},
		{"a frozen Redis", router.Redis, 0, "ssssssssssss", "fffaaaaaaaaD"},
		{"a frozen memcached", router.Memcached, 0, "ssssss", "fffaaD"},
		{"a long script, or a wrong password", router.Redis, 0, "sssssssssseeeeeeee", "fffaaaaaaaAAAAAAAA"},
		{"a limit of one", router.Redis, 1, ".r", "UD"},
	}
	for _, tt := range tests {
		pool := &router.Pool{Protocol: tt.protocol, Settings: router.Settings{FailureLimit: tt.limit}}
		state, now, got := State{}, time.Unix(1, 0), ""
		for _, letter := range tt.probes {
			began := now
			now = now.Add(quickWait)
			state = state.after(probe{began: began, ended: now, err: outcomes[letter]}, pool, Info{})
			got += string(map[bool]string{false: "UFAD", true: "ufad"}[state.InDoubt][state.Verdict])
		}
		if got != tt.want {
			t.Errorf("%s: got %s, want %s", tt.name, got, tt.want)
		}
	}
}

func TestLag(t *testing.T) {
	state, now := State{}, time.Unix(1, 0)
	for i, second := range []struct {
		primary, replica int64
		lagging          bool
	}{{10, 5, false}, {20, 15, false}, {30, 15, false}, {40, 15, false}, {50, 15, true}, {60, 25, true}, {70, 65, false}, {70, 70, false}} {
		now = now.Add(time.Second)
		state = state.after(probe{began: now, ended: now, info: Info{Linked: true, Offset: second.replica}}, &router.Pool{}, Info{Offset: second.primary})
		if state.Lagging != second.lagging {
			t.Errorf("second %d: lagging is %v", i, state.Lagging)
		}
	}
}

func TestMonitorFollowsRealServers(t *testing.T) {
	args := []string{"--requirepass", "pw", "--masterauth", "pw", "--repl-diskless-sync-delay", "0"}
	primary := testbed.StartRedis(t, args...)
	replica := testbed.StartRedis(t, append(args, "--replicaof", "127.0.0.1", testbed.Port(primary.Addr))...)
	node := router.Node{Name: "a", Addr: primary.Addr, Weight: 1, Replicas: []string{replica.Addr}, InSync: []string{replica.Addr}}
	pool := router.Pool{Name: "p", Protocol: router.Redis, Settings: router.Settings{BackendPassword: "pw", ReadFromReplicas: true}}
	pool.Nodes = []router.Node{node}
	table := &router.Table{Pools: []*router.Routes{{Pool: &pool}}}

	var trusted atomic.Bool
	m := NewMonitor(func(_, _ string, until time.Time) { trusted.Store(until.After(time.Now())) })
	go m.Run(t.Context(), func() (*router.Table, <-chan struct{}) { return table, nil })
	testbed.Eventually(t, "trust in the replica", trusted.Load)
	var first State
	testbed.Eventually(t, "a probe of the primary since the replica attached", func() bool {
		first = m.State("p", primary.Addr)
		return first.Answers && first.History == m.State("p", replica.Addr).History
	})

	primary.Kill()
	testbed.Eventually(t, "the primary to be down", func() bool { return m.Verdicts()["p"][primary.Addr] == Down })
	testbed.Eventually(t, "the trust to end", func() bool { return !trusted.Load() })
	if r := m.State("p", replica.Addr); r.History != first.History || r.Follows != primary.Addr {
		t.Errorf("the replica's state is %+v", r)
	}
	primary.Start()
	testbed.Eventually(t, "a new run id", func() bool { return m.State("p", primary.Addr).RunID != first.RunID })

	pool2 := router.Pool{Protocol: router.Redis, Settings: router.Settings{BackendPassword: "wrong-secret"}}
	if _, err := backend.Open(context.Background(), &pool2, primary.Addr); !errors.Is(err, backend.ErrPassword) {
		t.Errorf("a wrong password gave %v", err)
	}
}

func FuzzInfo(f *testing.F) {
	f.Add("master_host:::1\r\nmaster_port:1\r\ndb0:keys=3,expires=0\r\nrun_id:x\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		if info := infoFrom(protocol.ParseInfo(text)); info.Loading && info.Data().At.History != "" || info.Keys != info.ClientKeys {
			t.Errorf("%q gave %+v", text, info)
		}
	})
}
