package chaos_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"ringproxy/internal/testbed"
	"ringproxy/internal/testbed/netns"
)

// The pools: one that must lose nothing, and two that rehash.
const (
	durable   = "durable"
	redis     = "redis"
	memcached = "memcached"
)

// world is three proxies and four machines. Each machine has a server of each
// pool that rehashes, and the servers of two replicated nodes. Node d of each
// pool comes and goes.
type world struct {
	t       *testing.T
	random  *rand.Rand
	network *netns.Network
	cluster *testbed.Cluster

	proxyHosts, machines []*netns.Host
	groups               []testbed.Group
	caches               map[string][]*testbed.Server // by pool
}

func newWorld(t *testing.T, random *rand.Rand) *world {
	w := &world{t: t, random: random, network: netns.New(t), caches: map[string][]*testbed.Server{}}
	w.proxyHosts, w.machines = w.network.AddHosts(3), w.network.AddHosts(4)
	for i, m := range w.machines {
		w.groups = append(w.groups, testbed.StartGroup(t, m.Host, w.machines[(i+1)%len(w.machines)].Host))
		w.caches[redis] = append(w.caches[redis], m.StartServer(t, testbed.Redis))
		w.caches[memcached] = append(w.caches[memcached], m.StartServer(t, testbed.Memcached))
	}
	w.cluster = testbed.NewCluster(t, testbed.Topology(
		testbed.GroupPool(t, durable, w.groups[:3], "replication: sync"),
		testbed.Pool(t, redis, w.caches[redis][:3], "on_failure: rehash", "timeout: 500ms"),
		testbed.Pool(t, memcached, w.caches[memcached][:3], "on_failure: rehash", "timeout: 500ms"),
	), netns.Plain(w.proxyHosts)...)
	w.cluster.Start()
	w.awaitWhole()
	return w
}

// awaitWhole waits until no trace of a fault is left, since a second one may
// lose what the first has left without a copy.
func (w *world) awaitWhole() {
	testbed.Eventually(w.t, "the proxies to agree", func() bool {
		var versions []uint64
		for _, p := range w.cluster.Proxies {
			versions = append(versions, p.AwaitWhole().Version)
		}
		return len(slices.Compact(versions)) == 1 && w.linked()
	})
}

// linked asks the replicas themselves, since the proxies may not have noticed
// a short fault yet.
func (w *world) linked() bool {
	status := w.cluster.Status()
	for i, g := range w.groups {
		if n := status.Node(durable, testbed.NodeName(i)); n.Name != "" {
			primary, replica := g.At(n.Addr), g.At(n.Replicas[0])
			if len(n.InSync) == 0 || replica.Stat("master_link_status") != "up" || replica.Stat("master_replid") != primary.Stat("master_replid") {
				return false
			}
		}
	}
	return true
}

func (w *world) serversOn(machine *netns.Host) (processes []process) {
	for _, server := range slices.Concat(slices.Concat(w.groups...), w.caches[redis], w.caches[memcached]) {
		if server.Host.IP == machine.IP {
			processes = append(processes, server)
		}
	}
	return processes
}

func pick[T any](w *world, among []T) T { return among[w.random.IntN(len(among))] }
