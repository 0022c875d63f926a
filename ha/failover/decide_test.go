package failover

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"ringproxy/ha/health"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// describe builds a view of the primary p and the replicas r and s from a
// phrase for each. By default a server answers, and has been for a minute as
// process 1, with 100 bytes of history h; a replica is linked to p and in sync.
func describe(t *testing.T, phrases ...string) view {
	v := view{Node: router.Node{Name: "a", Addr: "p"}, Sync: true, RunID: "1", Servers: map[string]server{}}
	v.RunIDs = map[string]string{"r": "1", "s": "1"}
	for i, phrase := range phrases {
		addr := string("prs"[i])
		s := server{State: health.State{Answers: true, Steady: time.Minute}}
		s.Info = health.Info{RunID: "1", Keys: 10, History: "h", Offset: 100, Replicated: true}
		if i > 0 {
			v.Replicas, s.Follows, s.Linked = append(v.Replicas, addr), "p", true
		}
		inSync, listedAs := i > 0, addr
		for word := range strings.FieldsSeq(phrase) {
			switch name, value, _ := strings.Cut(word, "="); name {
			case "async":
				v.Sync = false
			case "unrecorded":
				v.RunID = ""
			case "down":
				s.Answers, s.Agreed = false, health.Down
			case "absent":
				s.Answers, s.Agreed = false, health.Absent
			case "silent":
				s.Answers = false
			case "outvoted":
				s.Agreed = health.Down
			case "restarted":
				s.Info = health.Info{RunID: "2", History: "new" + addr}
			case "reloaded":
				s.Info = health.Info{RunID: "2", Keys: 10, History: "new" + addr, Previous: "h", Offset: 50, Replicated: true}
			case "run":
				s.RunID = value
			case "promoted":
				s.Follows, s.Linked, s.History, s.Previous = "", false, "h2", "h"
			case "follows":
				s.Follows = value
			case "history":
				s.History = value
			case "offset":
				s.Offset, _ = strconv.ParseInt(value, 10, 64)
			case "linked", "unlinked":
				s.Linked = name == "linked"
			case "lagging":
				s.Lagging = true
			case "lately":
				s.Steady = time.Second
			case "joining":
				v.Joining = append(v.Joining, addr)
			case "listed":
				listedAs = value
			case "named":
				v.Names = map[string]string{addr: addr}
			case "keys":
				s.Keys, _ = strconv.ParseInt(value, 10, 64)
			case "out":
				inSync = false
			default:
				t.Fatalf("unknown word %q", word)
			}
		}
		if p := v.Servers["p"]; s.Follows == "p" && listedAs != "" {
			p.Followers = append(p.Followers, protocol.Replica{Name: listedAs})
			v.Servers["p"] = p
		}
		if v.Servers[addr] = s; inSync {
			v.InSync = append(v.InSync, addr)
		}
	}
	return v
}

func summary(d decision) string {
	switch {
	case d.Promote != "":
		return "promote " + d.Promote
	case d.Why != "":
		return "stuck"
	case !d.Sound:
		return "wait"
	}
	return fmt.Sprintf("in sync %v, attach %v, run %s", d.InSync, d.Attach, d.RunID)
}

func TestDecide(t *testing.T) {
	tests := []struct{ name, servers, want string }{
		{"all is well", " | | ", "in sync [r s], attach [], run 1"},
		{"a new replica is attached", "unrecorded | restarted out", "in sync [], attach [r], run "},
		{"and counts once linked", "unrecorded | out", "in sync [r], attach [], run 1"},
		{"a replica that lags or is gone is dropped", " | lagging | absent", "in sync [], attach [], run 1"},
		{"one that only the leader misses is kept", " | silent", "in sync [r], attach [], run 1"},
		{"one that the primary has lost is dropped", " | listed= | ", "in sync [s], attach [], run 1"},
		{"one behind address translation counts", " | listed=x", "in sync [r], attach [], run 1"},
		{"a stranger is not taken for a known one", " | named listed=x", "in sync [], attach [], run 1"},
		{"one that restarted unnoticed joins afresh", " | run=2", "in sync [], attach [], run 1"},
		{"the old primary is demoted", "history=h2 | follows= unlinked out lately", "in sync [], attach [r], run 1"},

		{"the most advanced is promoted", "down | unlinked | unlinked offset=101", "promote s"},
		{"even if it is not in sync", "down | unlinked | unlinked offset=101 out", "promote s"},
		{"but not for another history", "down | unlinked | follows= history=old offset=999 out", "promote r"},
		{"the leader's own bad network", "silent | ", "wait"},
		{"the leader alone reaches the primary", "outvoted | ", "promote r"},
		{"a promotion that an earlier leader began", "down | promoted", "promote r"},
		{"sync promotes no replica that may lack writes", "down | unlinked out", "stuck"},
		{"nor one that is still joining", "down | unlinked joining", "stuck"},
		{"nor one that has restarted", "down | restarted", "stuck"},
		{"even from a snapshot", "down | reloaded", "stuck"},
		{"unless none was ever in sync", "down unrecorded | unlinked out", "promote r"},
		{"async promotes whatever answers", "down async | unlinked out | follows= history=old offset=999 out", "promote r"},
		{"nothing answers", "down async | down", "stuck"},

		{"a primary that restarts", "restarted | unlinked", "promote r"},
		{"before the replica has noticed", "restarted | linked", "promote r"},
		{"while the replica is not heard from", "restarted | silent", "wait"},
		{"along with its replica", "restarted | restarted", "in sync [], attach [r], run 2"},
		{"when both load their own data", "reloaded | reloaded", "in sync [], attach [r], run 2"},
		{"with only an outdated replica", "restarted | unlinked out", "stuck"},
		{"which async promotes", "restarted async | unlinked out", "promote r"},
		{"unless the primary has loaded its keys", "restarted async keys=9 | unlinked out", "in sync [], attach [], run 2"},
		{"while no proxy ran", "restarted unrecorded | promoted out", "promote r"},

		{"a swap by hand, half done", " | promoted lately", "in sync [], attach [], run 1"},
		{"and then finished", "follows=r | promoted", "promote r"},
		{"under another host name", "follows=localhost linked history=h2 | promoted", "promote r"},
		{"or abandoned", " | promoted", "in sync [], attach [r], run 1"},
		{"both replicas, in passing", "follows=r lately | ", "wait"},
		{"both replicas, for good", "follows=r | unlinked", "promote p"},
		{"following a dead server", "follows=r | down", "promote p"},
		{"following a stranger", "follows=x | ", "stuck"},
	}
	for _, tt := range tests {
		if got := summary(decide(describe(t, strings.Split(tt.servers, "|")...))); got != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
}

func TestChooseHeir(t *testing.T) {
	tests := []struct {
		servers string
		request Request
		want    string
	}{
		{" | | offset=101", Request{}, "s"},
		{" | | offset=101", Request{To: "r"}, "r"},
		{" | ", Request{From: "r"}, "p"},
		{"", Request{}, "has no replicas"},
		{" | ", Request{To: "x"}, "x is not a replica"},
		{" | lagging", Request{}, "is in sync; wait for one"},
		{"down | unlinked out", Request{}, "pass --force"},
		{"down | unlinked out", Request{Force: true}, "r"},
		{"down | down", Request{Force: true}, "answers"},
	}
	for _, tt := range tests {
		got, err := chooseHeir(describe(t, strings.Split(tt.servers, "|")...), tt.request)
		if err == nil && got != tt.want || err != nil && (len(tt.want) == 1 || !strings.Contains(err.Error(), tt.want)) {
			t.Errorf("%q, %+v: got %q, %v; want %q", tt.servers, tt.request, got, err, tt.want)
		}
	}
}

func TestDecideRehash(t *testing.T) {
	tests := []struct {
		name, servers string
		// nodes has an x for each ejected node, and this node first.
		nodes          string
		strays, moving bool
		out            time.Duration
		want           rehashStep
	}{
		{name: "down", servers: "down", nodes: "...", want: eject},
		{name: "busy", servers: "absent", nodes: "...", want: stay},
		{name: "a replica may yet take over", servers: "down | silent", nodes: "...", want: stay},
		{name: "half are out", servers: "down", nodes: "..xx", want: stay},
		{name: "the only node", servers: "down", nodes: ".", want: stay},
		{name: "during a move", servers: "down", nodes: "...", moving: true, want: stay},
		{name: "stand-ins still have copies", servers: "down", nodes: "...", strays: true, want: sweep},
		{name: "back", nodes: "x..", out: time.Minute, want: readmit},
		{name: "back too soon", nodes: "x..", out: time.Second, want: stay},
		{name: "back for the leader alone", servers: "outvoted", nodes: "x..", out: time.Minute, want: stay},
	}
	for _, tt := range tests {
		pool := &router.Pool{Settings: router.Settings{Rehash: true}}
		for _, mark := range tt.nodes {
			pool.Nodes = append(pool.Nodes, router.Node{Ejected: mark == 'x'})
		}
		if tt.moving {
			pool.LastMove = new(router.MoveRecord)
		}
		v := describe(t, strings.Split(tt.servers, "|")...)
		v.Ejected = pool.Nodes[0].Ejected
		if got := decideRehash(pool, v, tt.strays, tt.out); got != tt.want {
			t.Errorf("%s: got step %d, want %d", tt.name, got, tt.want)
		}
	}
}

func TestAgreementNeedsMoreThanHalf(t *testing.T) {
	down, absent := health.Verdicts{"p": {"a": health.Down}}, health.Verdicts{"p": {"a": health.Absent}}
	for _, tt := range []struct {
		ballots ballots
		want    health.Verdict
	}{
		{ballots{}, health.Up}, {ballots{down}, health.Down}, {ballots{down, nil}, health.Up}, {ballots{down, {}, {}}, health.Up},
		{ballots{down, nil, down}, health.Down}, {ballots{down, absent, {}}, health.Absent}, {ballots{down, down, {}, {}}, health.Up},
	} {
		if got := tt.ballots.agreed("p", "a"); got != tt.want {
			t.Errorf("%v: got %d, want %d", tt.ballots, got, tt.want)
		}
	}
}
