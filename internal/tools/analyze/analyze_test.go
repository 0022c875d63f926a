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
