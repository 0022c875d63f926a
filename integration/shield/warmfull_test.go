package shield

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestWarmWarnsOfEvictions(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		small, counter := []string{"-m", "2"}, "evictions"
		if protocol == router.Redis {
			small, counter = []string{"--maxmemory", "3mb", "--maxmemory-policy", "allkeys-lru"}, "evicted_keys"
		}
		servers := testbed.StartServers(t, protocol, 1, small...)
		p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "p", servers, "timeout: 20s")))
		// run returns the result, and the rise of the server's own counter.
		run := func(prefix string, values int, args ...string) (testbed.Result, int64) {
			file := []byte("key,value\n")
			for i := range values {
				file = fmt.Appendf(file, "%s%d,%s\n", prefix, i, strings.Repeat("v", 3000))
			}
			before, _ := strconv.ParseInt(servers[0].Stat(counter), 10, 64)
			result := p.Ctl(append([]string{"warm", p.WriteFile("values.csv", string(file))}, args...)...)
			result.Must(t)
			after, _ := strconv.ParseInt(servers[0].Stat(counter), 10, 64)
			return result, after - before
		}

		if result, _ := run("a", 10); strings.Contains(result.Stderr, "warning") {
			t.Errorf("with room for all: %v", result)
		}
		// A full Redis also evicts to make room for a connection, such as the test's.
		const slack = 100
		result, rise := run("b", 1200, "--json")
		got := testbed.Decode[struct {
			Evicted  int64
			Warnings []string
		}](t, result.Stdout)
		if got.Evicted < max(rise-slack, 1) || got.Evicted > rise || len(got.Warnings) != 1 {
			t.Fatalf("the server evicted %d keys: %v", rise, result)
		}
		testbed.ExpectText(t, got.Warnings[0], "evicted "+humanize.Comma(got.Evicted)+" keys", "(a: ")

		result, rise = run("c", 300)
		var evicted int64
		_, warning, _ := strings.Cut(result.Stderr, "warning: pool p: its nodes evicted ")
		if _, _ = fmt.Sscan(warning, &evicted); evicted < max(rise-slack, 1) || evicted > rise {
			t.Errorf("the server evicted %d more keys: %v", rise, result)
		}
	})
}
