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

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// The machine may be busy.
const patient = "timeout: 20s"

func TestMain(m *testing.M) { testbed.RunParallel(m, 4) }

// locate gives full paths to a command's interpreter and script.
func locate(t *testing.T, command []string) []string {
	t.Helper()
	program := command[0]
	if program == "python" {
		installed, err := filepath.Abs("../../.tools/python/bin/python")
		testbed.Must(t, err)
		program = cmp.Or(os.Getenv("RINGPROXY_TEST_PYTHON"), installed)
	}
	script, err := filepath.Abs(command[1])
	testbed.Must(t, err)
	// Reading the script makes go test run it again when it changes.
	_, err = os.ReadFile(script)
	testbed.Must(t, err)
	return append([]string{testbed.Program(t, program), script}, command[2:]...)
}

func TestClients(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name     string
		protocol router.Protocol
		command  []string
	}{
		{"node-redis", testbed.Redis, []string{"node", "node/node-redis.test.js"}},
		{"ioredis", testbed.Redis, []string{"node", "node/ioredis.test.js"}},
		{"BullMQ", testbed.Redis, []string{"node", "node/bullmq.test.js"}},
		{"redis-py", testbed.Redis, []string{"python", "python/test_redis_py.py"}},
		{"Dalli", testbed.Memcached, []string{"ruby", "ruby/dalli_test.rb"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			nodes := testbed.StartServers(t, tt.protocol, 3)
			pool := testbed.Pool(t, "cache", nodes, patient)
			proxy := testbed.StartProxy(t, testbed.Topology(pool))
			host := testbed.Host{Env: []string{"POOL_PORT=" + testbed.Port(proxy.Addr("cache"))}}
			result := host.Exec(t, locate(t, tt.command)...)
			t.Log(result.Must(t), result.Stderr)
		})
	}
}
