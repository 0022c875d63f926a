package survey

import (
	"fmt"
	"slices"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/ring"
	"ringproxy/router"
)

func TestStraysAreReportedUnlessSomethingExplainsThem(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 2)
		poolOf := func(name string, distribution ring.Distribution) router.Pool {
			return router.Pool{Name: name, Protocol: protocol, Placement: router.Placement{Distribution: distribution, Nodes: testbed.Nodes(testbed.Addrs(servers))}}
		}
		filler := poolOf("filler", ring.Modulo)
		locator, err := router.NewLocator(filler.Placement)
		testbed.Must(t, err)
		for i, server := range servers {
			keys := slices.DeleteFunc(testbed.KeyNames("key", 3000), func(key string) bool { return locator.Owner([]byte(key)) != i })
			server.Client().SetAll(keys, func(string) string { return "v" })
		}
		s := Start(func() ([]Target, <-chan struct{}) { return nil, nil })
		defer s.Close()
		var version uint64
		sample := func(edit func(*router.Topology, *router.Pool)) []Straying {
			version++
			topology := router.Topology{Version: version, Pools: []router.Pool{poolOf("p", ring.VirtualNodes)}}
			edit(&topology, &topology.Pools[0])
			table, err := router.Compile(topology, router.Options{})
			testbed.Must(t, err)
			return s.Straying(t.Context(), func() *router.Table { return table }, 0)
		}
		testbed.Retry(t, "the wrong placement to be reported", func() error {
			found := sample(func(*router.Topology, *router.Pool) {})
			if len(found) != 1 || found[0].Share < 0.35 || found[0].Share > 0.65 || found[0].Keys != 2*sampledKeys {
				return fmt.Errorf("got %+v, want about half of %d keys", found, 2*sampledKeys)
			}
			return nil
		})
		finished := func(r router.MoveRecord) *router.MoveRecord {
			r.Finished = r.Finished.AddDate(2000, 0, 0)
			return &r
		}
		for name, edit := range map[string]func(*router.Topology, *router.Pool){
			"the right placement": func(_ *router.Topology, p *router.Pool) { p.Distribution = ring.Modulo },
			"a random one":        func(_ *router.Topology, p *router.Pool) { p.Distribution = ring.Random },
			"another pool's keys": func(t *router.Topology, _ *router.Pool) { t.Pools = append(t.Pools, filler) },
			"a move":              func(_ *router.Topology, p *router.Pool) { p.Move = &router.Move{To: filler.Placement} },
			"a sweep": func(_ *router.Topology, p *router.Pool) {
				p.LastMove = &router.MoveRecord{Leftovers: &filler.Placement}
			},
			"an ejection": func(_ *router.Topology, p *router.Pool) { p.Nodes[0].Ejected = true },
			"a return": func(topology *router.Topology, _ *router.Pool) {
				testbed.Must(t, topology.SetRecord(router.FailoverRecord("p"), router.StandIns{Returned: []string{"a"}}))
			},
			"a sweep that is owed": func(_ *router.Topology, p *router.Pool) {
				p.LastMove = finished(router.MoveRecord{Unswept: []router.Unswept{{Nodes: map[string]string{"a": "a", "b": "b"}}}})
			},
			"strays that are kept": func(_ *router.Topology, p *router.Pool) {
				p.LastMove = finished(router.MoveRecord{Options: router.MoveOptions{Strays: router.KeepStrays}})
			},
		} {
			if found := sample(edit); len(found) > 0 {
				t.Errorf("%s: got %+v", name, found)
			}
		}
	})
}
