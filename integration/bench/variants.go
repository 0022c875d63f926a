package main

import (
	"fmt"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// variant is a departure from a base workload on a plain proxy.
type variant struct {
	protocol router.Protocol
	name     string
	base     workload
	workload workload
	setup    setup
	idlers   int // clients that stay connected and send nothing
}

func (w workload) with(change func(*workload)) workload {
	change(&w)
	return w
}

func (w workload) in(d dialect) workload { return w.with(func(w *workload) { w.dialect = d }) }

var (
	multiGet  = plain.with(func(w *workload) { w.keysPerRead = 100 })
	bigValues = workload{clients: 10, pipeline: 1, valueSize: 50 << 10}
	twoCores  = setup{cores: loadCore + "," + proxyCore, flags: []string{"--workers", "2"}}
	eager     = setup{flags: []string{"--low-latency"}}
)

var variants = []variant{
	{protocol: testbed.Redis, name: "resp3", base: pipelined, workload: pipelined.in(resp3)},
	{protocol: testbed.Memcached, name: "meta", base: pipelined, workload: pipelined.in(meta)},
	{protocol: testbed.Memcached, name: "binary", base: pipelined, workload: pipelined.in(packets)},
	{protocol: testbed.Redis, name: "low-latency", base: plain, workload: plain, setup: eager},
	{protocol: testbed.Redis, name: "two-workers", base: pipelined, workload: pipelined, setup: twoCores},
	{protocol: testbed.Redis, name: "idle-clients", base: plain, workload: plain, idlers: idleClients},
	{protocol: testbed.Redis, name: "no-node", base: pipelined, workload: pipelined.in(echo)},
	{protocol: testbed.Redis, name: "pipeline-x10", base: pipelined, workload: pipelined.with(func(w *workload) { w.pipeline *= 10 })},
	{protocol: testbed.Redis, name: "multi-get-x10", base: multiGet, workload: multiGet.with(func(w *workload) { w.keysPerRead *= 10 })},
	{protocol: testbed.Memcached, name: "multi-get-x10", base: multiGet, workload: multiGet.with(func(w *workload) { w.keysPerRead *= 10 })},
	{protocol: testbed.Redis, name: "value-x10", base: bigValues, workload: bigValues.with(func(w *workload) { w.valueSize *= 10 })},
}

func variantsSuite(t testbed.T, o options) {
	pinSelf(t)
	allowDescriptors(t, idleClients+1000)
	fmt.Printf("Medians of %d rounds of %v. Each figure is the variant's over the plain path's.\n\n", o.rounds, o.duration)
	fmt.Printf("%-24s %-20s %-20s %s\n", "case", "CPU per request", "req/s", "peak RSS")
	for _, v := range variants {
		if name := string(v.protocol) + "/" + v.name; o.wants(name) {
			testbed.Must(t, testbed.Run(func(t testbed.T) { fmt.Printf("%-24s %s\n", name, v.compare(t, o)) }))
		}
	}
}

func (v variant) compare(t testbed.T, o options) string {
	base := entrant{setup{}.start(t, o, startNodes(t, v.protocol, usualNodes)), v.base.script(v.protocol)}
	other := entrant{v.setup.start(t, o, startNodes(t, v.protocol, usualNodes)), v.workload.script(v.protocol)}
	base.script.preload(t, base.addr)
	v.workload.in(dialect{}).script(v.protocol).preload(t, other.addr)
	for range v.idlers {
		testbed.Dial(t, other.addr)
	}
	results := alternate(t, o, base, other)
	return fmt.Sprintf("%-20v %-20v %.2f", divide(results[1].cpu, results[0].cpu), divide(results[1].rate, results[0].rate),
		float64(other.PeakMemory())/float64(base.PeakMemory()))
}
