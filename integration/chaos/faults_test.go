package chaos_test

import (
	"fmt"
	"slices"
	"time"

	"ringproxy/internal/testbed"
	"ringproxy/internal/testbed/netns"
)

// process is a proxy or a server.
type process interface {
	Kill()
	Start()
	Freeze()
	Thaw()
}

// fault breaks something, and returns how to mend it.
type fault struct {
	name  string
	cause func(w *world) (mend func())
}

var faults = []fault{
	{"kill a proxy", func(w *world) func() { return kill(pick(w, w.cluster.Proxies)) }},
	{"kill the leader", func(w *world) func() { return kill(w.cluster.Leader()) }},
	{"stop the leader", func(w *world) func() {
		leader := w.cluster.Leader()
		if code := leader.Stop(); code != 0 {
			w.t.Errorf("%s exited with %d", leader.ID, code)
		}
		return leader.Start
	}},
	{"kill every proxy", func(w *world) func() {
		return kill(w.cluster.Proxies[0], w.cluster.Proxies[1], w.cluster.Proxies[2])
	}},
	{"freeze a proxy", func(w *world) func() { return freeze(pick(w, w.cluster.Proxies)) }},
	{"freeze the leader", func(w *world) func() { return freeze(w.cluster.Leader()) }},
	{"kill a Redis", func(w *world) func() { return kill(pick(w, pick(w, w.groups))) }},
	{"kill a machine's servers", func(w *world) func() { return kill(w.serversOn(pick(w, w.machines))...) }},
	{"freeze a machine's servers", func(w *world) func() { return freeze(w.serversOn(pick(w, w.machines))...) }},
	{"kill a machine's servers and the leader", func(w *world) func() {
		return kill(append(w.serversOn(pick(w, w.machines)), w.cluster.Leader())...)
	}},
	{"cut off a machine", func(w *world) func() { return w.isolate(pick(w, w.machines)) }},
	{"cut off a proxy", func(w *world) func() { return w.isolate(pick(w, w.proxyHosts)) }},
	{"cut off a machine with a proxy", func(w *world) func() { return w.isolate(pick(w, w.machines), pick(w, w.proxyHosts)) }},
	{"cut a proxy from its peers", func(w *world) func() {
		i := w.random.IntN(len(w.proxyHosts))
		return w.cut(w.proxyHosts[i], slices.Delete(slices.Clone(w.proxyHosts), i, i+1)...)
	}},
	{"cut a proxy from a machine", func(w *world) func() { return w.cut(pick(w, w.proxyHosts), pick(w, w.machines)) }},
	{"cut two machines apart", func(w *world) func() {
		i := w.random.IntN(len(w.machines))
		return w.cut(w.machines[i], w.machines[(i+1)%len(w.machines)])
	}},
	{"planned failover", func(w *world) func() {
		w.cluster.Ctl("failover", testbed.NodeName(w.random.IntN(3)), "--pool", durable) // refused during a move
		return func() {}
	}},
}

// lengths reach from a fault that nobody notices to one that outlasts every timeout.
var lengths = []time.Duration{0, 100 * time.Millisecond, 600 * time.Millisecond, 1500 * time.Millisecond, 2500 * time.Millisecond, 4 * time.Second, 8 * time.Second}

// strike causes a fault and mends it, one time in three during a move.
func (w *world) strike() (name string) {
	f, length := pick(w, faults), pick(w, lengths)
	if length == slices.Max(lengths) && w.random.IntN(2) == 0 {
		length = time.Second // long ones are kept rare
	}
	if name = f.name; w.random.IntN(3) == 0 {
		defer w.startMove(pick(w, []string{durable, redis, memcached}))()
		time.Sleep(time.Duration(w.random.IntN(600)) * time.Millisecond)
		name += ", during a move"
	}
	w.t.Logf("%s %s, for %v", time.Now().Format("15:04:05.000"), name, length)
	mend := f.cause(w)
	time.Sleep(length)
	mend()
	return name
}

// startMove adds node d to a pool, or removes it. A fault may make that fail,
// but it must end.
func (w *world) startMove(pool string) (await func()) {
	args := []string{"remove-node", "d", "--yes"}
	if w.cluster.Status().Node(pool, "d").Name == "" {
		if spare := w.groups[3]; pool == durable {
			spare[0].Do("REPLICAOF", "NO", "ONE")
			args = []string{"add-node", "d", spare[0].Addr, "--replica", spare[1].Addr, "--flush", "--yes"}
		} else {
			args = []string{"add-node", "d", w.caches[pool][3].Addr, "--flush", "--yes"}
		}
	}
	done := make(chan testbed.Result, 1)
	go func() { done <- w.cluster.Ctl(append(args, "--pool", pool, "--rate", "300")...) }()
	return func() {
		result := <-done
		w.t.Logf("%s in pool %s: exit %d %s", args[0], pool, result.Code, lastLine(result.Stderr))
		if result.Code < 0 {
			w.t.Fatal("the move never ended")
		}
		w.awaitWhole()
		w.cluster.MustCtl("abort", "--pool", pool) // proxyctl may have lost touch with it
	}
}

func lastLine(text string) string { return fmt.Sprintf("%q", text[max(0, len(text)-200):]) }

func kill(processes ...process) (mend func()) {
	each(processes, process.Kill)
	return func() { each(processes, process.Start) }
}

func freeze(processes ...process) (mend func()) {
	each(processes, process.Freeze)
	return func() { each(processes, process.Thaw) }
}

func each(processes []process, do func(process)) {
	for _, p := range processes {
		do(p)
	}
}

func (w *world) isolate(hosts ...*netns.Host) (mend func()) {
	w.network.Isolate(hosts...)
	return w.network.Heal
}

func (w *world) cut(host *netns.Host, from ...*netns.Host) (mend func()) {
	w.network.Cut([]*netns.Host{host}, from)
	return w.network.Heal
}
