package plan_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

// withDrainedNode has nodes a and b with weight, and c without.
func withDrainedNode(t *testing.T, distribution string) router.Topology {
	topology, _, err := config.Parse("f", []byte(`pools: {p: {protocol: redis, listen: ":1", distribution: `+distribution+`,
  nodes: [{name: a, addr: "h:1"}, {name: b, addr: "h:2", weight: 2}, {name: c, addr: "h:3", weight: 0}]}}`))
	if err != nil {
		t.Fatal(err)
	}
	return topology
}

func planRequest(t *testing.T, live router.Topology, request string) (*plan.Plan, error) {
	var c api.Goal
	if err := json.Unmarshal([]byte(request), &c); err != nil {
		t.Fatal(err)
	}
	return plan.Make(live, c)
}

func TestRequestsAboutWeights(t *testing.T) {
	for request, want := range map[string]string{
		`{"op": "set-weight", "node": "a", "weight": 0}`:              "node a: weight 1 -> 0",
		`{"op": "set-weight", "node": "c", "weight": 1}`:              "node c: weight 0 -> 1",
		`{"op": "set-weight", "node": "c", "weight": 0}`:              "node c already has weight 0",
		`{"op": "set-weight", "node": "a"}`:                           `set-weight needs a "weight"`,
		`{"op": "set-weight", "node": "a", "weight": null}`:           `set-weight needs a "weight"`,
		`{"op": "set-weight", "node": "a", "weight": -1}`:             "has weight -1",
		`{"op": "set-weight", "node": "x", "weight": 1}`:              `there is no node "x"; use one of a, b, c`,
		`{"op": "add-node", "node": "c", "addr": "h:3"}`:              "proxyctl set-weight c 1",
		`{"op": "add-node", "node": "d", "addr": "h:4", "weight": 0}`: "with weight 1",
	} {
		p, err := planRequest(t, withDrainedNode(t, "ring"), request)
		var got string
		if err != nil {
			got = err.Error()
		} else {
			got = strings.Join(slices.Concat(p.Summary, p.Notes), "\n")
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", request, got, want)
		}
	}
}

func TestLastNodeWithWeightStays(t *testing.T) {
	live := withDrainedNode(t, "slots")
	live.Pools[0].Nodes[0].Drained = true
	for _, request := range []string{`{"op": "set-weight", "node": "b", "weight": 0}`, `{"op": "remove-node", "node": "b"}`} {
		if _, err := planRequest(t, live, request); err == nil || !strings.Contains(err.Error(), "the only one with weight") {
			t.Errorf("%s: %v", request, err)
		}
	}
}

func TestDrainingDealsSlotsAsRemovingDoes(t *testing.T) {
	live := withDrainedNode(t, "slots")
	live.Pools[0].Nodes[2].Drained = false
	drain, err := planRequest(t, live, `{"op": "set-weight", "node": "a", "weight": 0}`)
	if err != nil {
		t.Fatal(err)
	}
	remove, err := planRequest(t, live, `{"op": "remove-node", "node": "a"}`)
	if err != nil || !slices.Equal(drain.Moves[0].To.Slots, remove.Moves[0].To.Slots) {
		t.Errorf("draining gives %+v, and removing %+v, %v", drain, remove, err)
	}
}

func TestNodeStaysDrainedThroughOtherChanges(t *testing.T) {
	live := withDrainedNode(t, "slots")
	p, err := planRequest(t, live, `{"op": "replace-node", "node": "c", "addr": "h:9"}`)
	if err != nil || !p.Moves[0].To.Node("c").Drained {
		t.Errorf("replace-node: %+v, %v", p, err)
	}
	if p, err = plan.Make(live, api.Goal{Op: api.Apply, Topology: &live}); err != nil || p.Summary != nil {
		t.Errorf("apply of the same: %+v, %v", p, err)
	}
}

func TestDrainingWaitsForEveryProxy(t *testing.T) {
	live := withDrainedNode(t, "ring")
	live.Cluster, live.Pools[0].Nodes[2].Drained = "c", false
	if _, err := planRequest(t, live, `{"op": "set-weight", "node": "a", "weight": 0}`); err == nil || !strings.Contains(err.Error(), "needs every proxy") {
		t.Errorf("got %v", err)
	}
}
