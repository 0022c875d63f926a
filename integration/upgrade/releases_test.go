// Package upgrade builds earlier releases from the repository's history, and
// tests that this code takes over their live clusters and their data directories.
package upgrade

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// releases has a row for each release from which an upgrade is supported.
var releases = []struct {
	commit string
	// format is the newest that it knows.
	format router.Format
}{
	{"52d3b66ed1be43ea0b14822221dbfb16e49c0994", 1},
}

type release struct {
	testbed.Release
	format router.Format
}

func forEachRelease(t *testing.T, test func(*testing.T, release)) {
	t.Parallel()
	for _, r := range releases {
		t.Run(r.commit[:7], func(t *testing.T) {
			t.Parallel()
			test(t, release{testbed.BuildRelease(t, r.commit), r.format})
		})
	}
}

// stored is a proxy.json, with its topology as any release would write it.
type stored struct {
	Format router.Format
	Data   struct {
		ID, Member, Lineage string
		State               struct{ Topology map[string]any }
	}
}

func storedBy(t *testing.T, p *testbed.Proxy) (s stored) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(p.DataDir, "proxy.json"))
	testbed.Must(t, err)
	testbed.Must(t, json.Unmarshal(text, &s))
	return s
}

func awaitNewestFormat(t *testing.T, proxies ...*testbed.Proxy) {
	t.Helper()
	for _, p := range proxies {
		testbed.Eventually(t, p.Name+" to store the newest format", func() bool { return storedBy(t, p).Format == router.NewestFormat })
	}
}

func stop(t *testing.T, p *testbed.Proxy) {
	t.Helper()
	if code := p.Stop(); code != 0 {
		t.Fatalf("%s stopped with %d", p.Name, code)
	}
}

// turnedAway runs the release as a stopped proxy, and expects it to be told to upgrade.
func (r release) turnedAway(t *testing.T, p *testbed.Proxy) {
	t.Helper()
	r.Install(p)
	if code, log := p.RunToExit(); code != 1 || !strings.Contains(log, "upgrade this proxy") {
		t.Errorf("the release ended with %d:\n%s", code, log)
	}
	p.Upgrade()
}

// refusesDirectory is turnedAway for a directory in the newest format.
func (r release) refusesDirectory(t *testing.T, p *testbed.Proxy) {
	t.Helper()
	before := testbed.Contents(t, p.DataDir)
	r.turnedAway(t, p)
	if !maps.Equal(before, testbed.Contents(t, p.DataDir)) {
		t.Error("the release changed a directory that it cannot read")
	}
}
