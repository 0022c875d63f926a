package main

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"ringproxy/internal/admin/api"
)

// busyCluster has three proxies, three nodes, and more in each list than a screen holds.
func busyCluster(name, key string) drawing {
	now, from := time.Now(), api.Sender{Proxy: "p2", Client: "10.20.30.41:53122", ClientName: name}
	waiters := slices.Repeat([]api.Slow{{At: now, MS: 310, Node: "a", Role: "waited", Others: 41, Command: "get", Key: key, Behind: "lrange " + key, Sender: from}}, 19)
	return drawing{only: allSections, rows: plainRows, Live: api.Live{
		At: now,
		Status: api.Status{
			Leader: "p1", Proxies: []api.Proxy{{ID: "p1"}, {ID: "p2"}, {ID: "p3"}},
			Pools: []api.Pool{{Name: "cache", Nodes: slices.Repeat([]api.Node{{Up: true, Weight: 1}}, 3)}},
		},
		Proxies: []api.ProxyTraffic{{ID: "p1", Itemized: true}, {ID: "p2", Requests: 123456, Itemized: true}, {ID: "p3", Itemized: true}},
		Pools: []api.PoolTraffic{{
			Name: "cache", Nodes: []api.NodeTraffic{{Name: "a"}, {Name: "b"}, {Name: "c"}},
			BusiestClients: slices.Repeat([]api.ClientTraffic{{
				Host: "10.20.30.41", Name: name, Connections: 12, Requests: 123456, RequestBytes: 5e6, ReplyBytes: 9e7, Busiest: from.Client, Proxy: "p2", Command: "get",
			}}, 20),
			BusiestCommands: slices.Repeat([]api.CommandTraffic{{Name: "hgetall", Requests: 123456, MeanMS: 0.2, P99MS: 12}}, 20),
			Slow:            append(waiters, api.Slow{At: now, MS: 312, Node: "a", Role: "ran", Command: "lrange", Key: key, Sender: from}),
			Refusals:        slices.Repeat([]api.Refusal{{Cause: "unknown_command", PerSecond: 3, Total: 1200, At: now, Command: "unknown", Sender: from}}, 5),
			HotKeys:         slices.Repeat([]api.HotKey{{Key: key, Node: "a", PerSecond: 5000}}, 20),
			BiggestValues:   slices.Repeat([]api.BigValue{{Key: key, Node: "a", Bytes: 3 << 20, At: now, Command: "set", Sender: from}}, 20),
		}},
		Events: slices.Repeat([]api.Event{{At: now, Level: "INFO", Proxies: []string{"p1"}, Message: "leading the cluster"}}, 100),
	}}
}

func expectText(t *testing.T, lines []string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if text := strings.Join(lines, "\n"); !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestEveryListIsOnASmallScreen(t *testing.T) {
	d := busyCluster("checkout", "feed:4021")
	screen := fitView(d, "", 80, 24)
	expectText(t, screen, "10.20.30.41 checkout", "hgetall", "CULPRIT", "lrange feed:4021", "unknown_command", "5,000", "3.0 MiB", "leading the cluster", "q quit")
	d.only = slices.IndexFunc(sections, func(s section) bool { return s.name == "slow" })
	if screen = fitView(d, "", 80, 24); len(screen) != 24 {
		t.Errorf("one list fills %d lines", len(screen))
	}
	expectText(t, screen, "CULPRIT", "10.20.30.41:53122", "lrange feed:4021")
	d.only = allSections
	expectText(t, d.lines(), "waited +41", "get feed:4021     lrange feed:4021", "CULPRIT", "10.20.30.41:53122 on p2")
}

func TestHostileTextKeepsToItsCell(t *testing.T) {
	d := busyCluster("a\x1b[2J\r\n\t\u202e\xff"+strings.Repeat("n", 300), "\a\n"+strings.Repeat("k", 500))
	unstyled := strings.NewReplacer(reverse, "", plain, "")
	for d.only = allSections; d.only < len(sections); d.only++ {
		for _, size := range [][2]int{{1, 1}, {20, 5}, {80, 24}, {200, 60}} {
			screen := fitView(d, "STALE", size[0], size[1])
			if len(screen) > size[1] {
				t.Errorf("%d lines on a screen of %v", len(screen), size)
			}
			for _, line := range screen {
				if line = unstyled.Replace(line); len([]rune(line)) > size[0] || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
					t.Fatalf("on a screen of %v: %q", size, line)
				}
			}
		}
	}
	var tail strings.Builder
	request := api.Request{Sender: d.Pools[0].Slow[0].Sender, Key: d.Pools[0].Slow[0].Key}
	if err := newRequestLines(&tail, false).print([]api.Request{request}); err != nil || strings.Count(tail.String(), "\n") != 2 || strings.ContainsAny(tail.String(), "\x1b\r\a\u202e") {
		t.Errorf("tail prints %q, %v", tail.String(), err)
	}
}

func TestAShortScreenSaysThatThereIsMore(t *testing.T) {
	for height := 1; height <= 30; height++ {
		screen := fitView(busyCluster("", "k"), "", 80, height)
		if whole := strings.Contains(strings.Join(screen, ""), "leading the cluster"); whole == strings.HasPrefix(screen[len(screen)-1], "MORE") {
			t.Errorf("%d rows show:\n%s", height, strings.Join(screen, "\n"))
		}
	}
}

func TestLongKeysStayApartOnANarrowScreen(t *testing.T) {
	d, long := busyCluster("", ""), strings.Repeat("k", 128)
	d.Pools[0].HotKeys, d.width = []api.HotKey{{Key: long, Digest: "aaaa"}, {Key: long, Digest: "bbbb"}, {Key: long[:100] + ":1"}}, 80
	expectText(t, d.hot(), "#aaaa", "#bbbb", "k:1")
}

func TestTopSaysWhatAnEarlierReleaseLeavesOut(t *testing.T) {
	d := busyCluster("", "k")
	d.Proxies[1].Itemized = false
	d.Pools[0].Slow = []api.Slow{{At: d.At, MS: 20, Node: "a", Key: "k", Write: true, Sender: api.Sender{Proxy: "p2"}}}
	expectText(t, d.lines(), "big values omit p2\n", "20 ms  a     -     -       p2     0 B    (write) k")
}
