package observe

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

// vaultPool has a password, so it is a risk to give its server to a pool that has none.
const vaultPool = "vault"

// changeControls are those that only an operator may use.
const changeControls = "#review, #add-addr, #flush, #cold, #abort"

func newToken(t *testing.T, p *testbed.Proxy, name string, role api.Role, flags ...string) string {
	t.Helper()
	return strings.TrimSpace(p.Ctl(append([]string{"token", name, "--role", string(role)}, flags...)...).Must(t))
}

// signIn types a token into the field that has the focus.
func (b *browser) signIn(token string) {
	b.t.Helper()
	b.await("#login")
	b.press(token + kb.Enter)
}

// pageOf returns the address of a proxy's page for the busy pool, by a name that needs a token.
func pageOf(p *testbed.Proxy, scheme string) string {
	return scheme + "://" + adminHost + ":" + testbed.Port(p.Admin) + "/#pool=" + pool
}

// shifts are the visits of people with other roles to a real cluster's page, in one tab.
type shifts struct {
	watched *testbed.Proxy
	// vault is the server of vaultPool.
	vault *testbed.Server
	// operator is the token with which the page is signed in, before and afterwards.
	operator string
}

func (s shifts) run(b *browser) {
	b.click(`#pools a[href$=` + pool + `]`)
	b.await("#hot", hottest)
	_ = b.run("an operator is refused, and stays signed in", s.forbidden) &&
		b.run("signing out leaves nothing behind", s.signOut) &&
		b.run("a viewer", s.viewer) &&
		b.run("a token expires", s.expiry) &&
		b.run("an admin accepts a risk", s.risk) &&
		b.run("a revocation leaves nothing behind", s.revocation) &&
		b.run("the secret serves as a token, and is pointed out", s.secret) &&
		b.run("plain HTTP", s.plainHTTP)
}

func (s shifts) reviewTheVault(b *browser) {
	b.enter("#op", "add-node")
	b.enter("#add-name", "v")
	b.enter("#add-addr", s.vault.Addr)
	b.click("#review")
}

func (s shifts) forbidden(_ *testing.T, b *browser) {
	s.reviewTheVault(b)
	b.await("#plan", "The review failed", "needs the role admin")
	b.await("#start:disabled")
	b.click("#cancel")
	b.enter("#add-name", "w")
	b.await("#whatif-summary", "Adding w")
	b.await("#caller", "on-call", "operator")
}

func (s shifts) signOut(_ *testing.T, b *browser) {
	b.awaitValue("true", `document.body.textContent.includes(%q)`, hottest)
	b.reloading(func() { b.activate("#sign-out") })
	b.await("#login")
	b.awaitGone("#login-error, #caller, #sign-out, #view")
	b.awaitValue("0,0,,false", `[sessionStorage.length, localStorage.length, document.cookie, document.body.textContent.includes(%q)]`, hottest)
}

func (s shifts) viewer(t *testing.T, b *browser) {
	b.signIn(newToken(t, s.watched, "wall", api.Viewer, "--expires", "90d"))
	b.await("#caller", "wall", "viewer", "until")
	b.await("#watching", "key names are hidden")
	b.await("#hot li:nth-child(2)", api.Hidden)
	b.await("#biggest", api.Hidden, "48 KiB")
	b.await(".outcome.current", "sample keys move")
	b.await("#no-change", "needs the role operator")
	b.awaitGone(changeControls)
	b.tabTo("#add-name")
	b.press("x" + kb.Enter)
	b.await("#whatif-summary", "Adding x")
	b.awaitGone("#confirm, #outage")
	b.awaitValue("false", `document.documentElement.outerHTML.includes(%q)`, hottest)
	b.look("viewer", wide, "light")
	b.look("viewer-narrow", narrow, "dark")
	s.watched.MustCtl("token", "--revoke", "wall")
	b.await("#login-error", "You have been signed out", "revoked")
}

func (s shifts) expiry(t *testing.T, b *browser) {
	b.signIn(newToken(t, s.watched, "brief", api.Viewer, "--expires", "2s"))
	b.await("#login-error", "token brief expired at")
	b.awaitGone("#view, #caller, #sign-out, #pools a")
	b.look("expired", wide, "dark")
}

func (s shifts) risk(t *testing.T, b *browser) {
	b.signIn(newToken(t, s.watched, "root", api.Admin))
	b.await("#hot", hottest)
	b.awaitGone("#watching, #no-change")
	s.reviewTheVault(b)
	b.await("#risks", "This opens up pool "+vaultPool+": pool "+pool+" uses its servers")
	b.await("#start", "Accept and start")
	b.look("risk", wide, "light")
	b.look("risk-narrow", narrow, "dark")
	b.click("#start")
	b.await("#move", "Last move", "add node v", "keys moved")
	testbed.ExpectText(t, s.watched.MustCtl("history", "--count", "1"), "root", "add-node v")
}

func (s shifts) revocation(_ *testing.T, b *browser) {
	b.awaitValue("true", `document.documentElement.outerHTML.includes(%q)`, hottest)
	s.watched.MustCtl("token", "--revoke", "root")
	b.await("#login-error", "You have been signed out", "revoked")
	b.awaitValue("0,false", `[sessionStorage.length, document.documentElement.outerHTML.includes(%q)]`, hottest)
}

func (s shifts) secret(t *testing.T, b *browser) {
	b.signIn(strings.TrimSpace(testbed.ReadFile(t, s.watched.SecretFile)))
	b.await("#caller .warn", "The cluster's secret")
}

func (s shifts) plainHTTP(_ *testing.T, b *browser) {
	b.reloading(func() { b.click("#sign-out") })
	b.do(chromedp.Navigate(pageOf(s.watched, "http")))
	b.await("#login", "plain HTTP", "https://")
	b.awaitGone("#token")
	b.look("unencrypted", narrow, "light")
	b.do(chromedp.Navigate("http://" + s.watched.Admin))
	b.await("#caller", "On the proxy's host", "admin")
	b.awaitGone("#sign-out")
	b.do(chromedp.Navigate(pageOf(s.watched, "https")))
	b.signIn(s.operator)
	b.await("#caller", "on-call")
}

// aViewerCannotAbort needs a move that is under way, and a name that is as long as can be.
func aViewerCannotAbort(t *testing.T, s *stage) {
	s.showMove(addingD("copy"))
	s.await("#abort")
	s.answer(getWhoAmI, api.Caller{Name: strings.Repeat("W", 64), Role: api.Viewer, Expires: time.Now().Add(time.Hour)})
	s.change(func(view *api.Live) {
		view.Pools[0].Slow = []api.Slow{{Key: api.Hidden, Behind: api.Hidden, Role: "waited", Command: "get", Node: "a", At: time.Now(), MS: 20}}
	})
	s.do(chromedp.Reload())
	s.await("#move", "Moving keys", "Aborting it needs the role operator")
	s.await("#slow", "Waited behind another request")
	s.awaitGone(changeControls)
	s.look("viewer-move", narrow, "light")

	t.Log("a refusal that is not about the token is an outage, and asks for none")
	s.answer(getLive, &api.Error{Code: api.Forbidden, Message: "that needs the role operator"})
	s.await("#outage", "needs the role operator")
	s.awaitGone("#login")
}

func onlyRisksThatWereShownAreConfirmed(t *testing.T, s *stage) {
	sent := make(chan map[string]any, 10)
	s.answer(postChange, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var change map[string]any
		_ = json.NewDecoder(r.Body).Decode(&change) // or else it lacks the fields
		sent <- change
		var reply any = api.Plan{}
		if change["confirmed"] != true {
			w.WriteHeader(api.Unconfirmed.HTTPStatus())
			reply = &api.Error{Code: api.Unconfirmed, Message: "pass --yes"}
		}
		_ = json.NewEncoder(w).Encode(reply) // fails only if the page has gone
	}))
	s.review(planOfD())
	s.await("#start:enabled")
	s.awaitGone("#risks")
	risky := planOfD()
	risky.Risks = []api.Risk{{Kind: api.Opens, Pool: "vault", Text: markup}, {Kind: api.Disrupts, Text: "it listens elsewhere"}}
	s.answer(postEstimate, risky)
	s.click("#start")
	s.await("#risks", "This opens up pool vault: "+markup, "This could stop clients of every pool: it listens elsewhere")
	s.await("#notices", "The change was refused", "risks that its review did not show")
	if change := <-sent; change["confirmed"] != nil || len(sent) > 0 {
		t.Errorf("before any risk was accepted, the page sent %v and %d more", change, len(sent))
	}
	s.click("#start")
	s.await("#notices", "There was nothing left to do")
	if change := <-sent; change["confirmed"] != true || change["if_version"] != float64(risky.Version) {
		t.Errorf("the page sent %v", change)
	}
}

// Advice about an exposed secret has steps, but no command.
func anExposureIsExplained(_ *testing.T, s *stage) {
	s.change(func(view *api.Live) {
		view.Status.Problems = []api.Problem{{Kind: api.TokenExposed, Problem: "token on-call reached proxy p1 unencrypted", Remedy: "run: proxyctl token --revoke on-call"}}
		view.Status.Advice = []api.Advice{{
			Kind: api.AdviceKind(api.SecretExposed), Advice: "the secret reached proxy p1 unencrypted", Steps: []string{"finish the upgrade", "rotate the secret"},
		}}
	})
	s.await("#problems", "token on-call reached", "proxyctl token --revoke on-call")
	s.await("#advice", "the secret reached", "finish the upgrade", "rotate the secret")
}
