package proxy

import (
	"runtime"
	"strings"
	"testing"

	"ringproxy/router"
)

// fullSocket takes no output.
type fullSocket struct{ fakeSocket }

func (*fullSocket) Write([][]byte) (int, error) { return 0, nil }

// push has the worker take a frame for each of the clients.
func (b *turns) push(frame string, clients ...*client) {
	for _, c := range clients {
		c.peer.Push([]byte(frame))
	}
	b.loop.Dispatch()
	b.flush()
}

func (b *turns) stalledClients(n int) (clients []*client) {
	for range n {
		c := b.newcomer()
		c.socket = new(fullSocket)
		clients = append(clients, c)
	}
	return clients
}

func TestSharedBytesCountOnceInAllAndInFullForEachClient(t *testing.T) {
	const size, fit = 64 << 10, 4
	b := newTurns(t, router.Redis, 0, router.Limits{ClientBuffer: (fit-1)*size + size/2})
	clients := b.stalledClients(10)
	for i := range fit {
		b.push(strings.Repeat(string(rune('a'+i)), size), clients...)
	}
	if all := int(b.proxy.shared.size.Load()) + b.buffered; all < fit*size || all > (fit+1)*size || b.client.closed() {
		t.Fatalf("%d bytes are counted, and closed is %t", all, b.client.closed())
	}
	b.push(strings.Repeat("z", size), clients...)
	if shared := b.proxy.shared.size.Load(); !b.client.closed() || shared != 0 || len(b.proxy.shared.byHash) != 0 {
		t.Errorf("past client_buffer, closed is %t and %d bytes are shared", b.client.closed(), shared)
	}
}

func TestBytesWithOneHashAreNotConfused(t *testing.T) {
	var store sharedStore
	add := func(text string) *sharedBytes {
		return store.join(1, []byte(text), &sharedBytes{store: &store, bytes: []byte(text), hash: 1, holders: 1})
	}
	first, second := add("first"), add("second")
	if string(second.Bytes()) != "second" {
		t.Errorf("got %q", second.Bytes())
	}
	if second.Return(); add("first") != first {
		t.Error("the first is no longer shared")
	}
}

func TestPushesStayInOrderBehindRequestsInFlight(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	large := strings.Repeat("L", worthSharing)
	b.request(b.get(0))
	for _, frame := range []string{"a", large, "b", large} {
		b.push(frame, b.client)
	}
	b.request("PING\r\n")
	b.reply(0, ":1\r\n")
	b.flush()
	if got, want := strings.Join(b.written(), ""), ":1\r\na"+large+"b"+large+"+PONG\r\n"; got != want {
		t.Errorf("got %q", strings.ReplaceAll(got, large, "(large)"))
	}

	b.request(b.get(0))
	b.push(large, b.client)
	if b.client.close(); b.proxy.shared.size.Load() != 0 || b.proxy.shared.mailed.Load() != 0 {
		t.Error("a closed client's pushes are still counted")
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestPushesTakeAboutWhatIsCounted(t *testing.T) {
	small, large := "ping", strings.Repeat("L", worthSharing)
	for name, frames := range map[string][]string{"small": {small}, "mixed": {small, large}} {
		for _, inFlight := range []bool{false, true} {
			b := newTurns(t, router.Redis, 0, router.Limits{})
			c := b.stalledClients(1)[0]
			if inFlight {
				c.parse([]byte(b.get(0)))
			}
			before := liveHeap()
			for range 20_000 {
				for _, frame := range frames {
					b.push(frame, c)
				}
			}
			const noise = 512 << 10
			if taken := liveHeap() - before; taken > b.buffered*3/2+noise {
				t.Errorf("%s frames, request in flight %t: %d bytes are taken, and %d counted", name, inFlight, taken, b.buffered)
			}
			c.close()
		}
	}
}
