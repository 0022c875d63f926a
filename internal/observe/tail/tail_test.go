package tail

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/proxy/stats"
)

// fakeProxy gives the next take whatever is pending, and counts its running tails.
type fakeProxy struct {
	pending stats.Tailed
	running atomic.Int32
}

func (p *fakeProxy) tail(stats.Filter) (func() stats.Tailed, func()) {
	p.running.Add(1)
	p.pending = stats.Tailed{}
	return func() (taken stats.Tailed) {
		taken, p.pending = p.pending, taken
		return taken
	}, func() { p.running.Add(-1) }
}

func TestTailsAreFewAndEndWithTheirReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p fakeProxy
		keeper := NewKeeper(p.tail)
		take := func(o Order, wantErr error, wantRunning int32) {
			t.Helper()
			if _, err := keeper.Take(o); !errors.Is(err, wantErr) || p.running.Load() != wantRunning {
				t.Fatalf("%+v: got %v with %d running, want %v with %d", o, err, p.running.Load(), wantErr, wantRunning)
			}
		}
		for i := range int32(maxTails) {
			take(Order{Tail: uint64(i)}, nil, i+1)
		}
		take(Order{Tail: 100}, ErrBusy, maxTails)
		take(Order{Tail: 1, Stop: true}, nil, maxTails-1)
		take(Order{Tail: 0, Filter: stats.Filter{Node: "other"}}, nil, maxTails)
		time.Sleep(lease - time.Second)
		take(Order{Tail: 0}, nil, maxTails)
		time.Sleep(lease - time.Second)
		take(Order{Tail: 0}, nil, 1)
		time.Sleep(lease + time.Second)
		if n := p.running.Load(); n != 0 {
			t.Errorf("%d tails outlive their readers", n)
		}
	})
}

func TestWhatMatchesIsShownOrCountedOrMarkedAsAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p fakeProxy
		keeper, text := NewKeeper(p.tail), ""
		for _, step := range []struct {
			name              string
			wait              time.Duration
			gathered, dropped int
			lost              bool
			shown             int
			want              api.TailedProxy
		}{
			{name: "the start"},
			{name: "all is shown", gathered: 3, shown: 3},
			{name: "the proxy drops some", gathered: 2, dropped: 7, shown: 2, want: api.TailedProxy{Dropped: 7}},
			{name: "the answer has no room", gathered: 14, shown: 10, want: api.TailedProxy{Dropped: 4}},
			{name: "the answer is lost", gathered: 5, dropped: 1, lost: true, want: api.TailedProxy{Uncovered: "lost"}},
			{name: "the next one counts it", gathered: 1, shown: 1, want: api.TailedProxy{Dropped: 6}},
			{name: "the reader stalled", wait: 2 * lease, want: api.TailedProxy{Gap: true}},
			{name: "and goes on", gathered: 1, shown: 1},
		} {
			time.Sleep(step.wait)
			p.pending = stats.Tailed{Requests: make([]stats.Request, step.gathered), Dropped: uint64(step.dropped)}
			cursor, err := ParseCursor(text)
			if err != nil {
				t.Fatal(err)
			}
			var part Part
			if part.Sample, err = keeper.Take(Order{Tail: cursor.Tail, Most: 10}); err != nil {
				t.Fatal(err)
			} else if step.lost {
				part = Part{Failure: "lost"}
			}
			got := cursor.Advance([]Part{part})
			if text = got.Cursor; len(got.Requests) != step.shown || got.Proxies[0] != step.want {
				t.Errorf("%s: got %d requests and %+v, want %d and %+v", step.name, len(got.Requests), got.Proxies[0], step.shown, step.want)
			}
		}
	})
}

func TestRequestsComeInTheOrderAnswered(t *testing.T) {
	at := time.Unix(100, 0)
	got := Cursor{}.Advance([]Part{
		{Proxy: "p1", Sample: Sample{Requests: []stats.Request{{At: at, Duration: time.Second}}}},
		{Proxy: "p2", Sample: Sample{Requests: []stats.Request{{At: at.Add(time.Millisecond)}}}},
	}).Requests
	if got[0].Proxy != "p2" || got[1].Proxy != "p1" || got[1].MS != 1000 {
		t.Errorf("got %+v", got)
	}
}

func TestTheLargestAnswerCanBeRead(t *testing.T) {
	const escaped = "<" // takes six bytes in JSON
	name := strings.Repeat("n", 255)
	worst := stats.Request{Pool: name, Node: name, Key: strings.Repeat(escaped, stats.ShownKeyLength), Sender: stats.Sender{ClientName: strings.Repeat(escaped, 1024)}}
	one, err := json.Marshal(describe(name, worst))
	if err != nil || len(one)*MostAtOnce > api.MaxBody {
		t.Errorf("%d requests of %d bytes, %v", MostAtOnce, len(one), err)
	}
}

func TestFilter(t *testing.T) {
	got, err := Filter(api.Tail{Commands: []string{"GET", " Client  List"}, SlowerMS: 0.25})
	if want := (stats.Filter{Commands: []string{"get", "client|list"}, Slower: 250 * time.Microsecond}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, bad := range []api.Tail{
		{Commands: []string{""}}, {Commands: slices.Repeat([]string{"get"}, maxCommands+1)},
		{Prefix: strings.Repeat("x", maxText+1)}, {SlowerMS: -1}, {SlowerMS: 1e300},
	} {
		if _, err := Filter(bad); err == nil {
			t.Errorf("%+.40v is accepted", bad)
		}
	}
}

func FuzzParseCursor(f *testing.F) {
	f.Add(Cursor{7, map[string]Place{"p1": {1, 1 << 63}}}.String())
	f.Add("e30")
	f.Fuzz(func(t *testing.T, text string) {
		if cursor, err := ParseCursor(text); err == nil {
			got := cursor.Advance([]Part{{Proxy: "p1", Sample: Sample{Place: Place{1, 5}}}})
			if next, err := ParseCursor(got.Cursor); err != nil || next.Tail != cursor.Tail || got.Proxies[0].Dropped > 5 {
				t.Errorf("%+v leads to %+v, %v", cursor, got, err)
			}
		}
	})
}
