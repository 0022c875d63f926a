package plan_test

import (
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

func withDatabases(format router.Format, databases []int) router.Topology {
	pool := config.NewPool("p", router.Redis, ":1", router.Node{Name: "a", Addr: "s:1", Weight: 1})
	pool.Databases = databases
	return router.Topology{Cluster: "c", Format: format, Pools: []router.Pool{pool}}
}

func TestChangeOfDatabasesMovesNothingAndAsks(t *testing.T) {
	for _, tt := range []struct {
		from, to []int
		want     string
	}{
		{nil, []int{0, 1}, "databases all -> 0,1\npool p: keys in any other database stay on the servers, out of the pool's reach"},
		{[]int{0, 1, 2}, []int{0, 3}, "databases 0,1,2 -> 0,3\npool p: keys in databases 1,2 stay on the servers, out of the pool's reach"},
		{[]int{0}, []int{0, 1}, "databases 0 -> 0,1"},
		{[]int{0}, nil, "databases 0 -> all"},
	} {
		p, err := plan.Make(withDatabases(router.FormatStamps, tt.from), api.Goal{Op: api.Apply, Topology: new(withDatabases(0, tt.to))})
		if err != nil {
			t.Fatal(err)
		}
		if strings.Join(p.Summary, "\n") != "pool p: "+tt.want || !p.Destructive || p.Moves != nil || !slices.Equal(p.Edit.Pools[0].Databases, tt.to) {
			t.Errorf("%v to %v: got %+v", tt.from, tt.to, p)
		}
	}
}

func TestDatabasesWaitForEveryProxy(t *testing.T) {
	_, err := plan.Make(withDatabases(0, nil), api.Goal{Op: api.Apply, Topology: new(withDatabases(0, []int{0}))})
	if err == nil || !strings.Contains(err.Error(), `"databases" needs every proxy`) {
		t.Errorf("got %v", err)
	}
}
