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
)

// The machine may be busy.
const patient = "timeout: 20s"

func TestMain(m *testing.M) { testbed.RunParallel(m, 3) }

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
	// Reading the script and those that it may import makes go test run it again when one changes.
	sources, err := filepath.Glob(filepath.Join(filepath.Dir(command[1]), "*"+filepath.Ext(script)))
	testbed.Must(t, err)
	for _, source := range sources {
		testbed.ReadFile(t, source)
	}
	return append([]string{testbed.Program(t, program), script}, command[2:]...)
}

func TestClients(t *testing.T) {
	t.Parallel()
	proxy := testbed.StartProxy(t, testbed.Topology(
		testbed.Pool(t, "redis", testbed.StartServers(t, testbed.Redis, 3), patient),
		// BullMQ asks INFO for the version.
		testbed.Pool(t, "restricted", testbed.StartServers(t, testbed.Redis, 2), patient,
			`users: [{name: default, acl: "~bull:* +@all -@dangerous +info"}]`, `rules: [{prefix: "bull:squares:", together: true}]`),
		testbed.Pool(t, "memcached", testbed.StartServers(t, testbed.Memcached, 3), patient)))
	for _, tt := range []struct {
		name, pool string
		command    []string
	}{
		{"node-redis", "redis", []string{"node", "node/node-redis.test.js"}},
		{"ioredis", "redis", []string{"node", "node/ioredis.test.js"}},
		{"BullMQ", "redis", []string{"node", "node/bullmq.test.js"}},
		{"BullMQ as a restricted user", "restricted", []string{"node", "node/bullmq.test.js"}},
		{"redis-py", "redis", []string{"python", "python/test_redis_py.py"}},
		{"Dalli", "memcached", []string{"ruby", "ruby/dalli_test.rb"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			// The suites take turns on one pool, and each starts with it empty.
			testbed.Dial(t, proxy.Addr("redis")).Exchange(testbed.RESP("FLUSHALL"), "+OK\r\n")
			host := testbed.Host{Env: []string{"POOL_PORT=" + testbed.Port(proxy.Addr(tt.pool))}}
			result := host.Exec(t, locate(t, tt.command)...)
			t.Log(result.Must(t), result.Stderr)
		})
	}
}
