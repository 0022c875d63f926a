package access

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// Every key and value has the word hush in it, and every password the word mum.
const hush, mum = "hush", "mum-"

// lone is one proxy on loopback, with a token of each role under that role's name.
type lone struct {
	*testbed.Proxy
	servers []*testbed.Server
	secret  string
	tokens  map[api.Role]string
}

func (l lone) as(role api.Role) *api.Client { return clientOf(l.Host, l.Proxy, l.tokens[role]) }

func TestRoles(t *testing.T) {
	t.Parallel()
	l := lone{servers: testbed.StartServers(t, testbed.Redis, 4), secret: filepath.Join(t.TempDir(), "secret"), tokens: map[api.Role]string{}}
	testbed.WriteFile(t, l.secret, mum+"the-secret-of-the-cluster")
	l.Proxy = testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, l.servers[:2], patient)), "--data-dir", t.TempDir(), "--secret-file", l.secret)
	for _, role := range []api.Role{api.Viewer, api.Operator, api.Admin} {
		l.tokens[role] = issue(t, l.as(""), string(role), role)
	}
	t.Run("a viewer sees no key", l.viewerSeesNoKey)
	t.Run("an operator cannot widen access", l.operatorCannotEscalate)
	t.Run("the history", l.history)
	t.Run("every route with every role", l.everyRoute)
	t.Run("tokens end", l.tokensEnd)
	t.Run("proxyctl", l.proxyctl)
	t.Run("a restart keeps tokens and history, and no token is stored", l.restart)
}

// belowAdmin is the test's own word on who may use a route. Any other is for admins.
var belowAdmin = map[api.Role][]string{
	api.Viewer: {
		"GET /metrics", "GET /api/v1/", "GET /api/v1/whoami", "GET /api/v1/routes", "GET /api/v1/status", "GET /api/v1/live",
		"GET /api/v1/history", "GET /api/v1/pools/{pool}/move", "POST /api/v1/remaps",
	},
	api.Operator: {
		"GET /api/v1/topology", "POST /api/v1/plans", "POST /api/v1/estimates", "POST /api/v1/changes", "POST /api/v1/tails",
		"DELETE /api/v1/pools/{pool}/move", "DELETE /api/v1/pools/{pool}/moves/{id}", "POST /api/v1/failovers", "POST /api/v1/discards",
		"POST /api/v1/keys/purge", "POST /api/v1/keys/read", "POST /api/v1/keys/has", "POST /api/v1/keys/put", "POST /api/v1/keys/recent",
		"POST /api/v1/keys/trace", "GET /debug/pprof/", "GET /debug/pprof/{name}", "POST /debug/pprof/symbol",
	},
}

func (l lone) routes(t *testing.T) (routes []api.Route) {
	testbed.Must(t, l.Get("/api/v1/routes", &routes))
	return routes
}

// pathOf fills in a route's path with names that nothing has, but for the pool's.
func pathOf(route api.Route) string {
	return regexp.MustCompile(`\{\w+\}`).ReplaceAllString(strings.Replace(route.Path, "{pool}", pool, 1), "nothing")
}

// everyRoute takes the routes from the proxy, so a new one is tried too.
func (l lone) everyRoute(t *testing.T) {
	routes, below := l.routes(t), 0
	for _, route := range routes {
		name, least := route.Method+" "+route.Path, api.Admin
		for role, names := range belowAdmin {
			if slices.Contains(names, name) {
				least, below = role, below+1
			}
		}
		if route.Role != least {
			t.Errorf("%s is listed for the role %s, want %s", name, route.Role, least)
		}
		for role, token := range l.tokens {
			// Every route that reads a body refuses this one, so nothing changes.
			status, answer := plain(t, l.Host, l.Proxy, token, route.Method, pathOf(route), `{"no_such_field": 1}`)
			if denied := status == http.StatusForbidden; denied == role.Includes(least) || status == http.StatusUnauthorized || strings.Contains(answer, "see docs/api.md") {
				t.Errorf("%s as %s: %d %.200s", name, role, status, answer)
			}
		}
		request, err := http.NewRequestWithContext(t.Context(), route.Method, "http://"+l.Admin+pathOf(route), nil)
		testbed.Must(t, err)
		request.Host = "proxy.example" // which is not trusted, as localhost is
		response, err := http.DefaultClient.Do(request)
		testbed.Must(t, err)
		if response.Body.Close(); response.StatusCode != http.StatusUnauthorized {
			t.Errorf("%s with no token: %s", name, response.Status)
		}
	}
	if want := len(belowAdmin[api.Viewer]) + len(belowAdmin[api.Operator]); below != want || len(routes) <= want {
		t.Errorf("the proxy lists %d routes, and of them %d of the %d below admin", len(routes), below, want)
	}
}

// viewerSeesNoKey gets keys into hot keys, big values, advice, metrics, events, a failed
// move and the history. An operator's seeing them shows that they are there to be hidden.
func (l lone) viewerSeesNoKey(t *testing.T) {
	operator, conn := l.as(api.Operator), l.Dial(pool)
	conn.Do("SET", hush+"big", strings.Repeat(hush, 1000))
	testbed.Must(t, operator.Purge(t.Context(), api.Purge{Scope: api.Scope{Pool: pool}, Prefix: hush + "gone"}, func(api.Purged) error { return nil }))
	for i := range 20 { // on both servers, so that one copy of each is a stray
		for _, s := range l.servers[:2] {
			s.Do("SET", fmt.Sprint(hush, "stray", i), hush)
		}
	}
	_, err := operator.Change(t.Context(), api.Change{Goal: api.Goal{Op: api.Together, Prefixes: []string{hush + "stray"}}})
	testbed.Must(t, err)
	awaitEntry(t, operator, "operator", "together", api.EndedFailed)
	for _, s := range l.servers[:2] {
		for i := range 20 {
			s.Do("DEL", fmt.Sprint(hush, "stray", i))
		}
	}

	unseen := map[string][]string{
		"/api/v1/live":    {`"hot_keys":[{"key":"` + hush, `"biggest_values":[{"key":"` + hush, "prefix=" + hush, `"prefixes":["` + hush},
		"/api/v1/status":  {`"prefixes":["` + hush, `\"` + hush + "stray"},
		"/metrics":        {`prefixes="` + hush},
		"/api/v1/history": {hush + "gone"}, "/api/v1/pools/cache/move": {hush + "stray"},
	}
	spanning := []string{"MSETNX", hush + "big", hush} // which exists, so nothing is written
	for i := range 8 {
		spanning = append(spanning, fmt.Sprint(hush, "job:", i), hush)
	}
	traffic := func(rounds int) {
		for range rounds {
			conn.Do("GET", hush+"big")
			conn.Do(spanning...)
		}
	}
	traffic(300) // as many as make a prefix busy
	testbed.Retry(t, "an operator to see keys everywhere", func() (missing error) {
		traffic(20)
		for path, texts := range unseen {
			_, answer := plain(t, l.Host, l.Proxy, l.tokens[api.Operator], http.MethodGet, path, "")
			if err := testbed.CheckText(answer, texts...); err != nil {
				return fmt.Errorf("%s: %.300s", path, err)
			}
		}
		for _, route := range l.routes(t) {
			_, answer := plain(t, l.Host, l.Proxy, l.tokens[api.Viewer], route.Method, pathOf(route), "")
			if i := strings.Index(answer, hush); i >= 0 {
				t.Fatalf("%s shows a viewer a key: %s", route.Path, answer[max(i-200, 0):i+len(hush)])
			} else if unseen[pathOf(route)] != nil && route.Method == http.MethodGet && !strings.Contains(answer, api.Hidden) {
				missing = fmt.Errorf("%s has nothing hidden", route.Path)
			}
		}
		return missing
	})
}

func (l lone) operatorCannotEscalate(t *testing.T) {
	operator, bait := l.as(api.Operator), l.servers[3]
	edited := func(edit func(*router.Topology, *router.Pool)) api.Change {
		topology, err := operator.Topology(t.Context())
		testbed.Must(t, err)
		edit(&topology, &topology.Pools[0])
		return api.Change{Goal: api.Goal{Op: api.Apply, Topology: &topology}, Confirmed: true}
	}
	watcher, connections := bait.Dial(), regexp.MustCompile(`total_connections_received:(\d+)`)
	visits := func() string { return connections.FindStringSubmatch(fmt.Sprint(watcher.Do("INFO", "stats")))[1] }
	before := visits()
	for name, edit := range map[string]func(*router.Topology, *router.Pool){
		"the secret sent to a server of the operator's": func(_ *router.Topology, p *router.Pool) {
			p.BackendPassword = "${file:" + l.secret + "}"
			p.Nodes = append(p.Nodes, router.Node{Name: "z", Addr: bait.Addr, Weight: 1})
		},
		"a password": func(_ *router.Topology, p *router.Pool) { p.Password = mum + "of-the-operator" },
		"an address": func(_ *router.Topology, p *router.Pool) { p.Listen = testbed.FreeAddr(t) },
		"a database": func(_ *router.Topology, p *router.Pool) { p.Database = 3 },
		"a new pool": func(all *router.Topology, p *router.Pool) {
			twin := p.Clone()
			twin.Name, twin.Listen, twin.Nodes = "twin", testbed.FreeAddr(t), []router.Node{{Name: "z", Addr: bait.Addr, Weight: 1}}
			all.Pools = append(all.Pools, twin)
		},
	} {
		for _, route := range []string{"plans", "estimates", "changes"} {
			if err := operator.Call(t.Context(), testbed.Patience, http.MethodPost, route, edited(edit), new(api.Plan)); !strings.Contains(fmt.Sprint(err), "needs the role admin") {
				t.Errorf("%s, in %s: %v", name, route, err)
			}
		}
	}
	if after := visits(); after != before {
		t.Errorf("the proxy connected to the operator's server: %s connections, and now %s", before, after)
	}
	_, err := operator.Change(t.Context(), edited(func(_ *router.Topology, p *router.Pool) { p.Timeout *= 2 }))
	testbed.Must(t, err)
	_, err = l.as(api.Admin).Change(t.Context(), edited(func(_ *router.Topology, p *router.Pool) { p.Password = mum + "of-the-admin" }))
	testbed.Must(t, err)
	// The operator's copy has the mask in place of the password, which keeps it.
	_, err = operator.Change(t.Context(), edited(func(_ *router.Topology, p *router.Pool) { p.Timeout /= 2 }))
	testbed.Must(t, err)
}

// fill has the pool hold at least n keys.
func fill(t *testing.T, c *api.Client, n int) {
	t.Helper()
	items := make([]router.Item, n)
	for i := range items {
		items[i] = router.Item{Key: fmt.Append(nil, "filler", i), Value: []byte("v")}
	}
	_, err := c.Put(t.Context(), api.Put{Items: items})
	testbed.Must(t, err)
}

func (l lone) history(t *testing.T) {
	operator := l.as(api.Operator)
	before, err := operator.Status(t.Context())
	testbed.Must(t, err)
	issue(t, l.as(api.Admin), "another", api.Viewer)
	fill(t, operator, 600) // so that c's keys, at one a second, cannot leave before the abort
	add := api.Change{Goal: api.Goal{Op: api.AddNode, Node: "c", Addr: l.servers[2].Addr, IfVersion: before.Version}}
	_, err = operator.Change(t.Context(), add) // neither a token nor an entry has made it stale
	testbed.Must(t, err)
	testbed.ExpectText(t, awaitEntry(t, operator, "operator", "add-node", api.EndedDone),
		`"address":"127.0.0.1:`, `"target":"c `+l.servers[2].Addr, `"outcome":"switched"`, "keys moved: ")
	_, err = operator.Change(t.Context(), add)
	testbed.Must(t, err)
	awaitEntry(t, operator, "operator", "add-node", api.EndedUnchanged)

	_, err = operator.Change(t.Context(), api.Change{Goal: api.Goal{Op: api.RemoveNode, Node: "c"}, Rate: 1})
	testbed.Must(t, err)
	awaitEntry(t, operator, "operator", "remove-node", api.StillMoving)
	_, err = l.as(api.Admin).Abort(t.Context(), pool)
	testbed.Must(t, err)
	awaitEntry(t, operator, "operator", "remove-node", api.EndedAborted)
	awaitEntry(t, operator, "admin", "abort", api.EndedDone)
	awaitEntry(t, operator, "operator", "apply", api.EndedDenied)
	testbed.ExpectText(t, awaitEntry(t, operator, "admin", "apply", api.EndedDone), "password")

	// Credentials that are typed in the wrong place stay out of it.
	_, err = operator.Change(t.Context(), api.Change{Goal: api.Goal{Op: api.ReplaceNode, Node: l.tokens[api.Admin], Addr: "redis://user:" + mum + "in-a-url@127.0.0.1:1"}})
	expectError(t, err, "node")
	awaitEntry(t, operator, "operator", "replace-node", api.EndedFailed)
	h, err := operator.History(t.Context())
	testbed.Must(t, err)
	if text, _ := json.Marshal(h); strings.Contains(string(text), mum) || strings.Contains(string(text), api.TokenPrefix) {
		t.Errorf("the history has a credential: %s", text)
	}
	if denied := slices.DeleteFunc(h.Entries, func(e api.HistoryEntry) bool { return e.Name != "viewer" }); len(denied) < 10 || len(denied) > 20 {
		t.Errorf("the viewer's many denied requests have %d entries", len(denied))
	}
}

func (l lone) tokensEnd(t *testing.T) {
	admin := l.as(api.Admin)
	brief, err := admin.IssueToken(t.Context(), api.NewToken{Name: "brief", Role: api.Operator, ExpiresSeconds: 1})
	testbed.Must(t, err)
	// A trace answers only after its ten minutes, unless it is cut short.
	_, err = clientOf(l.Host, l.Proxy, brief.Token).Trace(t.Context(), api.Trace{Seconds: 600})
	expectError(t, err, "token brief expired")

	successor := clientOf(l.Host, l.Proxy, issue(t, admin, "brief", api.Operator))
	_, err = admin.IssueToken(t.Context(), api.NewToken{Name: "brief", Role: api.Admin})
	expectError(t, err, "there is a token named brief already")
	_, err = admin.RevokeToken(t.Context(), "brif")
	expectError(t, err, `did you mean "brief"?`)

	fill(t, successor, 3000)
	revocations := 0
	err = successor.Read(t.Context(), api.Read{Rate: api.MinRate}, func(api.Items) error { // which would take 30 s
		outcome, err := admin.RevokeToken(t.Context(), "brief")
		if outcome.Changed {
			revocations++
		}
		return err
	})
	if expectError(t, err, "has been revoked"); revocations != 1 {
		t.Errorf("it was revoked %d times", revocations)
	}
	if outcome, err := admin.RevokeToken(t.Context(), "brief"); err != nil || outcome.Changed {
		t.Errorf("a repeat gave %+v, %v", outcome, err)
	}
	// Although loopback needs no token, one that has ended does not count as none.
	if status, answer := plain(t, l.Host, l.Proxy, brief.Token, http.MethodGet, "/api/v1/status", ""); status != http.StatusUnauthorized {
		t.Errorf("got %d %.100s", status, answer)
	}
}

func (l lone) proxyctl(t *testing.T) {
	token := l.MustCtl("token", "on-call", "--role", "operator", "--expires", "90d")
	file := l.WriteFile("token", "\ufeff\r\n"+strings.TrimSpace(token)+" \r\n\r\n")
	testbed.ExpectText(t, l.MustCtl("whoami", "--token-file", file), "on-call, with the role operator, until ")
	testbed.ExpectText(t, l.MustCtl("token"), "on-call", "valid")
	testbed.ExpectText(t, l.MustCtl("history", "--count", "1"), "(local)", "done", "token on-call operator", "expires at")
	// A token in the environment comes before the secret there.
	env := testbed.Host{Env: []string{"PROXYCTL_TOKEN=" + token, "PROXYCTL_SECRET_FILE=" + l.secret}}
	testbed.ExpectText(t, env.Ctl(t, "--addr", l.Admin, "token", "--revoke", "admin").String(), "exit code 1", "needs the role admin")
}

func (l lone) restart(t *testing.T) {
	l.Restart()
	awaitEntry(t, l.as(api.Operator), "operator", "add-node", api.EndedDone)
	stored := testbed.Contents(t, l.Args[slices.Index(l.Args, "--data-dir")+1])
	stored["the log"] = l.Log()
	for name, text := range stored {
		if api.TokenShape.MatchString(text) || strings.Contains(text, mum+"the-secret") {
			t.Errorf("%s has a token or the secret", name)
		}
	}
}

func TestAProxyWithNoDataDirectoryTakesViewersFromAFile(t *testing.T) {
	t.Parallel()
	const token = "a-token-that-prometheus-was-given"
	file := filepath.Join(t.TempDir(), "viewers")
	testbed.WriteFile(t, file, token+"\n")
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 1))), "--viewer-token-file", file)
	_, err := clientOf(p.Host, p, "").IssueToken(t.Context(), api.NewToken{Name: "prometheus", Role: api.Viewer})
	expectError(t, err, "no --data-dir", "--viewer-token-file")
	if status, answer := plain(t, p.Host, p, token, http.MethodGet, "/metrics", ""); status != http.StatusOK {
		t.Errorf("got %d %.100s", status, answer)
	}
	_, err = clientOf(p.Host, p, token).Topology(t.Context())
	expectError(t, err, "has the role viewer")
}
