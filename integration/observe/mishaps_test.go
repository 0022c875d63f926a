package observe

import (
	"errors"
	"fmt"
	"testing"

	"github.com/dustin/go-humanize"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

// cartsPool has three nodes under modulo.
const cartsPool = "carts"

// mishaps are what can happen to a real cluster while its page is open. Each starts where the last one ended.
type mishaps struct {
	cluster *testbed.Cluster
	// watched serves the page.
	watched *testbed.Proxy
	moves   testbed.MoveHooks
	// servers are those of cartsPool.
	servers []*testbed.Server
	spare   *testbed.Server
}

func (m mishaps) run(b *browser) {
	stock(b.t, m.watched.Addr(cartsPool))
	b.click(`#pools a[href$=carts]`)
	b.await("#pool-facts", "modulo")
	_ = b.run("a cold removal is counted", m.coldRemoval) &&
		b.run("the reply to Start is lost", m.lostReply) &&
		b.run("an abort names its move", m.staleAbort) &&
		b.run("someone else removes the chosen node", m.chosenNodeLeaves) &&
		b.run("replicas", m.replicas) &&
		b.run("the token is revoked in a pause", m.revokedToken) &&
		b.run("the page's proxy dies in a pause", m.deadProxy)
}

func (m mishaps) ctl(t *testing.T, args ...string) string {
	t.Helper()
	return m.watched.Ctl(append(args, "--pool", cartsPool)...).Must(t)
}

func (m mishaps) client(t *testing.T) *api.Client {
	return &api.Client{Addrs: []string{m.watched.Admin}, LeaderWait: testbed.Patience}
}

func (m mishaps) coldRemoval(t *testing.T, b *browser) {
	counted := testbed.Decode[api.Plan](t, m.ctl(t, "--json", "remove-node", "c", "--cold", "--dry-run")).Estimates[0]
	if own := counted.Servers[2].Keys; counted.Moving < own*3/2 {
		t.Fatalf("%d keys change server, of which node c has %d; under modulo the others must lose keys too", counted.Moving, own)
	}
	b.enter("#op", "remove-node")
	b.enter("#remove-name", "c")
	b.click("#cold")
	b.click("#review")
	b.await("#plan .bad", humanize.Comma(counted.Moving)+" of 4,800 keys", "will be lost")
	for i, server := range counted.Servers {
		b.await(fmt.Sprintf("#plan tr:nth-child(%d) [data-label=Loses]", i+1), humanize.Comma(server.Gives))
	}
	b.look("cold", wide, "light")
	b.look("cold-narrow", narrow, "light")
	b.click("#cancel")
	testbed.ExpectText(t, m.watched.Ctl("remove-node", "c", "--cold", "--pool", cartsPool).Stderr, humanize.Comma(counted.Moving)+" keys will be lost in all")
}

func (m mishaps) lostReply(_ *testing.T, b *browser) {
	b.eval(`(real => window.fetch = async (url, options) => {
		const response = await real(url, options);
		if (!url.endsWith("changes")) return response;
		window.fetch = real;
		throw new TypeError("the reply is lost");
	})(window.fetch)`)
	m.moves.PauseAt("catch-up")
	b.enter("#op", "add-node")
	b.enter("#add-addr", m.spare.Addr)
	b.click("#review")
	b.click("#start")
	b.await("#notices", "The change has started, although its answer was lost", "add node d")
	b.click("#notices button")
	b.await("#move", "Moving keys", "add node d at "+m.spare.Addr)
}

func (m mishaps) staleAbort(t *testing.T, b *browser) {
	client := m.client(t)
	first, err := client.Move(t.Context(), cartsPool)
	testbed.Must(t, err)
	b.click("#pause")
	testbed.ExpectText(t, m.ctl(t, "abort", "--move", first.ID), "aborted the move (add node d")
	testbed.ExpectText(t, m.ctl(t, "abort", "--move", first.ID), "nothing to do", "has been aborted")
	_, err = client.Change(t.Context(), api.Change{Goal: api.Goal{Op: api.RemoveNode, Pool: cartsPool, Node: "b"}})
	testbed.Must(t, err)

	b.click("#abort")
	b.await("#notices", "Nothing was aborted", "add node d", "the newest is", "remove node b")
	b.look("stale-abort", narrow, "dark")
	b.click("#notices button")
	_, err = client.AbortMove(t.Context(), cartsPool, first.ID)
	if refusal, refused := errors.AsType[*api.Error](err); !refused || refusal.Code != api.Stale {
		t.Errorf("an abort of the earlier move gives %v, and should be stale", err)
	}
	for _, id := range []string{first.ID, ""} { // as from a script whose variable is not set
		if result := m.watched.Ctl("abort", "--pool", cartsPool, "--move", id); result.Code == 0 {
			t.Errorf("abort --move %q gives %v", id, result)
		}
	}
	if second, err := client.Move(t.Context(), cartsPool); err != nil || second.Outcome != "" {
		t.Fatalf("the second move should still run: %+v, %v", second, err)
	}

	t.Log("an abort without a name takes whichever runs, and the sweep after it is no switch")
	b.click("#pause")
	b.await("#move", "Moving keys", "remove node b")
	m.moves.PauseAt("sweep")
	if outcome, err := client.Abort(t.Context(), cartsPool); err != nil || !outcome.Changed {
		t.Fatalf("got %+v, %v", outcome, err)
	}
	b.await("#move", "Aborted, cleaning up", "remove node b", "the placement is unchanged")
	b.expectNone("#move", "✓", "switch", "Abort this")
	b.look("aborted", wide, "dark")
	m.moves.Resume("catch-up")
	m.moves.Resume("sweep")
	b.await("#move", "Last move", "aborted")
}

func (m mishaps) chosenNodeLeaves(t *testing.T, b *browser) {
	b.enter("#op", "remove-node")
	b.enter("#remove-name", "c")
	b.click("#review")
	b.await("#plan", "remove node c", "will be copied")
	m.ctl(t, "remove-node", "b", "--yes")
	b.await("#outdated", "The topology has changed")
	b.await("#start:disabled")
	b.await("#move", "Last move", "remove node b", "keys moved")
	b.await("#whatif-summary", "Removing c moves 50.0%")
	b.click("#again")
	b.await("#start:enabled")
	b.click("#cancel")
}

// replicas gives node a two: one that is empty, and one with keys of its own, which is let in unchecked.
func (m mishaps) replicas(t *testing.T, b *browser) {
	good, aside := m.spare, m.servers[1]
	aside.Do("SET", "precious", "x")
	aside.Freeze()
	client, primary := m.client(t), m.servers[0].Addr
	topology, err := client.Topology(t.Context())
	testbed.Must(t, err)
	topology.Pool(cartsPool).Node("a").Replicas = []string{good.Addr, aside.Addr}
	_, err = client.Change(t.Context(), api.Change{Goal: api.Goal{Op: api.Apply, Topology: &topology}})
	testbed.Must(t, err)
	aside.Thaw()
	b.await("#nodes tr", primary, "replica "+good.Addr+": in sync", "replica "+aside.Addr+": set aside")
	b.await("#problems", aside.Addr, "set aside")
	b.look("replicas", wide, "light")
	b.look("replicas-narrow", narrow, "light")
}

func (m mishaps) revokedToken(t *testing.T, b *browser) {
	b.click("#pause")
	b.click("#review")
	b.await("#plan", "remove node c")
	m.watched.MustCtl("token", "--revoke", "on-call")
	b.await("#login-error", "You have been signed out", "revoked")
	b.signIn(newToken(t, m.watched, "relief", api.Operator)) // which an open dialog would swallow
	b.await("#health", "problem")
	b.await("#nodes", m.servers[0].Addr)
	b.awaitGone("#login, #confirm")
}

func (m mishaps) deadProxy(t *testing.T, b *browser) {
	b.enter("#op", "remove-node")
	b.click("#pause")
	m.watched.Kill()
	b.await("#outage", "did not answer", "figures below are from", "Check that proxy "+m.watched.ID+" is running")
	for _, other := range m.cluster.Others(m.watched) {
		b.await(fmt.Sprintf(`#outage a[href="https://%s/#pool=%s"]`, other.Admin, cartsPool), other.ID)
	}
	b.look("outage", narrow, "light")
	b.eval("scrollTo(0, document.body.scrollHeight)")
	if b.eval(`scrollY > 500 && document.querySelector("#outage").getBoundingClientRect().top >= 0`) != "true" {
		t.Error("the banner scrolls out of view")
	}
	b.enter("#remove-name", "a")
	b.await("#whatif-summary", "No answer yet")
	b.click("#review")
	b.await("#plan", "The review failed at")

	m.watched.Start()
	b.await("#health", "Paused")
	b.awaitGone("#outage")
	b.await("#whatif-summary", "Removing a moves")
	b.click("#cancel")
	b.click("#pause")
	b.await("#health", "problem")
}
