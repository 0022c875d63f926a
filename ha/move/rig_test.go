package move

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"ringproxy/ha"
	"ringproxy/integration/testbed"
	"ringproxy/ring"
	"ringproxy/router"
)

// rig is a Mover over real servers. It stands in for a cluster of one, and the
// test plays the clients by writing to the servers and noting keys itself.
type rig struct {
	ha.Proxy // of which a Mover needs only TakeMoveNotes
	t        *testing.T
	mover    *Mover
	servers  []*testbed.Server // the first three are nodes a, b and c
	resign   func()

	mu       sync.Mutex
	topology router.Topology
	notes    router.Notes
	joined   []string // the proxies besides p1
	// at has a function to call during a step, when the notes are taken. In Track and
	// Switch it is called when the proxies are told of the commit.
	at  map[Step]func()
	log strings.Builder
}

func newRig(t *testing.T, protocol router.Protocol, args ...string) *rig {
	t.Parallel()
	return startRig(t, protocol, args...)
}

// startRig is newRig for a test that is parallel already.
func startRig(t *testing.T, protocol router.Protocol, args ...string) *rig {
	r := &rig{t: t, servers: testbed.StartServers(t, protocol, 4, args...), at: map[Step]func(){}}
	pool := router.Pool{Name: "cache", Protocol: protocol, Epoch: 1, Placement: router.Placement{Distribution: ring.VirtualNodes, VNodes: 64}}
	pool.Nodes = testbed.Nodes(testbed.Addrs(r.servers[:3]))
	r.topology = router.Topology{Cluster: "ours", Version: 1, Pools: []router.Pool{pool}}
	r.mover = New(r, slog.New(slog.NewTextHandler(r, nil)))
	r.lead()
	t.Cleanup(func() { r.resign() })
	return r
}

func (r *rig) lead() {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { r.mover.Lead(ctx, r) })
	r.resign = func() { cancel(); wg.Wait() }
	testbed.Retry(r.t, "leadership", func() error { _, err := r.mover.leading(); return err })
}

func (r *rig) Topology() router.Topology {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.topology.Clone()
}

func (r *rig) Commit(ctx context.Context, change func(*router.Topology) error) (router.Topology, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.topology.Clone()
	if err := ctx.Err(); err != nil {
		return router.Topology{}, err
	}
	if err := change(&next); err != nil {
		return router.Topology{}, err
	}
	next.Version++
	r.topology = next
	return next.Clone(), nil
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) Settle(context.Context, string) ([]string, error) {
	status, _ := r.mover.Status("cache")
	if status.Outcome == router.MoveSwitched {
		status.Step = Switch
	}
	if act := r.at[status.Step]; act != nil && (status.Step == Track || status.Step == Switch) {
		act()
	}
	return r.Participants(), nil
}

func (r *rig) Participants() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]string{"p1/boot"}, r.joined...)
}

func (r *rig) Call(ctx context.Context, _, method string, request, response any) error {
	relay := func(from, to any) error {
		text, _ := json.Marshal(from)
		return json.Unmarshal(text, to)
	}
	answer, err := r.mover.Handlers()[method](ctx, func(to any) error { return relay(request, to) })
	if err != nil {
		return err
	}
	return relay(answer, response)
}

func (r *rig) TakeMoveNotes(string, uint64) (notes router.Notes) {
	if status, err := r.mover.Status("cache"); err == nil && r.at[status.Step] != nil {
		r.at[status.Step]()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	notes, r.notes = r.notes, router.Notes{}
	return notes
}

func (r *rig) note(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes.Keys = append(r.notes.Keys, router.NotedKey{Key: []byte(name)})
}

// during makes the move wait at a step, once, while the test's goroutine acts.
// Call it before the move starts, and the result afterwards.
func (r *rig) during(step Step) func(act func()) {
	arrived, acted := make(chan struct{}), make(chan struct{})
	r.at[step] = sync.OnceFunc(func() {
		close(arrived)
		select {
		case <-acted:
		case <-r.t.Context().Done():
		}
	})
	return func(act func()) {
		defer close(acted)
		testbed.Eventually(r.t, "step "+string(step), func() bool {
			select {
			case <-arrived:
				return true
			default:
				return false
			}
		})
		act()
	}
}

func (r *rig) pool() *router.Pool { return &r.Topology().Pools[0] }

func (r *rig) edit(change func(*router.Topology)) {
	_, err := r.Commit(r.t.Context(), func(t *router.Topology) error { change(t); return nil })
	testbed.Must(r.t, err)
}

// withSpare returns the placement with the fourth server as node d.
func (r *rig) withSpare() router.Placement {
	to := r.pool().Placement
	to.Nodes = append(to.Nodes, router.Node{Name: "d", Addr: r.servers[3].Addr, Weight: 1})
	return to
}

func (r *rig) withoutC() router.Placement {
	to := r.pool().Placement
	to.Nodes = to.Nodes[:2]
	return to
}

func (r *rig) start(to router.Placement, options router.MoveOptions) {
	r.t.Helper()
	if !options.Cold {
		testbed.NeedCopies(r.t, r.pool().Protocol)
	}
	if options.MaxPause == 0 {
		options.MaxPause = testbed.Patience // a test acts within the pause
	}
	_, err := r.mover.Start(r.t.Context(), Request{Pool: "cache", To: to, Options: options})
	testbed.Must(r.t, err)
}

func (r *rig) await(want router.MoveOutcome) (status Status) {
	r.t.Helper()
	testbed.Eventually(r.t, "the end of the move", func() bool {
		status, _ = r.mover.Status("cache")
		return status.Step == Done
	})
	if status.Outcome != want {
		r.t.Fatalf("the move has not %s: %+v", want, status)
	}
	return status
}

// owner returns a key's server under a placement.
func (r *rig) owner(p router.Placement, name string) *testbed.Server {
	locator, err := router.NewLocator(p)
	testbed.Must(r.t, err)
	return r.server(p.Nodes[locator.Owner([]byte(name))].Addr)
}

func (r *rig) server(addr string) *testbed.Server {
	for _, s := range r.servers {
		if s.Addr == addr {
			return s
		}
	}
	r.t.Fatalf("no server at %s", addr)
	return nil
}

// moving returns a key that starts with prefix and moves, with both its servers.
func (r *rig) moving(to router.Placement, prefix string) (name string, giver, receiver *testbed.Server) {
	for i := 0; giver == receiver; i++ {
		name = fmt.Sprint(prefix, i)
		giver, receiver = r.owner(r.pool().Placement, name), r.owner(to, name)
	}
	return name, giver, receiver
}

const rigKeys = 600

// fill gives each of rigKeys keys its own name as its value.
func (r *rig) fill() {
	names, homes := r.rigKeyHomes()
	r.eachRunning(func(s *testbed.Server, c testbed.Client) {
		own := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return homes[name] != s.Addr })
		c.SetAll(own, func(name string) string { return name })
	})
}

// census checks that keys are right and on their owners alone, and counts them.
func (r *rig) census() (hits int64) {
	r.t.Helper()
	names, homes := r.rigKeyHomes()
	r.eachRunning(func(s *testbed.Server, c testbed.Client) {
		var requests strings.Builder
		for _, name := range names {
			requests.WriteString(c.GetRequest(name))
		}
		c.Send(requests.String())
		for _, name := range names {
			switch value, _ := c.ReadValue(); {
			case value == "":
			case value != name || s.Addr != homes[name]:
				r.t.Fatalf("%s has %s = %q, and the owner is %s", s.Addr, name, value, homes[name])
			default:
				hits++
			}
		}
	})
	return hits
}

// rigKeyHomes returns the keys of fill, and the address of each one's owner.
func (r *rig) rigKeyHomes() (names []string, homes map[string]string) {
	placement := r.pool().Placement
	locator, err := router.NewLocator(placement)
	testbed.Must(r.t, err)
	names, homes = testbed.KeyNames("key:", rigKeys), map[string]string{}
	for _, name := range names {
		homes[name] = placement.Nodes[locator.Owner([]byte(name))].Addr
	}
	return names, homes
}

func (r *rig) eachRunning(visit func(*testbed.Server, testbed.Client)) {
	for _, s := range r.servers {
		if s.Running() {
			visit(s, s.Client())
		}
	}
}

func eachProtocol(t *testing.T, test func(t *testing.T, r *rig)) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) { test(t, startRig(t, protocol)) })
}
