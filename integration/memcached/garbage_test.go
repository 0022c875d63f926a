package memcached_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// damage changes, adds or removes a few bytes.
func (g generator) damage(request string) string {
	b := []byte(strings.ReplaceAll(request, tokenMark, "5"))
	for range g.IntN(3) {
		at, other := g.IntN(min(len(b), 40)), pick[byte](g, 0, 1, 4, ' ', '\r', '\n', '-', '9', 'q', 0x80, byte(g.Uint32()))
		switch g.IntN(3) {
		case 0:
			b[at] = other
		case 1:
			b = slices.Insert(b, at, other)
		default:
			b = append(slices.Delete(b, at, at+1), other)
		}
	}
	return string(b)
}

// Damaged requests share a worker's links with a client that checks each of its
// own replies. A link that slipped would be closed.
func TestDamagedRequestsLeaveLinksInStep(t *testing.T) {
	t.Parallel()
	pool := testbed.Pool(t, "cache", testbed.StartServers(t, testbed.Memcached, 1), patient)
	proxy := testbed.StartProxy(t, testbed.Topology(pool), "--workers", "1")
	text, client := proxy.Dial("cache"), proxy.Dial("cache")
	check := func(round int) {
		value := fmt.Sprintf("%05d", round)
		text.Exchange(lines("set mine 0 0 5|"+value+"|get mine|"), lines("STORED|VALUE mine 0 5|"+value+"|END|"))
		if got := client.DoPacket(packet{Opcode: opGet, Key: "mine"}); got.Value != value {
			t.Fatalf("round %d: got %+v", round, got)
		}
	}
	check(0)

	g := generator{Rand: rand.New(rand.NewPCG(1, 0))}
	var sent []string
	for round := range 450 {
		var requests strings.Builder
		for range 4 {
			requests.WriteString(g.damage([]string{g.text("a"), g.meta("a"), g.packet("a").Request()}[round%3]))
		}
		conn := proxy.Dial("cache")
		// The proxy may rightly hang up at any point, so errors here mean nothing.
		_, _ = io.WriteString(conn, requests.String())
		_ = conn.Conn.(interface{ CloseWrite() error }).CloseWrite()
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
		check(round)
		sent = append(sent, requests.String())
		if len(sent) == 25 { // the counts stay, and reading them costs more than a round
			if !noLinkLost.MatchString(proxy.Metrics()) {
				t.Fatalf("a link was lost after one of %q", sent)
			}
			sent = nil
		}
	}
}
