package observe

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

const markup = "<img/src=x/onerror=document.title=1>"

// TestDashboard is one operator's visit, by keyboard alone and over https. The shifts of signin_test.go
// and the mishaps of mishaps_test.go follow, on the same cluster.
func TestDashboard(t *testing.T) {
	servers := testbed.StartServers(t, testbed.Redis, 6)
	spare, other, vault := servers[3], servers[4], servers[5]
	moves := testbed.NewMoveHooks(t)
	host := moves.Attach(testbed.Host{})
	carts := testbed.StartServers(t, testbed.Redis, 4, "--repl-diskless-sync-delay", "0")
	pages := testbed.Pool(t, "pages", servers[4:5], patient)
	c := testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, pool, servers[:3], patient), pages,
		testbed.Pool(t, cartsPool, carts[:3], patient, "distribution: modulo"),
		testbed.Pool(t, vaultPool, servers[5:], patient, "password: only-for-the-vault", "database: 1")), host, host, host)
	certificate := testbed.NewIdentity(t, adminHost, testbed.NewIdentity(t, "authority", nil))
	for _, p := range c.Proxies {
		p.Args = append(p.Args, "--admin-cert", certificate.CertFile, "--admin-key", certificate.KeyFile)
	}
	c.StartWithoutRace()
	stock(t, c.Proxies[0].Addr(pool))
	watched := c.Others(c.Leader())[0]
	b := startBrowser(t)
	if *screenshots == "" {
		browse(t, c.Addrs(pool), 4)
		b.hurry(4)
	} else {
		browse(t, c.Addrs(pool), 20)
	}

	t.Log("it asks for a token")
	token := newToken(t, watched, "on-call", api.Operator)
	b.do(chromedp.Navigate(pageOf(watched, "https")))
	b.signIn("wrong")
	b.await("#login-error", "does not accept that token")
	b.expectNone("#login", "secret", "--token-file")
	b.look("login", narrow, "light")
	b.signIn(" " + token + " ")
	b.await("#caller", "on-call", "operator")

	t.Log("it shows the whole cluster")
	b.await("#health", "Healthy")
	b.await("#proxies", "p1", "p2", "p3", "Leader")
	b.await("#nodes", servers[0].Addr, "Up", "%")
	b.await("#hot li", hottest)
	b.await("#events", "leading the cluster")
	if got := b.eval(`document.querySelector("#key-arcs").textContent`); !strings.Contains(got, "c: 3") {
		t.Errorf("the ring does not give node c about a third: %s", got)
	}

	t.Log("what if")
	b.await(".outcome.current", "ring", "hot keys move")
	b.await("#whatif-summary", "Adding d moves 25.0%")
	b.await(".outcome:last-child", "modulo")
	b.await(".outcome:last-child .moved.bad")
	b.tabTo("#add-addr")
	b.press(servers[0].Addr + kb.Enter)
	b.await("#plan .bad", servers[0].Addr)
	b.press(kb.Escape)

	t.Log("a move is started, watched and aborted, then run to its end")
	moves.PauseAt("catch-up")
	b.tabTo("#add-weight")
	b.tabTo("#add-addr") // which selects its text
	b.press(spare.Addr + kb.Enter)
	b.await("#plan", "of 4,800 keys", "will be copied")
	b.look("review", wide, "light")
	b.activate("#start")
	b.await("#move [aria-current]", "catch-up")
	b.look("moving", wide, "dark")
	b.activate("#abort")
	b.await("#move", "Last move", "add node d", "aborted", "unchanged")
	moves.Resume("catch-up")
	spare.Do("MSET", "theirs:1", "x", "theirs:2", "x")
	b.activate("#review")
	b.await("#plan .bad", "not empty")
	b.press(kb.Escape)
	b.tabTo("#flush")
	b.press(" ")
	b.activate("#review")
	b.await("#plan", "2 keys on "+spare.Addr+" will be erased (database 0: 2)", "will be copied")
	b.activate("#start")
	b.await("#move", "keys moved", "0 lost")
	b.await("#nodes", spare.Addr)
	b.await("#whatif-summary", "Adding e moves 20.0%")
	b.await("#health", "Healthy")
	reporter := watched.Dial(pool)
	reporter.Do("CLIENT", "SETNAME", "reports")
	reporter.Do("SET", shopKey(4000), strings.Repeat("v", 48<<10))
	reporter.Do("HGETALL", hottest)
	reporter.Do("GETT", hottest)
	b.await("#clients", "127.0.0.1", "connections")
	b.await("#commands li", "get", "p99")
	b.await("#biggest", shopKey(4000), "48 KiB", "reports (127.0.0.1:")
	b.await("#refusals", "Unknown command", "Wrong type of value", "reports (127.0.0.1:")
	b.awaitGone("#unitemized")
	b.eval("document.activeElement.blur()")
	if *screenshots != "" { // let the charts fill
		testbed.Eventually(t, "20 points", func() bool { return b.eval(`document.querySelector("polyline").points.length >= 20`) == "true" })
	}
	b.look("wide", wide, "dark")
	b.look("narrow", narrow, "dark")
	b.activate("#pause")
	b.await("#health", "Paused")
	b.press(kb.Enter)
	b.await("#health", "Healthy")
	b.tabTo("#op")
	b.press(kb.ArrowDown)
	b.await("#whatif-summary", "Removing a moves 25.0%")
	b.tabTo("#cold")
	b.press(" ")
	b.activate("#review")
	b.await("#plan .bad", " of 4,800 keys", "will be lost")
	b.press(kb.Escape)
	b.tabTo("#cold")
	b.press(" ")
	spare.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", fmt.Sprint(spare.StatInt("used_memory")+400<<10))
	b.activate("#review")
	b.await("#plan", "Afterwards", "the keys do not fit", spare.Addr+" holds")
	b.look("no-room", wide, "light")
	spare.Do("CONFIG", "SET", "maxmemory", "1gb")
	b.tabTo("#allow-eviction")
	b.press(" ")
	b.await("#plan", "remove node a", "will be copied", "1 GiB")
	b.activate("#start")
	b.await("#whatif-summary", "Node a is no longer in the pool")

	t.Log("a busy prefix is named, and is no problem")
	transaction, replies := "MULTI\r\n", "+OK\r\n"+strings.Repeat("+QUEUED\r\n", 20)+"*20\r\n"+strings.Repeat(":0\r\n", 20)
	for _, key := range testbed.KeyNames("<img>:", 20) {
		transaction += "EXISTS " + key + "\r\n"
	}
	watched.Dial(pool).Exchange(strings.Repeat(transaction+"EXEC\r\n", 400), strings.Repeat(replies, 400))
	b.await("#advice code", "proxyctl together '<img>:' --pool "+pool)
	b.await("#health", "Healthy")
	b.look("advice", narrow, "light")

	t.Log("keys and names stay text")
	browse(t, c.Addrs("pages")[:1], 0, markup, strings.Repeat("W", 300), "\x1b[2J\xff")
	b.activate(`#pools a[href$=pages]`)
	b.await("#hot", markup, `\x1b[2J\xff`, "WWW")
	b.tabTo("#op")
	b.press(kb.ArrowUp)
	b.tabTo("#add-name")
	b.press(markup)
	b.await("#whatif-summary", "Adding "+markup)
	if got := b.eval(`document.title + document.querySelectorAll("main img").length`); got != "ringproxy0" {
		t.Errorf("markup was obeyed: %s", got)
	}
	if got := b.eval(`performance.getEntriesByType("resource").filter(r => !r.name.startsWith(location.origin)).length`); got != "0" {
		t.Errorf("%s resources came from elsewhere", got)
	}

	t.Log("it shows trouble")
	other.Kill()
	b.await("#problems", "is down", "Remedy: bring its server back")
	b.await("#nodes", "Down")
	b.await("#events", "node is down")
	b.look("trouble", wide, "light")
	b.look("trouble-narrow", narrow, "light")

	shifts{watched: watched, vault: vault, operator: token}.run(b)
	mishaps{cluster: c, watched: watched, moves: moves, servers: carts[:3], spare: carts[3]}.run(b)
}

func TestOnlyThePageIsServedWithoutTheSecret(t *testing.T) {
	t.Parallel()
	secretFile := t.TempDir() + "/secret"
	const secret = "a-secret-of-some-length-for-the-test"
	testbed.WriteFile(t, secretFile, secret)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 1))), "--secret-file", secretFile)
	byName := func(r *http.Request) { r.Host = adminHost }
	withSecret := func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+secret) }
	for path, want := range map[string]string{
		"/": "401 200", "/assets/main.js": "200 200", "/assets/": "401 404", "/metrics": "401 200", "/api/v1/live": "401 200",
	} {
		without, body := get(t, p, path, byName)
		with, _ := get(t, p, path, byName, withSecret)
		if got := fmt.Sprint(without, with); got != want || strings.Contains(body, pool) {
			t.Errorf("%s: statuses %s, want %s; without the secret: %.200s", path, got, want, body)
		}
	}
}
