package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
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

// startNodes starts the servers that both proxies share.
func startNodes(t testbed.T, protocol router.Protocol, count int) []*testbed.Server {
	if protocol == testbed.Memcached {
		return onCore(loadCore).StartServers(t, protocol, count, "-m", "512")
	}
	return onCore(loadCore).StartServers(t, protocol, count)
}

// rival is one of the two proxies being compared.
type rival struct {
	*testbed.Process
	addr string
}

// startRivals starts Twemproxy and ringproxy, each with one worker and its
// usual placement.
func startRivals(t testbed.T, o options, nodes []*testbed.Server) [2]rival {
	return [2]rival{startTwemproxy(t, nodes), setup{}.start(t, o, nodes)}
}

// setup is what a case changes about ringproxy.
type setup struct {
	settings, flags []string
	cores           string
}

func (s setup) start(t testbed.T, o options, nodes []*testbed.Server) rival {
	topology := testbed.Topology(testbed.Pool(t, "bench", nodes, append(s.settings, "timeout: 5s")...))
	host, flags := onCore(cmp.Or(s.cores, proxyCore)), append([]string{"--workers", "1"}, s.flags...)
	var p *testbed.Proxy
	if o.alone {
		p = host.StartProxy(t, topology, flags...)
	} else {
		cluster := testbed.NewCluster(t, topology, host, onCore(loadCore), onCore(loadCore))
		p = cluster.Proxies[0]
		p.Args = append(p.Args, flags...)
		cluster.Start()
	}
	p.Name = "ringproxy"
	return rival{p.Process, p.Addr("bench")}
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
	return rival{onCore(proxyCore).StartTwemproxy(t, config), addr}
}
