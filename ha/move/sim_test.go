package move

// The simulation runs the real procedure and epochCheck against a model of three
// proxies, their clients and their servers. A seed decides the whole schedule:
// which message arrives next, and who is killed, frozen or cut off, and when.

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"ringproxy/ring"
	"ringproxy/router"
)

const (
	simPool  = "cache"
	simTick  = 10 * time.Millisecond
	simLease = 30 * simTick
	// simEnd is the tick by which the move must have ended.
	simEnd = 5000
)

var simKeys = []string{"k0", "k1", "k2"}

// rule is a safety rule that a run can go without.
type rule string

const (
	allRules        rule = ""
	cleanReceivers  rule = "clean the receivers"
	catchUpOnNotes  rule = "copy noted keys again"
	holdRequests    rule = "hold requests before the switch"
	drainRequests   rule = "drain before acknowledging"
	leaseReplies    rule = "serve only under a lease"
	holdOutsiders   rule = "other proxies hold their writes and restart the move"
	missParticipant rule = "a lost participant restarts the move"
	noticeFlush     rule = "a flush restarts the move"
	repeatUnsure    rule = "copy an unsure write in every round"
	fenceBatches    rule = "fence a deposed leader's batches"
	switchOnOwnHold rule = "switch only against the own hold"
	noticeRestart   rule = "a node's restart ends the attempt"
	followGivers    rule = "follow the givers' announcements"
)

// provocations shorten the search where a rule guards against one kind of fault.
var provocations = map[rule]func(*sim){
	leaseReplies: (*sim).cutProxy, holdOutsiders: (*sim).killProxy, missParticipant: (*sim).killProxy,
	noticeFlush: (*sim).flush, fenceBatches: (*sim).freezeLeader, switchOnOwnHold: (*sim).abort,
}

func TestSimulatedMovesAreSafeAndEnd(t *testing.T) {
	t.Parallel()
	seeds := uint64(500)
	if text := os.Getenv("RINGPROXY_TEST_SEEDS"); text != "" {
		var err error
		if seeds, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatal("RINGPROXY_TEST_SEEDS:", err)
		}
	}
	outcomes := map[string]int{}
	for seed := range seeds {
		s := simulate(seed, allRules)
		record := s.pool().LastMove
		switch {
		case s.violation != "":
			t.Fatalf("seed %d: %s\n%s", seed, s.violation, s.story())
		case record.Running():
			t.Fatalf("seed %d: the move does not end\n%s", seed, s.story())
		case s.faults == 0 && record.Outcome != router.MoveSwitched:
			t.Fatalf("seed %d: with no fault, %+v", seed, record)
		}
		if outcomes[string(record.Outcome)]++; record.Restarts > 0 && record.Outcome == router.MoveSwitched {
			outcomes["switched after a restart"]++
		}
	}
	if t.Log(outcomes); len(outcomes) != 4 {
		t.Error("some outcome never came up")
	}
}

func TestSimulationNeedsEveryRule(t *testing.T) {
	t.Parallel()
	for _, without := range []rule{
		cleanReceivers, catchUpOnNotes, holdRequests, drainRequests, leaseReplies, holdOutsiders, missParticipant,
		noticeFlush, repeatUnsure, fenceBatches, switchOnOwnHold, noticeRestart, followGivers,
	} {
		t.Run(string(without), func(t *testing.T) {
			for seed := range uint64(20_000) {
				if s := simulate(seed, without); s.violation != "" {
					t.Logf("seed %d: %s", seed, s.violation)
					return
				}
			}
			t.Error("no counter-example")
		})
	}
}

type sim struct {
	*rand.Rand
	without rule
	// announces makes the servers tell of every write, as Redis does.
	announces bool
	tick      int
	topology  router.Topology
	proxies   []*simProxy
	servers   map[string]*simServer
	requests  []*simRequest
	leader    *simLeader // nil during an election
	tasks     []*task
	running   *task
	alarms    []alarm
	oracle
	faults int
	events []string
}

// task is a goroutine of a leader, which runs only when the schedule says so.
type task struct {
	leader *simLeader
	cancel func()
	yield  func(struct{}) bool
	resume func() (struct{}, bool)
	stop   func()
	done   bool
}

type alarm struct {
	tick int
	ring func()
}

func simulate(seed uint64, without rule) *sim {
	s := &sim{Rand: rand.New(rand.NewPCG(seed, 1)), without: without, servers: map[string]*simServer{}}
	s.announces = without == followGivers || without == allRules && s.oneIn(2)
	s.setUp()
	// Each run has a few kinds of fault, so that rare combinations come up.
	var kinds []func(*sim)
	for range s.IntN(4) {
		kinds = append(kinds, simFaults[s.IntN(len(simFaults))])
	}
	if fault := provocations[without]; fault != nil {
		kinds = []func(*sim){fault}
	}
	most := 1 + s.IntN(5)
	for ; s.tick < simEnd && s.violation == "" && (s.pool().LastMove.Running() || len(s.tasks) > 0); s.tick++ {
		if s.faults < most && len(kinds) > 0 && s.oneIn(40) {
			s.faults++
			kinds[s.IntN(len(kinds))](s)
		}
		s.step()
	}
	for _, t := range s.tasks {
		s.running = t
		t.stop()
	}
	for range 2 * simLease / simTick { // stragglers get their chance
		s.tasks, s.alarms = nil, nil
		s.tick++
		s.step()
	}
	for _, name := range simKeys {
		s.observe(name, s.floor[name], s.authority(name).data[name])
	}
	return s
}

func (s *sim) setUp() {
	from, to := simPlacement(2), simPlacement(3)
	for _, addr := range addrs(&to) {
		s.servers[addr] = &simServer{data: map[string]int{}}
	}
	if s.oneIn(2) {
		from, to = to, from
	}
	s.topology = router.Topology{Cluster: "sim", Pools: []router.Pool{{Name: simPool, Placement: from, Epoch: 1}}}
	s.oracle = oracle{floor: map[string]int{}, deletions: map[string][]int{}}
	for _, name := range simKeys {
		for _, addr := range addrs(&to) {
			s.servers[addr].data[name] = s.nextVersion() // from some earlier placement
		}
		s.floor[name] = s.write(s.authority(name), name, s.oneIn(4))
	}
	for i := range 3 {
		s.proxies = append(s.proxies, &simProxy{sim: s, name: fmt.Sprintf("p%d/0", i)})
		s.proxies[i].poll()
	}
	s.elect(func(l *simLeader) {
		options := router.MoveOptions{MaxPause: 60 * simTick, Cold: s.oneIn(10)}
		proposal, err := new(Mover).propose(s.topology.Clone(), Request{Pool: simPool, To: to, Options: options})
		if err == nil {
			err = proposal.begin(&s.topology, l.Participants(), s.now())
		}
		if err != nil {
			panic(err)
		}
		l.launch(false)
	})
}

// step is one tick, in which a few things happen.
func (s *sim) step() {
	for i := 0; i < len(s.alarms); i++ {
		if a := s.alarms[i]; a.tick <= s.tick {
			s.alarms, i = slices.Delete(s.alarms, i, i+1), i-1
			a.ring()
		}
	}
	for _, p := range s.proxies {
		p.step()
	}
	s.requests = slices.DeleteFunc(s.requests, (*simRequest).step)
	for _, t := range slices.Clone(s.tasks) {
		if !t.leader.host.frozen && s.oneIn(2) {
			s.running = t
			t.resume()
		}
	}
	s.tasks = slices.DeleteFunc(s.tasks, func(t *task) bool { return t.done })
}

func (s *sim) spawn(leader *simLeader, cancel, body func()) *task {
	t := &task{leader: leader, cancel: cancel}
	t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		t.yield = yield
		body()
		t.done = true
	})
	s.tasks = append(s.tasks, t)
	return t
}

// wait lets the rest of the world run. It returns false once the run is over.
func (s *sim) wait() bool {
	t := s.running
	alive := t.yield(struct{}{})
	if !alive {
		t.cancel()
	}
	return alive
}

func (s *sim) waitUntil(done func() bool) {
	for !done() && s.wait() {
		continue
	}
}

func (s *sim) after(ticks int, ring func()) { s.alarms = append(s.alarms, alarm{s.tick + ticks, ring}) }
func (s *sim) oneIn(n int) bool             { return s.IntN(n) == 0 }
func (s *sim) keeps(r rule) bool            { return s.without != r }
func (s *sim) pool() *router.Pool           { return &s.topology.Pools[0] }

func (s *sim) tell(format string, args ...any) {
	s.events = append(s.events, fmt.Sprintf("%4d  "+format+"\n", append([]any{s.tick}, args...)...))
}

func (s *sim) story() string { return fmt.Sprint(s.events) }

// locate returns a key's server under a placement.
func locate(p *router.Placement, name string) string {
	return p.Nodes[simLocators[len(p.Nodes)].Owner([]byte(name))].Addr
}

func simPlacement(nodes int) router.Placement {
	p := router.Placement{Distribution: ring.Modulo}
	for i := range nodes {
		p.Nodes = append(p.Nodes, router.Node{Name: fmt.Sprint("s", i), Addr: fmt.Sprint("s", i), Weight: 1})
	}
	return p
}

var simLocators = map[int]*router.Locator{2: must(router.NewLocator(simPlacement(2))), 3: must(router.NewLocator(simPlacement(3)))}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *sim) authority(name string) *simServer { return s.servers[locate(&s.pool().Placement, name)] }

// oracle checks that each key is an atomic register. Writes are numbered in the
// order in which they land, and a value is its write's number.
type oracle struct {
	version int
	// floor is each key's newest version that some client has seen take effect.
	floor map[string]int
	// deletions are the versions that may show as a miss.
	deletions map[string][]int
	violation string
}

func (o *oracle) nextVersion() int { o.version++; return o.version }

// lose allows a key to be missing from now on.
func (o *oracle) lose(name string) int {
	o.deletions[name] = append(o.deletions[name], o.nextVersion())
	return o.version
}

// observe judges what a client saw, 0 for a miss, given the floor when it asked.
func (o *oracle) observe(name string, floor, version int) {
	if version == 0 {
		i, _ := slices.BinarySearch(o.deletions[name], floor)
		if i == len(o.deletions[name]) {
			o.violation = fmt.Sprintf("%s is missing after version %d", name, floor)
			return
		}
		version = o.deletions[name][i]
	}
	if version < floor {
		o.violation = fmt.Sprintf("%s is back at version %d after version %d", name, version, floor)
	}
	o.floor[name] = max(o.floor[name], version)
}

func (l *simLeader) launch(inherited bool) {
	ctx, cancel := context.WithCancel(l.ctx)
	p := &procedure{
		leader: l, world: l.sim, progress: new(progress), log: slog.New(slog.DiscardHandler),
		pool: simPool, number: 1,
	}
	l.job = l.spawn(l, cancel, func() { p.run(ctx, inherited) })
}
