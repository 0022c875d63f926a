package peer

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"

	"ringproxy/integration/testbed"
)

func TestRequireShutsOutOlderCallers(t *testing.T) {
	t.Parallel()
	n := start(t, "b", "", nil)
	keys, err := n.keys.current()
	testbed.Must(t, err)
	greet := func(hello greeting) (stream net.Conn, answer welcome) {
		stream, err := tls.Dial("tcp", n.Addr(), keys.config())
		testbed.Must(t, err)
		t.Cleanup(func() { _ = stream.Close() })
		testbed.Must(t, errors.Join(writeFrame(stream, hello), readFrame(stream, maxGreeting, &answer)))
		return stream, answer
	}
	member := greeting{Oldest: 1, Newest: 1, Cluster: "c1", Member: "b"}
	earlier, _ := greet(member)
	n.Require(VersionStamps)
	n.Require(1)
	testbed.NewConn(t, earlier).ExpectEOF()
	for _, member.Raft = range []bool{false, true} {
		if _, answer := greet(member); answer.Refusal != callerOutdated {
			t.Errorf("%+v got %+v", member, answer)
		}
	}
	if _, answer := greet(greeting{Oldest: 1, Newest: 1}); answer.Version != 1 {
		t.Errorf("a stranger got %+v", answer)
	}
	testbed.Must(t, start(t, "a", "", nil).Call(t.Context(), n.target(), "echo", "", nil))
}

func TestRequireSendsNoCallToAnOlderMember(t *testing.T) {
	t.Parallel()
	n := start(t, "a", "", nil)
	keys, err := n.keys.current()
	testbed.Must(t, err)
	older, err := tls.Listen("tcp", "127.0.0.1:0", keys.config())
	testbed.Must(t, err)
	defer older.Close()
	go func() {
		for stream, err := older.Accept(); err == nil; stream, err = older.Accept() {
			_ = readFrame(stream, maxGreeting, new(greeting))
			_ = writeFrame(stream, welcome{Version: 1})
			_ = stream.Close()
		}
	}()
	n.Require(VersionStamps)
	to := Target{older.Addr().String(), "b"}
	if err := n.Call(t.Context(), to, "echo", "", nil); !errors.Is(err, ErrOutdated) {
		t.Errorf("a call gave %v", err)
	}
	_, err = n.DialStream(t.Context(), to)
	testbed.Must(t, err)
}
