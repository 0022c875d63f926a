package main

import (
	"fmt"
	"slices"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
	"ringproxy/integration/vip"
)

// outages prints a case's row from the outage of each round. A target is for the worst.
func outages(o options, name string, target time.Duration, round func() time.Duration) {
	var all []time.Duration
	for range o.rounds {
		all = append(all, round())
	}
	worst := slices.Max(all)
	fmt.Printf("%-24s %10d %10d", name, median(all).Milliseconds(), worst.Milliseconds())
	if target > 0 {
		fmt.Printf("  within %v: %s", target, verdict(worst < target))
	}
	fmt.Println()
}

func outagesHeading(o options, what string) {
	fmt.Printf("The longest gap between acknowledged writes %s, over %d rounds.\n\n", what, o.rounds)
	fmt.Printf("%-24s %10s %10s\n", "case", "median ms", "worst ms")
}

// failingSite is three proxies and three nodes. Node a's servers have hosts of their own.
type failingSite struct {
	*testbed.Cluster
	t       testbed.T
	network *netns.Network
	hosts   []*netns.Host
	group   testbed.Group
}

// failure is a case of the failover suite. cause breaks the primary of node a,
// which is server i of the group, and returns how to mend it.
type failure struct {
	name, setting string
	target        time.Duration
	cause         func(s *failingSite, i int) (mend func())
}

const (
	targetFailover = time.Second
	targetEjection = 3 * time.Second

	async    = "replication: async"
	syncMode = "replication: sync"
	rehash   = "on_failure: rehash"
)

var failures = []failure{
	{"kill/async", async, targetFailover, (*failingSite).kill},
	{"kill/sync", syncMode, targetFailover, (*failingSite).kill},
	{"kill/rehash", rehash, targetEjection, (*failingSite).kill},
	{"kill-with-leader/sync", syncMode, 0, func(s *failingSite, i int) func() {
		leader := s.Leader()
		leader.Kill()
		mend := s.kill(i)
		return func() { mend(); leader.Start() }
	}},
	{"cut/sync", syncMode, 0, func(s *failingSite, i int) func() {
		s.network.Isolate(s.hosts[i])
		return s.network.Heal
	}},
	{"freeze/sync", syncMode, 0, func(s *failingSite, i int) func() {
		s.group[i].Freeze()
		return s.group[i].Thaw
	}},
	{"planned", async, 0, func(s *failingSite, _ int) func() {
		done := make(chan testbed.Result, 1)
		go func() { done <- s.Ctl("failover", "a") }()
		return func() { (<-done).Must(s.t) }
	}},
}

func (s *failingSite) kill(i int) (mend func()) {
	s.group[i].Kill()
	return s.group[i].Start
}

func failoverSuite(t testbed.T, o options) {
	outagesHeading(o, "to a node whose primary fails")
	for _, f := range failures {
		if o.wants(f.name) {
			testbed.Must(t, testbed.Run(func(t testbed.T) {
				s := startFailing(t, f.setting)
				outages(o, f.name, f.target, func() time.Duration { return s.outage(f) })
			}))
		}
	}
}

func startFailing(t testbed.T, setting string) *failingSite {
	s := &failingSite{t: t, network: netns.New(t)}
	if s.hosts = s.network.AddHosts(2); setting == rehash {
		s.hosts = s.hosts[:1]
	}
	s.group = testbed.StartGroup(t, netns.Plain(s.hosts)...)
	others := slices.Repeat([]testbed.Host{s.network.AddHost().Host}, len(s.hosts))
	groups := []testbed.Group{s.group, testbed.StartGroup(t, others...), testbed.StartGroup(t, others...)}
	s.Cluster = testbed.NewCluster(t, testbed.Topology(testbed.GroupPool(t, "cache", groups, setting)), netns.Plain(s.network.AddHosts(3))...)
	s.Start()
	return s
}

// outage writes through a follower until that has worked for half a second on end.
func (s *failingSite) outage(f failure) (gap time.Duration) {
	for _, p := range s.Proxies {
		p.AwaitWhole()
	}
	leader := s.Leader()
	client, key := s.Others(leader)[0].Dial("cache"), leader.KeysOn("cache", "a", 1)[0]
	defer client.Close()
	primary := slices.Index(testbed.Addrs(s.group), leader.Status().Node("cache", "a").Addr)

	began := time.Now()
	mend := f.cause(s, primary)
	for last, troubled := began, began; time.Since(troubled) < time.Second/2 || last.Before(troubled); time.Sleep(time.Millisecond) {
		if client.Do("SET", key, "1") == "+OK\r\n" {
			gap, last = max(gap, time.Since(last)), time.Now()
		} else if troubled = time.Now(); troubled.Sub(began) > testbed.Patience {
			s.t.Fatalf("the node's keys did not become writable")
		}
	}
	mend()
	return gap
}

func vipSuite(t testbed.T, o options) {
	outagesHeading(o, "of a client that reconnects to the VIP")
	for _, family := range [][2]string{{"ipv4", netns.SpareIPv4}, {"ipv6", netns.SpareIPv6}} {
		testbed.Must(t, testbed.Run(func(t testbed.T) { measureVIP(t, o, family[0], family[1]) }))
	}
}

func measureVIP(t testbed.T, o options, family, address string) {
	var s *vip.Site
	measure := func(name string, target time.Duration, end func(*testbed.Proxy), victims int) {
		if name = family + "/" + name; !o.wants(name) {
			return
		}
		if s == nil {
			s = vip.Start(t, address)
		}
		outages(o, name, target, func() time.Duration {
			holder := s.Holder()
			dead := append([]*testbed.Proxy{holder}, s.Others(holder)...)[:victims]
			gap := s.Outage(func() {
				for _, p := range dead {
					end(p)
				}
			})
			for _, p := range dead {
				p.Start()
			}
			s.Leader()
			return gap
		})
	}
	measure("kill-holder", 2*time.Second, (*testbed.Proxy).Kill, 1)
	measure("kill-two", 6*time.Second, (*testbed.Proxy).Kill, 2)
	measure("sigterm", 0, func(p *testbed.Proxy) { p.Stop() }, 1)
}
