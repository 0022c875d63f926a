package failover

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"ringproxy/router"
)

// The simulation runs one node: a model of Redis's replication and persistence
// (simservers_test.go) under a leader that takes the real decisions and keeps the
// real record (simleader_test.go). simcheck_test.go has the invariants, which go by
// what the servers hold and not by any stamp.

const (
	simKeys  = 3
	simSteps = 60
	// healingRounds is ample for every grace period and copy.
	healingRounds = 30
)

// sim is one schedule.
type sim struct {
	*rand.Rand
	pool    router.Pool
	node    *router.Node
	record  record
	servers []*simServer
	leader  simLeader
	round   func(*sim) // what the leader does in its turn
	now     int
	serial  int
	healing bool

	writes  []*write
	serving served
	broken  invariant
	trace   []string // nil unless asked for
	counts  map[string]int
}

func (s *sim) chance(percent int) bool { return s.IntN(100) < percent }

func (s *sim) fresh(prefix string) string {
	s.serial++
	return prefix + strconv.Itoa(s.serial)
}

func (s *sim) note(what string, args ...any) {
	if s.counts[what]++; s.trace != nil {
		s.trace = append(s.trace, strings.TrimSpace(fmt.Sprintln(append([]any{s.now, what}, args...)...)))
	}
}

func (s *sim) at(addr string) *simServer { return s.servers[addr[0]-'a'] }

func (s *sim) anyServer() *simServer { return s.servers[s.IntN(len(s.servers))] }

func simulate(seed uint64, round func(*sim), counts map[string]int, trace []string) *sim {
	s := &sim{Rand: rand.New(rand.NewPCG(seed, 0)), round: round, record: record{}.clone(), counts: counts, trace: trace}
	s.pool = router.Pool{Name: "p", Placement: router.Placement{Nodes: []router.Node{{Name: "n", Addr: "a", Held: true}}}}
	s.node, s.pool.SyncReplication = &s.pool.Nodes[0], s.chance(65)
	allDiskless := s.chance(25)
	for i := range 2 + s.IntN(2) {
		server := &simServer{sim: s, addr: string(rune('a' + i)), disk: disk(s.IntN(3))}
		if allDiskless {
			server.disk = diskless
		}
		if s.servers = append(s.servers, server); i > 0 {
			s.node.Replicas = append(s.node.Replicas, server.addr)
		}
		server.start(nil)
	}
	s.note("pool, sync:", s.pool.SyncReplication)
	s.leader.forget()
	for range s.IntN(8) {
		s.calm()
	}
	for range simSteps {
		if s.broken == "" {
			s.step()
		}
	}
	if s.broken == "" {
		s.heal()
	}
	return s
}

// calm is a moment in which everything works.
func (s *sim) calm() {
	s.now++
	s.probeAll()
	s.round(s)
	s.clientWrites()
	for _, server := range s.servers {
		server.replicate()
	}
}

func (s *sim) step() {
	s.now++
	switch n := s.IntN(100); {
	case n < 22:
		s.clientWrites()
	case n < 36:
		s.anyServer().replicate()
	case n < 44:
		s.probe(s.anyServer())
	case n < 54:
		s.round(s)
	case n < 74:
		s.calm()
	case n < 78:
		s.anyServer().snapshot()
	case n < 88:
		s.anyServer().comeBack()
	default:
		s.fault()
	}
}

// interrupted gives faults their chance between two of the leader's steps, and
// reports whether that was the end of this leader.
func (s *sim) interrupted() bool {
	if s.healing || !s.chance(6) {
		return false
	} else if s.chance(50) {
		s.fault()
		return false
	}
	s.note("leader dies")
	s.leader.forget()
	return true
}

func (s *sim) fault() {
	server := s.anyServer()
	if s.chance(35) {
		server = s.at(s.node.Addr)
	}
	switch n := s.IntN(100); {
	case n < 22:
		server.kill()
	case n < 40:
		server.kill()
		server.comeBack()
	case n < 50:
		s.note("power cut")
		for _, server := range s.servers {
			server.kill()
		}
	case n < 66:
		server.freeze()
	case n < 74:
		server.dropLink()
	case n < 80:
		s.note("leader dies")
		s.leader.forget()
	case n < 86 && server.answers():
		s.note("promoted by hand", server.addr)
		if server.stopFollowing(); server.addr != s.node.Addr && s.chance(50) {
			s.writeByHand(server)
		}
	case n < 91 && server.answers() && server.follows == "" && server.addr != s.node.Addr:
		s.writeByHand(server)
	case n < 97 && server.addr != s.node.Addr && server.answers():
		s.note("swapped by hand", server.addr)
		server.stopFollowing()
		if s.chance(30) {
			s.calm()
		}
		s.at(s.node.Addr).followByHand(server)
	case n >= 97:
		server.followByHand(s.anyServer())
	}
}

func (s *sim) writeByHand(server *simServer) {
	s.note("written to by hand", server.addr)
	deposed := server.info().Data().Writer // whatever such a one takes is its tail
	s.write(server, s.IntN(simKeys), false).direct = !deposed
}

// heal brings every server back, after which the node must serve with no operator.
// One who then discards what is set aside must find it whole.
func (s *sim) heal() {
	s.healing = true
	for _, server := range s.servers {
		server.comeBack()
	}
	for range healingRounds {
		if s.calm(); s.broken != "" || s.whole() {
			return
		}
	}
	s.settleDoubt()
	if s.primary() == nil {
		s.breaks(servesAgain, "every server is back")
		return
	}
	for range healingRounds {
		s.discardAll()
		if s.calm(); s.broken != "" || s.whole() {
			return
		}
	}
	s.breaks(servesAgain, "a replica never rejoins")
}

func (s *sim) whole() bool {
	for _, addr := range s.node.Replicas {
		if r := s.at(addr); !r.linked || r.follows != s.node.Addr {
			return false
		}
	}
	return s.primary() != nil && len(s.node.InSync) == len(s.node.Replicas)
}

func schedules(t *testing.T) uint64 {
	n, err := strconv.ParseUint(cmp.Or(os.Getenv("RINGPROXY_TEST_SEEDS"), "1000"), 10, 64)
	if err != nil {
		t.Fatal("RINGPROXY_TEST_SEEDS:", err)
	}
	return n
}

func TestSimulatedNodeKeepsItsInvariants(t *testing.T) {
	counts, failures := map[string]int{}, 0
	for seed := range schedules(t) {
		if simulate(seed, (*sim).lead, counts, nil).broken == "" {
			continue
		}
		if failures++; failures <= 3 {
			t.Errorf("seed %d:\n%s", seed, strings.Join(simulate(seed, (*sim).lead, map[string]int{}, []string{}).trace, "\n"))
		}
	}
	for _, event := range []string{"promotes", "keeps", "attaches", "sets aside", "is stuck", "discards", "acknowledged"} {
		if counts[event] == 0 {
			t.Errorf("no schedule came to %q", event)
		}
	}
	t.Logf("%d of %d schedules failed; %v", failures, schedules(t), counts)
}

func TestSimulationFailsOnTheFirstReleasesDecisions(t *testing.T) {
	broken := map[invariant]int{}
	for seed := range schedules(t) {
		broken[simulate(seed, (*sim).leadAsFirstRelease, map[string]int{}, nil).broken]++
	}
	for _, i := range []invariant{keepsAcknowledged, keepsUnique, keepsDeleted} {
		if broken[i] == 0 {
			t.Errorf("no schedule breaks %q", i)
		}
	}
	t.Logf("of %d schedules: %v", schedules(t), broken)
}
