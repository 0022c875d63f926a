package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
)

func TestALockedOrDamagedDirectoryIsLeftAsItIs(t *testing.T) {
	r := startRig(t, 3)
	p := r.Proxies[0]
	second := testbed.Host{}.NewProxy(t, "", "--data-dir", p.DataDir, "--peer", testbed.FreeAddr(t))
	expectRefusal(t, second, p.DataDir, "in use by another process")
	r.expectHits(p)

	p.Stop()
	for _, name := range []string{"proxy.json", "raft.db"} {
		path := filepath.Join(p.DataDir, name)
		sound, err := os.ReadFile(path)
		testbed.Must(t, err)
		testbed.Must(t, os.WriteFile(path, bytes.Repeat([]byte{0}, len(sound)), 0o600))
		before := testbed.Contents(t, p.DataDir)
		expectRefusal(t, p, p.DataDir, name, "is damaged and was left as it is", "--join")
		if !maps.Equal(before, testbed.Contents(t, p.DataDir)) {
			t.Errorf("a directory with a damaged %s was changed", name)
		}
		testbed.Must(t, os.WriteFile(path, sound, 0o600))
	}
	p.Start()
	r.expectHits(p)
}

func TestSnapshotsCarryALateProxyAndARestart(t *testing.T) {
	r := startRig(t, 3)
	leader := r.Leader()
	late := r.Others(leader)[0]
	late.Kill()

	// Enough for the log to lose its start, and too many for a proxyctl each.
	for seconds := 200; seconds > 50; seconds-- {
		next, _, err := config.Parse("next.yaml", []byte(r.file(seconds)))
		testbed.Must(t, err)
		change, err := json.Marshal(api.Goal{Op: api.Apply, Topology: &next})
		testbed.Must(t, err)
		testbed.Retry(t, "a change", func() error { return post(leader, "changes", change) })
	}
	hasSnapshot := func(p *testbed.Proxy) func() bool {
		return func() bool {
			found, _ := filepath.Glob(filepath.Join(p.DataDir, "snapshots", "*[0-9]", "state.bin"))
			return len(found) > 0
		}
	}
	for _, p := range r.Others(late) {
		testbed.Eventually(t, p.Name+" to take a snapshot", hasSnapshot(p))
	}
	late.Start()
	testbed.Eventually(t, "the late proxy to be sent a snapshot", hasSnapshot(late))

	// With the old leader gone, nothing commits unless the late proxy's log is whole.
	for _, p := range r.Proxies {
		p.Kill()
	}
	for _, p := range r.Others(leader) {
		p.Start()
	}
	r.awaitTimeout(51, r.Others(leader)...)
	r.addSpare(late)
	r.expectHits(r.Others(leader)...)
}

func post(p *testbed.Proxy, route string, body []byte) error {
	client := http.Client{Timeout: testbed.Patience}
	response, err := client.Post("http://"+p.Admin+"/api/v1/"+route, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, text)
	}
	return nil
}
