package chaos_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/integration/testbed/netns"
	"ringproxy/router"
)

// world is three proxies and four machines, which have the servers of four pools.
type world struct {
	*journal
	round   uint64
	seen    *tally
	network *netns.Network
	cluster *testbed.Cluster
	// cuts are the partitions in force.
	cuts []*func()

	proxyHosts, machines []*netns.Host
	// replicated has a pool under sync and one under async, and rehashing one of each protocol.
	replicated, rehashing []*pool
	// status is the cluster's when it was last whole.
	status testbed.Status
}

// pool's last node is its spare, which moves add and remove.
type pool struct {
	name     string
	protocol router.Protocol
	async    bool
	nodes    []*node
	// without and with place keys when the spare is out and in.
	without, with *router.Routes
}

type node struct {
	pool    *pool
	name    string
	servers []*server
}

type server struct {
	*testbed.Server
	node        *node
	machine     *netns.Host
	persistence persistence
}

type persistence string

const (
	diskless persistence = "diskless"
	rdb      persistence = "RDB"
	aof      persistence = "AOF"
)

var persistenceArgs = map[persistence][]string{diskless: testbed.Diskless, rdb: testbed.RDB, aof: testbed.AOF}

// The machines of each node's servers. No machine has most of a pool's, since a
// proxy that is cut off with those is known to go on serving them.
var (
	replicatedLayout = [][]int{{0, 1, 2}, {3, 2}, {1, 3}}
	rehashingLayout  = [][]int{{0}, {1}, {2}, {3}}
)

func newWorld(t *testing.T, round uint64, seen *tally) *world {
	w := &world{journal: newJournal(t, round), round: round, seen: seen, network: netns.New(t)}
	w.proxyHosts, w.machines = w.network.AddHosts(3), w.network.AddHosts(4)
	random := rand.New(rand.NewPCG(*seed, round<<32))
	flavour := func(i uint64) testbed.Flavour { return testbed.Flavours[(*seed+round+i)%uint64(len(testbed.Flavours))] }
	w.replicated = []*pool{
		w.newPool(random, "sync", router.Redis, flavour(0), replicatedLayout, diskless, rdb, aof),
		w.newPool(random, "async", router.Redis, flavour(1), replicatedLayout, diskless, rdb, aof),
	}
	w.replicated[1].async = true
	w.rehashing = []*pool{
		// Without a replica, nothing could keep a snapshot's old values from being served.
		w.newPool(random, "redis", router.Redis, flavour(2), rehashingLayout, diskless, aof),
		w.newPool(random, "memcached", router.Memcached, "", rehashingLayout, diskless),
	}
	var pools []string
	for _, p := range w.replicated {
		pools = append(pools, testbed.GroupPool(t, p.name, p.groups(), "replication: "+p.name))
	}
	for _, p := range w.rehashing {
		pools = append(pools, testbed.Pool(t, p.name, slices.Concat(p.groups()...), "on_failure: rehash", "timeout: 500ms", "retry_timeout: 500ms"))
	}
	w.cluster = testbed.NewCluster(quiet{t}, testbed.Topology(pools...), netns.Plain(w.proxyHosts)...)
	for _, p := range w.cluster.Proxies {
		w.keepLog(p.ID, p.Process)
	}
	t.Cleanup(w.report) // before the folders with the logs go
	for _, s := range w.servers() {
		s.Start()
	}
	w.cluster.Start()
	w.mend(func(s *server) { w.t.Fatalf("%v is set aside in a new cluster", s) }, func() bool { return true })
	w.learnPlacements()
	return w
}

// newPool gives half of the nodes one persistence, and the others a mix.
func (w *world) newPool(random *rand.Rand, name string, protocol router.Protocol, flavour testbed.Flavour, layout [][]int, kinds ...persistence) *pool {
	p := &pool{name: name, protocol: protocol}
	for i, machines := range layout {
		n, kind, mixed := &node{pool: p, name: testbed.NodeName(i)}, pick(random, kinds), random.IntN(2) == 0
		for _, m := range machines {
			if mixed {
				kind = pick(random, kinds)
			}
			host, args := w.machines[m].Host, []string(nil)
			if host.Flavour = flavour; protocol == router.Redis {
				args = slices.Concat(persistenceArgs[kind], []string{"--shutdown-timeout", "2"})
			}
			s := &server{host.NewServer(quiet{w.t}, protocol, host.FreeAddr(w.t), args...), n, w.machines[m], kind}
			n.servers = append(n.servers, s)
			w.keepLog(fmt.Sprintf("%s-%s-%s", name, n.name, s.Addr), s.Process)
			w.note("server %v %s", s, flavour)
		}
		p.nodes = append(p.nodes, n)
	}
	return p
}

func (s *server) String() string { return fmt.Sprintf("%v %s (%s)", s.node, s.Addr, s.persistence) }
func (n *node) String() string   { return n.pool.name + "/" + n.name }
func (p *pool) spare() *node     { return p.nodes[len(p.nodes)-1] }

// groups returns the servers that the pool starts with.
func (p *pool) groups() []testbed.Group {
	groups := make([]testbed.Group, len(p.nodes)-1)
	for i := range groups {
		for _, s := range p.nodes[i].servers {
			groups[i] = append(groups[i], s.Server)
		}
	}
	return groups
}

func (n *node) at(addr string) *server {
	return n.servers[slices.IndexFunc(n.servers, func(s *server) bool { return s.Addr == addr })]
}

func (w *world) pools() []*pool { return slices.Concat(w.replicated, w.rehashing) }

func (w *world) servers() (all []*server) {
	for _, p := range w.pools() {
		for _, n := range p.nodes {
			all = append(all, n.servers...)
		}
	}
	return all
}

// listed reports whether a node was in its pool when the cluster was last whole.
func (w *world) listed(n *node) bool { return w.status.Node(n.pool.name, n.name).Name != "" }

// primary returns the one that a node had then, or would be added with.
func (w *world) primary(n *node) *server {
	if !w.listed(n) {
		return n.servers[0]
	}
	return n.at(w.status.Node(n.pool.name, n.name).Addr)
}

func (w *world) learnPlacements() {
	var topology router.Topology
	testbed.Must(w.t, w.cluster.Proxies[0].Get("/api/v1/topology", &topology))
	for _, p := range w.replicated {
		compile := func(pool router.Pool) *router.Routes {
			table, err := router.Compile(router.Topology{Pools: []router.Pool{pool}}, router.Options{})
			testbed.Must(w.t, err)
			return table.Pools[0]
		}
		grown := topology.Pool(p.name).Clone()
		grown.Nodes = append(grown.Nodes, router.Node{Name: p.spare().name, Addr: p.spare().servers[0].Addr, Weight: grown.Nodes[0].Weight})
		p.without, p.with = compile(*topology.Pool(p.name)), compile(grown)
	}
}

// home returns the node that a placement gives a key.
func (p *pool) home(routes *router.Routes, key string) *node {
	name := routes.Pool.Nodes[routes.Home([]byte(key))].Name
	return p.nodes[slices.IndexFunc(p.nodes, func(n *node) bool { return n.name == name })]
}

// startTraffic tries again under other keys while the proxies are still reconnecting.
func (w *world) startTraffic(p *pool, config history.Config) (traffic *history.Traffic) {
	config.Protocol, config.Addrs, config.Dial = p.protocol, w.cluster.Addrs(p.name), netns.Beside(w.proxyHosts)
	config.Pace, config.Timeout, config.Seed = pace, clientTimeout, *seed
	testbed.Retry(w.t, "pool "+p.name+" to take the first writes", func() (err error) {
		config.Prefix = fmt.Sprint("history:", time.Since(w.began).Milliseconds(), ":")
		traffic, err = history.Start(config)
		return err
	})
	w.t.Cleanup(func() { traffic.Stop() })
	return traffic
}

func pick[T any](random *rand.Rand, among []T) T { return among[random.IntN(len(among))] }

func join[T any](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, ", ")
}
