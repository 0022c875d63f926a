package observe

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// TestDashboardStates shows the page canned replies, each case on a page of its own.
func TestDashboardStates(t *testing.T) {
	b := startBrowser(t)
	b.hurry(20)
	for _, tt := range []struct {
		name string
		test func(*testing.T, *stage)
	}{
		{"moves", movesAreShownAsTheyAre},
		{"abort", abortSaysWhatIsKnown},
		{"start", startSaysWhatIsKnown},
		{"reviews", reviewsOfferOnlyWhatCanStart},
		{"risks", onlyRisksThatWereShownAreConfirmed},
		{"viewer", aViewerCannotAbort},
		{"exposure", anExposureIsExplained},
		{"dead server returns", aColdChangeStopsIfItsServerReturns},
		{"form", theFormKeepsItsChoices},
		{"wording", refusalsNameTheControls},
		{"many nodes", manyNodesAreReadable},
		{"replicas and VIP", replicasAndTheVIPAreShown},
		{"redis cluster", aRedisClusterIsNotVouchedFor},
		{"outage", anOutageHasRemedies},
		{"activity", activityIsListed},
	} {
		b.run(tt.name, func(t *testing.T, b *browser) { tt.test(t, openStage(t, b)) })
	}
}

const (
	addD      = "add node d at 10.0.1.4:6379 with weight 1"
	abortAddD = "DELETE /api/v1/pools/" + pool + "/moves/2-ab"
)

func addingD(step string) api.Move {
	return api.Move{Pool: pool, Number: 2, ID: "2-ab", Changes: []string{addD}, Step: step, KeysLost: new(int64(0)), Accounted: true}
}

func planOfD() api.Plan {
	return api.Plan{Version: 7, Checked: true, Changes: []string{"pool " + pool + ": " + addD}, Estimates: []api.Estimate{{
		Keys: 900, Moving: 300, Servers: []api.ServerEstimate{{Node: "a", Addr: "10.0.1.1:6379", Keys: 900, Gives: 300}},
	}}}
}

func (s *stage) review(reply any) {
	s.answer(postEstimate, reply)
	s.enter("#add-addr", "10.0.1.4:6379")
	s.click("#review")
}

func movesAreShownAsTheyAre(t *testing.T, s *stage) {
	for _, tt := range []struct {
		step       string
		edit       func(*api.Move)
		want, none []string
	}{
		{"copy", func(m *api.Move) { m.Listed, m.Total = 250_000, 1_000_000 },
			[]string{"Moving keys", addD, "250,000 of about 1,000,000 keys", "✓ clean", "Abort"}, []string{"✓ copy"}},
		{"sweep", func(m *api.Move) { m.Outcome = "aborted" }, []string{"Aborted, cleaning up", "unchanged"}, []string{"✓", "Abort this"}},
		{"sweep", func(m *api.Move) { m.Outcome, m.Error = "failed", "a is dead; pass --cold to go on" },
			[]string{"Failed, cleaning up", "a is dead; tick “Copy nothing” to go on"}, []string{"✓", "Abort"}},
		{"sweep", func(m *api.Move) { m.Outcome = "switched" }, []string{"Switched, cleaning up", "✓ switch"}, []string{"unchanged", "Abort"}},
		{"hold", func(m *api.Move) { m.Cold = true }, []string{"without a copy", "✓ clean"}, []string{"✓ copy", "catch-up"}},
		{"catch-up", func(m *api.Move) { m.WaitingFor = "replica 10.0.2.4:6379" }, []string{"waiting for replica 10.0.2.4:6379"}, nil},
		{"done", func(m *api.Move) { // which the page cannot repeat
			m.Outcome, m.Error, m.Changes = "failed", "pass --cold", []string{"node a: weight 1 -> 2"}
		}, []string{"Last move", "weight 1 -> 2", "pass --cold"}, nil},
		{"copy", func(m *api.Move) { m.ID, m.Changes = "", nil }, []string{"move 2", "only proxyctl can abort it"}, []string{"Abort this"}},
	} {
		m := addingD(tt.step)
		tt.edit(&m)
		s.showMove(m)
		s.await("#move", tt.want...)
		s.expectNone("#move", tt.none...)
	}
	t.Log("only a leader reports on moves")
	s.change(func(view *api.Live) { view.Status.Leader, view.Status.Pools[0].Move = "", nil })
	s.await("#move", "no news without a leader")
	s.expectNone("#move", "✓", "Abort")
}

func abortSaysWhatIsKnown(_ *testing.T, s *stage) {
	s.showMove(addingD("copy"))
	s.answer(abortAddD, api.Outcome{Message: "it has switched"})
	s.click("#abort")
	s.await("#notices", "Nothing was aborted", "it has switched")
	s.answer(abortAddD, hangUp)
	s.click("#abort")
	s.await("#notices", "It is not known whether the move was aborted", addD)
	aborted := addingD("sweep")
	aborted.Outcome = "aborted"
	s.showMove(aborted)
	s.awaitGone("#notices")
}

func startSaysWhatIsKnown(t *testing.T, s *stage) {
	earlier := addingD("done") // the same change, which must not be taken for the new one
	earlier.Number, earlier.ID, earlier.Outcome = 1, "1-aa", "aborted"
	s.showMove(earlier)
	s.await("#move", "Last move")
	for _, tt := range []struct {
		reply any
		want  []string
	}{
		{&api.Error{Code: api.Stale, Message: "look at the plan again with --dry-run"}, []string{"was refused", "choose “Review change” again"}},
		{api.Plan{Changes: []string{}, Notes: []string{"node d is already there"}}, []string{"nothing left to do", "already there"}},
		{&api.Error{Code: api.Unavailable, Message: "the leader changed"}, []string{"It is not known whether", "the leader changed"}},
		{http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"message": "a gateway has timed out"}`, http.StatusGatewayTimeout)
		}), []string{"It is not known whether", "did not answer"}},
	} {
		reply := s.withhold(postChange)
		s.review(planOfD())
		s.click("#start")
		s.await("#notices", "Starting…", addD, "cannot be taken back")
		s.awaitGone("#cancel")
		reply <- tt.reply
		s.await("#notices", tt.want...)
	}
	polls := s.called(getLive)
	testbed.Eventually(t, "two more views", func() bool { return s.called(getLive) > polls+2 })
	s.await("#notices", "It is not known whether")
	s.look("unknown-start", narrow, "light")
	s.showMove(addingD("copy"))
	s.await("#notices", "The change has started")

	t.Log("a Start that is answered ends a pause, and leaves the rest to the panel")
	next := addingD("track")
	next.Number, next.ID = 3, "3-ac"
	s.answer(postChange, api.Plan{Moves: []api.Move{next}})
	s.click("#pause")
	s.review(planOfD())
	s.click("#start")
	s.await("#notices", "Started")
	s.showMove(next)
	s.awaitGone("#notices, #paused")
}

func reviewsOfferOnlyWhatCanStart(_ *testing.T, s *stage) {
	s.click("#flush")
	for want, edit := range map[string]func(*api.Plan){
		"already under way":  func(p *api.Plan) { p.Estimates, p.Notes = nil, []string{"this move is already under way"} },
		"Finish the upgrade": func(p *api.Plan) { p.Checked = false },
		"proxyctl strays": func(p *api.Plan) {
			p.StrayKeys = []router.Strays{{Consent: router.Consent{Addr: "10.0.1.1:6379", Keys: map[int]int64{0: 2}}}}
		},
		"tick “Go ahead, and have keys evicted”": func(p *api.Plan) { p.Estimates[0].NoRoom = "the keys do not fit\npass --allow-eviction" },
	} {
		plan := planOfD()
		edit(&plan)
		s.review(plan)
		s.await("#plan", want)
		s.await("#start:disabled")
		s.click("#cancel")
	}
	s.review(hangUp)
	s.await("#plan", "The review failed")
	s.answer(postEstimate, planOfD())
	s.click("#again")
	s.await("#plan", "300 of 900 keys (33.3%) will be copied")
	s.await("#start:enabled")
}

func aColdChangeStopsIfItsServerReturns(t *testing.T, s *stage) {
	dead := planOfD()
	dead.Estimates[0].Servers = append(dead.Estimates[0].Servers, api.ServerEstimate{Node: "b", Addr: "10.0.1.2:6379", Unreachable: true})
	s.click("#cold")
	s.review(dead)
	s.await("#plan", "300 of 900 keys on the servers that answer", "(node b) does not answer, so it is not known how many")
	s.answer(postEstimate, planOfD())
	s.click("#start")
	s.await("#outdated", "nothing was started")
	s.await("#plan", "300 of 900 keys (33.3%) will be lost")
	if n := s.called(postChange); n != 0 {
		t.Errorf("%d changes were sent", n)
	}
	s.click("#cancel")
	s.review(dead)
	s.click("#start")
	testbed.Eventually(t, "the change to be sent, since the server is still dead", func() bool { return s.called(postChange) > 0 })
}

func theFormKeepsItsChoices(t *testing.T, s *stage) {
	s.enter("#add-addr", "10.0.1.4:6379")
	for _, weight := range []string{"1.5", "0", "", "3000000000"} {
		s.enter("#add-weight", weight)
		s.await("#whatif-summary", "must be a whole number")
		s.click("#review")
		s.enter("#add-weight", "2")
		s.await("#whatif-summary", "Adding d")
	}

	t.Log("someone else takes the new node's name")
	s.change(func(view *api.Live) { setNodes(view, "a", "b", "c", "d") })
	s.await("#node-states", "4 up")
	s.awaitValue("d,10.0.1.4:6379", `["#add-name", "#add-addr"].map(id => document.querySelector(id).value)`)

	t.Log("and removes another node, and then the chosen one")
	s.enter("#op", "remove-node")
	s.enter("#remove-name", "c")
	s.change(func(view *api.Live) { setNodes(view, "b", "c", "d") })
	s.await("#node-states", "3 up")
	s.await("#whatif-summary", "Removing c")
	s.change(func(view *api.Live) { setNodes(view, "b", "d") })
	s.await("#whatif-summary", "Node c is no longer in the pool")
	s.click("#review")
	s.awaitValue("c (gone)", `document.querySelector("#remove-name").selectedOptions[0].text`)
	if s.text("#confirm") != "hidden" || s.called(postEstimate) > 0 {
		t.Error("a change that the form refuses was reviewed")
	}

	t.Log("and then the pool")
	s.change(func(view *api.Live) { view.Status.Pools[0].Name, view.Pools[0].Name = "other", "other" })
	s.await("#no-pool", "There is no pool "+pool)
	s.awaitGone("#whatif, #figures, #nodes")
	s.click("#pools a")
	s.await("#whatif-summary", "Removing b")
}

func manyNodesAreReadable(t *testing.T, s *stage) {
	names := testbed.KeyNames("sessions-eu-west-", 60)
	names[30] = strings.Repeat("W", 80)
	s.change(func(view *api.Live) {
		setNodes(view, names...)
		nodes := view.Status.Pools[0].Nodes
		nodes[59].Up, nodes[40].Ejected, nodes[50].Replicas, nodes[0].Weight = false, true, []string{"redis-replica-50.cache.svc.cluster.local:6379"}, 0
	})
	s.await("#node-states", "1 down · 1 ejected · 57 up · 1 drained")
	order := strings.Split(s.eval(`[...document.querySelectorAll("#nodes strong")].map(e => e.textContent)`), ",")
	if !slices.Equal(order[:4], []string{names[59], names[40], names[50], names[1]}) || order[59] != names[0] {
		t.Errorf("the nodes are in the order %v", order)
	}
	for _, width := range []int64{wide, 1001, 641, narrow} {
		s.do(chromedp.EmulateViewport(width, height))
		cut := s.eval(`[...document.querySelectorAll("#nodes strong, #nodes .pill, #nodes .number")].filter(e => {
			const box = e.getBoundingClientRect(), room = e.closest(".scroll").getBoundingClientRect();
			return box.left < room.left - 1 || box.right > room.right + 1 || e.matches("strong") && e.parentNode.offsetWidth < 120;
		}).map(e => e.textContent).slice(0, 3)`)
		if cut != "" {
			t.Errorf("at %d pixels these are out of view or squeezed: %s", width, cut)
		}
	}
	s.look("many-nodes", wide, "light")
	s.look("many-nodes-narrow", narrow, "light")
}

func replicasAndTheVIPAreShown(_ *testing.T, s *stage) {
	s.awaitGone("#vip")
	s.change(func(view *api.Live) {
		n := &view.Status.Pools[0].Nodes[2]
		n.Replicas, n.InSync, n.SetAside = []string{"r1:1", "r2:1", "r3:1"}, []string{"r1:1"}, []string{"r3:1"}
		view.Status.VIP = &api.VIP{Address: "10.0.0.100/24", Holder: "p2"}
	})
	s.await("#nodes tr", "r1:1: in sync", "r2:1: not in sync", "r3:1: set aside")
	s.await("#vip", "10.0.0.100/24: held by p2")
	s.await("#proxies li:nth-child(2)", "VIP")
	s.expectNone("#proxies li:nth-child(1)", "VIP")
	s.look("vip", wide, "dark")

	s.change(func(view *api.Live) {
		view.Status.Leader, view.Status.VIP.Holder, view.Proxies = "", "", view.Proxies[:1]
		view.Status.Pools[0].Nodes[2].SetAside = nil
	})
	s.await("#vip", "10.0.0.100/24: no holder is known")
	s.await("#uncounted", "p2, p3")
	s.await("#nodes", "r1:1: not checked without a leader")
	s.expectNone("#nodes", "in sync")
	s.expectNone("#proxies", "VIP", "Leader")
}

// The proxy lists every replica of a Redis Cluster as in sync, without asking it.
func aRedisClusterIsNotVouchedFor(_ *testing.T, s *stage) {
	const centre = `document.querySelector("#ring > text:last-child").textContent`
	s.change(func(view *api.Live) { view.Status.Pools[0].Protocol = string(router.RedisCluster) })
	s.awaitValue("seeds", centre)
	s.change(func(view *api.Live) {
		p := &view.Status.Pools[0]
		p.Slots, p.Nodes[0].Replicas, p.Nodes[0].InSync = []router.SlotRange{{Last: 16383, Node: "a"}}, []string{"r1:1"}, []string{"r1:1"}
	})
	s.awaitValue("primaries", centre)
	s.await("#nodes", "replica r1:1")
	s.expectNone("#nodes", "sync")
	s.awaitGone("#whatif")
}

func anOutageHasRemedies(t *testing.T, s *stage) {
	s.change(func(view *api.Live) {
		view.Status.Proxies[2].Admin = "127.0.0.1:7400"
		view.Status.Proxies = append(view.Status.Proxies, api.Proxy{ID: "p4", Peer: "10.0.0.4:7401"},
			api.Proxy{ID: "p5", Peer: "10.0.0.5:7401", Admin: "10.0.0.5:7400"})
	})
	s.await("#proxies", "p4")
	t.Log("the leader is lost first, and with it the others' addresses")
	s.change(func(view *api.Live) {
		view.Status.Leader, view.Status.Proxies[1].Admin, view.Status.Proxies[1].AdminTLS = "", "", false
	})
	s.awaitGone("#proxies .blue")
	s.answer(getLive, hangUp)
	s.await("#outage", "p2 (10.0.0.2:7400), p3 (127.0.0.1:7400, only from 10.0.0.3), p4 (on 10.0.0.4), p5 (10.0.0.5:7400, only through a tunnel)")
	s.awaitValue("https://10.0.0.2:7400/", `[...document.querySelectorAll("#outage a")].map(a => a.href)`)

	s.answer(getLive, &api.Error{Code: api.Unavailable, Message: "proxy p1 is waiting"})
	s.await("#outage", "proxy p1 is waiting", "p2")
	s.expectNone("#outage", "is running")
	s.answer(getLive, nil)
	s.awaitGone("#outage")
}

func activityIsListed(t *testing.T, s *stage) {
	long, now := strings.Repeat("k", stats.ShownKeyLength), time.Now()
	worker := api.Sender{Proxy: "p2", Client: "10.0.3.7:50412", ClientName: "checkout"}
	causes := causesInSource(t)
	s.await("#clients", "None")
	s.change(func(view *api.Live) {
		p := &view.Pools[0]
		p.Errors = 5 // and no request
		p.BusiestClients = []api.ClientTraffic{
			{Host: "10.0.3.7", Name: "checkout", Connections: 12, Requests: 8200, Errors: 3, RequestBytes: 2048, ReplyBytes: 3 << 20, Busiest: worker.Client, Proxy: "p2", Command: "hgetall"},
			{Host: "10.0.3.8", Connections: 1, Requests: 40, Busiest: "10.0.3.8:40100", Proxy: "p1", Command: "get"},
			{Host: "10.0.3.9", Name: markup, Connections: 1},
		}
		p.BusiestCommands = []api.CommandTraffic{{Name: "hgetall", Requests: 8000, Errors: 1, MeanMS: 0.4, P99MS: 12}, {Name: "client|list", Requests: 1}}
		p.HotKeys = []api.HotKey{{Key: long, Digest: "0a1b2c3d", PerSecond: 90}, {Key: long, Digest: "9f8e7d6c", PerSecond: 50}}
		p.BiggestValues = []api.BigValue{
			{Key: "report:2026", Node: "b", Bytes: 20 << 20, At: now, Command: "set", Sender: worker}, {Key: long, Digest: "5a5a5a5a", Bytes: 2048, At: now, Command: "get"},
		}
		for _, cause := range append(causes, "of_a_later_release") {
			p.Refusals = append(p.Refusals, api.Refusal{Cause: cause, Total: 1200, At: now, Command: "get", Sender: worker})
		}
		p.Refusals[0].PerSecond = 2
		for _, slow := range []api.Slow{
			{Key: "cart:1", Command: "smembers", Role: "ran", Sender: worker},
			{Key: "cart:2", Command: "get", Role: "waited", Behind: "smembers " + markup, Others: 41, Sender: worker},
			{Key: "report:2026", Command: "get", Role: "large", Sender: worker},
			{Key: "*", Command: "keys", Role: "ran", Foreign: true, Sender: api.Sender{Client: "10.9.9.9:1234"}},
			{Key: "cart:3", Command: "get", Role: "unexplained", Others: 1, Sender: worker},
			{Key: "cart:4", Write: true},
		} {
			slow.At, slow.MS, slow.Node = now, 250, "a"
			p.Slow = append(p.Slow, slow)
		}
	})
	s.await("#clients li", "checkout 10.0.3.7", "8,200", "12 connections", "2 KiB/s in, 3 MiB/s out", worker.Client+" on p2", "hgetall", "3 errors a second")
	s.await("#clients", markup)
	s.await("#commands li", "hgetall", "8,000", "mean 0.40 ms", "p99 12 ms", "1 error a second")
	s.await("#hot", long+"… #0a1b2c3d", long+"… #9f8e7d6c")
	s.await("#biggest", "report:2026", "20 MiB", "node b · set · checkout (10.0.3.7:50412)", "#5a5a5a5a")
	s.await("#refusals", "Unknown command", "1,200", "2 errors a second", "get · checkout", "of_a_later_release")
	s.expectNone("#refusals", causes...)
	for i, want := range [][]string{
		{"smembers cart:1", "Culprit", "checkout (10.0.3.7:50412)", "node a", "250 ms"},
		{"Waited behind smembers " + markup + ", with 41 others"},
		{"Culprit", "a large request or reply"},
		{"keys *", "Culprit", "10.9.9.9:1234 · not a known client"},
		{"no known reason, with 1 other"},
		{"write cart:4"},
	} {
		s.await(fmt.Sprintf("#slow li:nth-child(%d)", i+1), want...)
	}
	s.expectNone("#slow li:last-child", "Culprit", "Waited", "reason")
	s.expectNone("main", "undefined", "NaN", "Infinity", "null")
	s.awaitValue("0", `document.querySelectorAll("main img").length`)
	s.look("activity", wide, "dark")
	s.look("activity-narrow", narrow, "light")

	t.Log("an older proxy is in the totals, but not in the lists")
	s.change(func(view *api.Live) { view.Proxies[1].Itemized = false })
	s.await("#unitemized", "leave out proxy p2.")
}
