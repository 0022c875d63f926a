package intake_test

import (
	"log/slog"
	"maps"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/intake"
	"ringproxy/internal/config"
	"ringproxy/internal/erase"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

func TestFlushOfANewPrimarySparesWhatIsNotThePools(t *testing.T) {
	node := router.Node{Name: "b"}
	poolOf := func(name string, databases ...int) router.Pool {
		pool := config.NewPool(name, router.Redis, ":1", node)
		if pool.Databases = databases; databases != nil {
			pool.Database = databases[0]
		}
		return pool
	}
	for _, tt := range []struct {
		name            string
		own, neighbours []int
		erased, left    router.KeyCounts
		refusal         string
	}{
		{name: "its own list", own: []int{0, 1}, erased: router.KeyCounts{1: 1}, left: router.KeyCounts{3: 1, 5: 1}},
		{name: "a neighbour's list", neighbours: []int{2, 3}, erased: router.KeyCounts{1: 1, 5: 1}, left: router.KeyCounts{3: 1}},
		{name: "both have a database", own: []int{1, 3}, neighbours: []int{2, 3}, refusal: "would share a database"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			server := testbed.StartRedis(t)
			server.Dial().Exchange("SELECT 1\r\nSET k v\r\nSELECT 3\r\nSET k v\r\nSELECT 5\r\nSET k v\r\n", strings.Repeat("+OK\r\n", 6))
			node.Addr = server.Addr
			var live router.Topology
			if tt.neighbours != nil {
				live.Pools = append(live.Pools, poolOf("neighbour", tt.neighbours...))
			}
			pool := poolOf("p", tt.own...)
			review, err := intake.Check(t.Context(), live, []plan.Newcomer{{Addr: node.Addr, Role: plan.Receiver, Pool: &pool, Node: node}}, intake.Options{Flush: true})
			if tt.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), tt.refusal) {
					t.Fatalf("got %v, want %q", err, tt.refusal)
				}
				return
			}
			if err != nil || len(review.Erasures) != 1 || !maps.Equal(review.Erasures[0].Keys, tt.erased) {
				t.Fatalf("got %v, %v; want to erase %v", review.Erasures, err, tt.erased)
			}
			_, err = review.Erase(t.Context(), slog.New(slog.DiscardHandler), []router.Consent{review.Erasures[0].Consent})
			testbed.Must(t, err)
			if found, err := erase.Survey(t.Context(), &pool, node.Addr); err != nil || !maps.Equal(found.Keys, tt.left) {
				t.Errorf("left %v, %v; want %v", found.Keys, err, tt.left)
			}
		})
	}
}
