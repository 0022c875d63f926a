package observe

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/dashboard"
)

// stage serves the real page with canned replies, for states that are slow or hard to bring about.
type stage struct {
	*browser
	mu   sync.Mutex
	view api.Live
	// answers has, by method and path, what returns a reply: a message, an *api.Error, or a handler.
	answers map[string]func() any
	calls   map[string]int
}

// The keys of stage.answers.
const (
	getWhoAmI    = "GET /api/v1/whoami"
	getLive      = "GET /api/v1/live"
	postRemap    = "POST /api/v1/remaps"
	postEstimate = "POST /api/v1/estimates"
	postChange   = "POST /api/v1/changes"
)

// hangUp is a reply that is lost.
var hangUp = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })

// openStage opens the page on a healthy cluster of three proxies, with a pool of the nodes a, b and c.
func openStage(t *testing.T, b *browser) *stage {
	s := &stage{browser: b, answers: map[string]func() any{}, calls: map[string]int{}}
	s.view = api.Live{At: time.Now(), Events: []api.Event{}, Status: api.Status{
		About: api.About{ID: "p1", Release: "1.2.3"}, Version: 7, Leader: "p1", Problems: []api.Problem{}, Advice: []api.Advice{},
		Pools: []api.Pool{{Name: pool, Protocol: "redis", Listen: "10.0.0.1:6379", Distribution: "ring", Hash: "xxhash"}},
	}}
	s.view.Pools = []api.PoolTraffic{{Name: pool, HotKeys: []api.HotKey{}, Slow: []api.Slow{}}}
	for i := 1; i <= 3; i++ {
		id, host := fmt.Sprint("p", i), fmt.Sprint("10.0.0.", i)
		s.view.Status.Proxies = append(s.view.Status.Proxies, api.Proxy{ID: id, Peer: host + ":7401", Admin: host + ":7400", AdminTLS: true, Voter: true, InTouch: true})
		s.view.Proxies = append(s.view.Proxies, api.ProxyTraffic{ID: id, Itemized: true})
	}
	setNodes(&s.view, "a", "b", "c")
	s.answer(getWhoAmI, api.Caller{Name: api.LocalProgram, Role: api.Admin})
	s.answer(postRemap, api.RemapReport{Remapping: api.Remapping{Least: 0.25, Distributions: []api.RemapResult{}}})
	server := httptest.NewServer(s)
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	b.do(chromedp.Navigate(server.URL))
	b.await("#whatif-summary", "Adding d")
	return s
}

// setNodes gives the first pool nodes that are up.
func setNodes(view *api.Live, names ...string) {
	described, traffic := &view.Status.Pools[0], &view.Pools[0]
	described.Nodes, traffic.Nodes = nil, nil
	for i, name := range names {
		described.Nodes = append(described.Nodes, api.Node{Name: name, Addr: fmt.Sprintf("10.0.1.%d:6379", i+1), Weight: 1, Up: true})
		traffic.Nodes = append(traffic.Nodes, api.NodeTraffic{
			Name: name, Share: 1 / float64(len(names)), Traffic: api.Traffic{Requests: 123456, Hits: 9, Misses: 1, P99MS: 1234},
		})
	}
}

func (s *stage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if dashboard.Has(r) {
		dashboard.Serve(w, r, false)
		return
	}
	route := r.Method + " " + r.URL.Path
	s.mu.Lock()
	s.calls[route]++
	answer := s.answers[route]
	view, _ := json.Marshal(s.view) // which has nothing that cannot be
	s.mu.Unlock()
	var reply any = &api.Error{Code: api.NotFound, Message: "the test has no answer to " + route}
	if answer != nil {
		reply = answer()
	} else if route == getLive {
		reply = json.RawMessage(view)
	}
	switch reply := reply.(type) {
	case http.Handler:
		reply.ServeHTTP(w, r)
		return
	case *api.Error:
		w.WriteHeader(reply.Code.HTTPStatus())
	}
	_ = json.NewEncoder(w).Encode(reply) // fails only if the page has gone
}

// answer sets the reply to a route. With nil, there is none but to getLive.
func (s *stage) answer(route string, reply any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.answers[route] = nil; reply != nil {
		s.answers[route] = func() any { return reply }
	}
}

// withhold keeps a route's reply back until it is sent to the channel.
func (s *stage) withhold(route string) chan<- any {
	s.mu.Lock()
	defer s.mu.Unlock()
	replies := make(chan any, 1)
	s.answers[route] = func() any {
		select {
		case reply := <-replies:
			return reply
		case <-s.t.Context().Done():
			return hangUp
		}
	}
	return replies
}

func (s *stage) change(edit func(view *api.Live)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.view)
}

func (s *stage) showMove(m api.Move) {
	s.change(func(view *api.Live) { view.Status.Pools[0].Move = &m })
}

func (s *stage) called(route string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[route]
}
