package proxy

import (
	"testing"

	"ringproxy/router"
)

func TestRestartedPrimaryIsRefusedUntilNoWorkerHasItsOldTable(t *testing.T) {
	table := func(runIDs map[string]string) *poolTable {
		s := &poolTable{routes: &router.Routes{RunIDs: runIDs}, drained: make(chan struct{})}
		s.users.Store(1)
		return s
	}
	before := table(map[string]string{"a": "first"})
	s := &server{addr: "a", pool: &pool{older: []*poolTable{before}}}
	s.pool.current.Store(table(map[string]string{"b": "promoted"}))

	if !s.restarted("second") || s.restarted("first") {
		t.Error("the table before the failover accepts only the first process")
	}
	if before.release(); s.restarted("second") {
		t.Error("a table that nobody uses still refuses the second process")
	}
}
