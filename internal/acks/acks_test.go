package acks_test

import (
	"strings"
	"testing"

	"ringproxy/internal/acks"
)

const info = "$200\r\n# Replication\r\nconnected_slaves:3\r\n" +
	"slave0:ip=192.0.2.1,port=1,state=online,offset=90,lag=0\r\n" +
	"slave1:ip=2001:db8::2,port=2,state=online,offset=100,lag=0\r\n" +
	"slave2:ip=192.0.2.3,port=3,state=online,offset=137,lag=0\r\n\r\n"

func TestJudge(t *testing.T) {
	for _, tt := range []struct {
		name, replies, names string
		askFor               int // 0 if confirmed
	}{
		{"the named ones were counted", ":2\r\n" + info, "[2001:db8::2]:2 192.0.2.3:3", 0},
		{"too few", ":1\r\n" + info, "[2001:db8::2]:2 192.0.2.3:3", 2},
		{"others were counted in its place", ":2\r\n" + info, "192.0.2.1:1", 3},
		{"it is not attached", ":3\r\n" + info, "192.0.2.4:4", 4},
		{"one that was counted has gone", ":4\r\n" + info, "192.0.2.1:1", 5},
		{"no name is known, and INFO is denied", ":1\r\n-NOPERM\r\n", "", 0},
	} {
		confirmed, askFor, err := acks.Judge([]byte(tt.replies), strings.Split(tt.names, " "))
		if err != nil || confirmed != (tt.askFor == 0) || askFor != tt.askFor {
			t.Errorf("%s: got %v, %d, %v", tt.name, confirmed, askFor, err)
		}
	}
	if _, _, err := acks.Judge([]byte("-ERR WAIT cannot be used with replica instances\r\n"+info), []string{""}); err == nil {
		t.Error("a refusal passed")
	}
}

func FuzzJudge(f *testing.F) {
	f.Add(":3\r\n" + info)
	f.Fuzz(func(t *testing.T, replies string) {
		if confirmed, _, _ := acks.Judge([]byte(replies), []string{"192.0.2.1:1"}); confirmed && !strings.Contains(replies, "192.0.2.1") {
			t.Error("a replica that is not listed confirmed")
		}
	})
}
