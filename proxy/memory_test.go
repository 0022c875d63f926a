package proxy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func (b *turns) wide(command string, keys int) string {
	return testbed.RESP(append([]string{command}, slices.Repeat(b.keys[:1], keys)...)...)
}

func TestWideRequestsAreLimitedTogetherUntilTheyEnd(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	const keys = 2 * keptKeys
	b.limits.TotalBuffer = keys * wordCost / 2
	nulls := fmt.Sprintf("*%d\r\n%s", keys, strings.Repeat("$-1\r\n", keys))
	b.request(b.wide("MGET", keys))
	if b.client.closed() {
		t.Fatal("one request did not fit")
	}
	b.client.close()
	for _, request := range []string{b.wide("MGET", keys), b.wide("DEL", keys), b.wide("SUBSCRIBE", keys), b.get(1) + b.wide("WATCH", keys)} {
		c := b.newcomer()
		if b.request(request + "PING\r\n"); strings.HasPrefix(request, b.get(1)) {
			b.reply(1, ":1\r\n") // for which the task has waited
		}
		b.proxy.refusedAt -= lastingAfter // it has waited for the first in vain
		b.pass(0)
		if !c.closed() {
			t.Errorf("%.40q was let in beside the first", request)
		}
	}
	b.reply(0, nulls)

	b.newcomer()
	b.request(b.wide("MGET", keys) + b.wide("MGET", keptKeys))
	b.reply(0, nulls+":0\r\n")
	b.expectWrites(t, "once the first was answered", nulls+":0\r\n")
	if words := b.proxy.words.Load(); words != 0 || b.buffered != 0 {
		t.Errorf("%d words and %d bytes are still counted", words, b.buffered)
	}
}

func TestKeysInFlightCountAgainstTheirClient(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request(strings.Repeat(b.wide("MGET", keptKeys), firstWindow))
	if held := b.client.pending * keptKeys * wordCost; held > maxForwarded+keptKeys*wordCost || b.buffered < held {
		t.Errorf("%d requests are in flight, and %d bytes are counted", b.client.pending, b.buffered)
	}
}

func TestTheTotalLimitHoldsWithinATurn(t *testing.T) {
	const total = 16 * readSize
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.limits.TotalBuffer = total
	unfinished := testbed.RESP("SET", "k", strings.Repeat("v", 2*readSize))[:readSize]
	var clients []*client
	for range 100 {
		c := b.connect(unfinished)
		clients = append(clients, c)
		for range readSize / smallInput {
			c.Readable()
		}
		held := 0
		for c := range b.clients {
			held += cap(c.in)
		}
		if held > total+total/totalSteps+int(b.proxy.overdraft.bytes.Load()) {
			t.Fatalf("the clients hold %d bytes", held)
		}
	}
	if slices.ContainsFunc(clients, isClosed) {
		t.Errorf("only %d clients are left", len(b.clients))
	}
}

func TestOneSplitRequestMayExceedTheClientBuffer(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{ClientBuffer: 1 << 10})
	b.request(b.wide("EXISTS", keptKeys))
	b.reply(0, ":0\r\n")
	b.expectWrites(t, "after the reply", ":0\r\n")
}
