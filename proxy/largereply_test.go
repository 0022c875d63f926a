package proxy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// asked returns what a node has been sent since the last call.
func (b *turns) asked(node int) string {
	s := b.nodes[node].socket.(*fakeSocket)
	asked := strings.Join(s.writes, "")
	s.writes = nil
	return asked
}

// reading makes the client read what it is sent, or stop.
func (b *turns) reading(reads bool) {
	b.client.socket.(*fakeSocket).full = !reads
	b.client.Writable()
	b.settleAll()
}

func (b *turns) settleAll() {
	for b.flush(); len(b.dirtyClients) > 0; {
		b.flush()
	}
}

func (b *turns) expectOutput(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(b.written(), ""); got != want {
		t.Fatalf("the client got %d bytes, want %d others: %.60q ... %q", len(got), len(want), got, got[max(len(got)-100, 0):])
	}
}

func (b *turns) expectNothingHeld(t *testing.T) {
	t.Helper()
	if c := b.client; c.closed() || c.recount() != 0 || c.pending != 0 || c.resending != 0 || b.home.table.users != 1 {
		t.Errorf("closed %t, with %d bytes, %d requests and %d resends; the table has %d users", c.closed(), c.recount(), c.pending, c.resending, b.home.table.users)
	}
}

var smallBuffer = router.Limits{ClientBuffer: 4 << 20}

func TestReadsAreFetchedAsTheirClientReads(t *testing.T) {
	b := newTurns(t, router.Redis, 0, smallBuffer)
	const reads = 20
	version := 0
	serve := func() (served int) { // each reply is newer than the last
		b.settleAll()
		for served = range strings.Count(b.asked(0), "GET") + 1 {
			if served > 0 {
				version++
				b.reply(0, testbed.Bulk(fmt.Sprintf("%900000d", version)))
			}
		}
		return served
	}
	b.reading(false)
	b.request(strings.Repeat(b.get(0), reads))
	serve()
	b.request(testbed.RESP("SET", b.keys[1], "v"))
	if held := b.client.recount(); b.client.closed() || held > smallBuffer.ClientBuffer || serve() > 0 || b.asked(1) != "" {
		t.Fatalf("a client that does not read holds %d bytes, was closed, or had more sent", held)
	}
	for b.reading(true); serve() > 0; {
	}
	b.reply(1, "+OK\r\n")
	var versions []int
	for _, line := range strings.Split(strings.Join(b.written(), ""), "\r\n") {
		if _, err := fmt.Sscan(strings.TrimSpace(line), &version); err == nil {
			versions = append(versions, version)
		}
	}
	if len(versions) != reads || !slices.IsSorted(versions) {
		t.Errorf("the client saw the versions %v", versions)
	}
	b.expectNothingHeld(t)
}

func TestAReadThatAWriteFollowsIsNeverSentAgain(t *testing.T) {
	b := newTurns(t, router.Redis, 0, smallBuffer)
	value := testbed.Bulk(strings.Repeat("v", 900_000))
	b.reading(false)
	b.request(strings.Repeat(b.get(0), 4) + testbed.RESP("DEL", b.keys[0]))
	b.asked(0)
	b.reply(0, strings.Repeat(value, 4)+":1\r\n")
	b.reading(true)
	b.expectOutput(t, strings.Repeat(value, 4)+":1\r\n")
	if again := b.asked(0); again != "" {
		t.Errorf("the node got %q", again)
	}
}

func TestALookupOfManyLargeValuesIsFetchedInSlices(t *testing.T) {
	value := strings.Repeat("v", 200_000)
	const keys = 60
	for _, protocol := range []router.Protocol{router.Redis, router.Memcached} {
		for _, failing := range []bool{false, true} {
			t.Run(fmt.Sprint(protocol, " failing ", failing), func(t *testing.T) {
				b := newTurns(t, protocol, 0, smallBuffer)
				names := slices.Repeat(b.keys[:], keys/2)
				request, want := testbed.RESP(append([]string{"MGET"}, names...)...), fmt.Sprintf("*%d\r\n", keys)
				hit := func(string) string { return testbed.Bulk(value) }
				reply := func(key string, n int) string { return fmt.Sprintf("*%d\r\n", n) + strings.Repeat(hit(key), n) }
				if protocol == router.Memcached {
					request, want = "get "+strings.Join(names, " ")+"\r\n", ""
					hit = func(key string) string { return fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\n", key, len(value), value) }
					reply = func(key string, n int) string { return strings.Repeat(hit(key), n) + "END\r\n" }
				}
				serve := func() {
					for busy := true; busy; {
						busy = false
						for node, key := range b.keys {
							if b.settleAll(); b.nodes[node].state != linkClosed {
								if n := strings.Count(b.asked(node), key); n > 0 {
									busy = true
									b.reply(node, reply(key, n))
								}
							}
						}
					}
				}
				b.reading(false)
				b.request(request)
				if serve(); b.client.closed() || b.client.recount() > smallBuffer.ClientBuffer {
					t.Fatalf("a client that does not read holds %d bytes, or was closed", b.client.recount())
				}
				fetched := keys
				if failing {
					fetched = b.client.first.resend.sliceStart
					b.nodes[1].server.failure.Store(&outage{"b", wire.ErrFull})
					b.nodes[1].server.retire() // so that nothing waits for its return
				}
				b.reading(true)
				serve()
				for _, key := range names[:fetched] {
					want += hit(key)
				}
				switch {
				case !failing && protocol == router.Memcached:
					want += "END\r\n"
				case protocol == router.Memcached:
					want += "SERVER_ERROR node b is unavailable\r\n"
				default:
					want += strings.Repeat("-ERR node b is unavailable\r\n", keys-fetched)
				}
				b.expectOutput(t, want)
				b.expectNothingHeld(t)
			})
		}
	}
}

func TestAVeryLargeReplyIsStreamed(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{ClientBuffer: 4 << 20, ValueSize: 1 << 20})
	reply := testbed.Bulk(strings.Repeat("v", 2*streamFrom))
	b.request(b.get(1) + b.get(0) + b.get(0))
	b.reply(0, reply+":1\r\n") // too early, since the client is owed another reply first
	b.reply(1, ":0\r\n")
	b.settleAll()
	b.reply(0, reply[:len(reply)/2])
	b.expectOutput(t, ":0\r\n"+reply[:len(reply)/2])
	b.reply(0, reply[len(reply)/2:])
	b.settleAll()
	b.reply(0, ":2\r\n")
	b.expectOutput(t, reply[len(reply)/2:]+":2\r\n")
	b.expectNothingHeld(t)

	b.request(b.get(0))
	b.reply(0, reply[:readSize])
	b.nodes[0].fail(errTimeout)
	if !b.client.closed() {
		t.Error("a client that has half of a reply is still connected")
	}
}

func TestAClientThatDoesNotReadAStreamIsClosedAlone(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{ClientBuffer: 4 << 20, ValueSize: 1 << 20})
	b.reading(false)
	b.request(b.get(0))
	idle := b.client
	b.newcomer()
	b.request(b.get(0))
	b.reply(0, testbed.Bulk(strings.Repeat("v", 2*streamFrom))+":1\r\n")
	if b.expectOutput(t, ":1\r\n"); !idle.closed() {
		t.Errorf("the client that does not read holds %d bytes", idle.recount())
	}
}
