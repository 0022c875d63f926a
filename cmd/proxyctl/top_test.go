package main

import (
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
)

func TestAShortScreenShowsWhatFitsAndSaysThatThereIsMore(t *testing.T) {
	view := api.Live{
		Status: api.Status{Pools: []api.Pool{{Name: "cache"}}},
		Pools:  []api.PoolTraffic{{Name: "cache", HotKeys: []api.HotKey{{Key: "hottest"}}, Slow: []api.Slow{{Key: "slowest"}}}},
		Events: []api.Event{{Message: "latest"}},
	}
	whole := fitView(view, "", 0)
	for height := 1; height <= len(whole); height++ {
		lines := fitView(view, "", height)
		if len(lines) != height || strings.Contains(lines[len(lines)-1], "more below") != (height < len(whole)) {
			t.Errorf("%d rows, of the %d needed, show:\n%s", height, len(whole), strings.Join(lines, "\n"))
		}
	}
}
