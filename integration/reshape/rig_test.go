// Package reshape tests changes of topology as an operator makes them: with
// proxyctl, against the built proxies and real servers, while clients work.
package reshape

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

const (
	pool = "cache"
	// restingKeys are written once, so that only a copy can keep them.
	restingKeys = 2000
	// patient keeps a busy test machine from causing client errors.
	patient = "timeout: 20s"
	// longPause does the same for moves.
	longPause = "--max-pause=5s"
)

// rig is three proxies in front of nodes a, b and c, with a spare server.
type rig struct {
	*testbed.Cluster
	t        *testing.T
	protocol router.Protocol
	servers  []*testbed.Server
	spare    *testbed.Server
	hooks    string
}

func forEachProtocol(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for _, protocol := range []router.Protocol{testbed.Redis, testbed.Memcached} {
		t.Run(string(protocol), func(t *testing.T) { test(t, startRig(t, protocol)) })
	}
}

func startRig(t *testing.T, protocol router.Protocol) *rig {
	servers := testbed.StartServers(t, protocol, 4)
	r := &rig{t: t, protocol: protocol, servers: servers[:3], spare: servers[3], hooks: t.TempDir()}
	host := testbed.Host{Env: []string{"RINGPROXY_MOVE_HOOKS=" + r.hooks}}
	r.Cluster = testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, pool, r.servers, patient)), host, host, host)
	r.Start()
	r.fill()
	return r
}

func restingKey(i int) string { return fmt.Sprint("resting:", i) }

// fill writes the resting keys. Each one's value is its name.
func (r *rig) fill() {
	var requests, replies strings.Builder
	for i := range restingKeys {
		if key := restingKey(i); r.protocol == testbed.Redis {
			requests.WriteString(testbed.RESP("SET", key, key))
			replies.WriteString("+OK\r\n")
		} else {
			fmt.Fprintf(&requests, "set %s 0 0 %d\r\n%s\r\n", key, len(key), key)
			replies.WriteString("STORED\r\n")
		}
	}
	r.Proxies[0].Dial(pool).Exchange(requests.String(), replies.String())
}

// misses returns the resting keys that a proxy does not find.
func (r *rig) misses(p *testbed.Proxy) (missing []string) {
	r.t.Helper()
	var requests strings.Builder
	for i := range restingKeys {
		if r.protocol == testbed.Redis {
			requests.WriteString(testbed.RESP("GET", restingKey(i)))
		} else {
			requests.WriteString("get " + restingKey(i) + "\r\n")
		}
	}
	conn := p.Dial(pool)
	conn.Send(requests.String())
	for i := range restingKeys {
		if line := conn.ReadLine(); line == "$-1\r\n" || line == "END\r\n" {
			missing = append(missing, restingKey(i))
		} else if r.protocol == testbed.Redis {
			conn.Expect(restingKey(i) + "\r\n")
		} else {
			conn.Expect(restingKey(i) + "\r\nEND\r\n")
		}
	}
	return missing
}

// owners returns the node of each resting key, as proxyctl locate says.
func (r *rig) owners() map[string]string {
	args, owners := []string{"locate"}, map[string]string{}
	for i := range restingKeys {
		args = append(args, restingKey(i))
	}
	for line := range strings.Lines(r.MustCtl(args...)) {
		node, key, _ := strings.Cut(strings.TrimSpace(line), "\t")
		owners[key] = node
	}
	return owners
}

// traffic starts checked traffic through every proxy.
func (r *rig) traffic() *history.Traffic {
	traffic, err := history.Start(history.Config{Protocol: r.protocol, Addrs: r.Addrs(pool), Timeout: testbed.Patience})
	testbed.Must(r.t, err)
	r.t.Cleanup(func() { traffic.Stop() })
	return traffic
}

// begin starts a change, and returns a function that waits for its end.
func (r *rig) begin(args ...string) func() testbed.Result {
	done := make(chan testbed.Result, 1)
	go func() { done <- r.Ctl(append(args, "--json", "--yes", longPause)...) }()
	return func() testbed.Result { return <-done }
}

// change makes a change that moves keys.
func (r *rig) change(args ...string) api.Move {
	r.t.Helper()
	return r.moveOf(r.begin(args...)())
}

func (r *rig) moveOf(result testbed.Result) api.Move {
	r.t.Helper()
	p := decode[api.Plan](r.t, result.Must(r.t))
	if len(p.Moves) != 1 {
		r.t.Fatalf("want one move: %v", result)
	}
	return p.Moves[0]
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	testbed.Must(t, json.Unmarshal([]byte(text), &value))
	return value
}

// setHook steers moves until the returned function is called.
func (r *rig) setHook(name string) (unset func()) {
	path := filepath.Join(r.hooks, name)
	testbed.Must(r.t, os.WriteFile(path, nil, 0o600))
	return func() { testbed.Must(r.t, os.Remove(path)) }
}

// beginPaused starts a change, and returns when it has stopped before a step.
func (r *rig) beginPaused(step string, args ...string) (resume func(), wait func() testbed.Result) {
	resume, wait = r.setHook("pause-"+step), r.begin(args...)
	testbed.Eventually(r.t, "the move to reach "+step, func() bool { return os.Remove(filepath.Join(r.hooks, "at-"+step)) == nil })
	return resume, wait
}

// changeUnder makes a change during which traffic is sure to write keys that
// have already been copied.
func (r *rig) changeUnder(traffic *history.Traffic, args ...string) api.Move {
	r.t.Helper()
	resume, wait := r.beginPaused("catch-up", args...)
	testbed.Must(r.t, traffic.Await(800))
	resume()
	move := r.moveOf(wait())
	testbed.Must(r.t, traffic.Await(800))
	return move
}

func expectText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}
