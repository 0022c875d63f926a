package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/redcon"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const asked = "10.0.0.9:7009"

func TestRedirected(t *testing.T) {
	for _, tt := range []struct {
		replies string
		kind    Kind
		target  string
	}{
		{"-MOVED 3999 10.0.0.1:7001", Moved, "10.0.0.1:7001"},
		{"-ASK 0 ::1:7001", Ask, "[::1]:7001"},
		{"-MOVED 1 :7001", Moved, "10.0.0.9:7001"},
		{"-MOVED 1 ?:7001", Moved, "10.0.0.9:7001"},
		{"+OK|+QUEUED|-ASK 1 b.example:7001|-EXECABORT Transaction discarded", Ask, "b.example:7001"},
		{"+OK|+QUEUED|+QUEUED|-TRYAGAIN Multiple keys request during rehashing of slot", TryAgain, ""},
		{"-CLUSTERDOWN Hash slot not served", Down, ""},
		{"+OK|+QUEUED|*1|-MOVED 1 a:1", None, ""},
		{"$12|-MOVED 1 a:1", None, ""},
		{"-MOVED 1 a:1 script: 0a1b", None, ""},
		{"-MOVED 16384 a:1", None, ""},
		{"-ASK me later", None, ""},
		{"-TRYAGAIN tomorrow", None, ""},
	} {
		r := Redirected([]byte(strings.ReplaceAll(tt.replies+"|", "|", "\r\n")))
		if r.Kind != tt.kind || tt.target != "" && r.Target(asked) != tt.target {
			t.Errorf("%s: got %+v", tt.replies, r)
		}
	}
}

// slotsReply encodes ranges that are written "FIRST LAST HOST,PORT...".
func slotsReply(ranges ...string) []byte {
	reply := redcon.AppendArray(nil, len(ranges))
	for _, r := range ranges {
		fields := strings.Fields(r)
		reply = fmt.Appendf(redcon.AppendArray(reply, len(fields)), ":%s\r\n:%s\r\n", fields[0], fields[1])
		for _, server := range fields[2:] {
			host, port, _ := strings.Cut(server, ",")
			reply = fmt.Appendf(redcon.AppendBulkString(redcon.AppendArray(reply, 2), host), ":%s\r\n", port)
		}
	}
	return reply
}

var nodesReply = redcon.AppendBulkString(nil, `a 10.0.0.1:1@2 myself,master - 0 0 1 connected 0-100
b 10.0.0.2:1@2,b.example master - 0 0 2 connected [5-<-a]
c 10.0.0.3:1@2 master,fail - 0 0 3 disconnected
d 10.0.0.4:1@2 slave a 0 0 1 connected
e :0@0 master,noaddr - 0 0 1 disconnected
`)

func layoutOf(slots, nodes []byte) (Layout, error) {
	slotsReply, slotsErr := protocol.ParseReply(slots)
	nodesReply, nodesErr := protocol.ParseReply(nodes)
	if err := errors.Join(slotsErr, nodesErr); err != nil {
		return Layout{}, err
	}
	return parseLayout(asked, slotsReply, nodesReply, protocol.Reply{})
}

func TestLayout(t *testing.T) {
	for _, tt := range []struct {
		name  string
		slots []byte
		want  string
	}{
		{"gaps, an unknown host and an empty primary", slotsReply("200 300 ,7", "5 100 10.0.0.1,1 10.0.0.4,1"),
			"10.0.0.1:1[10.0.0.4:1] 10.0.0.2:1[] 10.0.0.9:7[] [{0 199 10.0.0.1:1} {200 16383 10.0.0.9:7}]"},
		{"host names", slotsReply("0 16383 a.example,1"), "a.example:1[] b.example:1[] [{0 16383 a.example:1}]"},
		{"no slots", slotsReply(), "not yet part of a cluster"},
		{"overlap", slotsReply("0 9 a,1", "9 16383 b,1"), "assigned twice"},
		{"no server", slotsReply("0 9"), "malformed"},
		{"not a cluster", []byte("-ERR This instance has cluster support disabled\r\n"), "cluster support disabled"},
	} {
		l, err := layoutOf(tt.slots, nodesReply)
		var got string
		for _, n := range l.Nodes {
			got += fmt.Sprintf("%s%v ", n.Addr, n.Replicas)
		}
		if got += fmt.Sprint(l.Slots); err == nil && got != tt.want || err != nil && !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%s: got %s, %v", tt.name, got, err)
		}
	}
}

// The proxy compiles a layout without a way to refuse it.
func FuzzReplies(f *testing.F) {
	f.Add(slotsReply("200 300 ,7", "5 100 a,1 b,1"), nodesReply)
	f.Add([]byte("+OK\r\n-MOVED 1 a:1\r\n"), []byte("-ERR\r\n"))
	f.Fuzz(func(t *testing.T, slots, nodes []byte) {
		Redirected(slots).Target(asked)
		if l, err := layoutOf(slots, nodes); err == nil {
			if _, err := router.Compile(router.Topology{Pools: []router.Pool{{Placement: l.Placement}}}, router.Options{}); err != nil {
				t.Error(err)
			}
		}
	})
}
