package main

import (
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/warm"
)

func TestExpiredValuesAreCountedAsSuch(t *testing.T) {
	if got, want := summaryText(warm.Summary{Absent: 2, Expired: 2}), "0 stored, 0 already there, 2 expired, 0 failed"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEvictionsAreCountedByServer(t *testing.T) {
	node := func(name, addr string, evictions int64) api.Node {
		return api.Node{Name: name, Addr: addr, Evictions: &evictions}
	}
	before := []api.Node{node("full", "1", 5), node("idle", "2", 9), node("restarted", "3", 80), node("replaced", "4", 0), {Addr: "5"}, node("down", "6", 1)}
	after := []api.Node{node("full", "1", 1205), node("idle", "2", 9), node("restarted", "3", 7), node("replaced", "7", 50), node("back", "5", 60), {Addr: "6"}}
	var s warm.Summary
	noteEvictions(&s, "p", before, after)
	if want := "1,207 keys during the run (full: 1,200, restarted: 7)"; s.Evicted != 1207 || !strings.Contains(strings.Join(s.Warnings, ""), want) {
		t.Errorf("got %+v, want %q", s, want)
	}
}
