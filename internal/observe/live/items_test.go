package live

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/proxy/stats"
)

var onePool = api.Status{Pools: []api.Pool{{Name: "p", Nodes: []api.Node{{Name: "a"}}}}}

// reportOf is what a proxy reports when its pool has gone from one state to another.
func reportOf(id string, seconds float64, was, is stats.Pool) Report {
	is.Name = "p"
	return Report{ID: id, Window: Window{Seconds: seconds, Itemized: true, Pools: []PoolWindow{poolWindow(was, is)}}}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func command(name string, calls int, each time.Duration, failed, rejected uint64) stats.Command {
	c := stats.Command{Name: name, CommandCounts: stats.CommandCounts{Calls: uint64(calls), Failed: failed, Rejected: rejected}}
	c.Latency.Observe(each, calls)
	return c
}

func TestItemsAreAddedAcrossProxies(t *testing.T) {
	early, late := time.Unix(1, 0), time.Unix(2, 0)
	web, batch := stats.Sender{Client: "h:1", ClientName: "web"}, stats.Sender{Client: "h:2"}
	pool := Combine(onePool, []Report{
		reportOf("p1", 1, stats.Pool{
			ByCommand: []stats.Command{command("del", 5, time.Second, 0, 0), command("get", 100, time.Millisecond, 1, 0)},
			Refusals:  []stats.Refusal{{Cause: stats.TooLarge, Count: 50}, {Cause: stats.WrongType, Count: 1}},
		}, stats.Pool{
			PoolCounts: stats.PoolCounts{Failures: 2},
			Nodes:      []stats.Node{{Name: "a", NodeCounts: stats.NodeCounts{ErrorReplies: 3}}},
			ByCommand:  []stats.Command{command("del", 5, time.Second, 0, 0), command("get", 130, time.Millisecond, 4, 0)},
			Refusals:   []stats.Refusal{{Cause: stats.TooLarge, Count: 50, At: early}, {Cause: stats.WrongType, Count: 4, At: late, Command: "get", Sender: web}},
			ByClient:   []stats.Client{{Host: "h", Requests: 25, Busiest: "h:2"}, {Host: "h", Name: "web", Connections: 4, Requests: 20, Errors: 3, Busiest: "h:1", BusiestRequests: 5}},
			Biggest:    []stats.Value{{Key: "k", Digest: "1", Bytes: 5000, Sender: web}, {Key: "k", Digest: "2", Bytes: 2000}},
			HotKeys:    []stats.HotKey{{Key: "k", Digest: "1", PerSecond: 5}, {Key: "k", Digest: "2", PerSecond: 4}},
		}),
		reportOf("p2", 2, stats.Pool{}, stats.Pool{
			ByCommand: []stats.Command{command("get", 20, 5*time.Millisecond, 2, 0), command("unknown", 0, 0, 0, 14)},
			Refusals:  []stats.Refusal{{Cause: stats.UnknownCommand, Count: 14, At: early}, {Cause: stats.WrongType, Count: 2, At: early, Sender: batch}},
			ByClient:  []stats.Client{{Host: "h", Name: "web", Connections: 1, Requests: 10, ReplyBytes: 7, Busiest: "h:3", BusiestRequests: 10, Command: "get"}},
			Biggest:   []stats.Value{{Key: "k", Digest: "2", Bytes: 9000, Sender: batch}, {Key: "k", Digest: "1", Bytes: 1024}},
			HotKeys:   []stats.HotKey{{Key: "k", Digest: "2", PerSecond: 3}},
		}),
	}).Pools[0]

	if p99 := &pool.BusiestCommands[0].P99MS; *p99 > 3.2 && *p99 <= 6.4 {
		*p99 = 0
	}
	expect(t, "commands", pool.BusiestCommands, []api.CommandTraffic{{Name: "get", Requests: 40, Errors: 4, MeanMS: 2}, {Name: "unknown", Requests: 7, Errors: 7}})
	expect(t, "clients", pool.BusiestClients, []api.ClientTraffic{
		{Host: "h", Name: "web", Connections: 5, Requests: 30, Errors: 3, ReplyBytes: 7, Busiest: "h:3", Proxy: "p2", Command: "get"},
		{Host: "h", Requests: 25, Busiest: "h:2", Proxy: "p1"},
	})
	expect(t, "values", pool.BiggestValues, []api.BigValue{
		{Key: "k", Digest: "2", Bytes: 9000, Sender: sender("p2", batch)}, {Key: "k", Digest: "1", Bytes: 5000, Sender: sender("p1", web)},
	})
	expect(t, "refusals", pool.Refusals, []api.Refusal{
		{Cause: "unknown_command", PerSecond: 7, Total: 14, At: early, Sender: api.Sender{Proxy: "p2"}},
		{Cause: "wrong_type", PerSecond: 4, Total: 6, At: late, Command: "get", Sender: sender("p1", web)},
		{Cause: "too_large", Total: 50, At: early, Sender: api.Sender{Proxy: "p1"}},
	})
	expect(t, "hot keys", pool.HotKeys, []api.HotKey{{Key: "k", Digest: "2", PerSecond: 7}, {Key: "k", Digest: "1", PerSecond: 5}})
	expect(t, "the errors of the pool and its node", [2]float64{pool.Errors, pool.Nodes[0].Errors}, [2]float64{11, 3})
}

func TestAnEarlierReleaseIsCountedButNotItemizedOrJudged(t *testing.T) {
	var old Report
	const sent = `{"id": "old", "window": {"seconds": 1, "pools": [{"name": "p", "commands": 90, "failures": 2,
		"nodes": [{"name": "a", "error_replies": 3}], "slow": [{"node": "a", "key": "k"}]}]}}`
	if err := json.Unmarshal([]byte(sent), &old); err != nil {
		t.Fatal(err)
	}
	view := Combine(onePool, []Report{old, reportOf("new", 1, stats.Pool{}, stats.Pool{})})
	expect(t, "proxies", view.Proxies, []api.ProxyTraffic{{ID: "old", Requests: 90}, {ID: "new", Itemized: true}})
	expect(t, "traffic", view.Pools[0].Traffic, api.Traffic{Requests: 90, Errors: 5})
	expect(t, "slow", view.Pools[0].Slow, []api.Slow{{Node: "a", Key: "k", Sender: api.Sender{Proxy: "old"}}})
	if text, _ := json.Marshal(view.Pools); strings.Contains(string(text), "null") {
		t.Errorf("an empty list is null in %s", text)
	}
}

func TestEachCulpritIsListedOnceAndKeepsItsPlace(t *testing.T) {
	culprit := func(node, entry string, foreign bool) stats.Slow {
		return stats.Slow{At: time.Unix(1, 0), Node: node, Key: entry, Entry: entry, Role: stats.Ran, Foreign: foreign}
	}
	waiters := slices.Repeat([]stats.Slow{{At: time.Unix(2, 0), Role: stats.Waited}}, 30)
	listed := Combine(onePool, []Report{
		reportOf("p1", 1, stats.Pool{}, stats.Pool{Slow: append(waiters, culprit("a", "7", true), culprit("b", "7", true))}),
		reportOf("p2", 1, stats.Pool{}, stats.Pool{Slow: []stats.Slow{culprit("a", "7", false), culprit("b", "7", true), culprit("a", "8", true)}}),
	}).Pools[0].Slow
	var culprits []string
	for _, s := range listed[shownItems-3:] {
		culprits = append(culprits, fmt.Sprintf("%s/%s %s %v", s.Node, s.Key, s.Proxy, s.Foreign))
	}
	expect(t, "culprits", culprits, []string{"b/7 p1 true", "a/7 p2 false", "a/8 p2 true"})

	// Nor do old culprits hide what is slow now.
	old := slices.Repeat([]stats.Slow{culprit("a", "", false)}, 30)
	listed = Combine(onePool, []Report{reportOf("p1", 1, stats.Pool{}, stats.Pool{Slow: append(old, waiters...)})}).Pools[0].Slow
	expect(t, "the first culprit's place, and the length", [2]int{slices.IndexFunc(listed, api.Slow.Culprit), len(listed)}, [2]int{shownItems / 2, shownItems})
}

func TestAClientWithFewRequestsAndManyBytesIsListed(t *testing.T) {
	clients := []stats.Client{{Host: "exporter", Requests: 1, ReplyBytes: 1e8}}
	for i := range 50 {
		clients = append(clients, stats.Client{Host: fmt.Sprint(i), Requests: float64(10 + i), ReplyBytes: 100})
	}
	listed := Combine(onePool, []Report{reportOf("p1", 1, stats.Pool{}, stats.Pool{ByClient: clients})}).Pools[0].BusiestClients
	expect(t, "the first and the last", []string{listed[0].Host, listed[len(listed)-1].Host, fmt.Sprint(len(listed))}, []string{"49", "exporter", "20"})
}
