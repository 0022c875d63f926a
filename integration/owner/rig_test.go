// Package owner tests that a second cluster on the same servers is refused, or
// else noticed, with real proxies and servers.
package owner

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// TestMain runs more tests at once than there are cores: they spend their time
// waiting for records to be refreshed or to grow old.
func TestMain(m *testing.M) { testbed.RunParallel(m, 12) }

type record struct {
	Cluster, Written string
	Peers            []string
	Pools            []struct{ Name, Placement string }
}

// valueOn returns a key's value on a server, or "".
func valueOn(s *testbed.Server, key string) string {
	c := s.Client()
	defer c.Close()
	return c.Get(key)
}

func recordOn(s *testbed.Server) (r record) {
	_ = json.Unmarshal([]byte(valueOn(s, router.OwnerKey)), &r) // none is the zero value
	return r
}

// awaitOwner waits until all servers have the record of one cluster, other than
// the former, and returns its id.
func awaitOwner(t *testing.T, former string, servers ...*testbed.Server) (cluster string) {
	t.Helper()
	testbed.Eventually(t, "the owner's record", func() bool {
		cluster = recordOn(servers[0]).Cluster
		return cluster != "" && cluster != former && !slices.ContainsFunc(servers, func(s *testbed.Server) bool { return recordOn(s).Cluster != cluster })
	})
	return cluster
}

func awaitRefresh(t *testing.T, s *testbed.Server) {
	t.Helper()
	before := recordOn(s).Written
	testbed.Eventually(t, "the record to be refreshed", func() bool { return recordOn(s).Written != before })
}

func file(t *testing.T, servers ...*testbed.Server) string {
	return testbed.Topology(testbed.Pool(t, "cache", servers))
}

// stored prepares a proxy that stands alone with a data directory.
func stored(t *testing.T, topology string, args ...string) *testbed.Proxy {
	p := testbed.Host{}.NewProxy(t, topology, args...)
	p.DataDir = filepath.Join(p.Dir, "data")
	p.Args = append(p.Args, "--data-dir", p.DataDir)
	return p
}

// founder prepares a proxy that founds a cluster.
func founder(t *testing.T, topology string, args ...string) *testbed.Proxy {
	p := stored(t, topology, args...)
	p.Peer = testbed.FreeAddr(t)
	p.Args = append(p.Args, "--peer", p.Peer)
	return p
}

func started(p *testbed.Proxy) *testbed.Proxy {
	p.Start()
	return p
}

// refused starts a proxy that must exit, having stored nothing and said each thing.
func refused(t *testing.T, p *testbed.Proxy, says ...string) {
	t.Helper()
	code, log := p.RunToExit()
	if code != 1 || strings.Contains(log, "msg=serving") {
		t.Errorf("it ended with %d:\n%s", code, log)
	}
	testbed.ExpectTextOf(t, "the refusal", log, append(says, "--join", "serve --take-over=")...)
	if p.DataDir != "" && len(testbed.Contents(t, p.DataDir)) > 0 {
		t.Errorf("it stored %v", testbed.Contents(t, p.DataDir))
	}
}

// awaitExit waits until a proxy that had started exits with a refusal that says each thing.
func awaitExit(t *testing.T, p *testbed.Proxy, says ...string) {
	t.Helper()
	testbed.Eventually(t, p.Name+" to exit", func() bool { return !p.Running() })
	if code := p.Wait(); code != 1 {
		t.Errorf("it ended with %d", code)
	}
	testbed.ExpectTextOf(t, "the refusal", p.Log(), append(says, "--join", "serve --take-over=")...)
}

// awaitConflict waits until status lists a second owner in those words, or none
// if they are empty.
func awaitConflict(t *testing.T, p *testbed.Proxy, words string) {
	t.Helper()
	testbed.Retry(t, fmt.Sprintf("%s to report %q", p.Name, words), func() error {
		status, err := p.TryStatus()
		found := status.ProblemsOf("second-owner")
		if err == nil && (words == "" && len(found) > 0 || !strings.Contains(fmt.Sprint(found), words)) {
			return fmt.Errorf("it reports %v", found)
		}
		return err
	})
}
