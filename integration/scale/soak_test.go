package scale_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

var soakTime = flag.Duration("soak", 0, "how long TestSoak goes on, if that is longer than its few rounds")

const (
	fewestRounds = 4
	// longSoak is the shortest after which memory has settled.
	longSoak = 5 * time.Minute
	// visitors come and go on each proxy and pool in a round.
	visitors = 20
)

// gauges are the metrics that must end flat, with the growth that is noise: a
// share of the earlier figure, and an amount.
var gauges = []struct {
	metric        string
	share, amount float64
	memory        bool
}{
	{metric: "go_goroutines", amount: 8},
	{metric: "process_open_fds", amount: 8},
	{metric: "go_memstats_next_gc_bytes", share: 0.1, amount: 1 << 20, memory: true}, // follows the live heap
	{metric: "process_resident_memory_bytes", share: 0.1, amount: 2 << 20, memory: true},
}

// soakPool is a pool whose first node is behind a relay.
type soakPool struct {
	protocol router.Protocol
	relay    *testbed.Relay
	spare    string
}

// TestSoak repeats one round: every client leaves, a node's connections are
// cut, and keys move under checked traffic.
func TestSoak(t *testing.T) {
	var pools []soakPool
	var texts []string
	for _, protocol := range testbed.Protocols {
		addrs := testbed.Addrs(testbed.StartServers(t, protocol, 4))
		p := soakPool{protocol, testbed.StartRelay(t, addrs[0]), addrs[3]}
		pools = append(pools, p)
		texts = append(texts, testbed.PoolAt(testbed.FreeAddr(t), string(protocol), protocol, []string{p.relay.Addr, addrs[1], addrs[2]}, patient))
	}
	c := startCluster(t, 3, texts...)
	rest := min(*soakTime/400, 3*time.Second)

	samples := make([][]map[string]float64, len(c.Proxies))
	began, moves, requests := time.Now(), 0, 0
	for round := 0; round < fewestRounds || time.Since(began) < *soakTime; round++ {
		for _, p := range pools {
			p.reconnect(t, c)
			changes := [][]string{{"add-node", "spare", p.spare}, {"remove-node", "spare"}}
			if round%2 == 1 {
				changes = [][]string{{"set-distribution", "modulo"}, {"set-distribution", "ring"}}
			}
			for _, args := range changes {
				_, report := moveUnderTraffic(t, c, p.protocol, rest, args...)
				moves, requests = moves+1, requests+report.Requests
			}
		}
		for i, p := range c.Proxies {
			samples[i] = append(samples[i], scrape(t, p))
		}
	}
	took := time.Since(began)
	t.Logf("%v: %d rounds, %d moves, %d checked requests", took.Round(time.Second), len(samples[0]), moves, requests)
	for i, p := range c.Proxies {
		t.Logf("%s used %.1f%% of a core", p.ID, 100*float64(p.CPU())/float64(took))
		checkFlat(t, p.ID, samples[i], took >= longSoak)
	}
}

// checkFlat compares the least of each gauge in the second quarter of the
// samples and in the last. A leak raises the least; a busy moment does not.
func checkFlat(t *testing.T, id string, samples []map[string]float64, settled bool) {
	for _, g := range gauges {
		least := make([]float64, 4)
		for quarter := range least {
			var values []float64
			for _, sample := range samples[quarter*len(samples)/4 : (quarter+1)*len(samples)/4] {
				values = append(values, sample[g.metric])
			}
			least[quarter] = slices.Min(values)
		}
		t.Logf("%s %s, by quarter: %.0f", id, g.metric, least)
		allowed := least[1]*(1+g.share) + g.amount
		if !settled {
			allowed += visitors // one sample may catch connections that are closing
		}
		if (settled || !g.memory) && least[3] > allowed {
			t.Errorf("%s: %s grew from %.0f to %.0f", id, g.metric, least[1], least[3])
		}
	}
}

// reconnect has clients leave at awkward moments, and cuts a node's connections.
func (p soakPool) reconnect(t *testing.T, c *testbed.Cluster) {
	lastWords := []string{"get a b c\r\n", "set k 0 0 100\r\nunfinished", "stats\r\n", "mg k v\r\nquit\r\n"}
	if p.protocol == testbed.Redis {
		lastWords = []string{"MGET a b c\r\n", "*3\r\n$3\r\nSET", "SUBSCRIBE news\r\n", "BLPOP jobs 0\r\n", "WATCH k\r\nMULTI\r\n"}
	}
	for _, proxy := range c.Proxies {
		for i := range visitors {
			conn := proxy.Dial(string(p.protocol))
			conn.Send(lastWords[i%len(lastWords)])
			conn.Close()
		}
	}
	p.relay.Cut()
	p.relay.Restore()

	// Each worker's link must be back before errors are ruled out again.
	key := c.Proxies[0].KeysOn(string(p.protocol), "a", 1)[0]
	request, reply := "DEL "+key+"\r\n", ":0\r\n"
	if p.protocol == testbed.Memcached {
		request, reply = "delete "+key+"\r\n", "NOT_FOUND\r\n"
	}
	for _, proxy := range c.Proxies {
		streak := 0
		testbed.Eventually(t, "the node to be served again", func() bool {
			conn := proxy.Dial(string(p.protocol))
			defer conn.Close()
			conn.Send(request)
			if streak++; conn.ReadLine() != reply {
				streak = 0
			}
			return streak == 4
		})
	}
}

// scrape returns a proxy's gauges.
func scrape(t *testing.T, p *testbed.Proxy) map[string]float64 {
	text, sample := p.Metrics(), map[string]float64{}
	for _, g := range gauges {
		var value float64
		_, rest, _ := strings.Cut(text, "\n"+g.metric+" ")
		if _, err := fmt.Sscan(rest, &value); err != nil {
			t.Fatalf("%s reports no %s: %v", p.Name, g.metric, err)
		}
		sample[g.metric] = value
	}
	return sample
}
