package redis

import (
	"crypto/sha1"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func fill(c client, n int) {
	args := []string{"MSET"}
	for i := range n {
		args = append(args, fmt.Sprint("k", i), "v")
	}
	c.Exchange(testbed.RESP(args...), ok)
}

// scanAll follows SCAN to its end, and calls between after each step.
func scanAll(c client, between func(step int)) map[string]bool {
	seen := map[string]bool{}
	for step, cursor := 0, "0"; step == 0 || cursor != "0"; step++ {
		reply := c.Do("SCAN", cursor)
		texts := textsOf(reply)
		if !strings.HasPrefix(reply, "*2\r\n") || step > 1000 {
			c.t.Fatalf("step %d: %q", step, reply)
		} else if _, err := strconv.ParseUint(texts[0], 10, 53); err != nil {
			c.t.Fatal(err)
		}
		for _, key := range texts[1:] {
			seen[key] = true
		}
		cursor = texts[0]
		between(step)
	}
	return seen
}

func TestScanMissesNoKey(t *testing.T) {
	p := startPool(t)
	c := p.client(2)
	fill(c, 200)
	c.check("SCAN abc", "-ERR invalid cursor")
	for name, change := range map[string]func(){
		"at rest":        func() {},
		"a node added":   func() { p.MustCtl("add-node", "d", testbed.StartRedis(t).Addr, "--max-pause", "10s") },
		"a node removed": func() { p.MustCtl("remove-node", "c", "--yes", "--max-pause", "10s") },
	} {
		seen := scanAll(c, func(step int) {
			if step == 10 {
				change()
			}
		})
		if len(seen) != 200 {
			t.Errorf("%s: saw %d keys of 200", name, len(seen))
		}
	}
}

func TestReservedKeysAreHiddenAndKept(t *testing.T) {
	p := startPool(t)
	c := p.client(2)
	fill(c, 1)
	c.check("MULTI|DBSIZE|EXEC", "+OK|+QUEUED|*1|:1") // which leaves journals
	p.replace(0)                                      // and this markers
	markers := textsOf(p.nodes[0].Do("KEYS", "__ringproxy:*:cache"))
	if len(markers) != 1 {
		t.Fatalf("markers: %q", markers)
	}
	epoch := p.nodes[0].Do("GET", markers[0])

	c.check("DBSIZE|KEYS *|GET "+markers[0], ":1|*1|"+bulks("k0")+"|-ERR keys that start with…")
	for range 20 {
		c.check("RANDOMKEY", bulks("k0"))
	}
	if seen := scanAll(c, func(int) {}); len(seen) != 1 {
		t.Errorf("SCAN saw %v", seen)
	}
	if info := c.Do("INFO", "keyspace"); !strings.Contains(info, "db0:keys=1,") {
		t.Errorf("INFO says %q", info)
	}

	c.check("SELECT 1|SET k0 v|FLUSHDB|DBSIZE|SELECT 0|DBSIZE", "+OK|+OK|+OK|:0|+OK|:1")
	c.check("SELECT 1|FLUSHALL|SELECT 0|DBSIZE|RANDOMKEY|MULTI|FLUSHDB|EXEC", "+OK|+OK|+OK|:0|$-1|+OK|+QUEUED|*1|+OK")
	if got := p.nodes[0].Do("GET", markers[0]); got != epoch {
		t.Errorf("the marker was %q and is %q", epoch, got)
	}
}

func TestAFlushNeedsNoScriptsInAPoolThatHasTakenNoLock(t *testing.T) {
	p := startPool(t)
	c := p.client(2)
	for _, node := range p.nodes {
		node.Do("ACL", "SETUSER", "default", "-@scripting")
	}
	c.check("SET k0 v|FLUSHDB|DBSIZE", "+OK|+OK|:0")
}

func TestConnectingNeedsNoParticularNode(t *testing.T) {
	p := startPool(t)
	version := p.nodes[1].Stat("redis_version")
	p.nodes[0].Kill()
	c := p.client(3)
	if info := c.Do("INFO"); !strings.Contains(info, "redis_version:"+version+"\r\n") || !strings.Contains(info, "nodes_answering:2\r\n") {
		t.Errorf("INFO says %q", info)
	}
	c.check("SELECT 3|COMMAND COUNT|CLIENT SETNAME me|DBSIZE", "+OK|:…|+OK|-ERR…")
	if list := p.client(2).Do("CLIENT", "LIST"); !strings.Contains(list, " name=me ") {
		t.Errorf("CLIENT LIST says %q", list)
	}
}

func TestScriptsAndFunctionsReachLaterNodes(t *testing.T) {
	p := startPool(t)
	c, a, b := p.client(2), p.keyOn(0, "k"), p.keyOn(1, "k")
	sha := func(body string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(body))) }
	const loaded, evaluated = "return(1)", "return(2)"
	c.check("SCRIPT LOAD "+loaded+"|EVAL "+evaluated+" 1 "+b, bulks(sha(loaded))+"|:2")
	calls := fmt.Sprintf("EVALSHA %s 1 %s|EVALSHA %s 1 %[2]s|%[4]s 1 %[2]s", sha(loaded), a, sha(evaluated), loadThree(c))
	c.check(calls, ":1|:2|:3")
	p.replace(0)
	c.check("MULTI|"+calls+"|EXEC", "+OK|+QUEUED|+QUEUED|+QUEUED|*3|:1|:2|:3")
	c.check(calls, ":1|:2|:3")

	// A node that loses its scripts costs one NOSCRIPT, as a lone Redis would.
	p.nodes[0].Do("SCRIPT", "FLUSH")
	c.check("EVALSHA "+sha(loaded)+" 1 "+a, "-NOSCRIPT…")
	c.check(calls, ":1|:2|:3")
	c.check("SCRIPT KILL|SCRIPT FLUSH|"+calls, "-NOTBUSY…|+OK|-NOSCRIPT…|-NOSCRIPT…|:3")
	if !testbed.OnRedis6(t) {
		c.check("FUNCTION DELETE lib|FCALL three 1 "+a, "+OK|-ERR Function not found")
	}
}

// loadThree loads a function that returns 3, and returns the start of a call. Redis 6
// has no functions, so there the call is of a script.
func loadThree(c client) (call string) {
	c.t.Helper()
	c.Send(testbed.RESP("FUNCTION", "LOAD", "REPLACE", "#!lua name=lib\nredis.register_function('three', function() return 3 end)"))
	if testbed.OnRedis6(c.t) {
		c.expect("-ERR unknown command…")
		return "EVAL return(3)"
	}
	c.expect(bulks("lib"))
	return "FCALL three"
}

func TestASmallPoolIsScannedInOneCall(t *testing.T) {
	p := startPool(t)
	c := p.client(2)
	c.check("SCAN 0|SCAN 0 COUNT 0|SCAN 0 MATCH|SCAN 0 COUNT x", "*2|$1|0|*0|-ERR syntax error|-ERR syntax error|-ERR value is not…")
	c.check("MULTI|DBSIZE|EXEC", "+OK|+QUEUED|*1|:0") // which leaves reserved keys
	fill(c, 9)
	for _, commands := range []string{"SCAN 0", "SCAN 0 COUNT 100000 MATCH k*", "MULTI|SCAN 0|EXEC", "EVAL return(redis.call('scan','0')) 0"} {
		c.send(commands)
		var texts []string
		for range strings.SplitSeq(commands, "|") {
			texts = textsOf(c.ReadRESP())
		}
		if len(texts) != 1+9 || texts[0] != "0" {
			t.Errorf("%s: %q", commands, texts)
		}
	}
}
