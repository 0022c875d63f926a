package main

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"ringproxy/ha/move"
	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/devnode"
)

const (
	ringNodes = 1000
	// A move marks and asks every node, so with many more the proxies and
	// nodes of a two-core host starve each other, and leases lapse.
	ringMoveNodes = 250
	ringKeys      = 100_000
	ringWrites    = 3000 // a second
)

func ringSuite(t testbed.T, o options) {
	allowDescriptors(t, 16*ringNodes)
	fmt.Printf("Embedded Redis nodes and %d writes/s. Proxies, nodes and clients share all cores.\n\n", ringWrites)
	for _, c := range []struct {
		name    string
		nodes   int
		measure func(testbed.T, []string, int) string
	}{{"ring/reload", ringNodes, measureReload}, {"ring/move", ringMoveNodes, measureRingMove}} {
		if o.wants(c.name) {
			testbed.Must(t, testbed.Run(func(t testbed.T) {
				fmt.Printf("%-12s %d nodes: %s\n", c.name, c.nodes, c.measure(t, startEmbedded(t, c.nodes+1), min(o.rounds, moveRounds)))
			}))
		}
	}
}

func startEmbedded(t testbed.T, n int) (addrs []string) {
	for range n {
		server, err := devnode.Start(devnode.Config{Protocol: testbed.Redis, Listen: "127.0.0.1:0"})
		testbed.Must(t, err)
		t.Cleanup(func() { testbed.Must(t, server.Close()) })
		addrs = append(addrs, server.Addr())
	}
	return addrs
}

func ringTopology(listen string, nodes []string) string {
	return testbed.Topology(testbed.PoolAt(listen, movePool, testbed.Redis, nodes, "timeout: 10s"))
}

// waits measures the longest wait of a client in each of several phases.
type waits struct {
	t       testbed.T
	addrs   []string
	longest map[string]time.Duration
}

// newWaits measures the phase "rest", in which nothing changes.
func newWaits(t testbed.T, addrs ...string) waits {
	for _, addr := range addrs {
		fillKeys(t, testbed.Redis, addr, ringKeys) // which also opens every link
	}
	w := waits{t, addrs, map[string]time.Duration{}}
	w.during("rest", func() { time.Sleep(restTime) })
	return w
}

func (w waits) during(phase string, work func()) {
	w.longest[phase] = max(w.longest[phase], longestWait(w.t, testbed.Redis, w.addrs, ringWrites, work))
}

func (w waits) milliseconds(phase string) float64 { return w.longest[phase].Seconds() * 1000 }

func (w waits) String() string {
	return fmt.Sprintf("longest wait of a client %.1f ms at rest, %.1f ms during a rebuild; under %v: %s",
		w.milliseconds("rest"), w.milliseconds("rebuild"), targetPause, verdict(w.longest["rebuild"] < targetPause))
}

// measureReload has one proxy rebuild its ring, and move no key.
func measureReload(t testbed.T, nodes []string, rounds int) string {
	listen := testbed.FreeAddr(t)
	proxy := testbed.StartProxy(t, ringTopology(listen, nodes[:ringNodes]))
	w := newWaits(t, listen)
	var seconds []float64
	for i := 1; i <= 2*rounds; i++ {
		proxy.WriteFile("topology.yaml", ringTopology(listen, nodes[:ringNodes+i%2]))
		w.during("rebuild", func() {
			began := time.Now()
			proxy.Signal(syscall.SIGHUP)
			testbed.Eventually(t, "the reload", func() bool { return strings.Count(proxy.Log(), "reloaded") >= i })
			seconds = append(seconds, time.Since(began).Seconds())
		})
	}
	return fmt.Sprintf("%d reloads of %.2f s; %v", len(seconds), median(seconds), w)
}

// measureRingMove has three proxies rebuild theirs under a lease, and then move
// keys. Every proxy has the new ring once Track has ended.
func measureRingMove(t testbed.T, nodes []string, rounds int) string {
	cluster := testbed.StartCluster(t, ringTopology(testbed.FreeAddr(t), nodes[:ringMoveNodes]))
	w, proxy := newWaits(t, cluster.Addrs(movePool)...), cluster.Proxies[0]
	var seconds []float64
	for range rounds {
		for _, change := range []api.Goal{addSpare(nodes[ringMoveNodes]), removeSpare} {
			began := time.Now()
			w.during("rebuild", func() {
				startMove(t, proxy, change)
				awaitMove(t, proxy, func(m api.Move) bool { return m.Step != string(move.Track) })
			})
			w.during("move", func() { awaitMove(t, proxy, api.Move.Done) })
			seconds = append(seconds, time.Since(began).Seconds())
		}
	}
	return fmt.Sprintf("%d moves of %.1f s; %v; %.1f ms in the rest of a move, with its Hold", len(seconds), median(seconds), w, w.milliseconds("move"))
}
