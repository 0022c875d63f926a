package adopt

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/config"
	"ringproxy/ring"
	"ringproxy/router"
)

// fleet is made-up servers, and the keys that a placement has put on them.
type fleet struct {
	Request
	servers []server
	// written has, by server and key, the number of the latest rewrite.
	written map[storedKey]int64
	writes  int64
}

type storedKey struct{ addr, key string }

func address(i int) string { return fmt.Sprintf("10.0.0.%d:11211", i+1) }

// named returns nodes of these weights, whose names are the format with their number in it.
func named(format string, weights ...int) (nodes []ring.Node) {
	for i, weight := range weights {
		nodes = append(nodes, ring.Node{Name: fmt.Sprintf(format, i+1), Weight: weight})
	}
	return nodes
}

const byAddress, byHost, byNumber = "10.0.0.%d:11211", "10.0.0.%d", "%d"

// counted returns keys that count up, which weak hashes spread worst.
func counted(format string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf(format, i))
	}
	return keys
}

// varied returns keys of several lengths, a tenth of them with a hash tag and a tenth not ASCII.
func varied(n int) []string {
	return slices.Concat(counted("user:%d", n*4/10), counted("page/%x/body", n*4/10), counted("{cart%d}items", n/10), counted("clé%d€", n/10))
}

func fill(t *testing.T, c ring.Config, keys []string) *fleet {
	t.Helper()
	r, err := ring.New(c)
	if err != nil {
		t.Fatal(err)
	}
	f := &fleet{servers: make([]server, len(c.Nodes))}
	f.Pool, f.MinShare = config.NewPool("cache", router.Memcached, "127.0.0.1:11211"), DefaultMinShare
	for i := range f.servers {
		f.servers[i].Addr, f.servers[i].Complete = address(i), true
	}
	for _, key := range keys {
		f.put(r.Owner([]byte(key)), key)
	}
	return f
}

func (f *fleet) put(server int, keys ...string) *fleet {
	for _, key := range keys {
		f.servers[server].Keys = append(f.servers[server].Keys, []byte(key))
		f.servers[server].Total++
	}
	return f
}

// rewrite stores a key whether the server has it or not, and lets the server be asked about it.
func (f *fleet) rewrite(server int, key []byte) {
	s := &f.servers[server]
	if f.written == nil {
		f.written = map[storedKey]int64{}
	}
	addr := s.Addr
	if f.written[storedKey{addr, string(key)}] == 0 {
		f.put(server, string(key))
	}
	f.writes++
	f.written[storedKey{addr, string(key)}] = f.writes
	s.probe = func(keys [][]byte) (traces []trace, _ error) {
		for _, key := range keys {
			at := f.written[storedKey{addr, string(key)}]
			traces = append(traces, trace{there: at > 0, recency: at, idle: f.writes - at})
		}
		return traces, nil
	}
}

// sampled keeps a random one in so many of each server's keys.
func (f *fleet) sampled(oneIn int) *fleet {
	random := rand.New(rand.NewPCG(4, 4))
	for i := range f.servers {
		s := &f.servers[i]
		s.Complete, s.Keys = false, slices.DeleteFunc(s.Keys, func([]byte) bool { return random.IntN(oneIn) > 0 })
	}
	return f
}

// addressed gives the servers the format with their number in it as their addresses.
func (f *fleet) addressed(format string) *fleet {
	for i := range f.servers {
		f.servers[i].Addr = fmt.Sprintf(format, i+1)
	}
	return f
}

func (f *fleet) without(servers ...int) *fleet {
	for _, i := range slices.Backward(servers) {
		f.servers = slices.Delete(f.servers, i, i+1)
	}
	return f
}

// judge lists the servers in another order than the placement had them.
func (f *fleet) judge(t *testing.T) *Report {
	t.Helper()
	servers := append(slices.Clone(f.servers[1:]), f.servers[0])
	f.Servers = nil
	for _, s := range servers {
		f.Servers = append(f.Servers, s.Server)
	}
	report, err := judge(&f.Request, servers)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// adopt expects a topology, and returns where it looks for a key.
func (f *fleet) adopt(t *testing.T, texts ...string) (addrOf func(key string) string) {
	t.Helper()
	report := f.judge(t)
	if report.Refusal != nil {
		t.Fatalf("refused: %q\n%s", report.Refusal, report.Text())
	}
	expectTexts(t, report.Text(), texts)
	topology, _, err := config.Parse("adopted.yaml", []byte(report.Topology))
	if err != nil {
		t.Fatal(err)
	}
	pool := topology.Pools[0]
	locator, err := router.NewLocator(pool.Placement)
	if err != nil {
		t.Fatal(err)
	}
	return func(key string) string { return pool.Nodes[locator.Owner([]byte(key))].Addr }
}

func (f *fleet) refuse(t *testing.T, texts ...string) {
	t.Helper()
	report := f.judge(t)
	if report.Topology != "" || report.Refusal == nil {
		t.Fatalf("adopted:\n%s%s", report.Text(), report.Topology)
	}
	expectTexts(t, report.Text()+strings.Join(report.Refusal, "\n"), texts)
}

func expectTexts(t *testing.T, got string, texts []string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("want %q in:\n%s", text, got)
		}
	}
}

// scattered returns a table that gives each slot to any of the nodes.
func scattered(d ring.Distribution, nodes []ring.Node) ring.Config {
	c, random := ring.Config{Distribution: d, Nodes: nodes}, rand.New(rand.NewPCG(3, 3))
	for slot := range d.SlotCount() {
		c.Slots = append(c.Slots, ring.SlotRange{First: slot, Last: slot, Node: nodes[random.IntN(len(nodes))].Name})
	}
	return c
}
