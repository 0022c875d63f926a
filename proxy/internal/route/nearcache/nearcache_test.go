package nearcache

import (
	"testing"
	"time"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/route/routetest"
	"ringproxy/router"
)

const life = time.Minute

type rig struct {
	*routetest.Worker
	t      *testing.T
	cache  *Cache
	client *route.Client
}

func start(t *testing.T) rig {
	pool := routetest.Pool("a")
	pool.Rules = []router.Rule{{Prefix: "hot", NearCache: life}}
	w := routetest.New(t, pool)
	cache := (*Cache)(nil).Next(w.Routes(), 0)
	w.Route = Wrap(w, w, cache, func(reply []byte) bool { return string(reply) != "once" })
	return rig{w, t, cache, routetest.NewClient(1, nil)}
}

func hit(value string) route.Outcome { return route.Outcome{Reply: []byte(value), Found: true} }

// expect reads a key, for which the node would give outcome.
func (r rig) expect(when, key string, outcome route.Outcome, want string) {
	r.t.Helper()
	read := routetest.Read(r.client, "GET "+key, key)
	if r.Start(read); len(r.Sent) > 0 {
		r.Answer(outcome)
	}
	if got := string(read.Outcomes[0].Reply); got != want {
		r.t.Errorf("%s, %s read as %q, want %q", when, key, got, want)
	}
}

func TestAHotKeyIsServedUntilItIsOldOrWritten(t *testing.T) {
	r := start(t)
	r.expect("at first", "hot", hit("1"), "1")
	r.expect("again", "hot", hit("2"), "1")
	r.Pass(life)
	r.expect("when old", "hot", hit("2"), "2")
	r.Route.Wrote(route.Write{Keys: [][]byte{[]byte("hot")}})
	r.expect("after a write", "hot", hit("3"), "3")
	r.Route.Wrote(route.Write{All: true})
	r.expect("after a flush", "hot", hit("4"), "4")
	if r.Counts().NearHits != 1 || len(r.Writes) != 2 {
		t.Errorf("%d hits were counted, and %d writes passed on", r.Counts().NearHits, len(r.Writes))
	}
}

func TestWhatIsNotKept(t *testing.T) {
	for _, tt := range []struct {
		name, key string
		outcome   route.Outcome
	}{
		{"a key with no rule", "cold", hit("1")},
		{"a miss", "hot", route.Outcome{Reply: []byte("nil"), Missing: true}},
		{"a reply for one reader", "hot", hit("once")},
		{"a reply that was streamed", "hot", hit("")},
	} {
		r := start(t)
		r.expect(tt.name, tt.key, tt.outcome, string(tt.outcome.Reply))
		r.expect("after "+tt.name, tt.key, hit("2"), "2")
	}
}

func TestAReplyThatCrossedAWriteIsNotKept(t *testing.T) {
	r := start(t)
	r.Start(routetest.Read(r.client, "GET hot", "hot"))
	r.Route.Wrote(route.Write{Keys: [][]byte{[]byte("hot")}})
	r.Answer(hit("old"))
	r.expect("after the write", "hot", hit("new"), "new")
}

func TestAReadBehindItsClientsWriteGoesToTheNode(t *testing.T) {
	r := start(t)
	r.expect("at first", "hot", hit("1"), "1")
	read := routetest.Read(r.client, "GET hot", "hot").Following()
	read.BehindWrite = true
	if r.Start(read); len(r.Sent) != 1 {
		t.Errorf("the read got %v", read.Outcomes)
	}
}

func TestTheCacheLastsForOneEpoch(t *testing.T) {
	r := start(t)
	pool := *r.Routes().Pool
	if r.cache.Next(routetest.New(t, pool).Routes(), 0) != r.cache {
		t.Error("an equal table has another cache")
	}
	pool.Epoch++
	if r.cache.Next(routetest.New(t, pool).Routes(), 0) == r.cache {
		t.Error("a later epoch has the same cache")
	}
}
