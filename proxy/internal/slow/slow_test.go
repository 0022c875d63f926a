package slow

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

const ms = time.Millisecond

// stall lasts 100 ms, and has a request for each "COMMAND KEY SIZE". Their clients are named from a on.
func stall(at time.Time, requests ...string) *Stall {
	s := &Stall{Server: "node:1", Via: "10.0.0.1:5000", Requests: len(requests)}
	for i, request := range requests {
		var name, key string
		var size uint32
		_, _ = fmt.Sscan(request, &name, &key, &size)
		s.Senders = append(s.Senders, stats.Sender{Client: string(rune('a' + i))})
		s.Suspects = append(s.Suspects, Suspect{Key: Fingerprint([]byte(key)), Size: size, Verb: wire.VerbOf(name), Sender: uint16(i)})
		switch i {
		case 0:
			s.First = stats.Slow{At: at, Duration: 100 * ms, Key: key, Command: name, Sender: s.Senders[0]}
		case 1:
			s.SecondKey = key
		}
	}
	return s
}

func verdicts(l *Log) string {
	var lines []string
	for _, s := range l.Latest(keptRecords) {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s by %s +%d %s", s.Role, s.Command, s.Key, s.Client, s.Others, s.Behind)))
	}
	return strings.Join(lines, "; ")
}

func testifying(seenAs string, entries ...wire.SlowEntry) func([]string) []Evidence {
	return func([]string) []Evidence {
		return []Evidence{{Server: "node:1", Testimony: wire.Testimony{SeenAs: seenAs, Entries: entries}}}
	}
}

func TestOnlyEvidenceMakesACulprit(t *testing.T) {
	now := time.Now()
	const own, foreign = "ran lrange k by c +0; waited get k by a +1 lrange k", "waited get k by a +2 lrange k; ran lrange k by %s +0"
	tests := []struct {
		name, seenAs, client string
		ended, duration      time.Duration
		large                bool
		want                 string
	}{
		{"its size tells it from one with the same command and key", "10.0.0.1", "10.0.0.1:5000", -ms, 95 * ms, false, own},
		{"another connection of this host", "10.0.0.1", "10.0.0.1:5001", -ms, 95 * ms, false, fmt.Sprintf(foreign, "10.0.0.1:5001")},
		{"another host", "10.0.0.1", "10.0.0.2:5000", -ms, 95 * ms, false, fmt.Sprintf(foreign, "10.0.0.2:5000")},
		{"translated addresses", "192.0.2.1", "192.0.2.1:61000", -ms, 95 * ms, false, own},
		{"it ran longer than the stall lasted", "10.0.0.1", "10.0.0.1:5000", -ms, 200 * ms, false, fmt.Sprintf(foreign, "10.0.0.1:5000")},
		{"it was over before", "10.0.0.1", "10.0.0.1:5000", -2 * time.Second, 95 * ms, false, "unexplained get k by a +2"},
		{"it came after", "10.0.0.1", "10.0.0.1:5000", time.Second, 95 * ms, false, "unexplained get k by a +2"},
		{"a stranger's that explains little", "10.0.0.1", "10.0.0.2:5000", -ms, 11 * ms, false, "unexplained get k by a +2"},
		{"a large reply", "", "", -time.Hour, 0, true, "large get k by a +0; waited lrange k by b +1 get k"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var l Log
			s := stall(now, "get k 20", "lrange k 40", "lrange k 41")
			s.Large = tt.large
			l.Add(s)
			l.Judge(testifying(tt.seenAs, wire.SlowEntry{
				ID: "1", Ended: now.Add(tt.ended), Duration: tt.duration, Name: "lrange", Keys: []string{"k"}, Size: 41, Client: tt.client,
			}))
			if got := verdicts(&l); got != tt.want {
				t.Errorf("\n got %s\nwant %s", got, tt.want)
			}
		})
	}
}

func TestEachPartOfAStallHasItsOwnCulprit(t *testing.T) {
	now := time.Now()
	entry := func(id, name, client string, took time.Duration) wire.SlowEntry {
		return wire.SlowEntry{ID: id, Ended: now, Duration: took, Name: name, Client: client, Trivial: name == "info"}
	}
	judged := func(s *Stall, evidence ...Evidence) string {
		var l Log
		l.Add(s)
		l.Judge(func([]string) []Evidence { return evidence })
		return verdicts(&l)
	}
	on := func(server string, entries ...wire.SlowEntry) Evidence {
		return Evidence{Server: server, Testimony: wire.Testimony{SeenAs: "10.0.0.1", Entries: entries}}
	}
	task := stall(now, "keys")
	task.Server, task.Via, task.Suspects[0].Key = "", "", 0
	for _, tt := range []struct{ got, want string }{
		{judged(task, on("a", entry("1", "keys", "10.0.0.1:1", 90*ms)), on("b", entry("1", "keys", "10.0.0.1:2", 90*ms))), "ran keys  by a +0; ran keys  by a +0"},
		{judged(stall(now, "sort k"), on("node:1", entry("1", "del", "10.0.0.2:1", 75*ms), entry("2", "sort", "10.0.0.1:5000", 20*ms))),
			"ran sort  by a +0; ran del  by 10.0.0.2:1 +0"},
		{judged(stall(now, "get k"), on("node:1", entry("1", "info", "10.0.0.2:1", 99*ms))), "unexplained get k by a +0"},
	} {
		if tt.got != tt.want {
			t.Errorf("\n got %s\nwant %s", tt.got, tt.want)
		}
	}
}

func TestNoiseDoesNotCrowdOutACulprit(t *testing.T) {
	var l Log
	now := time.Now()
	long := stall(now, "sort k")
	long.First.Duration = time.Second
	l.Add(long)
	for i := range 10 * keptStalls {
		l.Add(stall(now.Add(time.Minute+time.Duration(i)*time.Second), "get k"))
	}
	l.Judge(testifying("", wire.SlowEntry{ID: "1", Ended: now, Duration: time.Second, Name: "sort", Keys: []string{"k"}, Client: long.Via}))
	if got := verdicts(&l); !strings.HasSuffix(got, "ran sort k by a +0") || len(l.Records()) != keptRecords+1 {
		t.Errorf("%d records: %s", len(l.Records()), got)
	}
	l.Judge(func([]string) []Evidence {
		t.Error("a server is asked with nothing to judge")
		return nil
	})
}

func TestALikeRequestOfAnotherPoolLendsNoWords(t *testing.T) {
	var l Log
	now := time.Now()
	task := stall(now, "keys")
	task.Server, task.Via, task.Suspects[0].Key = "", "", 0
	l.Add(task)
	l.Judge(func([]string) []Evidence {
		entry := wire.SlowEntry{ID: "1", Ended: now, Duration: 90 * ms, Name: "keys", Words: []string{"KEYS", "theirs:*"}, Client: "10.0.0.1:1"}
		return []Evidence{{Server: "a", Shared: true, Testimony: wire.Testimony{SeenAs: "10.0.0.1", Entries: []wire.SlowEntry{entry}}}}
	})
	if records := l.Records(); len(records) != 1 || fmt.Sprint(records[0].Words) != "[keys]" {
		t.Errorf("SLOWLOG would show %+v", records)
	}
}
