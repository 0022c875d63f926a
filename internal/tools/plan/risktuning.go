package plan

import (
	"slices"
	"time"

	"ringproxy/ring"
	"ringproxy/router"
)

const (
	// tightTimeout is within reach of an ordinary pause of a server or a network.
	tightTimeout = 100 * time.Millisecond
	// largeNearCache is enough bytes to matter to a proxy's host.
	largeNearCache = 1 << 30
)

// tuning adds the risks of the settings that let nobody in, but change what requests get.
func (l *riskList) tuning(from, to *router.Pool) {
	l.timeout(from.Timeout, to.Timeout)
	l.failures(from, to)
	l.crossNode(from, to)
	l.rules(from, to)
	if from.HashLongKeys && !to.HashLongKeys {
		l.disrupts("keys of over 250 bytes are refused, and those stored are out of reach")
	}
	if from.Distribution != ring.Random && to.Distribution == ring.Random {
		l.disrupts("each request goes to any node, so reads miss what was written")
	}
}

// timeout takes 0 for no limit.
func (l *riskList) timeout(from, to time.Duration) {
	if to > 0 && (from == 0 || to < from/2 || to < min(from, tightTimeout)) {
		l.disrupts("timeout falls to %v, and requests that take longer fail", to)
	}
}

func (l *riskList) failures(from, to *router.Pool) {
	if !from.Rehash && to.Rehash {
		l.disrupts("when a node fails its keys start afresh on the others, and the cluster may delete keys from any node")
	}
	if !slices.ContainsFunc(to.Nodes, func(n router.Node) bool { return len(n.Replicas) > 0 }) {
		return
	}
	if from.SyncReplication && !to.SyncReplication {
		l.disrupts("a failover may lose writes that were acknowledged")
	} else if !from.SyncReplication && to.SyncReplication {
		l.disrupts("each write waits for the replicas, and fails unless they confirm it")
	}
	if !from.PromoteAny && to.PromoteAny {
		l.disrupts("a failover may promote a replica that is empty or behind")
	}
	if !from.ReadFromReplicas && to.ReadFromReplicas {
		l.disrupts("reads may return older values, even after a client's own write")
	}
}

// hasSeveralNodes reports whether a request's keys can be on different nodes. A Redis Cluster lists only its seeds.
func hasSeveralNodes(pool *router.Pool) bool {
	return len(pool.Nodes) > 1 || pool.Protocol == router.RedisCluster
}

func (l *riskList) crossNode(from, to *router.Pool) {
	switch {
	case !hasSeveralNodes(to):
	case to.RefuseCrossNodeMulti && (!from.RefuseCrossNodeMulti || !hasSeveralNodes(from)):
		l.disrupts("transactions, scripts and commands whose keys are on several nodes are refused")
	case to.RefuseCrossNodeMulti && partsKeys(&from.Placement, &to.Placement):
		l.disrupts("keys that shared a node may part, and requests that use them together are then refused")
	case from.RefuseCrossNodeMulti:
	case from.AtomicCrossNode && !to.AtomicCrossNode:
		l.disrupts("a transaction across nodes may take effect in part, and a script may leave keys where clients do not find them")
	case !from.AtomicCrossNode && to.AtomicCrossNode:
		l.disrupts("requests across nodes need the servers to allow EVAL, and scripts no longer find keys that they left on the wrong node")
	}
}

// partsKeys reports whether keys that were sure to share a node may no longer.
func partsKeys(from, to *router.Placement) bool {
	kept := togetherTexts(to)
	return from.HashTag != "" && from.HashTag != to.HashTag ||
		slices.ContainsFunc(togetherTexts(from), func(rule string) bool { return !slices.Contains(kept, rule) })
}

// rules compares what applies under each prefix, since dropping a rule puts its keys under a shorter one.
// A setting counts when it starts or more than doubles.
func (l *riskList) rules(from, to *router.Pool) {
	var prefixes []string
	for _, rule := range slices.Concat(from.Rules, to.Rules) {
		prefixes = append(prefixes, rule.Prefix)
	}
	slices.Sort(prefixes)
	before, after := router.Routes{Pool: from}, router.Routes{Pool: to}
	for _, prefix := range slices.Compact(prefixes) {
		old, rule := before.Rule([]byte(prefix)), after.Rule([]byte(prefix))
		if rule.FillGuard > 2*old.FillGuard {
			l.disrupts("reads that miss a key under %q may wait for up to %v", prefix, 2*rule.FillGuard)
		}
		if rule.NearCache > 2*old.NearCache {
			l.disrupts("reads of keys under %q may return values that are %v old", prefix, rule.NearCache)
		}
		if rule.TTLJitter > 2*old.TTLJitter {
			l.disrupts("keys under %q expire up to %.6g%% early", prefix, 100*rule.TTLJitter)
		}
	}
	if size := to.NearCacheLimit(); size > max(2*from.NearCacheLimit(), largeNearCache) {
		l.disrupts("the near cache may take %d MiB on each proxy, which could run it out of memory", size>>20)
	}
}
