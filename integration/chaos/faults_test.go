package chaos_test

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
)

// fault is one thing that goes wrong for a while.
type fault struct {
	name, target string
	// start is from the beginning of the episode.
	start, length time.Duration
	// processes are those that it kills or freezes.
	processes []*testbed.Process
	// hits have their times once it has been caused.
	hits []hit
	// onProxies means that the cluster may have no leader meanwhile.
	onProxies bool
	// prepare runs before the episode's traffic. It and mend may be nil.
	prepare, cause, mend func()
}

// kinds are the faults, with how often each is drawn.
var kinds = []struct {
	weight int
	name   string
	draw   func(e *episode) *fault
}{
	{6, "kill a server, and restart it with its disk", func(e *episode) *fault { return killServers(e.server()) }},
	{4, "kill a server, and restart it with no data", func(e *episode) *fault { return replaceDisk(e.server()) }},
	{3, "kill a server, and restart it with older data", func(e *episode) *fault { return restoreBackup(e.server()) }},
	{3, "stop a server", func(e *episode) *fault { return e.stopServer(e.server()) }},
	{4, "freeze a server", func(e *episode) *fault { return freezeServers(e.server()) }},
	{2, "kill a node's servers", func(e *episode) *fault { return killServers(e.focus.servers...) }},
	{2, "kill a machine's servers", func(e *episode) *fault { return killServers(e.serversOn(e.server().machine)...) }},
	{2, "freeze a machine's servers", func(e *episode) *fault { return freezeServers(e.serversOn(e.server().machine)...) }},
	{2, "planned failover", (*episode).handOver},

	{1, "kill a proxy", func(e *episode) *fault { return killProxies(e.proxy()) }},
	{2, "kill the leader", func(e *episode) *fault { return killProxies(e.leader()) }},
	{1, "kill every proxy", func(e *episode) *fault { return killProxies(e.cluster.Proxies...) }},
	{1, "stop the leader", func(e *episode) *fault { return e.stopProxy(e.leader()) }},
	{1, "freeze a proxy", func(e *episode) *fault { return freezeProxy(e.proxy()) }},
	{1, "freeze the leader", func(e *episode) *fault { return freezeProxy(e.leader()) }},
	{2, emptyDataDir, func(e *episode) *fault { return e.emptyDataDir(e.proxy()) }},

	{2, "cut off a machine", func(e *episode) *fault { return e.isolate(e.server().machine) }},
	{1, "cut off a proxy", func(e *episode) *fault { return e.isolate(pick(e.random, e.proxyHosts)) }},
	{2, "cut off a machine with a proxy", func(e *episode) *fault { return e.isolate(e.server().machine, pick(e.random, e.proxyHosts)) }},
	{1, "cut a proxy from its peers", func(e *episode) *fault {
		host := pick(e.random, e.proxyHosts)
		return e.cut([]*netns.Host{host}, without(e.proxyHosts, host))
	}},
	{1, "cut a proxy from a machine", func(e *episode) *fault {
		return e.cut([]*netns.Host{pick(e.random, e.proxyHosts)}, []*netns.Host{e.server().machine})
	}},
	{2, "cut a server's machine from another of its node", (*episode).cutReplication},
}

const emptyDataDir = "kill a proxy, and empty its data directory"

func onServers(servers []*server, effect effect, destroys func(*server) bool, cause, mend func(*server)) *fault {
	f := &fault{target: join(servers), cause: func() { each(servers, cause) }, mend: func() { each(servers, mend) }}
	for _, s := range servers {
		f.processes, f.hits = append(f.processes, s.Process), append(f.hits, hit{addr: s.Addr, effect: effect, destroys: destroys(s)})
	}
	return f
}

// killServers costs all but one with an AOF what it had not saved.
func killServers(servers ...*server) *fault {
	return onServers(servers, killed, func(s *server) bool { return s.persistence != aof }, (*server).Kill, (*server).Start)
}

func replaceDisk(s *server) *fault {
	return onServers([]*server{s}, killed, func(*server) bool { return true }, func(*server) { s.Kill(); s.WipeDisk() }, (*server).Start)
}

func restoreBackup(s *server) *fault {
	var restore func()
	f := onServers([]*server{s}, killed, func(*server) bool { return true }, func(*server) { s.Kill(); restore() }, (*server).Start)
	f.hits[0].cutsAOF = s.persistence == aof
	f.prepare = func() {
		if s.persistence == rdb {
			s.Do("SAVE")
		}
		restore = s.BackUpDisk()
	}
	return f
}

func freezeServers(servers ...*server) *fault {
	return onServers(servers, silenced, func(*server) bool { return false }, (*server).Freeze, (*server).Thaw)
}

// stopServer does as a service manager would: Redis ignores SIGTERM while it writes its first AOF.
func (e *episode) stopServer(s *server) (f *fault) {
	const patience = 5 * time.Second
	f = onServers([]*server{s}, stopped, func(*server) bool { return s.persistence == diskless }, func(*server) {
		s.Signal(syscall.SIGTERM)
		for deadline := time.Now().Add(patience); s.Running() && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		if s.Running() {
			e.note("%v does not stop, and is killed", s)
			s.Kill()
			f.hits[0].effect, f.hits[0].destroys = killed, true
		}
	}, (*server).Start)
	return f
}

// handOver may be refused, as it is during a move.
func (e *episode) handOver() *fault {
	return &fault{
		target: e.focus.String(), hits: []hit{{addr: e.primary(e.focus).Addr, effect: handedOver}},
		cause: func() { e.order("failover", e.focus.name, "--pool", e.focus.pool.name) },
	}
}

// onProxies does not wait for one to be ready, which may take the end of another fault.
func onProxies(proxies []*testbed.Proxy, cause, mend func(*testbed.Proxy)) *fault {
	f := &fault{onProxies: true, cause: func() { each(proxies, cause) }, mend: func() { each(proxies, mend) }}
	var ids []string
	for _, p := range proxies {
		f.processes, ids = append(f.processes, p.Process), append(ids, p.ID)
	}
	f.target = join(ids)
	return f
}

func killProxies(proxies ...*testbed.Proxy) *fault {
	return onProxies(proxies, (*testbed.Proxy).Kill, (*testbed.Proxy).Launch)
}

func freezeProxy(p *testbed.Proxy) *fault {
	return onProxies([]*testbed.Proxy{p}, (*testbed.Proxy).Freeze, (*testbed.Proxy).Thaw)
}

func (e *episode) stopProxy(p *testbed.Proxy) *fault {
	return onProxies([]*testbed.Proxy{p}, func(*testbed.Proxy) {
		if code := p.Stop(); code != 0 {
			e.fail("%s exited with %d", p.ID, code)
		}
	}, (*testbed.Proxy).Launch)
}

// emptyDataDir starts the proxy again with the same --id and --join, and with
// the file that the cluster was founded with.
func (e *episode) emptyDataDir(p *testbed.Proxy) *fault {
	return onProxies([]*testbed.Proxy{p}, func(*testbed.Proxy) {
		p.Kill()
		testbed.Must(e.t, os.RemoveAll(p.DataDir))
	}, (*testbed.Proxy).Launch)
}

func (e *episode) isolate(hosts ...*netns.Host) *fault {
	f := e.cut(hosts, without(e.network.Hosts(), hosts...))
	f.target = addresses(hosts)
	f.hits = slices.DeleteFunc(f.hits, func(h hit) bool {
		return !slices.ContainsFunc(e.serversOn(hosts...), func(s *server) bool { return s.Addr == h.addr })
	})
	f.onProxies = len(without(hosts, e.machines...)) > 0
	return f
}

// cut silences the servers on both sides.
func (e *episode) cut(side, other []*netns.Host) *fault {
	apply := func() { e.network.Cut(side, other) }
	f := &fault{
		target: addresses(side) + " from " + addresses(other), onProxies: true,
		cause: func() { e.cuts = append(e.cuts, &apply); apply() },
		mend: func() {
			e.cuts = without(e.cuts, &apply)
			e.network.Heal()
			each(e.cuts, func(apply *func()) { (*apply)() })
		},
	}
	for _, s := range e.serversOn(slices.Concat(side, other)...) {
		f.hits = append(f.hits, hit{addr: s.Addr, effect: silenced})
	}
	return f
}

// cutReplication silences only replicas, since every proxy still reaches the primaries.
func (e *episode) cutReplication() *fault {
	one := e.server()
	machines := []*netns.Host{one.machine, pick(e.random, without(one.node.servers, one)).machine}
	f := e.cut(machines[:1], machines[1:])
	f.hits, f.onProxies = nil, false
	for _, s := range e.serversOn(machines...) {
		across := func(other *server) bool { return other != s && slices.Contains(machines, other.machine) }
		if s != e.primary(s.node) && slices.ContainsFunc(s.node.servers, across) {
			f.hits = append(f.hits, hit{addr: s.Addr, effect: silenced})
		}
	}
	return f
}

func (w *world) serversOn(machines ...*netns.Host) []*server {
	return slices.DeleteFunc(w.servers(), func(s *server) bool { return !slices.Contains(machines, s.machine) })
}

// addresses names hosts as the logs do. Those of p1 to p3 end in 1 to 3.
func addresses(hosts []*netns.Host) string {
	var ips []string
	for _, h := range hosts {
		ips = append(ips, h.IP)
	}
	return fmt.Sprint(ips)
}

func each[T any](items []T, do func(T)) {
	for _, item := range items {
		do(item)
	}
}

func without[T comparable](all []T, these ...T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return slices.Contains(these, item) })
}
