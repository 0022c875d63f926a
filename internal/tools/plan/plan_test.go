package plan

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/internal/secret"
	"ringproxy/ring"
	"ringproxy/router"
)

func live() router.Topology {
	return router.Topology{Cluster: "c", Version: 7, Pools: []router.Pool{{
		Name: "p", Protocol: router.Redis, Listen: "h:6380", Epoch: 3,
		Settings: router.Settings{Timeout: time.Second, Password: "hunter2"},
		Placement: router.Placement{Distribution: ring.VirtualNodes, Nodes: []router.Node{
			{Name: "a", Addr: "h:1", Weight: 1, Replicas: []string{"h:11"}, InSync: []string{"h:11"}},
			{Name: "b", Addr: "h:2", Weight: 1, Ejected: true},
		}},
	}}}
}

// file returns the change that applies an export of live, edited.
func file(edit func(t *router.Topology, p *router.Pool)) api.Goal {
	t := config.Masked(live())
	t.Cluster, t.Version, t.Pools[0] = "", 0, fresh(t.Pools[0])
	edit(&t, &t.Pools[0])
	return api.Goal{Op: api.Apply, Topology: &t}
}

func mustMake(t *testing.T, live router.Topology, c api.Goal) *Plan {
	t.Helper()
	p, err := Make(live, c)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// result returns the topology that a plan ends in.
func (p *Plan) result(live router.Topology) router.Topology {
	result := cmp.Or(p.Edit, &live).Clone()
	for _, m := range p.Moves {
		pool := result.Pool(m.Pool)
		before := pool.Placement
		pool.Placement = m.To.Clone()
		result.NoteDepartures(pool, &before)
	}
	return result
}

func TestPlans(t *testing.T) {
	tests := []struct {
		name        string
		change      api.Goal
		summary     string
		moves       int
		destructive bool
	}{
		{"add", api.Goal{Op: api.AddNode, Node: "c", Addr: "h:3"}, "pool p: add node c at h:3 with weight 1", 1, false},
		{"remove", api.Goal{Op: api.RemoveNode, Node: "b"}, "pool p: remove node b at h:2", 1, true},
		{"replace", api.Goal{Op: api.ReplaceNode, Node: "a", Addr: "h:3"}, "pool p: node a: server h:1 (replicas h:11) -> h:3", 1, true},
		{"ketama takes its own hash", api.Goal{Op: api.SetDistribution, Distribution: ring.Ketama}, "pool p: distribution ring -> ketama|pool p: hash xxhash -> fnv1a_64", 1, true},
		{"only the hash", api.Goal{Op: api.SetDistribution, Distribution: ring.VirtualNodes, Hash: "md5"}, "pool p: hash xxhash -> md5", 1, true},
		{"an export", file(func(*router.Topology, *router.Pool) {}), "", 0, false},
		{"nodes in another order", file(func(_ *router.Topology, p *router.Pool) { p.Nodes[0], p.Nodes[1] = p.Nodes[1], p.Nodes[0] }), "", 0, false},
		{"defaults spelt out", file(func(_ *router.Topology, p *router.Pool) { p.Distribution, p.Hash, p.VNodes = "ring", "xxhash", 2048 }), "", 0, false},
		{"a file from before a failover", file(func(_ *router.Topology, p *router.Pool) {
			p.Nodes[0].Addr, p.Nodes[0].Replicas = "h:11", []string{"h:1"}
		}), "", 0, false},
		{"replicas", file(func(_ *router.Topology, p *router.Pool) { p.Nodes[0].Replicas = nil }), "pool p: node a: replicas h:11 -> none", 0, true},
		{"a password is never shown", file(func(_ *router.Topology, p *router.Pool) { p.Password = "other" }), "pool p: password ******** -> ********", 0, true},
		{"a setting and a weight", file(func(_ *router.Topology, p *router.Pool) { p.Timeout, p.Nodes[1].Weight = 0, 2 }), "pool p: timeout 1s -> 0s|pool p: node b: weight 1 -> 2", 1, true},
		{"limits", file(func(t *router.Topology, _ *router.Pool) { t.Limits.Clients = 9 }), "limits.clients 65536 -> 9", 0, true},
		{"pools", file(func(_ *router.Topology, p *router.Pool) { p.Name, p.Password = "q", "" }),
			"pool p: remove the pool and disconnect its clients; its servers keep their keys|pool q: add the pool, redis on h:6380, with nodes a, b", 0, true},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			before := live()
			p := mustMake(t, before, tt.change)
			if got := strings.Join(p.Summary, "|"); got != tt.summary || len(p.Moves) != tt.moves || p.Destructive != tt.destructive {
				t.Errorf("got %q, %d moves, destructive %v", got, len(p.Moves), p.Destructive)
			}
			if !reflect.DeepEqual(before, live()) {
				t.Error("planning changed the live topology")
			}
			tt.change.IfVersion = 1
			if again := mustMake(t, p.result(before), tt.change); again.hasNewWork() {
				t.Errorf("a repeat would %q", again.Summary)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	tests := []struct {
		change api.Goal
		want   string
	}{
		{api.Goal{Op: "grow"}, `unknown op "grow"`},
		{api.Goal{Op: api.Apply}, `needs a "topology"`},
		{api.Goal{Op: api.RemoveNode, Pool: "q", Node: "a"}, `no pool "q"`},
		{api.Goal{Op: api.RemoveNode, Node: "h:2"}, `its node's name is "b"`},
		{api.Goal{Op: api.RemoveNode, Node: "b", IfVersion: 6}, "version 6, now 7"},
		{api.Goal{Op: api.AddNode, Node: "b", Addr: "h:3"}, "replace-node"},
		{api.Goal{Op: api.AddNode, Node: "b", Addr: "h:2", Weight: new(2)}, "another weight"},
		{api.Goal{Op: api.AddNode, Node: "c", Addr: "h:11"}, `belongs to node "a"`},
		{api.Goal{Op: api.AddNode, Node: "c", Addr: "h:3", Weight: new(-1)}, "weight"},
		{api.Goal{Op: api.ReplaceNode, Node: "z", Addr: "h:3"}, "use one of a, b"},
		{api.Goal{Op: api.ReplaceNode, Node: "a", Addr: "h:11"}, "proxyctl failover a"},
		{api.Goal{Op: api.ReplaceNode, Node: "a", Addr: "h:3", Replicas: []string{"h:1"}}, "until the move ends"},
		{api.Goal{Op: api.SetDistribution, Distribution: ring.Random}, "unknown distribution"},
		{api.Goal{Op: api.SetDistribution, Distribution: ring.Modulo, Hash: "sha9"}, "sha9"},
		{file(func(_ *router.Topology, p *router.Pool) {
			p.Protocol, p.Password, p.Nodes = router.Memcached, "", p.Nodes[1:]
		}), "another name"},
		{file(func(_ *router.Topology, p *router.Pool) { p.BackendPassword = secret.Mask }), "no running one to keep"},
	}
	for _, tt := range tests {
		if _, err := Make(live(), tt.change); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%+v: got %v, want %q", tt.change, err, tt.want)
		}
	}
}

func TestEditKeepsTheClustersState(t *testing.T) {
	p := mustMake(t, live(), file(func(_ *router.Topology, p *router.Pool) { p.Timeout = 0 }))
	want := live()
	want.Pools[0].Timeout = 0
	if !reflect.DeepEqual(*p.Edit, want) {
		t.Errorf("got  %+v\nwant %+v", *p.Edit, want)
	}
}

func TestWhileAMoveRuns(t *testing.T) {
	add, moving := api.Goal{Op: api.AddNode, Node: "c", Addr: "h:3", IfVersion: 7}, live()
	moving.Pools[0].Move = &router.Move{To: mustMake(t, moving, add).Moves[0].To}
	moving.Pools[0].LastMove, moving.Version = &router.MoveRecord{Number: 1}, 8

	if p := mustMake(t, moving, add); len(p.Moves) != 1 || !p.Moves[0].Running {
		t.Errorf("a repeat plans %+v, not to wait for the move", p.Moves)
	}
	for _, c := range []api.Goal{
		{Op: api.RemoveNode, Node: "b"},
		{Op: api.RemoveNode, Node: "c"},
		file(func(*router.Topology, *router.Pool) {}),
		file(func(_ *router.Topology, p *router.Pool) { p.Name, p.Password = "q", "" }),
		file(func(_ *router.Topology, p *router.Pool) { p.Password, p.Timeout = "new", 0 }),
	} {
		if _, err := Make(moving, c); !errors.Is(err, ErrBusy) {
			t.Errorf("%+v: got %v", c, err)
		}
	}

	want := moving.Clone()
	want.Pools[0].Password = "new"
	for _, placement := range []router.Placement{moving.Pools[0].Placement, moving.Pools[0].Move.To} {
		p := mustMake(t, moving, file(func(_ *router.Topology, p *router.Pool) { p.Password, p.Placement = "new", placement.Clone() }))
		if !reflect.DeepEqual(p.Edit.Pools, want.Pools) || slices.ContainsFunc(p.Moves, func(m Move) bool { return !m.Running }) {
			t.Errorf("a new password plans %+v and the moves %+v", p.Edit.Pools, p.Moves)
		}
	}
}

func TestANewNodeTakesSlotsAndNoOthersMove(t *testing.T) {
	before := live()
	before = mustMake(t, before, api.Goal{Op: api.SetDistribution, Distribution: ring.Slots}).result(before)
	after := mustMake(t, before, api.Goal{Op: api.AddNode, Node: "c", Addr: "h:3"}).result(before)
	from, _ := router.NewLocator(before.Pools[0].Placement)
	to, _ := router.NewLocator(after.Pools[0].Placement)
	for i := range 1000 {
		if key := fmt.Append(nil, i); to.Owner(key) != from.Owner(key) && to.Owner(key) != 2 {
			t.Fatalf("key %s moves between old nodes", key)
		}
	}
	withoutTable := after.Clone()
	withoutTable.Pools[0].Slots = nil
	if p := mustMake(t, after, api.Goal{Op: api.Apply, Topology: &withoutTable}); p.hasNewWork() {
		t.Errorf("a file without a slot table would %q", p.Summary)
	}
}

// A setting that the tables lack would be ignored by apply.
func TestEverySettingIsCompared(t *testing.T) {
	want := live()
	for _, settings := range []any{&want.Pools[0].Settings, &want.Limits} {
		for field, value := range reflect.ValueOf(settings).Elem().Fields() {
			if !field.IsExported() { // it is derived, and no setting
				continue
			}
			copy(want.Pools, live().Pools)
			want.Limits = router.Limits{}
			switch value.Kind() {
			case reflect.Bool:
				value.SetBool(true)
			case reflect.String:
				value.SetString("x")
			case reflect.Pointer:
				value.Set(reflect.New(field.Type.Elem()))
			case reflect.Slice:
				value.Set(reflect.MakeSlice(field.Type, 1, 1))
			default:
				value.SetInt(5)
			}
			if p := new(Plan); p.reach(live(), want, api.Goal{Op: api.Apply}) != nil || p.Edit == nil {
				t.Errorf("a change of %s goes unnoticed", field.Name)
			}
		}
	}
}

// Whatever the API is sent, an accepted plan ends in a topology that compiles.
func FuzzMake(f *testing.F) {
	export, _ := json.Marshal(file(func(_ *router.Topology, p *router.Pool) { p.Distribution = ring.Slots }))
	f.Add(export)
	f.Add([]byte(`{"op":"add-node","node":"c","addr":"h:3","weight":2,"replicas":["h:4"]}`))
	f.Add([]byte(`{"op":"set-distribution","distribution":"ketama","hash":"md5"}`))
	f.Add([]byte(`{"op":"together","prefixes":["a:","a:b:"]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var c api.Goal
		if json.Unmarshal(data, &c) != nil {
			return
		}
		before := live()
		before.Pools[0].Nodes[1].Ejected = false
		if p, err := Make(before, c); err == nil {
			if _, err := router.Compile(p.result(before), router.Options{}); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestAnEditForgetsTheProcessesAtAddressesThatLeaveOrJoin(t *testing.T) {
	before := live()
	err := before.ChangePrimaries("p", func(p *router.Primaries) {
		p.RunIDs["h:1"], p.RunIDs["h:11"], p.RunIDs["h:2"] = "kept", "leaves", "from long ago"
	})
	if err != nil {
		t.Fatal(err)
	}
	edit := mustMake(t, before, file(func(_ *router.Topology, p *router.Pool) {
		p.Nodes[0].Replicas, p.Nodes[1].Replicas = []string{"h:12"}, []string{"h:22"}
	})).Edit
	if got := edit.Primaries("p").RunIDs; len(got) != 1 || got["h:1"] != "kept" {
		t.Errorf("on record: %v", got)
	}
	renamed := mustMake(t, before, file(func(_ *router.Topology, p *router.Pool) { p.Name, p.Password, p.BackendPassword = "q", "", "" })).Edit
	if record := renamed.Records[router.FailoverRecord("p")]; record != nil {
		t.Errorf("a removed pool leaves %s", record)
	}
}
