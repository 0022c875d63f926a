package proxy

import (
	"errors"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// trickle gives a link what the test has queued for it, for as long as the link reads.
func (b *turns) trickle(node int) {
	l := b.nodes[node]
	for s := l.socket.(*fakeSocket); s.input != "" && !l.heldUp; b.flush() {
		l.Readable()
	}
}

func (b *turns) queueReplies(node int, replies string) {
	b.nodes[node].socket.(*fakeSocket).input += replies
	b.trickle(node)
}

var twoMiB = testbed.Bulk(strings.Repeat("v", 2<<20))

func TestRepliesToWritesTakeTurnsForRoom(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{ClientBuffer: 4 << 20, ValueSize: 3 << 20, TotalBuffer: 8 << 20})
	var clients []*client
	for range 8 {
		clients = append(clients, b.connect(testbed.RESP("LPOP", b.keys[0])))
		socketOf(b.client).full = true
		b.readAll()
	}
	b.queueReplies(0, strings.Repeat(twoMiB, len(clients)))
	for i, c := range clients {
		b.client = c
		if b.buffered > b.limits.TotalBuffer {
			t.Fatalf("%d bytes are held before client %d reads", b.buffered, i)
		}
		b.reading(true)
		b.expectOutput(t, twoMiB)
		b.pass(busySweep)
		b.trickle(0)
	}
	if queued := b.proxy.queued.Load(); queued != 0 || b.buffered != 0 {
		t.Errorf("%d still wait, and %d bytes are counted", queued, b.buffered)
	}
}

func TestALinkWaitsOnlyForAClientThatIsReading(t *testing.T) {
	for _, reads := range []bool{true, false} {
		b := newTurns(t, router.Redis, 0, router.Limits{ClientBuffer: 8 << 20})
		b.reading(false)
		b.request(strings.Repeat(b.get(0)+testbed.RESP("PERSIST", b.keys[0]), 10))
		replies := strings.Repeat(twoMiB+":1\r\n", 10)
		b.queueReplies(0, replies)
		if b.client.closed() || !b.nodes[0].heldUp {
			t.Fatalf("the link did not wait for a client that has %d bytes to read", b.client.out.Len())
		}
		if reads {
			b.reading(true)
		}
		for range briskTime/busySweep + 1 {
			b.pass(busySweep)
			b.trickle(0)
		}
		if reads {
			b.expectOutput(t, replies)
		} else if !b.client.closed() || b.nodes[0].exchanges.len() > 0 {
			t.Error("the link still waits for a client that does not read")
		}
	}
}

func TestAWriteWhoseReplyFindsNoRoomSaysThatItRan(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request(testbed.RESP("LPOP", b.keys[0]) + b.get(0))
	b.proxy.shared.size.Add(int64(b.limits.TotalBuffer))
	b.proxy.totalBuffer.Store(1 << 40) // so that nobody is closed to make room
	b.queueReplies(0, twoMiB+":1\r\n")
	for b.nodes[0].exchanges.len() > 0 && b.now < turnsTimeout {
		b.pass(busySweep)
		b.trickle(0)
	}
	b.expectOutput(t, "-ERR the command was carried out, but its "+wire.ErrTooLarge.Error()+"\r\n:1\r\n")
}

func TestTheReplyToAWriteIsStreamedToo(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{ClientBuffer: 4 << 20, ValueSize: 1 << 20})
	reply := "*8\r\n" + testbed.Bulk(strings.Repeat("v", streamFrom+1)) + strings.Repeat(twoMiB, 7)
	b.request(testbed.RESP("LPOP", b.keys[0], "8"))
	b.reply(0, reply)
	b.expectOutput(t, reply)
	b.expectNothingHeld(t)
}

func TestATasksRepliesAreLimitedTogether(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{ClientBuffer: 4 << 20, ValueSize: 1 << 20})
	reports, request := make(chan errandReport, 1), wire.Request{Frame: []byte(b.get(0))}
	p := &permit{table: b.home.table.poolTable, home: b.home, client: b.client}
	p.dispatch([]wire.Request{request, request, request}, reports)
	b.reply(0, strings.Repeat(twoMiB, 3))
	if r := (<-reports).results; r[1].Err != nil || !errors.Is(r[2].Err, wire.ErrTooLarge) || b.buffered != 0 {
		t.Errorf("the task got %v and %v, and %d bytes are still counted", r[1].Err, r[2].Err, b.buffered)
	}
}
