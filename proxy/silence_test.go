package proxy

import (
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestHowLongASilentNodeIsWaitedFor(t *testing.T) {
	for _, tt := range []struct {
		name    string
		stated  bool
		scripts int
		want    time.Duration
	}{
		{"by default", false, 0, 6 * time.Second},
		{"with one script", false, 1, 6 * time.Second},
		{"with three scripts", false, 3, 16 * time.Second},
		{"with many scripts", false, 10, 30 * time.Second},
		{"with scripts and a stated timeout", true, 3, 6 * time.Second},
	} {
		t.Run(tt.name, func(t *testing.T) {
			b := newTurns(t, router.Redis, 0, router.Limits{})
			s := b.nodes[0].server
			config := *s.config.Load()
			config.UseDefaultTimeout()
			config.TimeoutUnstated = !tt.stated
			s.config.Store(&config)
			for range tt.scripts {
				b.request(testbed.RESP("EVAL", "return 1", "1", b.keys[0]))
				b.newcomer()
			}
			b.request(b.get(0))
			var got []string
			for ; got == nil && b.now < time.Minute; got = b.written() {
				b.pass(busySweep)
			}
			if b.now != tt.want+busySweep || !strings.Contains(got[0], "timed out") {
				t.Errorf("after %v the client got %q, want a timeout after %v", b.now, got, tt.want)
			}
		})
	}
}

// The stray write is on another worker's link, which has timed out.
func TestOpenLinkIsNotWrittenToUntilStraysAreGone(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	s, socket := b.nodes[0].server, b.nodes[0].socket.(*fakeSocket)
	s.failure.Store(&outage{s.addr, errTimeout})
	s.strays = []string{"stray"}
	s.takeStraysOrRecover()

	b.request(testbed.RESP("SET", b.keys[0], "later"))
	for b.now < 2*turnsTimeout {
		b.pass(busySweep)
	}
	if b.expectWrites(t, "during the recovery"); socket.writes != nil {
		t.Fatalf("the node was sent %q during its recovery", socket.writes)
	}
	s.takeStraysOrRecover()
	s.recovered.Store(int64(b.now)) // by the test's clock
	b.pass(busySweep)
	if len(socket.writes) != 1 {
		t.Fatalf("the node was sent %q after its recovery", socket.writes)
	}
	b.reply(0, "+OK\r\n")
	b.expectWrites(t, "after the recovery", "+OK\r\n")
}
