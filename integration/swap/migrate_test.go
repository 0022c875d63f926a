package swap

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// traffic returns writes of 300 keys, reads of them and the reads' replies.
func traffic(value string) (sets, gets, values string) {
	for i := range 300 {
		key := fmt.Sprintf("user:{%d}:%s", i*7919, value)
		sets += testbed.RESP("SET", key, value)
		gets += testbed.RESP("GET", key)
		values += testbed.Bulk(value)
	}
	return sets, gets, values
}

// The steps of docs/twemproxy.md: every program finds what any other wrote.
func TestThereAndBack(t *testing.T) {
	theirs, ours := programs(t)
	for i, settings := range [][]string{nil, {"distribution: modula", "hash: murmur", `hash_tag: "{}"`}} {
		servers := testbed.StartServers(t, testbed.Redis, 3)
		listen, admin := testbed.FreeAddr(t), testbed.FreeAddr(t)
		file := pool("alpha", listen, servers, settings...)
		var gets, values string
		use := func(stage string, p *testbed.Process) {
			sets, moreGets, moreValues := traffic(fmt.Sprint(stage, i))
			gets, values = gets+moreGets, values+moreValues
			dial(t, listen).Exchange(sets+gets, strings.Repeat("+OK\r\n", 300)+values)
			p.Stop()
		}
		use("before", startProxy(t, theirs, file).Process)

		swapped := startProxy(t, ours, file, "--admin", admin)
		converted := testbed.Ctl(t, "export", "--config", swapped.path(conf)).Must(t)
		if live := testbed.Ctl(t, "--addr", admin, "export").Must(t); live != converted {
			t.Errorf("export gives\n%s\nand with --config\n%s", live, converted)
		}
		use("swapped", swapped.Process)
		use("converted", testbed.StartProxy(t, converted, "--data-dir", t.TempDir()).Process)
		use("back", startProxy(t, theirs, file).Process)
	}
}

// The way back from a placement that Twemproxy does not have.
func TestBackFromTheRing(t *testing.T) {
	theirs, _ := programs(t)
	servers, listen := testbed.StartServers(t, testbed.Redis, 3), testbed.FreeAddr(t)
	p := testbed.StartProxy(t, pool("alpha", listen, servers[:2]), "--data-dir", t.TempDir())
	sets, gets, values := traffic("v")
	p.Dial("alpha").Exchange(sets, strings.Repeat("+OK\r\n", 300))
	for _, change := range [][]string{{"set-distribution", "ring"}, {"add-node", servers[2].Addr, servers[2].Addr}, {"set-distribution", "ketama"}} {
		p.MustCtl(append(change, "--yes", "--max-pause=5s")...)
	}
	p.Stop()
	startProxy(t, theirs, pool("alpha", listen, servers))
	dial(t, listen).Exchange(gets, values)
}

func TestConvertingMasksThePassword(t *testing.T) {
	_, ours := programs(t)
	p := newProxy(t, ours, pool("alpha", testbed.FreeAddr(t), []*testbed.Server{{Protocol: testbed.Redis, Addr: testbed.FreeAddr(t)}}, "redis_auth: hunter2"))
	for _, format := range []string{"--json=true", "--json=false"} {
		if result := testbed.Ctl(t, "export", "--config", p.path(conf), format); strings.Contains(result.Must(t), "hunter2") {
			t.Error(result)
		}
	}
	testbed.ExpectText(t, testbed.Ctl(t, "export", "--config", p.path(conf)).Stderr, "replace each ********")
}
