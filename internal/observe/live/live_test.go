package live

import (
	"log/slog"
	"math"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/logs"
	"ringproxy/proxy/stats"
	"ringproxy/ring"
)

func TestMeterMeasuresOnlyTheRecentPast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, perSecond, reads := time.Now(), 1000.0, 0
		meter := NewMeter(func() stats.Proxy {
			reads++
			counts := stats.PoolCounts{Commands: uint64(time.Since(start).Seconds() * perSecond)}
			return stats.Proxy{Pools: []stats.Pool{{Name: "p", PoolCounts: counts}}}
		})
		for _, step := range []struct {
			name    string
			wait    time.Duration
			restart bool
			want    [3]float64 // seconds, commands, reads so far
		}{
			{"the first read waits", time.Hour, false, [3]float64{0.5, 500, 2}},
			{"a second viewer shares it", 100 * time.Millisecond, false, [3]float64{0.5, 500, 2}},
			{"the next starts where it ended", 900 * time.Millisecond, false, [3]float64{1, 1000, 3}},
			{"a count that begins again is no huge rise", time.Second, true, [3]float64{1, 1000, 4}},
			{"an old reading is not used", time.Minute, false, [3]float64{0.5, 500, 6}},
		} {
			if step.restart {
				start = time.Now()
			}
			time.Sleep(step.wait)
			w := meter.Read()
			if got := [3]float64{w.Seconds, float64(w.Pools[0].Commands), float64(reads)}; got != step.want {
				t.Errorf("%s: got %v, want %v", step.name, got, step.want)
			}
		}
	})
}

func TestCombineAddsRatesAndBuckets(t *testing.T) {
	fast := NodeWindow{Name: "a", Requests: 980, Hits: 900, Misses: 80}
	slow := NodeWindow{Name: "a", Requests: 44, Hits: 40, Failures: 4}
	fast.Latency[3], slow.Latency[9] = 980, 40 // up to 0.2 ms, and from 6.4 to 12.8 ms
	view := Combine(api.Status{Pools: []api.Pool{{Name: "p", Nodes: []api.Node{{Name: "a"}, {Name: "new"}}}}}, []Report{
		{ID: "p1", Window: Window{Seconds: 1, Pools: []PoolWindow{
			{Name: "p", Commands: 990, NearHits: 10, Nodes: []NodeWindow{fast}, HotKeys: []stats.HotKey{{Key: "x", PerSecond: 5}, {Key: "y", PerSecond: 4}}},
		}}},
		{ID: "p2", Window: Window{Seconds: 2, Pools: []PoolWindow{
			{Name: "p", Commands: 44, Failures: 4, Nodes: []NodeWindow{slow, {Name: "gone"}}, HotKeys: []stats.HotKey{{Key: "y", PerSecond: 3}}},
			{Name: "gone"},
		}}},
	})
	pool := view.Pools[0]
	if math.Abs(pool.P50MS-0.151) > 0.001 || math.Abs(pool.P99MS-9.6) > 0.001 {
		t.Errorf("p50 is %v ms and p99 is %v ms", pool.P50MS, pool.P99MS)
	}
	pool.P50MS, pool.P99MS = 0, 0
	if want := (api.Traffic{Requests: 1012, Hits: 930, Misses: 80, Errors: 2}); pool.Traffic != want {
		t.Errorf("got %+v, want %+v", pool.Traffic, want)
	}
	if len(pool.Nodes) != 2 || pool.Nodes[0].Errors != 2 || pool.Nodes[1].Traffic != (api.Traffic{}) {
		t.Errorf("nodes: %+v", pool.Nodes)
	}
	if want := []api.HotKey{{Key: "y", PerSecond: 7}, {Key: "x", PerSecond: 5}}; !reflect.DeepEqual(pool.HotKeys, want) {
		t.Errorf("hot keys: %+v", pool.HotKeys)
	}
}

func TestAnEventThatSeveralProxiesLogIsListedOnce(t *testing.T) {
	down := func(second int64) logs.Event {
		return logs.Event{At: time.Unix(second, 0), Level: slog.LevelWarn, Message: "node is down"}
	}
	var got [][]string
	for _, e := range events([]Report{{ID: "p1", Events: []logs.Event{down(2), down(3)}}, {ID: "p2", Events: []logs.Event{down(1), down(60)}}}) {
		got = append(got, e.Proxies)
	}
	if want := [][]string{{"p2"}, {"p1"}, {"p1", "p2"}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestARedisClustersSharesFollowItsSlots(t *testing.T) {
	slots := []ring.SlotRange{{First: 0, Last: 4095, Node: "a"}, {First: 4096, Last: 8191, Node: "b"}, {First: 8192, Last: 16383, Node: "a"}}
	view := Combine(api.Status{Pools: []api.Pool{{Nodes: []api.Node{{Name: "a"}, {Name: "b"}}, Slots: slots}}}, nil)
	if nodes := view.Pools[0].Nodes; nodes[0].Share != 0.75 || nodes[1].Share != 0.25 {
		t.Errorf("nodes: %+v", nodes)
	}
}
