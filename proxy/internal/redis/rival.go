package redis

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// A proxy names its connections, so that one which stands alone can tell whether others
// use its servers. They would know nothing of its locks.

const connectionPrefix = router.ConnectionPrefix

// processName tells this process's connections from those of any other.
var processName = strings.ToLower(rand.Text()[:10])

func connectionName(pool *router.Pool, process string) string {
	return router.ConnectionName(pool.Database, process)
}

// FindRival returns the address of another process that serves the pool's database on one
// of the nodes, or "". It sees none on a server that denies CLIENT LIST.
func FindRival(ctx context.Context, pool wire.Pool, nodes []string) string {
	permit, err := pool.Admit(ctx, wire.Access{Role: wire.Finishing})
	if err != nil {
		return ""
	}
	defer func() { _ = permit.Release(false) }() // the answers hold under any topology
	config := permit.Routes().Pool
	var requests []wire.Request
	for i, node := range config.Nodes {
		if slices.Contains(nodes, node.Name) {
			requests = append(requests, wire.Request{
				Node: i, Mode: wire.ConnMode{Database: uint16(config.Database)}, Frame: resp.Request("CLIENT", "LIST", "TYPE", "normal"),
			})
		}
	}
	for _, result := range permit.Send(requests...) {
		for line := range strings.Lines(string(resp.Text(result.Reply))) {
			name := fieldOf(line, "name")
			idle, _ := strconv.Atoi(fieldOf(line, "idle"))
			if strings.HasPrefix(name, connectionName(config, "")) && name != connectionName(config, processName) && idle <= router.LiveliestIdle {
				return fieldOf(line, "addr")
			}
		}
	}
	return ""
}
