package router

import (
	"slices"
	"testing"
)

func TestAPoolKeepsOutOfItsNeighboursDatabases(t *testing.T) {
	on := func(addrs ...string) Placement {
		return Placement{Nodes: []Node{{Name: "a", Addr: addrs[0], Weight: 1, Replicas: addrs[1:]}}}
	}
	for name, tt := range map[string]struct {
		other   Pool
		records map[string]any
		want    []int
	}{
		"another server":     {other: Pool{Placement: on("db2:6379")}},
		"the same address":   {other: Pool{Placement: on("db1:6379")}, want: []int{2}},
		"another spelling":   {other: Pool{Placement: on("DB1.:06379")}, want: []int{2}},
		"loopback":           {other: Pool{Placement: on("[::ffff:127.0.0.1]:7000")}, want: []int{2}},
		"a replica":          {other: Pool{Placement: on("db2:6379", "db1:6379")}, want: []int{2}},
		"a move's new node":  {other: Pool{Placement: on("db2:6379"), Move: &Move{To: on("db1:6379")}}, want: []int{2}},
		"a list":             {other: Pool{Placement: on("db1:6379"), Settings: Settings{Databases: []int{2, 7}}}, want: []int{2, 7}},
		"the same database":  {other: Pool{Placement: on("db1:6379"), Settings: Settings{Databases: []int{1}}}},
		"another protocol":   {other: Pool{Placement: on("db1:6379"), Protocol: Memcached}},
		"an alias on record": {Pool{Placement: on("db2:6379")}, map[string]any{AliasRecord: Aliases{"db2:6379": "db1:6379"}}, []int{2}},
		"a process on record": {Pool{Placement: on("db2:6379", "db3:6379")}, map[string]any{
			FailoverRecord("own"):   Primaries{RunIDs: map[string]string{"db1:6379": "x"}},
			FailoverRecord("other"): Primaries{RunIDs: map[string]string{"db2:6379": "x"}},
		}, []int{2}},
	} {
		own, other := Pool{Name: "own", Protocol: Redis, Placement: on("db1:6379", "localhost:7000"), Settings: Settings{Database: 1}}, tt.other
		if other.Name, other.Database = "other", 2; other.Protocol == "" {
			other.Protocol = Redis
		}
		topology := Topology{Pools: []Pool{own, other}}
		for key, record := range tt.records {
			if err := topology.SetRecord(key, record); err != nil {
				t.Fatal(err)
			}
		}
		pool := topology.WithNeighbours(&own)
		if !slices.Equal(pool.Foreign(), tt.want) || pool.MayUse(2) != (tt.want == nil) || !pool.MayUse(1) || !pool.MayUse(3) {
			t.Errorf("%s: the foreign databases are %v, want %v", name, pool.Foreign(), tt.want)
		}
		if copied := pool.Clone(); copied.Confined() {
			t.Errorf("%s: a copy, which may be edited, still has the neighbours", name)
		}
	}
}
