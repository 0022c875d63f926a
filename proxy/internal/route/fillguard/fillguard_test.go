package fillguard

import (
	"strings"
	"testing"
	"time"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/route/routetest"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
)

const guardTime = time.Minute

// words is a protocol whose frames say what they do.
type words struct{}

func (words) Claim(string, time.Duration) ([]byte, wire.Shape) { return []byte("claim"), 0 }
func (words) Taken(reply []byte) bool                          { return string(reply) == "taken" }
func (words) Release(string) ([]byte, wire.Shape)              { return []byte("release"), 0 }

var (
	miss, hit   = route.Outcome{Missing: true}, route.Outcome{Found: true}
	free, taken = route.Outcome{}, route.Outcome{Reply: []byte("taken")}
)

type rig struct {
	*routetest.Worker
	t *testing.T
}

func start(t *testing.T) rig {
	pool := routetest.Pool("a")
	pool.Rules = []router.Rule{{Prefix: "k", FillGuard: guardTime}}
	w := routetest.New(t, pool)
	w.Route = New(w, words{}, new(Claims)).Wrap(w, w.Routes())
	return rig{w, t}
}

// attempt sends a read, and reports whether its client may have the outcome.
func (r rig) attempt(read *routetest.Request, o route.Outcome) bool {
	r.t.Helper()
	r.Start(read)
	r.expect("GET", o)
	return r.Route.Review(&read.Request)
}

// expect answers the next call, which must be frame.
func (r rig) expect(frame string, o route.Outcome) {
	r.t.Helper()
	if sent := r.Answer(o); !strings.HasPrefix(string(sent.Frame), frame) {
		r.t.Fatalf("the node got %s, want %s", sent.Frame, frame)
	}
}

// contend returns a read that has missed k, and tried for its claim.
func (r rig) contend(c *route.Client, claim route.Outcome) *routetest.Request {
	r.t.Helper()
	read := routetest.Read(c, "GET", "k")
	if r.attempt(read, miss) {
		r.t.Fatal("a client with no claim got the miss")
	}
	r.expect("claim", claim)
	return read
}

func TestTheWinnerReadsAgainAndHoldsTheClaimUntilItsTimeIsUp(t *testing.T) {
	r, c := start(t), routetest.NewClient(1, nil)
	if read := r.contend(c, free); read.Retries != 1 || !r.attempt(read, miss) {
		t.Fatalf("the winner did not get its miss, after %d retries", read.Retries)
	}
	if again := r.contend(c, taken); again.Retries != 1 || !r.attempt(again, miss) {
		t.Fatal("a client with a claim did not get the spare miss")
	}
	if third := r.contend(c, taken); third.Retries != 0 {
		t.Fatal("a client with a claim got a third miss")
	} else {
		third.Watcher.Ended()
	}
	r.Pass(guardTime)
	r.expect("release", free)
}

func TestAWinnerThatFindsTheKeyGivesTheClaimUp(t *testing.T) {
	r := start(t)
	if read := r.contend(routetest.NewClient(1, nil), free); !r.attempt(read, hit) {
		t.Fatal("the winner did not get its hit")
	}
	r.expect("release", free)
}

func TestAClientThatMayNotWriteTheKeyTakesNoClaim(t *testing.T) {
	r := start(t)
	if !r.attempt(routetest.Read(routetest.NewClient(1, &routetest.Connection{ReadOnly: true}), "GET", "k"), miss) {
		t.Fatal("it did not get its miss")
	}
	r.contend(routetest.NewClient(2, nil), free)
}

func TestOneWaiterAsksForAllUntilTheKeyIsWritten(t *testing.T) {
	r := start(t)
	a, b := r.contend(routetest.NewClient(1, nil), taken), r.contend(routetest.NewClient(2, nil), taken)
	if r.Pass(pollInterval); a.Retries != 1 || b.Retries != 0 || r.Counts().FillWaits != 2 {
		t.Fatalf("the waiters asked again %d and %d times, and %d were counted", a.Retries, b.Retries, r.Counts().FillWaits)
	}
	r.Route.Wrote(route.Write{Keys: [][]byte{[]byte("k")}})
	r.expect("release", free)
	if r.Pass(checkInterval); b.Retries != 1 {
		t.Error("a waiter stayed after the write")
	}
}

func TestNobodyWaitsWhenLeavingOrWhenTheNodeCannotKeepAClaim(t *testing.T) {
	r, conn := start(t), new(routetest.Connection)
	read := r.contend(routetest.NewClient(1, conn), taken)
	conn.IsLeaving = true
	if r.Pass(checkInterval); read.Retries != 1 || !r.attempt(read, miss) {
		t.Error("a client that is leaving still waits")
	}
	if read = r.contend(routetest.NewClient(2, nil), route.Outcome{Err: wire.ErrUnavailable}); !r.attempt(read, miss) {
		t.Error("a client waits for a claim that the node lacks")
	}
}

func TestAGuardedReadGoesAloneAndOnlyRequestsForOtherKeysPassIt(t *testing.T) {
	r, c := start(t), routetest.NewClient(1, nil)
	guarded, other := routetest.Read(c, "GET", "k"), routetest.Read(c, "GET", "other")
	guarded.InRun, other.InRun = true, true
	if r.Start(guarded) || !r.Start(other) {
		t.Fatal("a run must take every read but a guarded one")
	}
	r.Start(routetest.Read(c, "GET", "k").Following())
	if r.Start(routetest.Write(c, "SET", "k").Following()) || c.AdmitTask() || !r.Start(routetest.Write(c, "SET", "k2").Following()) {
		t.Error("only requests for other keys may pass a guarded read")
	}
}

func TestAWritePassesOnlyTheReadsOfAMultiplexedConnection(t *testing.T) {
	for _, tt := range []struct {
		name              string
		reads             int
		sentAlong, passes bool
	}{
		{"one read", 1, false, false},
		{"several, sent with the write", 3, true, false},
		{"several, sent before it", 2, false, true},
	} {
		r, c := start(t), routetest.NewClient(1, &routetest.Connection{HasInput: tt.sentAlong})
		reads := []*routetest.Request{r.contend(c, taken)}
		for len(reads) < tt.reads {
			reads = append(reads, routetest.Read(c, "GET", "k").Following())
			r.attempt(reads[len(reads)-1], miss)
		}
		if passed := r.Start(routetest.Write(c, "SET", "k").Following()); passed != tt.passes {
			t.Errorf("%s: the write passed: %t", tt.name, passed)
		}
		r.Pass(0)
		for _, read := range reads {
			if (read.Retries == 0) != tt.passes {
				t.Errorf("%s: a read was sent again %d times", tt.name, read.Retries)
			}
		}
	}
}

func TestAKeyThatNobodyFillsIsOpenUntilItIsWritten(t *testing.T) {
	r := start(t)
	first := r.contend(routetest.NewClient(1, nil), taken)
	var late *routetest.Request
	for waited := time.Duration(0); waited < patience(guardTime); waited += guardTime / 5 {
		late = r.contend(routetest.NewClient(2, nil), taken)
		r.Pass(guardTime / 5)
	}
	if !r.attempt(first, miss) || !r.attempt(late, miss) || !r.attempt(routetest.Read(routetest.NewClient(3, nil), "GET", "k"), miss) {
		t.Fatal("a reader still waits")
	}
	r.Route.Wrote(route.Write{Keys: [][]byte{[]byte("k")}})
	r.expect("release", free)
	r.contend(routetest.NewClient(4, nil), free)
}

func TestAJamIsClearedNoMoreOftenThanClientsResend(t *testing.T) {
	r := start(t)
	pooled := func(id uint64) *route.Client { return routetest.NewClient(id, &routetest.Connection{DoesResend: true}) }
	holder, other := pooled(1), pooled(2)
	for _, claim := range []route.Outcome{free, taken} { // its own miss, and the spare one
		read := r.contend(holder, claim)
		r.attempt(read, miss)
		read.Watcher.Ended()
	}
	r.Pass(guardTime - checkInterval)
	r.contend(holder, taken)
	pipelined := routetest.Read(pooled(3), "GET", "k").Following()
	r.attempt(pipelined, miss)
	r.expect("claim", taken)
	stranger := r.contend(routetest.NewClient(4, nil), taken)
	for clearing := range mostClearings + 1 {
		read := r.contend(other, taken)
		r.Pass(checkInterval)
		if read.TurnedAway != (clearing < mostClearings) || pipelined.TurnedAway || stranger.TurnedAway {
			t.Fatalf("clearing %d turned away: %t, %t and %t", clearing, read.TurnedAway, pipelined.TurnedAway, stranger.TurnedAway)
		}
		read.Watcher.Ended()
		r.Pass(clearingInterval(guardTime) - checkInterval)
	}
	r.expect("release", free)
}

func TestAJamIsClearedWhateverKeysItsReadersWaitFor(t *testing.T) {
	r := start(t)
	pooled := func(id uint64) *route.Client { return routetest.NewClient(id, &routetest.Connection{DoesResend: true}) }
	wait := func(c *route.Client) *routetest.Request {
		read := routetest.Read(c, "GET", "k2")
		r.attempt(read, miss)
		r.expect("claim", taken)
		return read
	}
	holder, other := pooled(1), pooled(2)
	for round := range 2 * mostClearings { // one jam after another, on a host where some read always waits
		loader := r.contend(holder, free)
		r.attempt(loader, miss)
		loader.Watcher.Ended()
		spare := wait(holder)
		r.attempt(spare, miss)
		spare.Watcher.Ended()
		first, second := wait(holder), wait(other)
		for range guardTime/checkInterval + 1 {
			r.Pass(checkInterval)
			for _, read := range []*routetest.Request{first, second} {
				if read.Retries > 0 { // it asks again, in vain
					read.Retries = 0
					r.attempt(read, miss)
					r.expect("claim", taken)
				}
			}
		}
		if !first.TurnedAway || !second.TurnedAway {
			t.Fatalf("round %d turned away: %t and %t", round, first.TurnedAway, second.TurnedAway)
		}
		first.Watcher.Ended()
		second.Watcher.Ended()
		r.Route.Wrote(route.Write{Keys: [][]byte{[]byte("k"), []byte("k2")}})
		r.expect("release", free)
		r.expect("release", free)
	}
}

func TestInARedisClusterAClaimHasItsKeysSlot(t *testing.T) {
	pool := &router.Pool{Protocol: router.RedisCluster}
	for _, key := range []string{"", "k", "{t}k", "a}b{", "{}x"} {
		if name := claimName(pool, []byte(key), 0); ring.Slot([]byte(name)) != ring.Slot([]byte(key)) || !router.Reserved([]byte(name)) {
			t.Errorf("the claim on %q is %q", key, name)
		}
	}
}
