package moves_test

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"ringproxy/ha/move"
	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/router"
)

// steps are those at which a move can be paused. At Copy it has read a batch
// and not written it, and at Switch it has copied the last keys.
var steps = []move.Step{move.Track, move.Clean, move.Copy, move.CatchUp, move.Hold, move.Switch, move.Sweep}

// mishap is what befalls a proxy.
type mishap string

const (
	killed mishap = "killed"
	frozen mishap = "frozen"
	cutOff mishap = "cut-off"
)

func (r *rig) inflict(m mishap, p *testbed.Proxy) {
	switch m {
	case killed:
		p.Kill()
	case frozen:
		p.Freeze()
	case cutOff:
		r.cutOff(p)
	}
}

func (r *rig) undo(m mishap, p *testbed.Proxy) {
	switch m {
	case killed:
		p.Launch()
	case frozen:
		p.Thaw()
	case cutOff:
		r.network.Heal()
	}
}

// proxyFailure is one case of TestProxyFails.
type proxyFailure struct {
	protocol router.Protocol
	role     string
	mishap   mishap
	step     move.Step
	// early brings the proxy back when the next attempt has copied every key,
	// which is when a late batch would do harm. Otherwise the move ends first.
	early bool
}

func (f proxyFailure) String() string {
	name := fmt.Sprintf("%s/%s/%s/%s", f.protocol, f.role, f.mishap, f.step)
	if f.early {
		name += "+back-early"
	}
	return name
}

func proxyFailures() (failures []proxyFailure) {
	if !*all {
		return []proxyFailure{
			{testbed.Redis, "leader", frozen, move.Copy, true},
			{testbed.Redis, "follower", cutOff, move.Track, false},
			{testbed.Memcached, "leader", cutOff, move.Switch, false},
			{testbed.Memcached, "follower", killed, move.Hold, false},
		}
	}
	for _, protocol := range testbed.Protocols {
		for _, role := range []string{"leader", "follower"} {
			for _, m := range []mishap{killed, frozen, cutOff} {
				for _, step := range steps {
					failures = append(failures, proxyFailure{protocol, role, m, step, false})
				}
				failures = append(failures, proxyFailure{protocol, role, m, move.Copy, true}, proxyFailure{protocol, role, m, move.Hold, true})
			}
		}
	}
	return failures
}

func TestProxyFails(t *testing.T) {
	t.Parallel()
	for i, f := range proxyFailures() {
		t.Run(f.String(), func(t *testing.T) {
			t.Parallel()
			start := startRig
			if f.mishap == cutOff {
				start = startNetworkedRig
			}
			r := start(t, f.protocol, 3, "timeout: 2s")
			// The number of steps is no multiple of four, so each meets every change.
			changes := [][]string{{"set-distribution", "modulo"}, r.addSpare(), {"remove-node", "b"}, {"replace-node", "a", r.spare.Addr}}
			f.run(r, changes[i%len(changes)])
		})
	}
}

func (f proxyFailure) run(r *rig, args []string) {
	resting := testbed.KeyNames("resting:", 500)
	r.client(r.Proxies[0]).set(resting, "v")
	traffic := r.startTraffic(history.Config{Timeout: 3 * time.Second})
	c, victim := r.beginUntil(f.step, args...)
	if f.role == "follower" {
		victim = r.Others(victim)[0]
	}
	if f.step != move.Hold && f.step != move.Switch { // where clients wait
		testbed.Must(r.t, traffic.Await(200))
	}
	r.inflict(f.mishap, victim)
	if f.early {
		r.pauseAt(move.CatchUp)
	}
	r.resume(f.step)
	if f.early {
		r.awaitPause(move.CatchUp)
		r.undo(f.mishap, victim)
		victim.AwaitReady()
		testbed.Must(r.t, traffic.Await(200))
		r.resume(move.CatchUp)
	}
	m := c.switched()
	r.t.Logf("%v: %d restarts, %.1f s", args, m.Restarts, m.Seconds)
	if !f.early {
		r.checkReturn(f.mishap, victim)
	}
	for _, p := range r.Proxies {
		r.client(p).await(resting, "v")
	}
	testbed.Must(r.t, traffic.Await(200))
	r.checkHistory(traffic)
}

// checkReturn brings back a proxy that has missed a change. Its first requests
// reach it before the news can, and must not go to the old owners.
func (r *rig) checkReturn(m mishap, victim *testbed.Proxy) {
	r.t.Helper()
	read, written := testbed.KeyNames("read:", 40), testbed.KeyNames("written:", 40)
	witness := r.client(r.Others(victim)[0])
	testbed.Retry(r.t, "writes without errors", func() error { return witness.try("set", slices.Concat(read, written), "before", done) })

	if m == killed {
		// With its peers frozen it has only the topology that it stored.
		for _, p := range r.Others(victim) {
			p.Freeze()
		}
		victim.Launch()
		victim.Await("to listen", func() error { return r.knock(victim) })
	}
	late := r.client(victim)
	late.send("get", read, "")
	late.send("set", written, "after")
	if m == frozen {
		victim.Thaw()
	}
	late.countErrors(read, "before")
	acknowledged := slices.DeleteFunc(written, func(string) bool { return late.reply() != done })

	switch m {
	case killed:
		for _, p := range r.Others(victim) {
			p.Thaw()
		}
	case cutOff:
		r.network.Heal()
	}
	witness.await(acknowledged, "after")
}

func (r *rig) knock(p *testbed.Proxy) error {
	conn, err := net.Dial("tcp", p.Addr(pool))
	if err != nil {
		return err
	}
	return conn.Close()
}

// A proxy fails, and a giving primary with it. Nobody steps in.
func TestMoveAndFailoverEndWithoutAProxy(t *testing.T) {
	t.Parallel()
	failures := []proxyFailure{{role: "follower", mishap: frozen}, {role: "leader", mishap: killed}, {role: "follower", mishap: killed}, {role: "leader", mishap: frozen}}
	if !*all {
		failures = failures[:1]
	}
	for _, f := range failures {
		t.Run(fmt.Sprint(f.role, "/", f.mishap), func(t *testing.T) {
			t.Parallel()
			var groups []testbed.Group
			for range 3 {
				groups = append(groups, testbed.StartGroup(t, testbed.Host{}, testbed.Host{}))
			}
			r := startRedisRig(t, testbed.GroupPool(t, pool, groups, "replication: sync", "timeout: 2s"))
			r.spare = testbed.StartRedis(t)
			r.Proxies[0].AwaitWhole()
			resting := testbed.KeyNames("resting:", 500)
			r.client(r.Proxies[0]).set(resting, "v")
			traffic := r.startTraffic(history.Config{Timeout: 3 * time.Second})

			c, victim := r.beginUntil(move.Copy, r.addSpare()...)
			if f.role == "follower" {
				victim = r.Others(victim)[0]
			}
			r.inflict(f.mishap, victim)
			groups[0][0].Kill()
			r.resume(move.Copy)
			t.Logf("%d restarts", c.switched().Restarts)
			if a := r.Others(victim)[0].Status().Node(pool, "a"); a.Addr != groups[0][1].Addr {
				t.Errorf("node a is %+v, want its replica %s promoted", a, groups[0][1].Addr)
			}
			r.checkReturn(f.mishap, victim)
			r.client(victim).await(resting, "v")
			testbed.Must(t, traffic.Await(200))
			r.checkHistory(traffic)
		})
	}
}
