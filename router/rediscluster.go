package router

import "fmt"

// OwnsNodes returns an error for a pool whose nodes the proxies cannot add,
// remove or fail over.
func (p *Pool) OwnsNodes() error {
	if p.Protocol != RedisCluster {
		return nil
	}
	return fmt.Errorf("pool %q is a Redis Cluster, which manages its own nodes; "+
		"use redis-cli --cluster or CLUSTER FAILOVER, and the proxies will follow", p.Name)
}
