package config_test

import (
	"cmp"
	"encoding/json"
	"strings"
	"testing"

	"ringproxy/internal/config"
	"ringproxy/router"
)

func ownPool(settings string) string {
	return "pools: {p: {listen: ':1', nodes: ['a:1', 'b:1'], protocol: " + settings + "}}"
}

func overJSON(t *testing.T, sent router.Topology) (got router.Topology) {
	t.Helper()
	data, err := json.Marshal(sent)
	equal(t, err, nil)
	equal(t, json.Unmarshal(data, &got), nil)
	return got
}

func TestCrossNodeMulti(t *testing.T) {
	const (
		atomic, split     = router.CrossNodeAtomic, router.CrossNodeSplit
		refuse, inherited = router.CrossNodeRefuse, router.CrossNodeInherited
		twemproxy         = "p: {listen: '127.0.0.1:1', redis: true, servers: ['a:1:1', 'b:1:1']}"
		older             = router.Format(1)
	)
	for _, tt := range []struct {
		file          string
		format        router.Format    // of the running cluster, if not the newest
		running, want router.CrossNode // running is empty for a new pool
	}{
		{ownPool("redis"), 0, "", atomic},
		{ownPool("redis-cluster"), 0, "", refuse},
		{ownPool("memcached, cross_node_multi: split"), 0, "", split},
		{twemproxy, 0, "", split},
		{twemproxy, 0, atomic, atomic},
		{twemproxy, 0, inherited, inherited},
		{ownPool("redis"), 0, inherited, inherited},
		{ownPool("redis"), 0, split, split},
		{ownPool("redis"), 0, refuse, refuse},
		{ownPool("redis-cluster"), 0, split, split},
		{ownPool("redis, cross_node_multi: atomic"), 0, inherited, atomic},
		{ownPool("redis, cross_node_multi: split"), 0, inherited, split},
		{ownPool("redis, cross_node_multi: split"), 0, atomic, split},
		{ownPool("redis, cross_node_multi: split-inherited"), 0, atomic, split},
		{ownPool("redis, cross_node_multi: split-inherited"), 0, "", inherited},
		{ownPool("redis"), older, "", inherited},
		{ownPool("redis"), older, refuse, refuse},
		{ownPool("redis, cross_node_multi: split"), older, refuse, inherited},
		{ownPool("redis-cluster"), older, "", split},
		{twemproxy, older, "", inherited},
	} {
		running := router.Topology{Cluster: "running", Format: cmp.Or(tt.format, router.NewestFormat)}
		if tt.running != "" {
			running.Pools = overJSON(t, parse(t, tt.file)).Pools
			running.Pools[0].SetCrossNode(tt.running)
		}
		// These are the steps of proxyctl apply, and then of the leader.
		apply := func(file string) router.Topology {
			next := parse(t, file)
			config.InheritUnstated(&next, running)
			config.KeepOldTimeout(&next, running)
			next = overJSON(t, next)
			equal(t, config.Inherit(&next, running), nil)
			return next
		}
		running.Pools = apply(tt.file).Pools
		exported, err := config.Export(running)
		equal(t, err, nil)
		got, again := running.Pools[0].CrossNode(), apply(string(exported)).Pools[0].CrossNode()
		founded := parse(t, string(exported)).Pools[0].CrossNode()
		if tt.format == older && founded == split {
			founded = got // a file for older proxies has one word for both
		}
		if got != tt.want || again != tt.want || founded != tt.want {
			t.Errorf("%s over %q in format %d: got %s, then %s and %s from its export, want %s", tt.file, tt.running, tt.format, got, again, founded, tt.want)
		}
	}
}

func TestAClientThatDoesNotKnowAtomicLeavesIt(t *testing.T) {
	running := overJSON(t, parse(t, ownPool("redis")))
	next := running.Clone()
	next.Pools[0].AtomicCrossNode = false
	equal(t, config.Inherit(&next, running), nil)
	equal(t, next.Pools[0].CrossNode(), router.CrossNodeAtomic)
}

func TestWhereAtomicIsRefused(t *testing.T) {
	for protocol, want := range map[string]string{"redis-cluster": "atomic does not apply to redis-cluster", "memcached": "is for Redis pools"} {
		if _, _, err := config.Parse("f", []byte(ownPool(protocol+", cross_node_multi: atomic"))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", protocol, err, want)
		}
	}
	if config.Inherit(new(parse(t, ownPool("redis, cross_node_multi: atomic"))), router.Topology{Cluster: "older"}) == nil {
		t.Error("a cluster with older proxies took it")
	}
}
