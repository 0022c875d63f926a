package main

import (
	"fmt"
	"strconv"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

const targetNearFactor = 100

func nearSuite(t testbed.T, o options) {
	pinSelf(t)
	fmt.Printf("50 clients read one key of 100 bytes for %v, with no pipeline. The rule is near_cache: 100ms.\n\n", o.duration)
	fmt.Printf("%-15s %-11s %12s %12s %14s\n", "case", "near cache", "client reads", "node reads", "reads per node read")
	for _, protocol := range protocols {
		if name := string(protocol) + "/near"; o.wants(name) {
			testbed.Must(t, testbed.Run(func(t testbed.T) {
				node := onCore(loadCore).StartServer(t, protocol)
				reads, reached := measureHotKey(t, o, node, "timeout: 5s")
				fmt.Printf("%-15s %-11s %12d %12d %14d\n", name, "off", reads, reached, reads/reached)
				reads, reached = measureHotKey(t, o, node, `rules: [{prefix: "hot", near_cache: 100ms}]`)
				fmt.Printf("%-15s %-11s %12d %12d %14d  at least %d: %s\n", "", "on", reads, reached, reads/reached,
					targetNearFactor, verdict(reads/reached >= targetNearFactor))
			}))
		}
	}
}

// measureHotKey returns how many reads the clients made, and how many hits the
// node itself counted.
func measureHotKey(t testbed.T, o options, node *testbed.Server, setting string) (reads, reached int) {
	p := onCore(proxyCore).StartProxy(t, testbed.Topology(testbed.Pool(t, "bench", []*testbed.Server{node}, setting)), "--workers", "1")
	defer p.Stop()
	w := workload{clients: 50, pipeline: 1, valueSize: 100, readOnly: true}
	s := &script{workload: w, reads: []exchange{w.read(node.Protocol, "hot")}, writes: []exchange{w.write(node.Protocol, "hot")}}
	s.preload(t, p.Addr("bench"))
	hits := func() int {
		n, err := strconv.Atoi(node.Stat(map[router.Protocol]string{testbed.Redis: "keyspace_hits", testbed.Memcached: "get_hits"}[node.Protocol]))
		testbed.Must(t, err)
		return n
	}
	before := hits()
	latencies, err := drive(s, p.Addr("bench"), o.duration)
	testbed.Must(t, err)
	return len(latencies), max(hits()-before, 1)
}
