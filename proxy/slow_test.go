package proxy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// spin is a script that keeps its node busy for ARGV[1] milliseconds.
const spin = `local function now() local t = redis.call('TIME') return t[1] * 1000 + t[2] / 1000 end
local start = now() while now() - start < tonumber(ARGV[1]) do end return 1`

// awaitSlow waits for lines of role, command, key, client's name and what it was behind.
func (r *rig) awaitSlow(lines ...string) (all string) {
	r.t.Helper()
	testbed.Retry(r.t, "the slow requests", func() error {
		all = ""
		for _, s := range r.figures().Slow {
			if s.Foreign {
				s.ClientName = "foreign"
			}
			all += fmt.Sprintf("%s %s %s %s [%s]\n", s.Role, s.Command, s.Key, s.ClientName, s.Behind)
		}
		return testbed.CheckText(all, lines...)
	})
	return all
}

func (r *rig) named(name string) *testbed.Conn {
	c := r.dial()
	do(c, "CLIENT SETNAME "+name)
	return c
}

// A node answers a pipeline all at once, so the first request to be late need not be the slow one.
func TestTheCulpritIsToldFromThoseAroundIt(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	r.apply()
	node := r.servers[0]
	node.Do("EVAL", "for i = 1, 200000 do redis.call('RPUSH', 'big', i * 7919 % 200003) end", "0")
	node.Do("SLOWLOG", "RESET")
	c := r.named("sorter")
	c.Exchange(testbed.RESP("GET", "before")+testbed.RESP("SORT", "big", "ALPHA", "STORE", "big")+testbed.RESP("GET", "after"), "$-1\r\n:200000\r\n$-1\r\n")
	if all := r.awaitSlow("ran sort big sorter []", "waited get before sorter [sort big]"); strings.Contains(all, "ran get") {
		t.Errorf("a GET is blamed:\n%s", all)
	}
	log := c.Do("SLOWLOG", "GET", "-1")
	testbed.ExpectText(t, log, testbed.RESP("SORT", "big", "ALPHA", "STORE", "big")+"$", "\r\nsorter\r\n")
	if strings.Contains(log, "before") {
		t.Errorf("SLOWLOG has a request that only waited: %q", log)
	}
	c.Do("SLOWLOG", "RESET")
	if log := c.Do("SLOWLOG", "GET"); strings.Contains(log, "SORT") {
		t.Errorf("after RESET: %q", log)
	}

	// So is a command within a transaction, and a script.
	do(c, "MULTI", "GET before", "SORT big ALPHA DESC LIMIT 0 1", "SORT big ALPHA STORE sorted", "EXEC")
	r.named("scripter").Do("EVAL", spin, "1", "lock", "60")
	if all := r.awaitSlow("ran eval lock scripter []"); strings.Count(all, "ran sort big sorter []") < 2 {
		t.Errorf("the transaction is missing:\n%s", all)
	}
}

func TestACulpritFromElsewhereIsNotTakenForAClients(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	r.apply()
	c, stranger := r.named("victim"), r.servers[0].Dial()
	testbed.Eventually(t, "a request that waits", func() bool {
		stranger.Send(testbed.RESP("EVAL", spin, "1", "lock", "300"))
		began := time.Now()
		c.Do("EVAL", spin, "1", "lock", "0") // the same command and key
		waited := time.Since(began) > 250*time.Millisecond
		stranger.Expect(":1\r\n")
		return waited
	})
	r.awaitSlow("ran eval lock foreign []", "waited eval lock victim [eval lock]")
}

func TestACulpritIsFoundAfterItsClientHasGivenUp(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	r.pool.Timeout = 200 * time.Millisecond
	r.apply()
	c := r.named("impatient")
	testbed.Eventually(t, "a link", func() bool { return c.Do("GET", "k") == "$-1\r\n" })
	c.Send(testbed.RESP("EVAL", spin, "1", "lock", "700"))
	c.ExpectLine("-ERR")
	r.awaitSlow("eval lock impatient")
	r.awaitSlow("ran eval lock impatient []")
}

func TestARequestThatTheProxyHoldsSaysWhy(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	r.leased = true
	r.apply()
	c := r.named("held")
	c.Send("GET k\r\n")
	testbed.Eventually(t, "the request", func() bool { return r.figures().Commands == 2 })
	time.Sleep(2 * stats.SlowRequest) // which is the fault
	r.Lease("p", 1, time.Now().Add(time.Hour))
	c.Expect("$-1\r\n")
	r.awaitSlow("waited get k held [the proxy's lease]")
}

func TestNobodyIsBlamedForAFrozenNode(t *testing.T) {
	for _, protocol := range []router.Protocol{router.Redis, router.Memcached} {
		r := newRig(t, protocol, 1)
		r.apply()
		c := r.dial().Speaking(protocol)
		c.ExpectMiss("warm")
		r.servers[0].Freeze()
		c.Send("get late\r\n")
		testbed.Eventually(t, "the request", func() bool { return r.figures().Commands == 2 })
		time.Sleep(2 * stats.SlowRequest) // which is the fault
		r.servers[0].Thaw()
		c.ReadValue()
		r.awaitSlow("unexplained get late  []")
	}
}
