package rediscluster

import (
	"errors"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/route/routetest"
	"ringproxy/proxy/internal/wire"
)

const (
	timeout  = time.Second
	tryAgain = "-TRYAGAIN Multiple keys request during rehashing of slot\r\n"
)

// rig is a cluster in which a:1 is thought to own every slot, and b:1 is a member.
type rig struct {
	*routetest.Worker
	t      *testing.T
	client *route.Client
	doubts int
}

func (r *rig) Lists(addr string) bool { return addr == "a:1" || addr == "b:1" }
func (r *rig) Doubt()                 { r.doubts++ }

func start(t *testing.T) *rig {
	pool := routetest.Pool("a:1")
	pool.Timeout = timeout
	r := &rig{Worker: routetest.New(t, pool), t: t, client: routetest.NewClient(1, nil)}
	r.Route = Wrap(r.Worker, r.Worker, r)
	return r
}

// expect answers the next call, which must be frame on its way to addr.
func (r *rig) expect(addr, frame, reply string) {
	r.t.Helper()
	if sent := r.Answer(route.Outcome{Reply: []byte(reply)}); sent.Server != addr || string(sent.Frame) != frame {
		r.t.Fatalf("%s got %q, want %s to get %q", sent.Server, sent.Frame, addr, frame)
	}
}

func (r *rig) expectReply(request *routetest.Request, want string) {
	r.t.Helper()
	if o := request.Outcomes; len(o) != 1 || string(o[0].Reply) != want {
		r.t.Errorf("%q had the outcomes %v, want %q", request.Frame, o, want)
	}
}

func TestRedirectsAreFollowedInOrderOnceNothingElseIsInFlight(t *testing.T) {
	r := start(t)
	first, second := routetest.Write(r.client, "first", "k"), routetest.Write(r.client, "second", "k")
	r.Start(first)
	r.Start(second)
	r.expect("a:1", "first", "-MOVED 1 b:1\r\n")
	if r.Start(routetest.Read(r.client, "third", "other")) || len(r.Sent) != 1 {
		t.Fatal("something was sent while a redirect was pending")
	}
	r.expect("a:1", "second", "-ASK 1 b:1\r\n")
	r.expect("b:1", "first", ":1\r\n")
	r.expect("b:1", testbed.RESP("ASKING")+"second", "+OK\r\n:2\r\n")
	r.expectReply(first, ":1\r\n")
	r.expectReply(second, ":2\r\n")
	if r.doubts != 1 || !r.Start(routetest.Read(r.client, "third", "other")) {
		t.Errorf("the client cannot go on, or the layout was doubted %d times", r.doubts)
	}
}

func TestAnOvertakenWriteFailsAndIsNotSentAgain(t *testing.T) {
	r := start(t)
	first := routetest.Write(r.client, "first", "k")
	r.Start(first)
	r.Start(routetest.Write(r.client, "second", "k"))
	r.expect("a:1", "first", "-ASK 1 b:1\r\n")
	r.expect("a:1", "second", "+OK\r\n")
	if len(r.Sent) != 0 || !errors.Is(first.Outcomes[0].Err, errOvertaken) {
		t.Errorf("%d calls were sent, and the outcome is %v", len(r.Sent), first.Outcomes)
	}
}

func TestNothingThatConflictsFollowsARequestForSeveralKeys(t *testing.T) {
	r := start(t)
	r.Start(routetest.Read(r.client, "MGET", "{t}a", "{t}b"))
	if r.Start(routetest.Write(r.client, "SET", "{t}a")) || !r.Start(routetest.Read(r.client, "GET", "{t}a")) || !r.Start(routetest.Write(r.client, "SET", "k")) {
		t.Error("only a write in its slot must wait")
	}
}

func TestAServerThatIsNotListedIsNeverContacted(t *testing.T) {
	r := start(t)
	write := routetest.Write(r.client, "SET", "k")
	r.Start(write)
	r.expect("a:1", "SET", "-MOVED 1 stranger:1\r\n")
	if r.Pass(2 * timeout); len(r.Sent) != 0 || !errors.Is(write.Outcomes[0].Err, errUnsettled) {
		t.Errorf("%d calls were sent, and the outcome is %v", len(r.Sent), write.Outcomes)
	}
}

func TestARequestIsNotTakenToANodeThatWouldRefuseItsSize(t *testing.T) {
	r := start(t)
	r.Refusals = map[string]error{"b:1": wire.ErrOverLimit}
	write := routetest.Write(r.client, "SET", "k")
	r.Start(write)
	r.expect("a:1", "SET", "-ASK 1 b:1\r\n")
	if len(r.Sent) != 0 || !errors.Is(write.Outcomes[0].Err, wire.ErrOverLimit) {
		t.Errorf("%d calls were sent, and the outcome is %v", len(r.Sent), write.Outcomes)
	}
}

func TestPartedKeysAreReadOneByOneAfterHalfTheTimeout(t *testing.T) {
	r := start(t)
	read := routetest.Read(r.client, testbed.RESP("MGET", "{t}a", "{t}b"), "{t}a", "{t}b")
	r.Start(read)
	for began := r.Now(); strings.Contains(string(r.Sent[0].Frame), "{t}b"); r.Pass(longestPause) {
		if r.Now()-began > timeout {
			t.Fatal("the keys were never asked for apart")
		}
		r.expect("a:1", read.Frame, tryAgain)
	}
	r.expect("a:1", testbed.RESP("MGET", "{t}a"), testbed.RESP("1"))
	r.expect("a:1", testbed.RESP("MGET", "{t}b"), "-ASK 1 b:1\r\n")
	r.expect("b:1", testbed.RESP("ASKING")+testbed.RESP("MGET", "{t}b"), "+OK\r\n"+testbed.RESP("2"))
	r.expectReply(read, testbed.RESP("1", "2"))
}
