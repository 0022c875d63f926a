package moves_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/ha/move"
	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/router"
)

// nodeFailure is one case of TestNodeDies.
type nodeFailure struct {
	protocol router.Protocol
	role     string
	step     move.Step
	// early starts the server again at once, empty. Otherwise the move ends first.
	early bool
}

func (f nodeFailure) String() string {
	name := fmt.Sprintf("%s/%s/%s", f.protocol, f.role, f.step)
	if f.early {
		name += "+back-early"
	}
	return name
}

func nodeFailures() (failures []nodeFailure) {
	if !*all {
		return []nodeFailure{{testbed.Redis, "receiver", move.Hold, true}, {testbed.Memcached, "giver", move.CatchUp, false}}
	}
	for _, protocol := range testbed.Protocols {
		for _, role := range []string{"giver", "receiver"} {
			for _, step := range steps {
				failures = append(failures, nodeFailure{protocol, role, step, false}, nodeFailure{protocol, role, step, true})
			}
		}
	}
	return failures
}

func TestNodeDies(t *testing.T) {
	t.Parallel()
	for _, f := range nodeFailures() {
		t.Run(f.String(), func(t *testing.T) {
			t.Parallel()
			f.run(startRig(t, f.protocol, 3, "timeout: 2s"))
		})
	}
}

// A frozen giver takes in writes that time out, and runs them when it thaws.
func TestWritesThatTimedOutLandLate(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		r := startRig(t, protocol, 1, "timeout: 1s")
		keys := testbed.KeyNames("late:", 20)
		app := r.client(r.Proxies[0])
		testbed.Retry(t, "the first writes", func() error { return app.try("set", keys, "old", done) })
		c, _ := r.beginUntil(move.CatchUp, r.replaceA()...)
		r.nodes[0].Freeze()
		testbed.Must(t, app.try("set", keys, "late", failed))
		r.nodes[0].Thaw()

		// Either value may be there, but the move must not change which.
		seen := map[string]string{}
		for _, key := range keys {
			testbed.Eventually(t, "a read", func() bool {
				app.send("get", []string{key}, "")
				seen[key] = app.reply()
				return seen[key] != failed
			})
		}
		r.resume(move.CatchUp)
		c.switched()
		for key, value := range seen {
			if value == "late" {
				app.await([]string{key}, value)
			}
		}
	})
}

func (f nodeFailure) run(r *rig) {
	name, victim := "a", r.nodes[0]
	if f.role == "receiver" {
		name, victim = "spare", r.spare
	}
	// From Switch on, the move has looked at the servers for the last time.
	decided := f.step == move.Switch || f.step == move.Sweep
	resting := testbed.KeyNames("resting:", 500)
	r.client(r.Proxies[0]).set(resting, "v")
	owners := r.Owners(resting)
	traffic := r.startTraffic(history.Config{Timeout: 3 * time.Second, MayForget: f.role == "giver" || decided})

	c, _ := r.beginUntil(f.step, r.addSpare()...)
	if victim.Kill(); f.early {
		victim.Start()
	}
	r.resume(f.step)
	m := c.ended()
	if f.early || decided {
		if m.Outcome != string(router.MoveSwitched) {
			r.t.Fatalf("the move ended as %+v", m)
		}
	} else if m.Outcome != string(router.MoveFailed) || !strings.Contains(m.Error, victim.Addr) {
		r.t.Errorf("the move ended as %+v, want a failure that names %s", m, victim.Addr)
	}
	// The report owns up to a server that died with the only copies, and to no other.
	if lost := f.role == "giver" || decided; m.Lossless() == lost || lost && (m.KeysLost != nil || m.Losses[0].Addr != victim.Addr) {
		r.t.Errorf("the report is %+v", m)
	}
	if !f.early {
		victim.Start()
	}

	// Only the keys of which the server was the owner may be gone.
	if decided {
		owners = r.Owners(resting)
	}
	kept := slices.DeleteFunc(resting, func(key string) bool { return owners[key] == name })
	for _, p := range r.Proxies {
		r.client(p).await(kept, "v")
	}
	testbed.Must(r.t, traffic.Await(200))
	r.checkHistory(traffic)
}
