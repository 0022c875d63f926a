package clients_test

import (
	"testing"

	"ringproxy/integration/testbed"
)

// startCluster starts three proxies without the race detector, since the subject here is the clients.
func startCluster(t *testing.T, host testbed.Host, pool string) *testbed.Cluster {
	cluster := testbed.NewCluster(t, testbed.Topology(pool), host, host, host)
	cluster.StartWithoutRace()
	return cluster
}

func TestRedisClientsWorkThroughAMoveAndFailovers(t *testing.T) {
	t.Parallel()
	var groups []testbed.Group
	for range 3 {
		groups = append(groups, testbed.StartGroup(t, testbed.Host{}, testbed.Host{}))
	}
	added := groups[2]
	cluster := startCluster(t, testbed.Host{}, testbed.GroupPool(t, "cache", groups[:2], patient, "replication: sync", "databases: [0, 1]"))
	cluster.Proxies[0].AwaitWhole()
	addrs := cluster.Addrs("cache")
	apps := []app{
		startProgram(t, "node-redis", addrs[0], "node", "node/rounds.js", "node-redis"),
		startProgram(t, "ioredis", addrs[1], "node", "node/rounds.js", "ioredis"),
		startProgram(t, "BullMQ", addrs[2], "node", "node/rounds.js", "bullmq"),
		startProgram(t, "redis-py", addrs[0], "python", "python/rounds.py"),
		startGoRedis(t, addrs[1]),
		startRueidis(t, addrs[2]),
	}
	expectUnnoticed(t, apps, "the start")

	cluster.MustCtl("add-node", newNode, added[0].Addr, "--replica", added[1].Addr, "--max-pause", "5s")
	expectMoved(t, cluster, bullKeys)
	expectUnnoticed(t, apps, "add-node")

	cluster.Proxies[0].AwaitWhole()
	cluster.MustCtl("failover", newNode)
	expectUnnoticed(t, apps, "a planned failover")

	added.At(cluster.Proxies[0].AwaitWhole().Node("cache", newNode).Addr).Kill()
	awaitRounds(t, apps, "the death of a primary")
}

func TestMemcachedClientsWorkThroughMovesAndAnEjection(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Memcached, 4)
	cluster := startCluster(t, testbed.Host{}, testbed.Pool(t, "cache", nodes[:3], patient, "on_failure: rehash"))
	addrs := cluster.Addrs("cache")
	apps := []app{startProgram(t, "Dalli", addrs[0], "ruby", "ruby/rounds.rb"), startGomemcache(t, addrs[1])}
	expectUnnoticed(t, apps, "the start")

	cluster.MustCtl("add-node", "d", nodes[3].Addr, "--max-pause", "5s")
	expectUnnoticed(t, apps, "add-node")
	cluster.MustCtl("remove-node", "a", "--yes", "--max-pause", "5s")
	expectUnnoticed(t, apps, "remove-node")

	nodes[3].Kill()
	awaitRounds(t, apps, "the death of a node")
	testbed.Host{}.Exec(t, testbed.Program(t, "memccapable"), "-h", "127.0.0.1", "-p", testbed.Port(addrs[2]), "-t", "20").Must(t)
}
