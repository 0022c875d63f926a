package proxy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// scarce is the total_buffer of these tests.
const scarce = 4 << 20

func newScarceTurns(t *testing.T, protocol router.Protocol) *turns {
	b := newTurns(t, protocol, 0, router.Limits{})
	b.limits.TotalBuffer = scarce
	return b
}

func isClosed(c *client) bool { return c.closed() }

func socketOf(c *client) *fakeSocket { return c.socket.(*fakeSocket) }

// connect adds a client whose input has arrived, and has yet to be read.
func (b *turns) connect(input string) *client {
	c := b.newcomer()
	b.clients[c], socketOf(c).input = struct{}{}, input
	return c
}

// readAll runs turns, in no time, until no client can be read.
func (b *turns) readAll() {
	for more := true; more; b.flush() {
		more = false
		for c := range b.clients {
			if !c.paused && socketOf(c).input != "" {
				c.Readable()
				more = true
			}
		}
	}
}

// awaitSizeChecks returns once no large request waits for a question to its node, which
// is absent and so refuses nothing.
func (b *turns) awaitSizeChecks() {
	for c := range b.clients {
		for c.stalled != nil && c.stalled.request.sizeCheck != nil && errors.Is(c.stalled.request.sizeCheck.obstacle, errBehind) {
			b.loop.Wait(testbed.Patience)
			b.loop.Dispatch()
		}
	}
}

// live runs the workers for a while, and calls each before every sweep.
func live(d time.Duration, each func(), workers ...*turns) {
	for range d / busySweep {
		each()
		for _, b := range workers {
			b.readAll()
			b.awaitSizeChecks()
			b.pass(busySweep)
		}
	}
}

// answer has the first node give that reply to each request that it has been sent.
func (b *turns) answer(reply string) {
	socket := b.nodes[0].socket.(*fakeSocket)
	socket.writes = nil
	for e := range b.nodes[0].exchanges.all {
		for range e.calls {
			socket.input += reply
		}
	}
	b.reply(0, "")
	b.nodes[0].heard, b.nodes[1].heard = b.now, b.now // so that they are not probed
}

func (b *turns) set(size int) string {
	return testbed.RESP("SET", b.keys[0], strings.Repeat("v", size))
}

// beside makes b another worker of first's proxy.
func (b *turns) beside(first *turns) *turns {
	b.proxy = first.proxy
	b.proxy.workers = append(b.proxy.workers, b.worker)
	return b
}

func (b *turns) expectNothingCounted(t *testing.T) {
	t.Helper()
	p := b.proxy
	if b.report() != 0 || p.queued.Load() != 0 || p.orphaned.Load() != 0 || p.overdraft.taken.Load() {
		t.Errorf("still counted: %d bytes, %d clients in line, %d bytes of closed clients; overdraft taken: %v",
			b.report(), p.queued.Load(), p.orphaned.Load(), p.overdraft.taken.Load())
	}
}

func TestLargeRequestsTakeTurnsAndAllSucceed(t *testing.T) {
	for _, tt := range []struct {
		name     string
		protocol router.Protocol
		request  func(*turns) string
		reply    string
	}{
		{"one value", router.Redis, func(b *turns) string { return b.set(600_000) }, "+OK\r\n"},
		{"a value that is over the whole", router.Redis, func(b *turns) string { return b.set(scarce + 1) }, "+OK\r\n"},
		{"a size that is not declared", router.Redis, func(b *turns) string {
			return testbed.RESP(append([]string{"RPUSH", b.keys[0]}, slices.Repeat([]string{strings.Repeat("v", 2000)}, 500)...)...)
		}, ":1\r\n"},
		{"many keys", router.Redis, func(b *turns) string { return b.wide("EXISTS", 20_000) }, ":1\r\n"},
		{"memcached", router.Memcached, func(b *turns) string {
			return fmt.Sprintf("set %s 0 0 600000\r\n%s\r\n", b.keys[0], strings.Repeat("v", 600_000))
		}, "STORED\r\n"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			a := newScarceTurns(t, tt.protocol)
			b := newScarceTurns(t, tt.protocol).beside(a)
			request := tt.request(a)
			var clients []*client
			for range 8 {
				clients = append(clients, a.connect(request), b.connect(request))
			}
			live(time.Second, func() {
				if held := a.buffered + b.buffered; held > scarce+2*len(request) {
					t.Fatalf("the clients hold %d bytes", held)
				}
				a.answer(tt.reply)
				b.answer(tt.reply)
			}, a, b)
			for i, c := range clients {
				if got := strings.Join(socketOf(c).writes, ""); got != tt.reply || c.closed() {
					t.Fatalf("client %d got %q; closed: %v", i, got, c.closed())
				}
			}
			a.expectNothingCounted(t)
		})
	}
}

func TestManyClientsCanWaitForRoom(t *testing.T) {
	b := newScarceTurns(t, router.Redis)
	request := b.set(400_000)
	var clients []*client
	for range scarce / 4 / leastRead {
		clients = append(clients, b.connect(request))
	}
	if live(2*excessGrace, func() { b.nodes[0].heard, b.nodes[1].heard = b.now, b.now }, b); slices.ContainsFunc(clients, isClosed) {
		t.Errorf("%d of %d clients are left", len(b.clients), len(clients))
	}
}

func TestADeclaredValueIsGivenOneBuffer(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	request := b.set(8 << 20)
	c := b.connect(request[:len(request)-1])
	sizes := map[int]bool{}
	for socketOf(c).input != "" {
		c.Readable()
		sizes[cap(c.in)] = true
	}
	if len(sizes) > 2 || cap(c.in) > len(request)+smallInput {
		t.Errorf("its buffers had the sizes %v", sizes)
	}
}

func TestAHeaderAloneTakesLittleRoom(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\n")
	if b.request("v"); b.buffered > smallInput {
		t.Errorf("the header takes %d bytes", b.buffered)
	}
	if b.request(strings.Repeat("v", 2*readSize)); b.buffered > 2*trustedSize {
		t.Errorf("the start of the value takes %d bytes", b.buffered)
	}
}

// deafSocket is that of a client, or a node, that does not read.
type deafSocket struct{ *fakeSocket }

func (deafSocket) Write([][]byte) (int, error) { return 0, nil }

func TestOnlyClientsThatMakeNoProgressAreClosedForRoom(t *testing.T) {
	a := newScarceTurns(t, router.Redis)
	b := newScarceTurns(t, router.Redis).beside(a)
	request := a.set(400_000)
	const piece = 1000 // for each sweep, so that it takes four times stallLimit
	slow, rest := a.connect(request[:2*readAhead]), request[2*readAhead:]
	a.readAll()
	modest := b.connect(request[:100])
	var stalled []*client
	for range 20 {
		stalled = append(stalled, b.connect(request[:len(request)-10]))
	}
	b.readAll()
	b.pass(busySweep)
	whole := a.connect(request)

	live(5*stallLimit, func() {
		n := min(piece, len(rest))
		socketOf(slow).input, rest = socketOf(slow).input+rest[:n], rest[n:]
		a.answer("+OK\r\n")
		b.answer("+OK\r\n")
	}, a, b)
	for name, c := range map[string]*client{"slow": slow, "whole": whole} {
		if got := socketOf(c).writes; !slices.Equal(got, []string{"+OK\r\n"}) {
			t.Errorf("the %s client got %q; closed: %v", name, got, c.closed())
		}
	}
	if !slices.ContainsFunc(stalled, isClosed) || modest.closed() {
		t.Errorf("a stalled client is closed: %v; one that holds little: %v", slices.ContainsFunc(stalled, isClosed), modest.closed())
	}
}

func TestAStalledClientStaysWhileNobodyWaits(t *testing.T) {
	b := newScarceTurns(t, router.Redis)
	request := b.set(scarce)
	c := b.connect(request[:len(request)-10])
	if live(3*stallLimit, func() { b.answer("") }, b); c.closed() {
		t.Error("it was closed")
	}
}

func TestASmallRequestNeverWaitsForRoom(t *testing.T) {
	b := newScarceTurns(t, router.Redis)
	for range 20 {
		b.connect(b.set(400_000)[:390_000])
	}
	b.readAll()
	b.connect(b.set(smallInput - 100))
	b.readAll()
	b.answer("+OK\r\n")
	b.expectWrites(t, "with others in line", "+OK\r\n")
}

func TestUnreadRepliesCloseTheirClientAndNotAnotherWorkersSender(t *testing.T) {
	a := newScarceTurns(t, router.Redis)
	b := newScarceTurns(t, router.Redis).beside(a)
	sender := a.connect(a.set(scarce)[:scarce-10])
	a.readAll()
	deaf := b.connect("")
	deaf.socket = deafSocket{socketOf(deaf)}
	deaf.say(make([]byte, 2*scarce))
	b.flush()
	b.report()
	a.pass(busySweep)
	b.pass(busySweep)
	if sender.closed() || !deaf.closed() {
		t.Errorf("the sender is closed: %v; the client that does not read: %v", sender.closed(), deaf.closed())
	}
}

func TestAClosedClientsRequestsCountUntilTheNodeTakesThem(t *testing.T) {
	b := newScarceTurns(t, router.Redis)
	node := b.nodes[0]
	reading := node.socket.(*fakeSocket)
	node.socket = deafSocket{reading}
	for range 10 {
		c := b.connect(b.set(1_000_000))
		b.readAll()
		c.close()
		b.pass(busySweep)
	}
	if queued := node.out.Len(); queued > scarce || b.buffered != queued {
		t.Errorf("%d bytes wait for the node, and %d are counted", queued, b.buffered)
	}
	node.socket = reading
	node.Writable()
	b.flush()
	b.pass(busySweep)
	b.expectNothingCounted(t)
}

func TestAWideRequestDoesNotWaitForEverBehindOneThatLasts(t *testing.T) {
	var r wideRequests
	const limit = 10 * keptKeys
	r.words.Store(limit / 2)
	var now instant
	for ; !r.beginWide(limit, limit, now); now += time.Second {
		if now > lastingAfter || !r.beginWide(2*keptKeys, limit, now) {
			t.Fatalf("after %v, it or a narrower one is refused", now)
		}
		r.endWide(2 * keptKeys)
	}
	if now < lastingAfter {
		t.Errorf("it waited only %v", now)
	}
}
