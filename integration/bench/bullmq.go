package main

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"ringproxy/integration/testbed"
)

// bullmqJobs is how many jobs a round adds and completes.
const bullmqJobs = 2000

// bullmqSuite runs BullMQ at its defaults on a lone Redis, and on pools of three
// nodes with and without a rule that keeps its keys together.
func bullmqSuite(t testbed.T, o options) {
	module := testbed.Host{}.Exec(t, "go", "list", "-m", "-f", "{{.Dir}}").Must(t)
	root := strings.TrimSpace(module)
	testbed.Host{}.Exec(t, filepath.Join(root, "scripts/install-deps.sh"), "bullmq").Must(t)
	program := filepath.Join(root, "integration/clients/node/bullmq-rate.js")

	pool := func(name string, settings ...string) string {
		return testbed.Pool(t, name, testbed.StartServers(t, testbed.Redis, 3), append(settings, "timeout: 5s")...)
	}
	topology := testbed.Topology(pool("together", `rules: [{prefix: "bull:", together: true}]`), pool("spread"))
	var proxy *testbed.Proxy
	if o.alone {
		proxy = testbed.StartProxy(t, topology)
	} else {
		// A follower is the slower choice, since it must ask the leader for locks.
		cluster := testbed.StartCluster(t, topology)
		proxy = cluster.Others(cluster.Leader())[0]
	}

	fmt.Printf("Empty jobs, added and worked on ten at a time. Medians of %d rounds of %d jobs.\n\n", o.rounds, bullmqJobs)
	fmt.Printf("%-16s %8s\n", "case", "jobs/s")
	for _, c := range []struct{ name, addr string }{
		{"lone-redis", testbed.StartRedis(t).Addr},
		{"together-rule", proxy.Addr("together")},
		{"no-rule", proxy.Addr("spread")},
	} {
		if !o.wants(c.name) {
			continue
		}
		host := testbed.Host{Env: []string{"POOL_PORT=" + testbed.Port(c.addr)}}
		var rates []int
		for range o.rounds {
			output := host.Exec(t, testbed.Program(t, "node"), program, strconv.Itoa(bullmqJobs)).Must(t)
			rate, err := strconv.Atoi(strings.TrimSpace(output))
			testbed.Must(t, err)
			rates = append(rates, rate)
		}
		fmt.Printf("%-16s %8d\n", c.name, median(rates))
	}
}
