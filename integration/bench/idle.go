package main

import (
	"fmt"
	"syscall"
	"time"

	"ringproxy/integration/testbed"
)

const (
	idleClients = 10_000
	// A rest is long enough to take in several health probes.
	restTime = 5 * time.Second

	targetIdleBytes = 2 << 10
	targetIdleCPU   = 1.0 // percent of a core
)

func idleSuite(t testbed.T, o options) {
	pinSelf(t)
	allowDescriptors(t, idleClients+1000)
	fmt.Printf("%d clients make one request each, then rest for %v.\n\n", idleClients, restTime)
	fmt.Printf("%-21s %-10s %13s %12s\n", "case", "proxy", "bytes/client", "% of a core")
	for _, protocol := range protocols {
		if name := string(protocol) + "/idle"; o.wants(name) {
			testbed.Must(t, testbed.Run(func(t testbed.T) {
				nodes := startNodes(t, protocol, usualNodes)
				rivals := []rival{startRival(t, o, twemproxy, nodes), startRival(t, o, current, nodes)}
				s := workload{clients: 1, pipeline: 1, valueSize: 100}.script(protocol)
				memory, cpu := measureIdle(t, rivals[0], s)
				fmt.Printf("%-21s %-10s %13d %12.2f\n", name, rivals[0].Name, memory, cpu)
				memory, cpu = measureIdle(t, rivals[1], s)
				fmt.Printf("%-21s %-10s %13d %12.2f  under %d bytes: %s; under %g%%: %s\n", "", rivals[1].Name, memory, cpu,
					targetIdleBytes, verdict(memory < targetIdleBytes), targetIdleCPU, verdict(cpu < targetIdleCPU))
			}))
		}
	}
}

// measureIdle returns the growth in resident memory per client, and the
// percentage of a core used while they rest.
func measureIdle(t testbed.T, r rival, s *script) (memory int, cpu float64) {
	before := r.Memory()
	for i := range idleClients {
		c, e := testbed.Dial(t, r.addr), s.writes[i%len(s.writes)]
		defer c.Close()
		c.Exchange(string(e.request), string(e.reply))
	}
	used := r.CPU()
	time.Sleep(restTime)
	return (r.Memory() - before) / idleClients, 100 * float64(r.CPU()-used) / float64(restTime)
}

// allowDescriptors raises the limit for this program and its children.
func allowDescriptors(t testbed.T, n uint64) {
	var limit syscall.Rlimit
	testbed.Must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if limit.Max < n {
		t.Fatalf("this suite needs %d file descriptors and may have %d; raise ulimit -Hn", n, limit.Max)
	}
	limit.Cur = limit.Max
	testbed.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
}
