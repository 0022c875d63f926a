package analyze

import (
	"fmt"
	"maps"
	"testing"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

func TestKeysAreGroupedByFamilyAndScaledByNode(t *testing.T) {
	part := api.Items{Progress: api.Progress{Node: "a", Listed: 700, Total: 7000}}
	for i := range 100 {
		for _, format := range []string{"info_v1_%d_7", "info_v2_%d_7", "user:name%d:cart", "user:name%d:home", "{%d}:jobs", "20180401/views/%d", "%d"} {
			part.Items = append(part.Items, router.Item{Key: fmt.Appendf(nil, format, i), Size: 10})
		}
	}
	var s Sample
	s.Add(part)
	r, got := s.Report(""), map[string]int64{}
	for _, g := range r.Prefixes {
		got[g.Prefix] = g.Keys
	}
	want := map[string]int64{"info_v1_": 1000, "info_v2_": 1000, "user:": 2000, "20180401/views/": 1000, "": 2000}
	if !maps.Equal(got, want) || r.Exact || r.Total.Bytes != 70_000 {
		t.Errorf("got %v in %+v", got, r.Total)
	}
}

// pool returns a sample of a tenth of a node's 10,000 keys of 100 bytes, with any more.
func pool(usage api.Usage, more ...router.Item) (s Sample) {
	s.Add(api.Items{Progress: api.Progress{Node: "a", Total: usage.Keys}, Usage: &usage})
	s.Add(api.Items{Progress: api.Progress{Node: "a", Listed: 1000, Total: 10_000}, Items: append(small(1000-len(more)), more...)})
	return s
}

func small(n int) (items []router.Item) {
	for i := range n {
		items = append(items, router.Item{Key: fmt.Append(nil, "user:", i), Size: 100, TTL: int64(i % 2)})
	}
	return items
}

func TestTheTotalIsTheServersWhetherOrNotTheSampleHasTheBigKey(t *testing.T) {
	const size = 20_000_000
	big := router.Item{Key: []byte("blob"), Size: size}
	for _, tt := range []struct {
		name, prefix       string
		sample             Sample
		total, unaccounted int64
	}{
		{"missed", "", pool(api.Usage{Keys: 10_000, Bytes: 21e6}), 21e6, size},
		{"sampled", "", pool(api.Usage{Keys: 10_000, Bytes: 21e6}, big), 21e6, 1000},
		{"larger keys than the rest", "", pool(api.Usage{Keys: 10_000, Bytes: 5e5}), 5e5, 0},
		{"other databases", "", pool(api.Usage{Keys: 10_000, OtherKeys: 1, Bytes: 21e6}), 1e6, 0},
		{"one prefix", "user:", pool(api.Usage{Keys: 10_000, Bytes: 21e6}), 1e6, 0},
	} {
		if r := tt.sample.Report(tt.prefix); r.Total.Bytes != tt.total || r.Unaccounted != tt.unaccounted || r.Total.Keys != 10_000 {
			t.Errorf("%s: %d bytes unaccounted in %+v", tt.name, r.Unaccounted, r.Total)
		}
	}
}

func TestACensusCountsEveryKeyUnderTheSamplesPrefixes(t *testing.T) {
	sample := pool(api.Usage{Keys: 10_000, Bytes: 21e6})
	c := NewCensus(sample.Report(""))
	c.Add(api.Items{Items: append(small(9998), router.Item{Key: []byte("rare:blob"), Size: 2e7}, router.Item{Key: []byte("user:x:y"), Size: 101})})
	r := c.Report()
	if len(r.Prefixes) != 2 || !r.Exact || r.Sampled != 10_000 || r.ValuesRead != 1000 || r.Total.Bytes != 21e6 || r.Unaccounted != 99 {
		t.Fatalf("got %+v", r)
	}
	if other, users := r.Prefixes[0], r.Prefixes[1]; other.Biggest[0].Key != "rare:blob" || r.Total.Biggest[0].Key != "rare:blob" ||
		users.Keys != 9999 || users.NoTTL != 5000.0/9999 || len(users.Biggest) != biggestKeys || users.Biggest[0].Key != "user:x:y" {
		t.Errorf("got %+v", r.Prefixes)
	}
}
