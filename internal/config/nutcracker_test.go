package config_test

import (
	"strings"
	"testing"
	"time"

	"ringproxy/internal/config"
	"ringproxy/ring"
	"ringproxy/router"
)

func TestNutcrackerDefaultsAndNames(t *testing.T) {
	got := parse(t, `
pools:
  listen: /run/pool.sock 0666
  servers:
   - 192.0.2.1:11211:1
   - 192.0.2.1:11212:2
   - 192.0.2.2:11211:3 named
   - ::1:6379:4
   - /run/a.sock:5
`)
	equal(t, got.Pools, []router.Pool{{
		Name: "pools", Protocol: router.Memcached, Listen: "/run/pool.sock", ListenMode: 0o666,
		Placement: router.Placement{Distribution: ring.Ketama, Hash: "fnv1a_64", Nodes: []router.Node{
			{Name: "192.0.2.1", Addr: "192.0.2.1:11211", Weight: 1},
			{Name: "192.0.2.1:11212", Addr: "192.0.2.1:11212", Weight: 2},
			{Name: "named", Addr: "192.0.2.2:11211", Weight: 3},
			{Name: "::1:6379", Addr: "[::1]:6379", Weight: 4},
			{Name: "/run/a.sock:", Addr: "/run/a.sock", Weight: 5},
		}},
	}})
}

func TestNutcrackerSettingsAreHonouredOrNamed(t *testing.T) {
	topology, warnings, err := config.Parse("f", []byte(`
a:
  listen: 0.0.0.0:22121
  redis: "true"
  redis_auth: 0123
  redis_db: 2
  timeout: 400
  auto_eject_hosts: true
  server_retry_timeout: 2000
  backlog: 1024
  server_connections: 4
  client_connections: 0
  reuseport: true
  tcpkeepalive: true
  servers: [b:6379:1]
`))
	if err != nil {
		t.Fatal(err)
	}
	equal(t, topology.Pools[0].Settings, router.Settings{
		Timeout: 400 * time.Millisecond, Database: 2, Rehash: true, FailureLimit: 2, RetryTimeout: 2 * time.Second,
		Password: "0123", BackendPassword: "0123", SyncReplication: true, SplitChosen: true,
	})
	equal(t, topology.Pools[0].HashTag, "")
	var named []string
	for _, w := range warnings {
		named = append(named, strings.Fields(w.Message)[0])
	}
	equal(t, named, []string{"auto_eject_hosts", "backlog", "server_connections", "reuseport"})
}
