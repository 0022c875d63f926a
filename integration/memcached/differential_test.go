package memcached_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/testbed"
)

const (
	batches   = 250
	batchSize = 12
	// lastOpaque marks the request that ends a binary batch.
	lastOpaque = 0xe0f
)

var seeds = flag.Uint64("seeds", 1, "how many sequences the differential test compares")

var tokenPattern = regexp.MustCompile(`(VALUE [^ ]+ \d+ \d+ | c)[1-9]\d*`)

// textBatch sends requests in one write, and returns the replies with their
// tokens masked.
func textBatch(conn *testbed.Conn, requests, casKey string) string {
	conn.Send(lines("mg " + casKey + " c u|"))
	token := "1" + strings.Repeat("0", 15)
	for _, flag := range strings.Fields(conn.ReadLine()) {
		if flag[0] == 'c' {
			token = flag[1:]
		}
	}
	conn.Send(strings.ReplaceAll(requests, tokenMark, token) + lines("mn|"))
	return tokenPattern.ReplaceAllString(conn.ReadThrough("MN\r\n"), "$1"+tokenMark)
}

func binaryBatch(conn *testbed.Conn, requests []packet, casKey string) (replies []packet) {
	token := call(conn, packet{opcode: opGet, key: casKey}).cas
	var batch strings.Builder
	for _, p := range requests {
		p.cas *= token
		batch.WriteString(p.request())
	}
	conn.Send(batch.String() + packet{opcode: opNoop, opaque: lastOpaque}.request())
	for p := readPacket(conn); p.opaque != lastOpaque; p = readPacket(conn) {
		p.cas = min(p.cas, 1)
		replies = append(replies, p)
	}
	return replies
}

// Seeded batches in all three dialects, on the same few keys, get the same
// replies from three servers behind the proxy as from a lone one.
func TestSameRepliesAsALoneServer(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			p, lone := startPool(t, patient), testbed.StartMemcached(t)
			proxyText, loneText, proxyBinary, loneBinary := p.Dial("cache"), lone.Dial(), p.Dial("cache"), lone.Dial()
			g := generator{rand.New(rand.NewPCG(seed, 0))}
			for batch := range 3 * batches {
				casKey := g.key()
				var requests string
				var packets []packet
				for range batchSize {
					switch batch % 3 {
					case 0:
						requests += g.text(casKey)
					case 1:
						requests += g.meta(casKey)
					default:
						packets = append(packets, g.packet(casKey))
					}
				}
				if got, want := textBatch(proxyText, requests, casKey), textBatch(loneText, requests, casKey); got != want {
					t.Fatalf("batch %d: sent %q\n got %q\nwant %q", batch, requests, got, want)
				}
				if got, want := binaryBatch(proxyBinary, packets, casKey), binaryBatch(loneBinary, packets, casKey); !slices.Equal(got, want) {
					t.Fatalf("batch %d: sent %#v\n got %#v\nwant %#v", batch, packets, got, want)
				}
			}
		})
	}
}
