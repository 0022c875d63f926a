package acks_test

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/internal/acks"
)

const first, second = "192.0.2.1:1", "192.0.2.2:2"

// info is the INFO of a primary at an offset, with a replica at each further one.
func info(offset int, replicas ...int) string {
	text := "# Replication\r\nrole:master\r\n"
	for i, at := range replicas {
		text += fmt.Sprintf("slave%d:ip=192.0.2.%d,port=%d,state=online,offset=%d,lag=0\r\n", i, i+1, i+1, at)
	}
	text += fmt.Sprintf("master_replid:abc\r\nmaster_repl_offset:%d\r\n", offset)
	return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text)
}

func TestConfirmation(t *testing.T) {
	const (
		full = "INFO replication SPUBLISH " + acks.Channel + " WAIT 1 50 INFO replication"
		poll = "INFO replication"
	)
	type step struct{ request, replies, outcome string }
	timedOut := step{full, info(100, 90) + ":0\r\n:0\r\n" + info(170, 90), "not yet"}
	for _, tt := range []struct {
		name, replica string
		steps         []step
	}{
		{"the replica keeps up", first, []step{{full, info(100, 90) + ":0\r\n:1\r\n" + info(170, 130), "confirmed"}, timedOut}},
		{"its name is unknown", "", []step{{full, info(100, 90) + ":0\r\n:1\r\n" + info(170, 130), "confirmed"}, timedOut}},
		{"it stalls", first, []step{timedOut, {poll, info(500, 99), "not yet"}, {poll, info(600, 100), "confirmed"}, timedOut}},
		{"it has no copy yet", first, []step{{full, info(0, 0) + ":0\r\n:0\r\n" + info(70, 0), "not yet"}}},
		{"another is counted in its place", second, []step{
			{full, info(100, 90, 90) + ":0\r\n:1\r\n" + info(170, 130, 90), "not yet"},
			{strings.Replace(full, "WAIT 1", "WAIT 2", 1), info(170, 130, 90) + ":0\r\n:2\r\n" + info(240, 200, 200), "confirmed"},
		}},
		{"WAIT covers too little without the message", first, []step{
			{full, info(100, 90) + "-NOPERM no\r\n:1\r\n" + info(100, 90), "not yet"},
			{"INFO replication WAIT 2 1 INFO replication", info(100, 90) + ":1\r\n" + info(137, 100), "confirmed"},
		}},
		{"WAIT is denied", first, []step{{full, info(100, 90) + ":0\r\n-NOPERM no\r\n" + info(130, 90), "not yet"}, {poll, info(130, 130), "confirmed"}}},
		{"INFO is denied", "", []step{{full, "-NOPERM no\r\n:0\r\n:1\r\n" + info(170, 130), "refused"}}},
		{"the primary is demoted", first, []step{timedOut, {poll, strings.Replace(info(170, 170), ":master", ":slave ", 1), "refused"}}},
		{"it has another history", first, []step{timedOut, {poll, strings.Replace(info(170, 170), "abc", "xyz", 1), "refused"}, timedOut}},
	} {
		var c acks.Confirmation
		for i, step := range tt.steps {
			frame, replies := c.Request(nil, 1)
			var words []string
			for word := range strings.FieldsSeq(string(frame)) {
				if word[0] != '*' && word[0] != '$' {
					words = append(words, word)
				}
			}
			if got := strings.Join(words, " "); got != step.request || replies != strings.Count(string(frame), "*") {
				t.Errorf("%s, step %d: asked %q with %d replies, want %q", tt.name, i, got, replies, step.request)
			}
			outcome := "not yet"
			if confirmed, err := c.Judge([]byte(step.replies), []string{tt.replica}); confirmed {
				outcome = "confirmed"
			} else if err != nil {
				outcome = "refused"
			}
			if outcome != step.outcome {
				t.Errorf("%s, step %d: %s, want %s", tt.name, i, outcome, step.outcome)
			}
		}
	}
}

func FuzzJudge(f *testing.F) {
	f.Add(info(100, 90) + ":0\r\n:1\r\n" + info(170, 130))
	f.Fuzz(func(t *testing.T, replies string) {
		var c acks.Confirmation
		c.Request(nil, 1)
		if confirmed, _ := c.Judge([]byte(replies), []string{first}); confirmed && !strings.Contains(replies, "192.0.2.1") {
			t.Error("a replica that is not listed confirmed")
		}
	})
}
