package settings_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

func TestABusyPrefixIsNamedAndThenGathered(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3)
	c := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, pool, servers, patient)))
	p := c.Others(c.Leader())[0]
	keys := slices.Concat(testbed.KeyNames("jobs:", 50), testbed.KeyNames("mail:", 50), testbed.KeyNames("other:", 20))
	valueOf := func(key string) string { return key }
	client := p.Dial(pool).Speaking(testbed.Redis)
	client.SetAll(keys, valueOf)
	owners, job := c.Owners(keys), keys[0]
	mail := keys[50+slices.IndexFunc(keys[50:], func(key string) bool { return owners[key] != owners[job] })]
	transact := func(through *testbed.Proxy, times int) {
		conn := through.Dial(pool)
		for range times {
			conn.Exchange(fmt.Sprintf("MULTI\r\nEXISTS %s\r\nEXISTS %s\r\nEXEC\r\n", job, mail), "+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:1\r\n:1\r\n")
		}
	}
	holders := func(pattern string) (n int) {
		for _, s := range servers {
			if s.Do("KEYS", pattern) != "*0\r\n" {
				n++
			}
		}
		return n
	}

	t.Log("no proxy's share is busy, but their sum is")
	const share, command = 130, "proxyctl together jobs: mail:"
	transact(p, share)
	if advice := statusOf(t, p).Advice; len(advice) > 0 {
		t.Errorf("too early: %+v", advice)
	}
	for _, other := range c.Others(p) {
		transact(other, share)
	}
	p.AwaitOutput("status", "run: "+command+"\n", "No problems.")
	if advice := statusOf(t, p).Advice; len(advice) != 1 || advice[0].Kind != api.BusyPrefix || advice[0].Command != command {
		t.Errorf("the advice is %+v", advice)
	}
	total := fmt.Sprintf("ringproxy_cross_node_requests_total{pool=%q} %d\n", pool, share)
	testbed.ExpectTextOf(t, "metrics", p.Metrics(), total, `command="`+command+`"`)

	// A replay shows that the first script leaves the prefixes, and that the second does not.
	const leaving, staying = "redis.call('EXISTS', KEYS[1]) return redis.call('EXISTS', ARGV[1])", "return redis.call('EXISTS', ARGV[1])"
	scripts := c.Others(p)[0].Dial(pool)
	runLeaving, runStaying := testbed.RESP("EVAL", leaving, "1", job, "other:none"), testbed.RESP("EVAL", staying, "1", job, mail)
	scripts.Exchange(runLeaving+runStaying, ":0\r\n:1\r\n")

	t.Log("the command gathers both prefixes")
	together := strings.Fields(command)[1:]
	refused(t, p.Ctl(together...), "of the pool's keys, and adding nodes would not relieve it")
	testbed.ExpectTextOf(t, "dry run", p.MustCtl(append(together, "--dry-run")...), `together none -> "jobs:","mail:" with "jobs:"`, "would move",
		`a script that declares only keys of "jobs:" "mail:" will be kept to those keys`)
	testbed.ExpectTextOf(t, "a slip", fmt.Sprint(p.Ctl("together", "jobs:,mail:")), "is one prefix, with a comma", "no key was found that starts with")
	testbed.ExpectTextOf(t, "together", change(p, together...), " 0 lost")
	client.ExpectAll(keys, valueOf)
	if n := holders("[jm]*"); n != 1 {
		t.Errorf("the keys are on %d servers", n)
	}
	transact(p, 1)
	scripts.Exchange(runLeaving+runStaying, ":0\r\n:1\r\n")
	testbed.ExpectTextOf(t, "metrics", c.Others(p)[0].Metrics(), fmt.Sprintf("ringproxy_cross_node_requests_total{pool=%q} %d\n", pool, share+3))
	testbed.ExpectTextOf(t, "metrics", p.Metrics(), total)
	if strings.Contains(p.MustCtl("status")+p.Metrics(), command) {
		t.Error("the advice outlasts the rule")
	}
	testbed.ExpectTextOf(t, "a repeat", p.MustCtl("together", "mail:", "jobs:"), "already together\nnothing to do")
	exported := p.MustCtl("export")
	testbed.ExpectTextOf(t, "export", exported, "together_with: 'jobs:'", "cross_node_multi: atomic")
	testbed.ExpectTextOf(t, "apply", p.MustCtl("apply", p.WriteFile("exported.yaml", exported)), "nothing to do")

	t.Log("apart undoes it")
	testbed.ExpectTextOf(t, "apart", change(p, "apart", "jobs:"), " 0 lost")
	client.ExpectAll(keys, valueOf)
	if jobs, mails := holders("jobs:*"), holders("mail:*"); jobs != 3 || mails != 1 {
		t.Errorf("the keys are on %d and %d servers", jobs, mails)
	}
}

func TestAdviceNamesAPrefixThatAScriptSeldomUses(t *testing.T) {
	t.Parallel()
	p := startStored(t, testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 2), patient))
	const code = "return redis.call('EXISTS', ARGV[1])"
	client := p.Dial(pool)
	client.Exchange(testbed.RESP("EVAL", code, "1", "acct:1", "fees:total"), ":0\r\n")
	for range 350 {
		client.Exchange(testbed.RESP("EVAL", code, "1", "acct:1", "acct:1"), ":0\r\n")
	}
	p.AwaitOutput("status", "run: proxyctl together acct: fees:\n")
}

func TestAPoolOfOneNodeTakesARuleBeforeItGrows(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	p := startStored(t, testbed.Pool(t, pool, servers[:1], patient))
	check := fill(p, testbed.Redis, "v")
	change(p, "together", "jobs:", "key:")
	change(p, "add-node", "b", servers[1].Addr)
	check()
	if none := "*0\r\n"; servers[0].Do("KEYS", "key:*") != none && servers[1].Do("KEYS", "key:*") != none {
		t.Error("the keys are on both servers")
	}
}
