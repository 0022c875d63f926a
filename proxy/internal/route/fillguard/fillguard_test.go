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
	if !r.attempt(routetest.Read(c, "GET", "k2"), miss) {
		t.Fatal("a client with a claim had to wait")
	}
	r.expect("claim", taken)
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
	r, leaving := start(t), false
	read := r.contend(routetest.NewClient(1, &leaving), taken)
	leaving = true
	if r.Pass(checkInterval); read.Retries != 1 || !r.attempt(read, miss) {
		t.Error("a client that is leaving still waits")
	}
	if read = r.contend(routetest.NewClient(2, nil), route.Outcome{Err: wire.ErrUnavailable}); !r.attempt(read, miss) {
		t.Error("a client waits for a claim that the node lacks")
	}
}

func TestAGuardedReadGoesAloneAndNoWritePassesIt(t *testing.T) {
	r, c := start(t), routetest.NewClient(1, nil)
	guarded, other := routetest.Read(c, "GET", "k"), routetest.Read(c, "GET", "other")
	guarded.InRun, other.InRun = true, true
	if r.Start(guarded) || !r.Start(other) {
		t.Fatal("a run must take every read but a guarded one")
	}
	r.Start(routetest.Read(c, "GET", "k").Following())
	if r.Start(routetest.Write(c, "SET", "k").Following()) || !r.Start(routetest.Read(c, "GET", "other").Following()) {
		t.Error("only reads may follow a guarded read")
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
