package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// The proxy under test has one core to itself. The servers and the load share the other.
const (
	loadCore  = "0"
	proxyCore = "1"
)

var protocols = []router.Protocol{testbed.Redis, testbed.Memcached}

func onCore(core string) testbed.Host {
	return testbed.Host{Prefix: []string{"taskset", "-c", core}}
}

// pinSelf keeps this program on the load's core until t ends.
func pinSelf(t testbed.T) {
	if runtime.GOOS != "linux" || runtime.NumCPU() < 2 {
		t.Fatalf("this suite needs Linux and two cores")
	}
	testbed.Binary(t, "ringproxy") // while both cores are there to build it
	taskset := func(args ...string) string {
		args = append(append([]string{"taskset"}, args...), strconv.Itoa(os.Getpid()))
		return testbed.Host{}.Exec(t, args...).Must(t)
	}
	words := strings.Fields(taskset("-cp"))
	t.Cleanup(func() { taskset("-acp", words[len(words)-1]) })
	taskset("-acp", loadCore)
}

const usualNodes = 3

// startNodes starts servers on the load's core.
func startNodes(t testbed.T, protocol router.Protocol, count int, args ...string) []*testbed.Server {
	if protocol == testbed.Memcached {
		args = append(args, "-m", "512")
	}
	return onCore(loadCore).StartServers(t, protocol, count, args...)
}

// rival is one of the proxies being compared.
type rival struct {
	*testbed.Process
	// admin is empty for Twemproxy.
	addr, admin string
}

// The names of the proxies in the output and in -rivals.
const (
	current    = "ringproxy"
	twemproxy  = "twemproxy"
	release    = "release"
	lowLatency = "low-latency"
)

var rivalNames = []string{twemproxy, release, lowLatency}

// releaseCommit is the release that this code is compared with.
const releaseCommit = "52d3b66ed1be43ea0b14822221dbfb16e49c0994"

// buildRivals belongs before pinSelf, while both cores are there to build with.
func buildRivals(t testbed.T, o options) {
	if slices.Contains(o.rivals, release) {
		testbed.BuildRelease(t, releaseCommit)
	}
}

// startRival starts a proxy by name, with one worker and its usual placement.
func startRival(t testbed.T, o options, name string, nodes []*testbed.Server) (r rival) {
	switch name {
	case twemproxy:
		r = startTwemproxy(t, nodes)
	case release:
		r = setup{release: testbed.BuildRelease(t, releaseCommit)}.start(t, o, nodes)
	case lowLatency:
		r = eager.start(t, o, nodes)
	default:
		r = setup{}.start(t, o, nodes)
	}
	r.Name = name
	return r
}

// startField starts the chosen rivals and then our proxy, which comes last, and
// writes the script's keys through each. Twemproxy shares our servers. Another
// ringproxy needs its own, since a server belongs to one cluster.
func startField(t testbed.T, o options, protocol router.Protocol, nodeCount int, s *script) (field []entrant) {
	shared := startNodes(t, protocol, nodeCount)
	for _, name := range slices.Concat(o.rivals, []string{current}) {
		nodes := shared
		if name != twemproxy && name != current {
			nodes = startNodes(t, protocol, nodeCount)
		}
		r := startRival(t, o, name, nodes)
		s.preload(t, r.addr)
		field = append(field, entrant{r, s})
	}
	return field
}

// setup is what a case changes about ringproxy.
type setup struct {
	settings, flags []string
	cores           string
	// release, if set, runs in place of this code.
	release testbed.Release
}

// start returns the leader of a cluster of three, unless -alone is given.
// Metrics are always on.
func (s setup) start(t testbed.T, o options, nodes []*testbed.Server) rival {
	var p *testbed.Proxy
	if o.alone {
		p = s.host().NewProxy(t, s.topology(t, nodes))
		s.configure(p)
		p.Start()
	} else {
		cluster := s.startCluster(t, nodes)
		p = cluster.Leader()
		pin(t, loadCore, cluster.Others(p)...)
	}
	p.Name = current
	return rival{p.Process, p.Addr("bench"), p.Admin}
}

// startCluster starts three proxies alike, since any of them may win the election.
func (s setup) startCluster(t testbed.T, nodes []*testbed.Server) *testbed.Cluster {
	cluster := testbed.NewCluster(t, s.topology(t, nodes), s.host(), s.host(), s.host())
	for _, member := range cluster.Proxies {
		s.configure(member)
	}
	cluster.Start()
	return cluster
}

func (s setup) host() testbed.Host { return onCore(cmp.Or(s.cores, proxyCore)) }

func (s setup) topology(t testbed.T, nodes []*testbed.Server) string {
	return testbed.Topology(testbed.Pool(t, "bench", nodes, append(s.settings, "timeout: 5s")...))
}

// pin moves running proxies to a core.
func pin(t testbed.T, core string, proxies ...*testbed.Proxy) {
	for _, p := range proxies {
		testbed.Host{}.Exec(t, "taskset", "-acp", core, strconv.Itoa(p.PID())).Must(t)
	}
}

func (s setup) configure(p *testbed.Proxy) {
	p.Args = slices.Concat(p.Args, []string{"--workers", "1"}, s.flags)
	if s.release != "" {
		s.release.Install(p)
	}
}

const nutcrackerPool = `bench:
  listen: %s
  redis: %t
  hash: fnv1a_64
  distribution: ketama
  timeout: 5000
  preconnect: true
  backlog: 4096
  servers:
`

func startTwemproxy(t testbed.T, nodes []*testbed.Server) rival {
	addr := testbed.FreeAddr(t)
	config := fmt.Sprintf(nutcrackerPool, addr, nodes[0].Protocol == testbed.Redis)
	for i, node := range nodes {
		config += fmt.Sprintf("    - %s:1 %s\n", node.Addr, testbed.NodeName(i))
	}
	return rival{onCore(proxyCore).StartTwemproxy(t, config), addr, ""}
}
