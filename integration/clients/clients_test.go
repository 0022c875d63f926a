// Package clients_test runs client libraries of other languages against the
// built proxy. Each suite is in the client's own test framework, keeps the
// client's default protocol and handshake, and reads the pool's port from POOL_PORT.
//
// `make test` installs the libraries.
package clients_test

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"

	"ringproxy/internal/testbed"
	"ringproxy/router"
)

func TestClients(t *testing.T) {
	python, err := filepath.Abs("../../.tools/python/bin/python")
	testbed.Must(t, err)
	python = cmp.Or(os.Getenv("RINGPROXY_TEST_PYTHON"), python)

	for _, tt := range []struct {
		name     string
		protocol router.Protocol
		command  []string
		settings []string
	}{
		{"node-redis", testbed.Redis, []string{"node", "node/node-redis.test.js"}, nil},
		{"ioredis", testbed.Redis, []string{"node", "node/ioredis.test.js"}, nil},
		{"BullMQ", testbed.Redis, []string{"node", "node/bullmq.test.js"}, []string{`rules: [{prefix: "bull:", together: true}]`}},
		{"redis-py", testbed.Redis, []string{python, "-B", "python/test_redis_py.py"}, nil},
		{"Dalli", testbed.Memcached, []string{"ruby", "ruby/dalli_test.rb"}, nil},
	} {
		t.Run(tt.name, func(t *testing.T) {
			// Reading the suite makes go test run it again when it changes.
			_, err := os.ReadFile(tt.command[len(tt.command)-1])
			testbed.Must(t, err)

			nodes := testbed.StartServers(t, tt.protocol, 3)
			pool := testbed.Pool(t, "cache", nodes, append(tt.settings, "timeout: 20s")...)
			proxy := testbed.StartProxy(t, testbed.Topology(pool))
			host := testbed.Host{Env: []string{"POOL_PORT=" + testbed.Port(proxy.Addr("cache"))}}
			tt.command[0] = testbed.Program(t, tt.command[0])
			t.Log(host.Exec(t, tt.command...).Must(t))
		})
	}
}
