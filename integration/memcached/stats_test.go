package memcached_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// statsOf returns the lines of the reply to a form of stats. A second command shows where that ends.
func statsOf(c *testbed.Conn, form string) (reply []string) {
	c.Send(lines("stats " + form + "|version|"))
	for line := c.ReadLine(); !strings.HasPrefix(line, "VERSION "); line = c.ReadLine() {
		reply = append(reply, strings.TrimSpace(line))
	}
	return reply
}

// binaryStatsOf reads as far as an error or the empty packet, and checks that nothing follows.
func binaryStatsOf(t *testing.T, c *testbed.Conn, form string) (stats map[string]string, status uint16) {
	stats = map[string]string{}
	reply := c.DoPacket(packet{Opcode: opStat, Key: form})
	for ; reply.Key != ""; reply = c.ReadPacket() {
		stats[reply.Key] = reply.Value
	}
	if next := c.DoPacket(packet{Opcode: opNoop}); next.Opcode != opNoop {
		t.Errorf("stats %s: more follows the end: %+v", form, next)
	}
	return stats, reply.Status
}

func TestStats(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Memcached, 3, "-o", "track_sizes,no_lru_maintainer", "-D", ":")
	lone := testbed.StartMemcached(t, "-o", "track_sizes,no_lru_maintainer", "-D", ":")
	p := pool{testbed.StartProxy(t, "limits: {clients: 77}\n"+testbed.Topology(testbed.Pool(t, "cache", nodes, patient)), "--data-dir", t.TempDir()), nodes}
	text, binary, loneText, loneBinary := p.Dial("cache"), p.Dial("cache"), lone.Dial(), lone.Dial()
	for _, c := range []*testbed.Conn{text, loneText} {
		for i := range 20 {
			c.Exchange(lines(fmt.Sprintf("set user:%02d 0 0 500|%s|", i, strings.Repeat("x", 500))), lines("STORED|"))
		}
	}
	lists := []string{"", "items", "slabs", "settings", "sizes", "conns", "extstore", "cachedump 1 0", "detail dump", "items extra words"}

	t.Run("each form ends as on memcached", func(t *testing.T) {
		last := func(reply []string) string { return reply[len(reply)-1] }
		for _, form := range append(lists, "nope", "detail", "detail nope", "cachedump", "cachedump 1", "cachedump x 1", "cachedump 64 1", "reset extra") {
			if got, want := statsOf(text, form), statsOf(loneText, form); last(got) != last(want) {
				t.Errorf("stats %s ends in %q, and on memcached in %q", form, last(got), last(want))
			}
		}
		for _, form := range []string{"", "items", "slabs", "settings", "sizes", "conns", "detail dump", "nope", "reset"} {
			_, got := binaryStatsOf(t, binary, form)
			if _, want := binaryStatsOf(t, loneBinary, form); got != want {
				t.Errorf("binary stats %s has the status %d, and on memcached %d", form, got, want)
			}
		}
	})

	t.Run("the lists are those of the whole pool", func(t *testing.T) {
		for _, c := range []*testbed.Conn{text, loneText} {
			for i := range 20 {
				c.Exchange(lines(fmt.Sprintf("get none:%d|", i)), lines("END|"))
			}
		}
		testbed.ExpectText(t, strings.Join(statsOf(text, "sizes"), "|"), statsOf(loneText, "sizes")[0]+"|")
		var items int
		forms := []string{"detail dump"}
		for class := range 12 {
			forms = append(forms, fmt.Sprintf("cachedump %d 0", class+1))
			items += len(statsOf(text, fmt.Sprintf("cachedump %d 7", class+1))) - 1
		}
		for _, form := range forms {
			if got, want := slices.Sorted(slices.Values(statsOf(text, form))), slices.Sorted(slices.Values(statsOf(loneText, form))); !slices.Equal(got, want) {
				t.Errorf("stats %s is %q, want %q", form, got, want)
			}
		}
		if items != 7 {
			t.Errorf("a dump of 7 has %d items", items)
		}
		host, port := "127.0.0.1", testbed.Port(p.addr())
		if dump := (testbed.Host{}).Exec(t, testbed.Program(t, "memcdump"), "--servers", host+":"+port).Must(t); len(strings.Fields(dump)) != 20 {
			t.Errorf("memcdump prints %q", dump)
		}
	})

	t.Run("connections are the proxy's", func(t *testing.T) {
		statsOf(text, "reset")
		third := p.Dial("cache")
		testbed.Retry(t, "three clients", func() error {
			return testbed.CheckText(strings.Join(statsOf(third, ""), "|"), "curr_connections 3|", "total_connections 1|", "max_connections 77|")
		})
		conns := strings.Join(statsOf(text, "conns"), "|")
		if testbed.ExpectText(t, conns, ":addr tcp:"+third.LocalAddr().String()+"|"); strings.Count(conns, ":addr ") != 3 {
			t.Errorf("stats conns is %q", conns)
		}
		testbed.ExpectText(t, strings.Join(statsOf(text, "settings"), "|"), "tcpport "+testbed.Port(p.addr())+"|", "maxconns 77|")
	})

	t.Run("no form changes a node", func(t *testing.T) {
		for form, want := range map[string]string{"sizes_disable": "END", "sizes_enable": "END", "detail off": "CLIENT_ERROR", "detail on": "CLIENT_ERROR"} {
			if got := statsOf(text, form); !strings.HasPrefix(got[len(got)-1], want) || !strings.Contains(fmt.Sprint(got), "each node") {
				t.Errorf("stats %s is %q", form, got)
			}
			if got, status := binaryStatsOf(t, binary, form); status != 0 || !strings.Contains(fmt.Sprint(got), "each node") {
				t.Errorf("binary stats %s is %q, with the status %d", form, got, status)
			}
			testbed.ExpectText(t, fmt.Sprint(statsOf(nodes[0].Dial(), "settings")), "detail_enabled yes")
			if sizes := fmt.Sprint(statsOf(text, "sizes")); strings.Contains(sizes, "disabled") {
				t.Errorf("after stats %s, the sizes are %s", form, sizes)
			}
		}
	})

	t.Run("a key with a line end harms nobody", func(t *testing.T) {
		binary.DoPacket(packet{Opcode: opSet, Key: "a\r\nVALUE", Extras: strings.Repeat("\x00", 8)})
		testbed.ExpectText(t, fmt.Sprint(statsOf(text, "cachedump 1 0")), "STAT error", "END")
		text.Exchange(lines("get none|"), lines("END|"))
	})

	t.Run("lists end when no node answers", func(t *testing.T) {
		for _, node := range nodes {
			node.Kill()
		}
		for _, form := range lists {
			if got := statsOf(text, form); got[len(got)-1] != "END" || form != "conns" && !strings.HasPrefix(got[len(got)-2], "STAT error ") {
				t.Errorf("stats %s is %q", form, got)
			}
		}
		if got, status := binaryStatsOf(t, binary, ""); status != 0 || got["pool_nodes_answering"] != "0" || got["error"] == "" {
			t.Errorf("binary stats is %q, with the status %d", got, status)
		}
	})
}
