package upgrade

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestDataDirectoryOpensWhole(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		for _, kind := range []string{"alone", "member"} {
			t.Run(kind, func(t *testing.T) {
				t.Parallel()
				opensWhole(t, r, kind == "member")
			})
		}
	})
}

func opensWhole(t *testing.T, r release, member bool) {
	servers := testbed.StartServers(t, testbed.Redis, 3)
	p := testbed.Host{}.NewProxy(t, testbed.Topology(testbed.Pool(t, "cache", servers[:2],
		"distribution: slots", "database: 2", "timeout: 3s", "password: open-sesame", "recent_keys: 100")))
	p.DataDir = filepath.Join(p.Dir, "data")
	p.Args = append(p.Args, "--data-dir", p.DataDir)
	if member {
		p.Args = append(p.Args, "--peer", testbed.FreeAddr(t))
	}
	everyKey := func(command func(key string) (send, want string)) {
		c := p.Dial("cache")
		defer c.Close()
		c.Exchange("AUTH open-sesame\r\n", "+OK\r\n")
		for i := range 20 {
			c.Exchange(command(fmt.Sprint("key:", i)))
		}
	}
	get := func(key string) (string, string) { return testbed.RESP("GET", key), testbed.Bulk(key) }
	sorted := func(lines string) []string { return slices.Sorted(slices.Values(strings.Fields(lines))) }

	r.Install(p)
	p.Start()
	everyKey(func(key string) (string, string) { return testbed.RESP("SET", key, key), "+OK\r\n" })
	testbed.Retry(t, "a leader to add a node", func() error {
		if result := r.Ctl(p, "add-node", "c", servers[2].Addr); result.Code != 0 {
			return fmt.Errorf("%v", result)
		}
		return nil
	})
	everyKey(get)
	recent := sorted(r.Ctl(p, "recent").Must(t))
	stop(t, p)
	before := storedBy(t, p)
	if before.Format != r.format || len(recent) == 0 {
		t.Fatalf("the release stored format %d, and recorded the keys %v", before.Format, recent)
	}

	p.Upgrade()
	p.Start()
	awaitNewestFormat(t, p)
	if got := sorted(p.MustCtl("recent")); !slices.Equal(got, recent) {
		t.Errorf("the recent keys are %v, want %v", got, recent)
	}
	everyKey(get)
	stop(t, p)
	if after := storedBy(t, p); !reflect.DeepEqual(lasting(after), lasting(before)) {
		t.Errorf("the directory went from\n%+v\nto\n%+v", before, after)
	}
	if r.format < router.NewestFormat {
		r.refusesDirectory(t, p)
	}
}

// lasting returns all that is stored but the numbers that an upgrade raises.
func lasting(s stored) any {
	topology := s.Data.State.Topology
	delete(topology, "version")
	delete(topology, "format")
	for _, pool := range topology["pools"].([]any) {
		delete(pool.(map[string]any), "epoch")
	}
	return s.Data
}
