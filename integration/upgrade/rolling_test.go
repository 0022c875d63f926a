package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/router"
)

// site is three proxies under checked traffic. In the pools data, which is
// async, and cache, node b comes and goes. The primary of durable is killed.
type site struct {
	*testbed.Cluster
	t       *testing.T
	release release
	old     map[*testbed.Proxy]bool

	data    []testbed.Group
	durable testbed.Group
	cache   []*testbed.Server
	grown   bool // the pools have node b
	traffic map[string]*history.Traffic
}

// patient keeps a stall of a busy machine from failing a request or a failover.
const patient = "timeout: 5s"

func startSite(t *testing.T, r release) *site {
	s := &site{t: t, release: r, old: map[*testbed.Proxy]bool{}, traffic: map[string]*history.Traffic{}}
	pair := func() testbed.Group { return testbed.StartGroup(t, testbed.Host{}, testbed.Host{}) }
	s.data, s.durable, s.cache = []testbed.Group{pair(), testbed.StartGroup(t, testbed.Host{})}, pair(), testbed.StartServers(t, testbed.Memcached, 2)
	s.Cluster = testbed.NewCluster(t, testbed.Topology(
		testbed.GroupPool(t, "data", s.data[:1], patient), // the file that every proxy keeps says nothing of replication
		testbed.GroupPool(t, "durable", []testbed.Group{s.durable}, "replication: sync", patient),
		testbed.Pool(t, "cache", s.cache[:1], patient),
	), testbed.Host{}, testbed.Host{}, testbed.Host{})
	for _, p := range s.Proxies {
		r.Install(p)
		s.old[p] = true
	}
	s.Start()
	s.awaitNoProblem()
	for pool, protocol := range map[string]router.Protocol{"data": testbed.Redis, "durable": testbed.Redis, "cache": testbed.Memcached} {
		s.traffic[pool] = testbed.StartTraffic(t, history.Config{Protocol: protocol, Addrs: s.Addrs(pool), Clients: 1, Keys: 64, Pace: 10 * time.Millisecond})
	}
	return s
}

// awaitNoProblem is the documented wait between two steps of an upgrade.
func (s *site) awaitNoProblem() {
	s.t.Helper()
	for _, p := range s.Proxies {
		testbed.Retry(s.t, p.Name+" to list no problem", func() error {
			status, err := p.TryStatus()
			if err == nil && len(status.Problems) > 0 {
				return fmt.Errorf("%v", status.Problems)
			}
			return err
		})
	}
	for _, traffic := range s.traffic {
		testbed.Must(s.t, traffic.Await(10))
	}
}

// startAs starts a stopped proxy on the release or on this code.
func (s *site) startAs(p *testbed.Proxy, old bool) {
	s.t.Helper()
	p.Upgrade()
	if s.old[p] = old; old {
		s.release.Install(p)
	}
	p.Start()
	s.awaitNoProblem()
}

func (s *site) restartAs(p *testbed.Proxy, old bool) {
	s.t.Helper()
	stop(s.t, p)
	s.startAs(p, old)
}

// lead restarts leaders until one of the release, or of this code, leads.
func (s *site) lead(old bool) {
	s.t.Helper()
	testbed.Eventually(s.t, "the right leader", func() bool {
		leader := s.Leader()
		if s.old[leader] != old {
			s.restartAs(leader, s.old[leader])
			return false
		}
		return true
	})
}

// work makes a move in two pools and a failover, through one proxy and with
// the proxyctl that came with it.
func (s *site) work(via *testbed.Proxy) {
	s.t.Helper()
	ctl := func(args ...string) {
		s.t.Helper()
		if s.old[via] {
			s.release.Ctl(via, args...).Must(s.t)
		} else {
			via.MustCtl(args...)
		}
	}
	for pool, addr := range map[string]string{"data": s.data[1][0].Addr, "cache": s.cache[1].Addr} {
		if s.grown {
			ctl("remove-node", "b", "--pool", pool, "--yes")
		} else {
			ctl("add-node", "b", addr, "--pool", pool)
		}
	}
	s.grown = !s.grown
	before := via.AwaitWhole().Node("data", "a").Addr
	ctl("failover", "a", "--pool", "data")
	s.awaitNoProblem()
	if status := via.Status(); status.Node("data", "a").Addr == before || (status.Node("cache", "b").Name != "") != s.grown {
		s.t.Fatalf("after the changes, the pools are %+v", status.Pools)
	}
}

// killPrimary has the primary of the pool durable replaced, and brings it back empty.
func (s *site) killPrimary() {
	s.t.Helper()
	primary := s.durable.At(s.Proxies[0].AwaitWhole().Node("durable", "a").Addr)
	primary.Kill()
	testbed.Eventually(s.t, "a promotion", func() bool { return s.Status().Node("durable", "a").Addr != primary.Addr })
	primary.Start()
	s.awaitNoProblem()
}

// checkHeldBack checks a cluster that still has a proxy of the release.
func (s *site) checkHeldBack(asked *testbed.Proxy, advice string) {
	s.t.Helper()
	if s.release.format == router.NewestFormat {
		return
	}
	newer := fmt.Sprintf(`"format":%d`, s.release.format+1)
	for _, p := range s.Proxies {
		for path, contents := range testbed.Contents(s.t, p.DataDir) {
			if strings.Contains(contents, newer) {
				s.t.Errorf("%s has %s before the last proxy is upgraded", path, newer)
			}
		}
	}
	testbed.Retry(s.t, "status to say "+advice, func() error {
		if status := asked.MustCtl("status"); !strings.Contains(status, advice) {
			return fmt.Errorf("it says:\n%s", status)
		}
		return nil
	})
	if s.release.format < router.FormatStamps {
		if s.cache[0].Dial().Exchange("get "+router.OwnerKey+"\r\n", "END\r\n"); s.promoteAny(asked).Code != 1 {
			s.t.Error("promote: any was accepted")
		}
	}
}

// checkNothingIsErasedUnasked has an upgraded proxy keep keys from an older leader.
func (s *site) checkNothingIsErasedUnasked(via *testbed.Proxy) {
	s.t.Helper()
	if s.release.format >= router.FormatStamps {
		return
	}
	empty, precious := testbed.StartRedis(s.t), testbed.StartRedis(s.t)
	precious.Do("SET", "k", "kept")
	for words, args := range map[string][]string{
		"earlier release": {precious.Addr, "--flush"},
		"is not empty":    {empty.Addr, "--replica", precious.Addr},
	} {
		if r := via.Ctl(append([]string{"add-node", "z", "--pool", "data", "--yes"}, args...)...); r.Code != 1 || !strings.Contains(r.Stderr, words) {
			s.t.Errorf("%v", r)
		}
	}
	precious.Dial().Exchange(testbed.RESP("GET", "k"), testbed.Bulk("kept"))
}

func (s *site) promoteAny(via *testbed.Proxy) testbed.Result {
	file := strings.Replace(via.MustCtl("export"), "  durable:\n", "  durable:\n    promote: any\n", 1)
	return via.Ctl("apply", "--yes", via.WriteFile("promote.yaml", file))
}

func TestRollingUpgrade(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		s := startSite(t, r)
		s.work(s.Proxies[0])
		s.killPrimary()

		t.Log("one proxy is upgraded, under a leader of the release")
		first := s.Others(s.Leader())[0]
		s.restartAs(first, false)
		s.lead(true)
		s.work(first)
		s.lead(true) // on a busy machine there may have been an election
		s.checkHeldBack(first, "upgrade the leader")
		s.checkNothingIsErasedUnasked(first)

		t.Log("two are upgraded, and one of them leads")
		second, last := s.Others(first)[0], s.Others(first)[1]
		s.restartAs(second, false)
		s.lead(false)
		s.work(last)
		s.killPrimary()
		s.lead(false)
		s.checkHeldBack(first, "upgrade "+last.ID)

		t.Log("one that has led is rolled back, and upgraded again")
		leader := s.Leader()
		s.restartAs(leader, true)
		s.restartAs(leader, false)

		t.Log("the last is upgraded")
		stop(t, last)
		atTheRise := filepath.Join(t.TempDir(), "data")
		testbed.Must(t, os.CopyFS(atTheRise, os.DirFS(last.DataDir)))
		s.startAs(last, false)
		awaitNewestFormat(t, s.Proxies...)
		if r.format < router.NewestFormat {
			s.checkShutOut(last, atTheRise)
		}
		s.work(last)
		s.killPrimary()
		if status := last.MustCtl("status"); strings.Contains(status, "Upgrade:") {
			t.Errorf("after the upgrade, status says:\n%s", status)
		}
		s.promoteAny(last).Must(t)
		pools := storedBy(t, s.Leader()).Data.State.Topology["pools"].([]any)
		data := pools[slices.IndexFunc(pools, func(p any) bool { return p.(map[string]any)["name"] == "data" })].(map[string]any)
		if r.format < router.FormatStamps && data["sync_replication"] != nil {
			t.Errorf("the pool that was async is now %v", data)
		}

		for pool, traffic := range s.traffic {
			report := traffic.Stop()
			if t.Logf("%s: %v", pool, report); !report.Linearizable() {
				t.Errorf("pool %s lost or revived data", pool)
			}
		}
	})
}

// checkShutOut tries the release in a member's place, and as a newcomer.
// atTheRise is that member's directory from before the format rose.
func (s *site) checkShutOut(p *testbed.Proxy, atTheRise string) {
	t := s.t
	stop(t, p)
	s.release.refusesDirectory(t, p)

	// As if it was rolled back after it had spoken, and before the news reached it.
	aside := p.DataDir + ".upgraded"
	testbed.Must(t, os.Rename(p.DataDir, aside))
	testbed.Must(t, os.Rename(atTheRise, p.DataDir))
	s.release.turnedAway(t, p)
	if got := storedBy(t, p); got.Format != s.release.format || got.Data.State.Topology["format"] == float64(router.NewestFormat) {
		t.Errorf("the release was given %+v", got)
	}
	testbed.Must(t, os.RemoveAll(p.DataDir))
	s.release.turnedAway(t, p) // with an empty directory, it asks to join
	testbed.Must(t, os.RemoveAll(p.DataDir))
	testbed.Must(t, os.Rename(aside, p.DataDir))
	s.startAs(p, false)
}
