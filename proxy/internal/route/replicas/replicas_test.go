package replicas

import (
	"errors"
	"testing"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/route/routetest"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// start returns a worker for one node, whose replicas r1 and r2 are usable unless in down.
func start(t *testing.T, down map[string]bool) *routetest.Worker {
	pool := routetest.Pool("primary")
	pool.Nodes[0].Replicas = []string{"r1", "r2"}
	w := routetest.New(t, pool)
	w.Route = Wrap(w, []router.Node{pool.Nodes[0]}, func(addr string) bool { return !down[addr] })
	return w
}

func TestAClientKeepsToOneUsableReplica(t *testing.T) {
	down := map[string]bool{}
	w, c := start(t, down), routetest.NewClient(1, nil)
	for _, want := range []string{"r2", "r1", "primary"} {
		for range 2 {
			w.Start(routetest.Read(c, "GET", "k"))
			if got := w.Answer(route.Outcome{}).Server; got != want {
				t.Errorf("with %v down, a read went to %s, want %s", down, got, want)
			}
		}
		down[want] = true
	}
}

func TestRequestsInFlightAreAllOnReplicasOrAllOnThePrimary(t *testing.T) {
	w, c := start(t, nil), routetest.NewClient(1, nil)
	pinned := routetest.Read(c, "GET", "k").Following()
	pinned.Pinned = true
	w.Start(routetest.Read(c, "GET", "k"))
	if w.Start(routetest.Write(c, "SET", "k").Following()) || w.Start(pinned) {
		t.Fatal("a request for the primary was sent behind a read on a replica")
	}
	w.Answer(route.Outcome{})
	if !w.Start(routetest.Write(c, "SET", "k")) || !w.Start(routetest.Read(c, "GET", "k").Following()) {
		t.Fatal("a read had to wait for a write")
	}
	for range 2 {
		if sent := w.Answer(route.Outcome{}); sent.Server != "primary" {
			t.Errorf("%s went to %s", sent.Frame, sent.Server)
		}
	}
}

func TestWhatAReplicaFailsGoesToThePrimary(t *testing.T) {
	for name, o := range map[string]route.Outcome{"silence": {Err: wire.ErrUnavailable}, "an error reply": {Reply: []byte("-LOADING"), Refused: true}} {
		w, r := start(t, nil), routetest.Read(routetest.NewClient(1, nil), "GET", "k")
		w.Start(r)
		w.Answer(o)
		w.Start(r)
		if sent := w.Answer(o); !errors.Is(r.Outcomes[0].Err, route.ErrAgain) || sent.Server != "primary" || errors.Is(r.Outcomes[1].Err, route.ErrAgain) {
			t.Errorf("after %s the read went to %s, with the outcomes %v", name, sent.Server, r.Outcomes)
		}
	}
}
