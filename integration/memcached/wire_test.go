package memcached_test

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
)

var (
	longKey   = strings.Repeat("k", 251)
	twoMiB    = strings.Repeat("v", 2<<20)
	tooLarge  = "SERVER_ERROR object too large for cache|"
	badFormat = "CLIENT_ERROR bad command line format|"
)

func TestWire(t *testing.T) {
	t.Parallel()
	p := startPool(t, patient)
	for _, tt := range []struct{ name, send, want string }{
		{"miss", "get none|", "END|"},
		{"pipelined replies keep order", "set a 5 0 1|x|version|get a|nope|delete a|", "STORED|VERSION 1.6.18-ringproxy|VALUE a 5 1|x|END|ERROR|DELETED|"},
		{"empty value", "set e 0 0 0||get e|", "STORED|VALUE e 0 0||END|"},
		{"a value that looks like the end", "set f 0 0 7||END||get f none|", "STORED|VALUE f 0 7||END||END|"},
		{"bare line feeds", "set l 0 0 1\nx|get l\n", "STORED|VALUE l 0 1|x|END|"},
		{"noreply", "set n 0 0 1 noreply|1|incr n 2 noreply|incr none x noreply|get n|", "VALUE n 0 1|3|END|"},
		{"a node's errors pass", "set s 0 0 1|x|incr s 1|set s 0 0 2097152|" + twoMiB + "|get s|", "STORED|CLIENT_ERROR cannot increment or decrement non-numeric value|" + tooLarge + "END|"},
		{"a long key erases no replies", "set g 0 0 1|x|get " + longKey + "|", "STORED|" + badFormat},
		{"a refused value is not run", "set r 0 0 1|x|set " + longKey + " 0 0 8|delete r|get r|", "STORED|" + badFormat + "VALUE r 0 1|x|END|"},
		{"quiet meta", "ms q 1 q|x|mg none v q O1|mg q v q O2 k|md q q|md q q O3|mn|", ifMeta(t, "VA 1 O2 kq|x|NF O3|", strings.Repeat("ERROR|", 5)) + "MN|"},
		{"base64 names the same key", "set plain 0 0 1|x|mg cGxhaW4= b v|", "STORED|" + ifMeta(t, "VA 1|x|", "ERROR|")},
		{"reserved keys", "get __ringproxy:x|", "CLIENT_ERROR keys that start with __ringproxy: are reserved|"},
		{"commands that would reconfigure a node", "shutdown|cache_memlimit 8|verbosity 2|", "ERROR|ERROR|OK|"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			client := testbed.Dial(t, p.addr())
			client.Exchange(lines(tt.send+"quit|"), lines(tt.want))
			client.ExpectEOF()
		})
	}
}

// memcached closes the connection over a long gat line, so the proxy must not
// pass one on.
func TestWideRetrievalsKeepOrder(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceGat, "gat")
	client := startPool(t, patient).Dial("cache")
	var sets, names, want strings.Builder
	for i := range 5000 {
		key := fmt.Sprintf("%040d", i)
		names.WriteString(" " + key)
		if i%3 != 0 {
			fmt.Fprintf(&sets, "set %s %d 0 1 noreply|x|", key, i)
			fmt.Fprintf(&want, "VALUE %s %d 1|x|", key, i)
		}
	}
	client.Send(lines(sets.String()))
	for _, command := range []string{"get", "gat 100"} {
		client.Exchange(lines(command+names.String()+"|"), lines(want.String()+"END|"))
	}
}

func TestValuesOverTheLimit(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceMetaSet, "ms")
	nodes := testbed.StartServers(t, testbed.Memcached, 3)
	proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, patient))+"limits: {value_size: 1000}\n")
	text, store := proxy.Dial("cache"), lines("set a 0 0 1|x|")
	for send, want := range map[string]string{
		"set a 0 0 2097152|":         tooLarge + "EN|",
		"set a 0 0 2097152 noreply|": "EN|",
		"append a 0 0 2097152|":      tooLarge + "HD|",
		"ms a 2097152 q|":            tooLarge + "EN|",
	} {
		text.Exchange(store+lines(send+twoMiB+"|mg a|"), lines("STORED|"+want))
	}

	text.Exchange(store, lines("STORED|"))
	client := proxy.Dial("cache")
	for _, tt := range []struct {
		packet
		after string
	}{{packet{Opcode: opAppend}, "HD|"}, {packet{Opcode: opSetQ, Extras: setExtras}, "EN|"}} {
		tt.Key, tt.Value, tt.Opaque = "a", twoMiB, 9
		if got, want := client.DoPacket(tt.packet), (packet{Opcode: tt.Opcode, Status: 3, Opaque: 9, Value: "Too large."}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		text.Exchange(lines("mg a|"), lines(tt.after))
	}
}

func TestLongKeysAreHashed(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceGat, "gat")
	p := startPool(t, patient, "long_keys: hash")
	a, b := longKey+"a", longKey+"b"
	encoded := base64.StdEncoding.EncodeToString([]byte(a))
	client := p.Dial("cache")
	for _, step := range [][2]string{
		{"set " + a + " 1 0 1|A|set " + b + " 2 0 1|B|set c 3 0 1|C|", "STORED|STORED|STORED|"},
		{"get " + a + "|", "VALUE " + a + " 1 1|A|END|"},
		{"gat 0 " + b + " c " + longKey + " " + a + "|", "VALUE " + b + " 2 1|B|VALUE c 3 1|C|VALUE " + a + " 1 1|A|END|"},
		{"mg " + a + " k v|mg " + longKey + " k|", ifMeta(t, "VA 1 k"+a+"|A|EN k"+longKey+"|", "ERROR|ERROR|")},
		{"mg " + encoded + " b k v|", ifMeta(t, "VA 1 k"+encoded+" b|A|", "ERROR|")},
		{"delete " + b + "|get " + b + "|", "DELETED|END|"},
	} {
		client.Exchange(lines(step[0]), lines(step[1]))
	}
	if got := p.Dial("cache").DoPacket(packet{Opcode: opGetK, Key: a}); got.Key != a || got.Value != "A" {
		t.Errorf("binary getk gave %+v", got)
	}
}

func TestFlushAndStatsCoverEveryNode(t *testing.T) {
	t.Parallel()
	p := startPool(t, patient)
	text, client := p.Dial("cache"), p.Dial("cache")
	for _, flush := range []func(){
		func() { text.Exchange(lines("flush_all |"), lines("OK|")) },
		func() { text.Exchange(lines("flush_all 0 noreply|mn|"), lines("MN|")) },
		func() { client.DoPacket(packet{Opcode: opFlush}) },
	} {
		keys := p.keysByNode(t)
		flush()
		text.Exchange(lines("get "+strings.Join(keys, " ")+"|"), lines("END|"))
	}

	sets := 0
	for _, node := range p.nodes {
		n, _ := strconv.Atoi(node.Stat("cmd_set"))
		sets += n
	}
	text.Send(lines("stats |"))
	stats := text.ReadThrough("END\r\n")
	for _, want := range []string{fmt.Sprint("cmd_set ", sets), fmt.Sprint("pid ", p.PID()), "pointer_size 64", "pool_nodes_answering 3"} {
		if !strings.Contains(stats, lines("STAT "+want+"|")) {
			t.Errorf("stats lack %q:\n%s", want, stats)
		}
	}
	settings := map[string]string{}
	for reply := client.DoPacket(packet{Opcode: opStat, Key: "settings"}); reply.Key != ""; reply = client.ReadPacket() {
		settings[reply.Key] = reply.Value
	}
	if got := settings["item_size_max"]; got != "1048576" {
		t.Errorf("item_size_max is %q, want one node's", got)
	}
}

func TestFailedReadsMiss(t *testing.T) {
	t.Parallel()
	p := startPool(t, patient, "failed_reads: miss")
	keys := p.keysByNode(t)
	p.nodes[1].Kill()
	text := p.Dial("cache")
	text.Exchange(lines("get "+strings.Join(keys, " ")+"|"), lines("VALUE "+keys[0]+" 0 1|x|VALUE "+keys[2]+" 0 1|x|END|"))
	text.Exchange(lines("mg "+keys[1]+" v O1|"), lines("EN O1|"))
	for _, command := range []string{"delete " + keys[1], "flush_all"} {
		text.Send(lines(command + "|"))
		text.ExpectLine("SERVER_ERROR ")
	}
	client := p.Dial("cache")
	client.Send(packet{Opcode: opGetKQ, Key: keys[1]}.Request())
	if got := client.DoPacket(packet{Opcode: opDelete, Key: keys[1], Opaque: 4}); got.Opaque != 4 || got.Status != 0x86 {
		t.Errorf("got %+v, want no reply to the quiet get and a temporary failure of the delete", got)
	}
}
