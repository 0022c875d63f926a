package failover

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// describe builds a view of the primary p and the replicas r and s from a phrase
// for each. By default a server answers, has a disk, and has been process 1 for a
// minute, with 100 bytes of history h and stamp 10 of generation g; a replica is
// linked to p and in sync.
func describe(t *testing.T, phrases ...string) view {
	writer := stamp.Process{RunID: "p1", History: "h"}
	generation := stamp.Stamp{Place: stamp.Place{Cluster: "c", Servers: []string{"p", "r", "s"}[:len(phrases)]}, ID: "g", Generation: 1, Writer: writer}
	stampAt := func(seq int64) *stamp.Stamp {
		s := generation
		s.Seq = seq
		return &s
	}
	v := view{Node: router.Node{Name: "a", Addr: "p"}, Cluster: "c", Sync: true, Stamping: true, Generation: &generation, Servers: map[string]server{}}
	v.RunIDs, v.Diskless, v.Promoting = map[string]string{}, map[string]string{}, map[string]string{}
	for i, phrase := range phrases {
		addr := string("prs"[i])
		s := server{State: health.State{Answers: true, Seen: true, Steady: time.Minute}}
		s.Info = health.Info{RunID: addr + "1", Keys: 10, History: "h", Offset: 100, Priority: 100, Persistent: true, Stamp: stampAt(10)}
		if v.RunIDs[addr] = s.RunID; i > 0 {
			v.Replicas, s.Follows, s.Linked = append(v.Replicas, addr), "p", true
		}
		restart := func() {
			s.Earlier = new(s.Info)
			s.Info = health.Info{RunID: addr + "2", History: "new" + addr, Priority: s.Priority, Persistent: s.Persistent, Pristine: true}
		}
		inSync, listedAs := i > 0, addr
		for word := range strings.FieldsSeq(phrase) {
			name, value, _ := strings.Cut(word, "=")
			number, _ := strconv.ParseInt(value, 10, 64)
			switch name {
			case "async":
				v.Sync = false
			case "chosen": // another pool has it on record as its primary
				v.OtherPrimaries = map[string]otherPrimary{addr: {"other", s.RunID, stamp.Begin(stamp.Place{}, s.Process(), s.Data(), &generation)}}
			case "forcedchosen":
				v.OtherPrimaries = map[string]otherPrimary{addr: {"other", s.RunID, stamp.Begin(stamp.Place{}, s.Process(), stamp.Data{}, nil)}}
			case "refusing":
				s.Answers, s.Error, s.Agreed = false, "NOAUTH", health.Absent
			case "besidesync": // another pool on the servers is under sync
				v.BesideSync = true
			case "any":
				v.PromoteAny = true
			case "leaderless":
				v.Leaderless = true
			case "unrecorded":
				v.RunIDs[addr], v.Generation = "", nil
			case "new": // the cluster has just been founded
				v.RunIDs[addr], v.Generation, v.Held = "", nil, true
			case "down":
				s.Answers, s.Agreed = false, health.Down
			case "killed":
				s.Answers, s.Agreed, s.Ended = false, health.Down, true
			case "absent":
				s.Answers, s.Agreed = false, health.Absent
			case "silent":
				s.Answers = false
			case "slow":
				s.Answers, s.Error, s.InDoubt = false, "timeout", true
			case "outvoted":
				s.Agreed = health.Down
			case "diskless":
				s.Persistent, v.Diskless[addr] = false, s.RunID
			case "restarted":
				restart()
				s.Empty = true
			case "rdb": // restarted from a snapshot with that stamp, at ten times that offset
				restart()
				s.Keys, s.Stamp, s.Previous, s.Branch, s.Offset = 10, stampAt(number), "h", 10*number, 10*number
			case "aof":
				restart()
				s.Keys, s.Stamp, s.AOF = 10, stampAt(number), true
			case "stranger":
				restart()
				s.Keys, s.Pristine = 10, false
			case "marked":
				s.Clusters = []string{value}
			case "unstamped":
				s.Stamp = nil
			case "run":
				s.RunID = value
			case "promoted":
				s.Follows, s.Linked, s.History, s.Previous, s.Branch, s.Ordered = "", false, "h2", "h", s.Offset, true
			case "written":
				s.Offset, s.Pristine = s.Offset+50, false
			case "generation": // it has begun the next, as a current replica does
				s.Stamp = stamp.Begin(stamp.Place{Servers: []string{addr, "p"}}, s.Process(), s.Data(), &generation)
			case "sibling": // another pool has, in its own database
				s.OtherStamps = []*stamp.Stamp{stamp.Begin(stamp.Place{}, s.Process(), s.Data(), &generation)}
			case "forced": // it has begun one as a fork, and later than any other stamp
				s.Stamp = stamp.Begin(stamp.Place{Servers: []string{addr, "p"}}, s.Process(), stamp.Data{}, nil)
				s.Stamp.Seq = 20
			case "forcedsibling":
				s.OtherStamps = []*stamp.Stamp{stamp.Begin(stamp.Place{}, s.Process(), stamp.Data{}, nil)}
			case "uncounted":
				s.Uncounted = true
			case "evicted": // every key, and the stamp
				s.Keys, s.Stamp = 0, nil
			case "promoting":
				v.Promoting[addr] = s.RunID
			case "mixed": // with proxies that write no stamps
				v.Stamping = false
			case "follows":
				s.Follows = value
			case "previous":
				s.Previous = value
			case "history":
				s.History = value
			case "offset":
				s.Offset = number
			case "owed":
				s.Owed = number
			case "seq":
				s.Stamp = stampAt(number)
			case "priority":
				s.Priority = number
			case "linked", "unlinked":
				s.Linked = name == "linked"
			case "skipped":
				s.Skipped = 1
			case "older":
				s.Release = "7.0.0"
			case "lagging":
				s.Lagging = true
			case "durable":
				s.Durable = true
			case "loading":
				s.Loading = true
			case "misconf":
				s.CannotSave = true
			case "sentinel":
				s.Sentinel = true
			case "lately":
				s.Steady = time.Second
			case "joining":
				v.Joining = append(v.Joining, addr)
			case "listed":
				listedAs = value
			case "named":
				v.Names = map[string]string{addr: addr}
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
	v.RunID = v.RunIDs["p"]
	return v
}

func summary(v view, d decision) string {
	switch d.Kind {
	case wait:
		return "wait"
	case stuck:
		return "stuck"
	case handOver:
		return "hand over to " + d.Heir
	case install:
		if d.Heir == v.Addr {
			return "keep"
		}
		return "promote " + d.Heir
	}
	text := fmt.Sprint("in sync ", d.InSync)
	if d.Attach != nil {
		text += fmt.Sprint(", attach ", addrsOf(d.Attach))
	}
	if d.Aside != nil {
		text += fmt.Sprint(", aside ", addrsOf(d.Aside))
	}
	return text
}

func TestDecide(t *testing.T) {
	tests := []struct{ name, servers, want string }{
		{"all is well", " | | ", "in sync [r s]"},
		{"an empty server is attached", "unrecorded | restarted out", "in sync [], attach [r]"},
		{"and counts once linked", "unrecorded | out", "in sync [r]"},
		{"a replica that lags or is gone is dropped", " | lagging | absent", "in sync []"},
		{"a replica that has skipped a newer primary's write is not promoted", "down | older skipped", "stuck"},
		{"and gives way to one that has not", "down | older skipped | older", "promote s"},
		{"unless the pool takes any", "down any | older skipped", "promote r"},
		{"an error under the primary's own release says nothing of its present copy", "down | skipped", "promote r"},
		{"one that only the leader misses is kept", " | silent", "in sync [r]"},
		{"one that the primary has lost is dropped", " | listed= | ", "in sync [s]"},
		{"one behind address translation counts", " | listed=x", "in sync [r]"},
		{"a stranger is not taken for a known one", " | named listed=x", "in sync []"},
		{"one that restarted unnoticed joins afresh", " | run=2", "in sync []"},
		{"one that is back from its disk is attached", " | rdb=5 out | aof=10 out", "in sync [], attach [r s]"},
		{"but not if it has been written to since", " | rdb=5 written out | aof=10 written out", "in sync [], aside [r s]"},
		{"nor one with other keys", " | stranger out", "in sync [], aside [r]"},
		{"nor an empty one that another cluster has marked", " | restarted marked=x out | restarted marked=c out", "in sync [], attach [s], aside [r]"},
		{"nor another primary's replica", " | restarted follows=x out", "in sync [], aside [r]"},
		{"nor one that cannot save", " | rdb=5 misconf out", "in sync []"},
		{"replication ids stand in for stamps", "unstamped | rdb=5 unstamped out | aof=5 unstamped out", "in sync [], attach [r], aside [s]"},

		{"the most advanced is promoted", "down | unlinked | unlinked offset=101", "promote s"},
		{"of those in sync", "down | unlinked | unlinked offset=101 out", "promote r"},
		{"the lower priority wins a tie", "down | unlinked | unlinked priority=10", "promote s"},
		{"priority 0 never does", "down | unlinked offset=101 priority=0 | unlinked", "promote s"},
		{"even alone", "killed diskless | unlinked priority=0", "stuck"},
		{"the leader's own bad network", "silent | ", "wait"},
		{"the leader alone reaches the primary", "outvoted | ", "promote r"},
		{"a promotion that an earlier leader began", "down | unlinked | promoted", "promote s"},
		{"no replica that may lack writes is promoted", "down | unlinked out", "stuck"},
		{"under async either", "down async | unlinked out", "stuck"},
		{"nor one that fell behind with no leader to drop it", "down async owed=90 | unlinked offset=50", "stuck"},
		{"nor one that is still joining", "down | unlinked joining", "stuck"},
		{"nor one that has restarted", "killed | restarted", "stuck"},
		{"even from a snapshot", "killed | rdb=5", "stuck"},
		{"nor one that never finished a copy", "killed unrecorded | restarted follows=p out", "stuck"},
		{"one that is as empty as its primary was takes over", "down evicted | evicted", "promote r"},
		{"unless a copy that failed may have emptied it", "down evicted | evicted uncounted", "stuck"},
		{"or the primary had keys", "down | evicted", "stuck"},
		{"one that copies someone else does not", "down | follows=x history=x unstamped", "stuck"},
		{"an empty one takes over from a primary that had no disk", "killed diskless | restarted", "promote r"},
		{"but not from one that may only be frozen", "down diskless | restarted", "stuck"},
		{"nor while another may have the data", "killed diskless | restarted | killed", "stuck"},
		{"which its disk then supplies", "killed diskless | restarted | aof=10", "promote s"},
		{"an outdated one does not, even then", "killed diskless | unlinked out", "stuck"},
		{"unless the pool says so", "down any | unlinked out", "promote r"},
		{"which is no consent to serve a stranger's keys", "down any | stranger out", "stuck"},
		{"nothing answers", "down async | down", "stuck"},
		{"a primary that cannot save", "misconf | misconf | ", "hand over to s"},
		{"with no replica in sync", "misconf | lagging", "in sync []"},

		{"a primary that restarts", "restarted | unlinked", "promote r"},
		{"before the replica has noticed", "restarted | linked", "promote r"},
		{"from an older snapshot", "rdb=5 async | unlinked", "promote r"},
		{"from one taken as it stopped", "rdb=10 | unlinked", "keep"},
		{"from its AOF, on a tie", "aof=10 async | unlinked", "keep"},
		{"which sync leaves to the replica", "aof=10 | unlinked", "promote r"},
		{"unless the AOF is ahead", "aof=11 | unlinked", "keep"},
		{"or there is no leader", "aof=10 leaderless | unlinked", "keep"},
		{"beside a pool under sync, it is chosen as for that", "aof=10 async besidesync | unlinked", "promote r"},
		{"and a silent replica is awaited", "aof=10 async besidesync | down", "stuck"},
		{"with no leader, a replica that is down is not awaited", "rdb=5 async leaderless | down", "keep"},
		{"but a slow one is", "rdb=5 async leaderless | slow", "stuck"},
		{"and takes long to load", "restarted loading | unlinked", "promote r"},
		{"while the replica is not heard from", "restarted | silent", "stuck"},
		{"or is dead with a disk", "aof=10 | killed", "stuck"},
		{"which an AOF need not wait for under async", "aof=10 async | killed", "keep"},
		{"unless it is known to be old", "aof=5 async | killed", "stuck"},
		{"or is dead without one", "rdb=5 | killed diskless", "keep"},
		{"along with its replica", "restarted | restarted", "keep"},
		{"when both load their own data", "rdb=5 | rdb=7", "promote r"},
		{"and the primary's is newer", "rdb=7 | rdb=5", "keep"},
		{"or neither can be shown to be", "rdb=5 previous=x | rdb=5", "stuck"},
		{"which async leaves to the primary", "rdb=5 previous=x async | rdb=5", "keep"},
		{"an AOF beats a snapshot with its stamp", "rdb=10 | aof=10", "promote r"},
		{"an empty one prefers misses to an outdated replica", "restarted | unlinked out", "keep"},
		{"and to a file that a diskless one happened on", "restarted | diskless rdb=5", "keep"},
		{"unless the pool says so", "restarted any | unlinked out", "promote r"},
		{"an older snapshot does not", "rdb=5 | unlinked out", "promote r"},
		{"as a replica of a server that has nothing", "rdb=10 follows=r | restarted", "keep"},

		{"a new cluster keeps the listed primary", "new | out", "keep"},
		{"follows a later stamp", "rdb=10 new | promoted generation written out", "promote r"},
		{"also if the listed one is empty", "restarted new | promoted generation written out", "promote r"},
		{"or dead", "killed new | promoted generation written out", "promote r"},
		{"follows a promotion from before stamps", "rdb=10 unstamped new | promoted written unstamped out", "promote r"},
		{"does not follow a stranger", "restarted new | stranger out", "keep"},
		{"even if the listed one is dead", "killed new | stranger out", "stuck"},
		{"waits for a server that may be only slow", "rdb=10 new | promoted generation written slow out", "stuck"},
		{"or that answers with an error", "rdb=10 new | promoted refusing out", "stuck"},
		{"or that is loading its data", "rdb=10 new | restarted loading out", "stuck"},
		{"even with another that has taken over", "killed new | promoted generation written out | promoted slow out", "stuck"},
		{"but not for one that the primary is feeding", "new | slow out | loading out", "keep"},
		{"nor for one that is down", "rdb=10 new | promoted down out", "keep"},
		{"a cluster that is serving follows no newcomer", "unrecorded | promoted generation written out", "in sync [], aside [r]"},

		{"another pool's promotion is followed", " | promoted sibling written chosen", "promote r"},
		{"also before that pool has stamped it", " | promoted written chosen", "promote r"},
		{"but not to a fork", " | promoted written forcedchosen", "in sync [], aside [r]"},
		{"it is followed past a replica that would have won", "down | promoted sibling written priority=0 chosen | unlinked", "promote r"},
		{"but not to a replica that may lack writes", " | promoted sibling written chosen out", "in sync [], aside [r]"},
		{"unless the primary's data is gone", "killed diskless | stranger chosen out", "promote r"},
		{"or it is back with none", "restarted | stranger chosen out", "promote r"},
		{"and no other replica has kept up", "restarted | stranger chosen out | unlinked", "promote s"},
		{"nor to one that has restarted since", "restarted | chosen stranger out", "keep"},

		{"a swap by hand, half done", " | promoted lately", "in sync [r]"},
		{"and then finished", "follows=r | promoted", "promote r"},
		{"under another host name", "follows=localhost linked history=h2 | promoted", "promote r"},
		{"or abandoned", " | promoted", "in sync [], attach [r]"},
		{"after writing to it", " | promoted written", "in sync [], aside [r]"},
		{"which its offset need not show", " | promoted uncounted unstamped", "in sync [], aside [r]"},
		{"both replicas, in passing", "follows=r lately | ", "wait"},
		{"both replicas, for good", "follows=r | unlinked", "keep"},
		{"following a dead server", "follows=r | down out", "keep"},
		{"following a stranger", "follows=x | ", "stuck"},
		{"and overwritten by it", "follows=x linked history=x unstamped | unlinked", "promote r"},
		{"a replica that was detached and written to does not take over", "down | promoted written joining", "stuck"},
		{"nor beat the primary's snapshot", "rdb=5 | promoted written joining", "keep"},
		{"nor does one that the leader had not seen so", "down | promoted written", "stuck"},
		{"or that was flushed too", "down | promoted written unstamped", "stuck"},
		{"or pointed at the primary again", "down | promoted written follows=p", "stuck"},
		{"or that another pool was forced to take", "down | promoted written forcedsibling", "stuck"},
		{"an untouched one takes over instead", "down | promoted written | unlinked", "promote s"},
		{"beside a restarted primary an operator chooses", "aof=10 | promoted written", "stuck"},
		{"unless async can trust the primary's AOF", "aof=10 async | promoted written", "keep"},
		{"it does take over if no other data is left", "restarted | promoted written", "promote r"},
		{"or the primary had no disk", "killed diskless | promoted written", "promote r"},
		{"an earlier leader's promotion is no fork", "down | promoted written promoting", "promote r"},
		{"nor is another pool's", "down | promoted written sibling", "promote r"},
		{"nor one that the first release may have made", "down mixed | promoted written", "promote r"},
		{"a new cluster follows no fork", "rdb=10 new | promoted written unstamped out", "keep"},
		{"unless an operator had chosen it", "new | promoted written forced out", "promote r"},

		{"beside Sentinel nothing is attached", "sentinel | restarted out", "in sync []"},
		{"or promoted", "down | sentinel unlinked", "stuck"},
		{"or switched", "misconf | sentinel", "in sync [r]"},
		{"and its promotions are followed", "sentinel | promoted out", "promote r"},
		{"which a restart is not", "down | rdb=10 sentinel", "stuck"},
	}
	for _, tt := range tests {
		v := describe(t, strings.Split(tt.servers, "|")...)
		if got := summary(v, decide(v)); got != tt.want {
			t.Errorf("%s (%s): got %q, want %q", tt.name, tt.servers, got, tt.want)
		}
	}
}

// What status says of a replica that is not in sync is what the leader then does.
func TestProspectIsTheDecision(t *testing.T) {
	for servers, promoted := range map[string]bool{
		" | lagging out": false, "any | lagging out": true, " | restarted out": false, "diskless | restarted out": true, "any | restarted out | ": false,
	} {
		v := describe(t, strings.Split(servers, "|")...)
		problems := v.report(decide(v)).Problems
		if len(problems) != 1 || strings.Contains(problems[0].What, "it would take over") != promoted {
			t.Errorf("%q: got %v", servers, problems)
		}
	}
}

func TestLossIsReportedOnlyIfThereMayBeOne(t *testing.T) {
	for servers, want := range map[string]string{
		"down | unlinked offset=50":        "",
		"down async | unlinked":            "",
		"down async | unlinked offset=50":  "without the last 50 B",
		"aof=10 async | unlinked":          "",
		"aof=10 durable | restarted":       "",
		"rdb=10 | unlinked":                "",
		"aof=10 async | killed":            "that it had not saved",
		"rdb=10 | restarted":               "that it had not saved",
		"rdb=5 | restarted":                "may lack recent writes",
		"restarted | restarted":            "with no keys",
		"restarted | promoted written":     "written to directly",
		"down any | unlinked offset=5 out": "may lack recent writes",
	} {
		v := describe(t, strings.Split(servers, "|")...)
		if got := v.loss(decide(v)); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q: got %q, want %q", servers, got, want)
		}
	}
}

func TestAOFThatIsKnownToBeOldDoesNotCoverAnotherWithItsStamp(t *testing.T) {
	for servers, want := range map[string]bool{"aof=10 | aof=10 out": true, "aof=5 | aof=5 out": false} {
		v := describe(t, strings.Split(servers, "|")...)
		next := stamp.Data{Stamp: v.nextGeneration(v.install("p", ""), v.primary().Info), Writer: true}
		if got := next.Covers(v.data("r")); got != want {
			t.Errorf("%q: the next generation covers the replica: %v", servers, got)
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
		{" | lagging", Request{}, "is in sync; proxyctl status"},
		{" | priority=0", Request{}, "that may be promoted"},
		{" | priority=0", Request{To: "r"}, "replica-priority 0"},
		{" | priority=0", Request{To: "r", Force: true}, "r"},
		{"down | unlinked out", Request{}, "pass --force"},
		{"down | unlinked out", Request{Force: true}, "r"},
		{"down | restarted out | rdb=5 out", Request{Force: true}, "s"},
		{"down | down", Request{Force: true}, "answers"},
		{"down | stranger out", Request{Force: true}, "name one with --to"},
		{" | stranger out", Request{To: "r", Force: true}, "r"},
		{" | stranger out", Request{To: "r"}, "r is set aside"},
		{" | promoted written out", Request{Force: true}, "name one with --to"},
		{"aof=10 | killed", Request{Force: true}, "p"},
		{"sentinel | ", Request{Force: true}, "Sentinel"},
	}
	for _, tt := range tests {
		d, err := chooseHeir(describe(t, strings.Split(tt.servers, "|")...), tt.request)
		got := cmp.Or(d.Heir, "p")
		if err == nil && got != tt.want || err != nil && (len(tt.want) == 1 || !strings.Contains(err.Error(), tt.want)) {
			t.Errorf("%q, %+v: got %q, %v; want %q", tt.servers, tt.request, got, err, tt.want)
		}
	}
}

func TestOnlyWritesThatCannotBeConfirmedWaitForAnElection(t *testing.T) {
	sync, async := describe(t, "aof=10 leaderless", "unlinked"), describe(t, "aof=10 leaderless async", "unlinked")
	if !sync.awaitsElection(time.Second) || sync.awaitsElection(time.Minute) || async.awaitsElection(0) {
		t.Error("a primary under sync should wait for a moment, and one under async not at all")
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
