package proxy

import (
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func (b *turns) expectWrites(t *testing.T, when string, want ...string) {
	t.Helper()
	if got := b.written(); !slices.Equal(got, want) {
		t.Fatalf("%s, the writes to the client were %.60q, want %.60q", when, got, want)
	}
}

func (b *turns) get(node int) string { return testbed.RESP("GET", b.keys[node]) }

func TestRequestsOfOneReadAreAnsweredInOneWrite(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request("PING\r\n" + b.get(0) + b.get(1) + "PING\r\n")
	b.reply(0, ":0\r\n")
	b.expectWrites(t, "with one node yet to answer")
	b.reply(1, ":1\r\n")
	b.expectWrites(t, "after both", "+PONG\r\n:0\r\n:1\r\n+PONG\r\n")
}

func TestRepliesDoNotWaitForALaterBatch(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request(b.get(0))
	b.request(b.get(1))
	b.reply(0, ":0\r\n")
	b.expectWrites(t, "after the first batch", ":0\r\n")
}

func TestASlowNodeHoldsEarlierRepliesUntilTheNextSweep(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.pass(busySweep)
	b.request(b.get(0) + b.get(1))
	b.reply(0, ":0\r\n")
	if wait := b.nextSweep() - b.now; wait > busySweep {
		t.Errorf("the next sweep is %v away", wait)
	}
	b.pass(busySweep)
	b.expectWrites(t, "after a sweep", ":0\r\n")
	b.reply(1, ":1\r\n")
	b.expectWrites(t, "after the slow node", ":1\r\n")
}

func TestALargeReplyDoesNotWaitForItsBatch(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	large := testbed.Bulk(strings.Repeat("v", worthWriting))
	b.request(b.get(0) + b.get(1))
	b.reply(0, large)
	b.expectWrites(t, "after a large reply", large)
}

func TestRepliesDoNotWaitForABlockingCommand(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request(b.get(0) + b.get(1) + "BLPOP q 0\r\n")
	b.reply(0, ":0\r\n")
	b.expectWrites(t, "before the command", ":0\r\n")
}

func TestABatchThatEndsInNoreplyStillGoesOut(t *testing.T) {
	b := newTurns(t, router.Memcached, 0, router.Limits{})
	b.request("get " + b.keys[0] + "\r\ndelete " + b.keys[1] + " noreply\r\n")
	b.request("get " + b.keys[1] + "\r\n")
	b.reply(0, "END\r\n")
	b.reply(1, "NOT_FOUND\r\n")
	b.expectWrites(t, "after the first batch", "END\r\n")
}

// A write is under way for a moment even to a client that reads, since it may run on
// another goroutine. Input that piled up meanwhile would have that client closed.
func TestInputPilesUpOnlyBehindAWriteThatIsStuck(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	socket := socketOf(b.client)
	socket.full = true
	b.request("PING\r\n")
	socket.input = strings.Repeat(testbed.RESP("SET", b.keys[0], strings.Repeat("v", 64<<10)), 64)
	expectPaused := func(when string, want bool) {
		t.Helper()
		for ; !b.client.paused && socket.input != ""; b.flush() {
			b.client.Readable()
		}
		if b.client.paused != want {
			t.Fatalf("%s, paused is %t with %d bytes unread", when, b.client.paused, len(socket.input))
		}
	}
	expectPaused("at first", true)
	b.pass(stuckTime / 2)
	b.client.Writable()
	b.pass(stuckTime / 2)
	expectPaused("after the client has made room", true)
	b.pass(stuckTime)
	expectPaused("once it has stopped", false)
}
