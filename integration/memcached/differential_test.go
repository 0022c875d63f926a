package memcached_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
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
	exchange := func(requests string) string {
		conn.Send(requests + lines("version|"))
		var replies strings.Builder
		for line := conn.ReadLine(); !strings.HasPrefix(line, "VERSION "); line = conn.ReadLine() {
			replies.WriteString(line)
		}
		return replies.String()
	}
	token := "1" + strings.Repeat("0", 15)
	if line, _, _ := strings.Cut(exchange(lines("gets "+casKey+"|")), "\r\n"); line != "END" {
		token = line[strings.LastIndexByte(line, ' ')+1:]
	}
	return tokenPattern.ReplaceAllString(exchange(strings.ReplaceAll(requests, tokenMark, token)), "$1"+tokenMark)
}

func binaryBatch(conn *testbed.Conn, requests []packet, casKey string) (replies []packet) {
	token := conn.DoPacket(packet{Opcode: opGet, Key: casKey}).CAS
	var batch strings.Builder
	for _, p := range requests {
		p.CAS *= token
		batch.WriteString(p.Request())
	}
	conn.Send(batch.String() + packet{Opcode: opNoop, Opaque: lastOpaque}.Request())
	for p := conn.ReadPacket(); p.Opaque != lastOpaque; p = conn.ReadPacket() {
		p.CAS = min(p.CAS, 1)
		replies = append(replies, p)
	}
	return replies
}

// Seeded batches in all three dialects, on the same few keys, get the same
// replies from three servers behind the proxy as from a lone one. The proxy words
// its own refusals as one release does, so the others get only sound requests.
func TestSameRepliesAsALoneServer(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceGat, "gat")
	release := testbed.MemcachedRelease(t)
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			p, lone := startPool(t, patient), testbed.StartMemcached(t)
			proxyText, loneText, proxyBinary, loneBinary := p.Dial("cache"), lone.Dial(), p.Dial("cache"), lone.Dial()
			g := generator{rand.New(rand.NewPCG(seed, 0)), release != protocol.UsualRelease}
			for batch := range 3 * batches {
				casKey := g.key()
				var requests string
				var packets []packet
				for range batchSize {
					switch dialect := batch % 3; {
					case dialect == 1 && release >= protocol.SinceMetaSet:
						requests += g.meta(casKey)
					case dialect <= 1:
						requests += g.text(casKey)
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
