// Package applying_test runs changes that could open a pool up or take it down, and
// commands with misspelt names, through proxyctl, the admin API and real servers.
package applying_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
)

func TestMain(m *testing.M) { testbed.RunParallel(m, 4) }

const pool = "cache"

func refused(t *testing.T, r testbed.Result, want ...string) {
	t.Helper()
	if r.Code != 1 {
		t.Errorf("want a failure, got %v", r)
	}
	testbed.ExpectText(t, r.Stderr, want...)
}

func TestChangesAreTriedAndConfirmed(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2, "--requirepass", "inner", "--databases", "4", "--user", "mute", "on", ">hush", "+ping")
	listen := testbed.FreeAddr(t)
	text := func(settings ...string) string {
		return testbed.Topology(testbed.PoolAt(listen, pool, testbed.Redis, testbed.Addrs(servers), settings...))
	}
	const outer, inner = "password: outer", "backend_password: inner"
	p := testbed.StartProxy(t, text(outer, inner), "--data-dir", t.TempDir())
	p.AwaitWhole()
	client := &api.Client{Addrs: []string{p.Admin}}
	change := func(confirmed bool, settings ...string) (api.Plan, error) {
		topology, _, err := config.Parse("next.yaml", []byte(text(settings...)))
		testbed.Must(t, err)
		return client.Change(t.Context(), api.Change{Goal: api.Goal{Op: api.Apply, Topology: &topology}, Confirmed: confirmed})
	}
	expectAsBefore := func() {
		t.Helper()
		c := p.Dial(pool)
		testbed.ExpectText(t, c.Do("GET", "k")+c.Do("AUTH", "outer")+c.Do("SET", "k", "v"), "NOAUTH", "+OK\r\n+OK\r\n")
	}

	for want, settings := range map[string][]string{
		"refused backend_password": {outer, "backend_password: wrong"},
		"needs a password":         {outer},
		"denies that login a GET":  {outer, "backend_user: mute", "backend_password: hush"},
		"has no database 9":        {outer, inner, "databases: [0, 9]"},
		"check backend_tls":        {outer, inner, "backend_tls: {ca: " + testbed.NewIdentity(t, "ca", nil).CertFile + "}"},
		`of user "web"`:            {outer, inner, `users: [{name: web, password: "${NOT_SET}", acl: "~* +get"}]`},
	} {
		_, err := change(true, settings...)
		testbed.ExpectTextOf(t, strings.Join(settings, ", "), err, want)
	}
	expectAsBefore()

	_, err := change(false, inner)
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != api.Unconfirmed {
		t.Errorf("dropping the password through the API: %v", err)
	}
	open := p.WriteFile("open.yaml", text(inner))
	refused(t, p.Ctl("apply", open), "opens up pool cache: password is dropped", "pass --yes")
	expectAsBefore()

	withPool := func(addr string) string {
		return p.WriteFile("more.yaml", p.MustCtl("export")+"  new: {protocol: redis, listen: '"+testbed.FreeAddr(t)+"', nodes: ['"+addr+"']}\n")
	}
	refused(t, p.Ctl("apply", withPool(testbed.FreeAddr(t))), "pool new: none of its servers answers", "pass --yes")

	// A dead server blocks nothing, but a change that nothing could be tried on is a risk.
	servers[0].Kill()
	plan, err := change(false, outer, inner, "backend_user: default")
	testbed.Must(t, err)
	testbed.ExpectTextOf(t, "the notes", plan.Notes, "cannot use "+servers[0].Addr)
	servers[1].Kill()
	_, err = change(false, outer, "backend_password: unproven")
	testbed.ExpectTextOf(t, "with no server", err, "could not be tried", `"confirmed": true`)

	testbed.ExpectText(t, p.MustCtl("apply", open, "--yes"), "opens up pool cache")
	p.Dial(pool).Exchange("PING\r\n", "+PONG\r\n")
	testbed.ExpectText(t, p.MustCtl("apply", open), "nothing to do")
}

func TestEveryProxyTriesAndNamesMustHaveExisted(t *testing.T) {
	t.Parallel()
	servers, listen := testbed.StartServers(t, testbed.Redis, 2, "--requirepass", "inner"), testbed.FreeAddr(t)
	text := func(password string) string {
		return testbed.Topology(testbed.PoolAt(listen, pool, testbed.Redis, testbed.Addrs(servers), "backend_password: "+password))
	}
	right := testbed.Host{Env: []string{"INNER=inner"}}
	c := testbed.NewCluster(t, text("inner"), right, right, testbed.Host{Env: []string{"INNER=stale"}})
	c.Start()
	c.AwaitWhole()
	refused(t, c.Ctl("apply", c.Proxies[0].WriteFile("next.yaml", text("${INNER}")), "--yes"), "proxy p3 could not serve that", "refused backend_password")

	refused(t, c.Ctl("remove-node", "typo", "--yes"), `there is no node "typo"; use one of a, b`)
	refused(t, c.Ctl("failover", "typo"), `there is no node "typo"; use one of a, b`)
	refused(t, c.Ctl("remove-proxy", "p9"), "its proxies are p1, p2, p3")
	c.MustCtl("remove-node", "b", "--yes")
	testbed.ExpectText(t, c.MustCtl("remove-node", "b", "--yes"), "removed already", "nothing to do")
}

func TestAReloadIsTried(t *testing.T) {
	t.Parallel()
	testbed.NeedLogin(t, testbed.Memcached)
	logins := t.TempDir() + "/logins"
	testbed.WriteFile(t, logins, "app:inner\n")
	server, listen := testbed.StartMemcached(t, "-Y", logins), testbed.FreeAddr(t)
	text := func(settings ...string) string {
		return testbed.Topology(testbed.PoolAt(listen, pool, testbed.Memcached, []string{server.Addr}, settings...))
	}
	p := testbed.StartProxy(t, text("backend_user: app", "backend_password: inner"))
	for want, settings := range map[string][]string{
		"refused backend_password": {"backend_user: app", "backend_password: wrong"},
		"needs a login":            nil,
	} {
		testbed.WriteFile(t, p.Config, text(settings...))
		p.Signal(syscall.SIGHUP)
		p.AwaitProblem("", want)
		p.Dial(pool).Speaking(testbed.Memcached).Set("k", "v")
	}
	testbed.WriteFile(t, p.Config, text("backend_user: app", "backend_password: inner", "password: outer"))
	p.Signal(syscall.SIGHUP)
	p.AwaitLog("could stop clients of pool cache: they must give the password")
}

func TestStatusReportsAWrongPlacement(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	for i, server := range servers {
		server.Client().SetAll(testbed.KeyNames("secret"+testbed.NodeName(i), 200), func(string) string { return "v" })
	}
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers)), "--data-dir", t.TempDir())
	problem := p.AwaitProblem("strays", "pool cache: about")
	testbed.ExpectText(t, problem.Remedy, "proxyctl adopt", "proxyctl strays --pool cache")
	if strings.Contains(problem.Problem+problem.Remedy, "secret") {
		t.Errorf("a key is named: %+v", problem)
	}
	p.MustCtl("strays", "--rehome", "--yes")
	if found := p.Status().ProblemsOf("strays"); len(found) > 0 {
		t.Errorf("after the strays were rehomed: %+v", found)
	}
}
