package shield

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/tools/analyze"
	"ringproxy/router"
)

func TestAnalyzeAgreesWithTheServersAndAFullPassFindsTheBigKey(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		const small, big, rate = 6000, 20_000_000, 10_000
		var args []string
		if protocol == testbed.Memcached {
			args = []string{"-I", "32m", "-m", "128"}
		}
		servers := testbed.StartServers(t, protocol, 2, args...)
		p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "p", servers, "timeout: 20s")))
		dial(t, protocol, p.Addr("p")).fill("user:", small)
		key := p.KeysOn("p", "a", 1)[0]
		servers[0].Client().Set(key, strings.Repeat("v", big))
		// Redis rounds the value up to a size that its allocator has.
		agrees := func(r analyze.Report) bool {
			return r.Total.Bytes == r.Servers.Bytes && r.Total.Bytes > big && r.Total.Bytes < big*5/4 && r.Total.Keys > small*98/100 && r.Total.Keys < small*102/100
		}

		// Until its next round of upkeep, Redis does not say that the buffer of that SET is a client's.
		testbed.Retry(t, "the totals", func() error {
			if r := testbed.Decode[analyze.Report](t, p.MustCtl("analyze", "--sample", "400", "--json")); r.Exact || !agrees(r) {
				return fmt.Errorf("a sample gives %+v, of %+v", r, r.Servers)
			}
			return nil
		})
		testbed.ExpectText(t, p.MustCtl("analyze", "--sample", "400"), "a sample of 400 keys", "its servers report 6,00", "--full measures every key")

		start := time.Now()
		r := testbed.Decode[analyze.Report](t, p.MustCtl("analyze", "--sample", "400", "--full", "--rate", "10000", "--json"))
		if !r.Exact || !agrees(r) || r.Total.Keys != small+1 || r.Total.Biggest[0].Key != key || r.Unaccounted > big/8 {
			t.Errorf("a full pass gives %+v, of %+v", r, r.Servers)
		}
		if took := time.Since(start); took < small/2*time.Second/rate {
			t.Errorf("%d keys took only %v", small, took)
		}

		servers[1].Kill()
		result := p.Ctl("analyze", "--full", "--json")
		if r = testbed.Decode[analyze.Report](t, result.Stdout); result.Code != 1 || r.Exact || !r.Partial || r.Servers != nil {
			t.Errorf("with a node down: %v", result)
		}
	})
}
