package redis

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// teachForGood gives a session's pool a catalog that never grows old.
func teachForGood(s wire.Session, routes *router.Routes, catalog *command.Catalog) {
	s.(*session).state.learner.last.Store(&lesson{catalog: catalog, ended: time.Now().Add(time.Hour), servers: servingAddrs(routes)})
}

func TestALearntCommandOnOneKeyIsPlainAndAllocatesNothing(t *testing.T) {
	routes := testRoutes(t, router.Settings{})
	_, s := newTestSession(routes)
	first := []command.KeyRule{{Begin: 1, Step: 1}}
	teachForGood(s, routes, command.NewCatalog([]command.Description{
		{Name: "m.get", Arity: -1, Keys: first}, {Name: "m.set", Arity: -1, Write: true, Keys: first},
	}))
	in, run := []byte(testbed.RESP("M.GET", "a")+testbed.RESP("GET", "a")+testbed.RESP("m.set", "a", "1")+testbed.RESP("m.nope", "a")), make([]wire.Plain, 8)
	n := 0
	if allocations := testing.AllocsPerRun(20, func() { n, _ = s.NextPlain(in, run) }); allocations > 0 || n != 3 || run[0].Write || !run[2].Write {
		t.Errorf("got %+v with %v allocations", run[:n], allocations)
	}
}

// teachers are two nodes whose one command has its key at keyAt. The second answers after delay.
type teachers struct {
	wire.Pool
	wire.Permit
	routes *router.Routes

	mu    sync.Mutex
	keyAt string
	delay time.Duration
	asked [2]int
}

func (p *teachers) Admit(context.Context, wire.Access) (wire.Permit, error) { return p, nil }
func (p *teachers) Routes() *router.Routes                                  { return p.routes }
func (p *teachers) Down(int) error                                          { return nil }
func (p *teachers) Release(bool) error                                      { return nil }

func (p *teachers) Send(requests ...wire.Request) []wire.Result {
	p.mu.Lock()
	p.asked[requests[0].Node]++
	reply, delay := strings.ReplaceAll("*1|*6|$1|m|:-1|*0|:@|:@|:1|", "@", p.keyAt), p.delay*time.Duration(requests[0].Node)
	p.mu.Unlock()
	time.Sleep(delay)
	return []wire.Result{{Reply: []byte(strings.ReplaceAll(reply, "|", "\r\n"))}}
}

func TestWhenTheNodesAreAsked(t *testing.T) {
	routes := testRoutes(t, router.Settings{})
	synctest.Test(t, func(t *testing.T) {
		var l learner
		pool := &teachers{routes: routes, keyAt: "1"}
		for _, step := range []struct {
			what           string
			after          time.Duration
			name, keyAt    string
			delay, waits   time.Duration
			key            string
			askedA, askedB int
		}{
			{"at the first use", 0, "m", "1", 0, 0, "x", 1, 1},
			{"not for a flood", askAgain / 2, "nope", "1", 0, 0, "", 1, 1},
			{"for an unknown name, later", askAgain, "nope", "1", 0, 0, "", 2, 2},
			{"not for a known one", reviseAfter / 2, "m", "2", 0, 0, "x", 2, 2},
			{"behind a request's back", reviseAfter / 2, "m", "2", time.Millisecond, 0, "x", 3, 3},
			{"which the next one gains by", time.Second, "m", "2", 0, 0, "y", 3, 3},
			{"before a request, after a pause", trustFor, "m", "1", time.Millisecond, time.Millisecond, "x", 4, 4},
			{"without waiting long for one", trustFor, "m", "1", time.Hour, stragglerWait, "x", 5, 5},
			{"nor asking that one twice", trustFor, "m", "1", 0, 0, "x", 6, 5},
		} {
			time.Sleep(step.after)
			pool.mu.Lock()
			pool.keyAt, pool.delay = step.keyAt, step.delay
			pool.mu.Unlock()
			start, args, key := time.Now(), resp.Arguments(nil, resp.Request(step.name, "x", "y")), ""
			if spec := l.await(t.Context(), pool, routes, func(c *command.Catalog) bool { return c.Serves(args) }).Find(args); spec != nil {
				key = string(spec.AppendKeys(nil, args)[0])
			}
			synctest.Wait()
			if waited := time.Since(start); waited != step.waits || key != step.key || pool.asked != [2]int{step.askedA, step.askedB} {
				t.Errorf("%s: waited %v for the key %q, and asked %v times", step.what, waited, key, pool.asked)
			}
		}
		time.Sleep(time.Hour)
	})
}
