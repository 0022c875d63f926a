package memcached

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// scan feeds a scanner in pieces, and returns the size of the first reply, or 0.
func scan(input string, shape wire.Shape, piece int) (size int, err error) {
	scanner := Protocol.NewScanner(textMode)
	if shape&kindBits == shapeBinary {
		scanner = Protocol.NewScanner(binaryMode)
	}
	var pending []byte
	for chunk := range slices.Chunk([]byte(input), piece) {
		pending = slices.Clip(slices.Concat(pending, chunk))
		n, done, err := scanner.Scan(pending, shape)
		if err != nil {
			return 0, err
		}
		if size, pending = size+n, pending[n:]; done {
			return size, nil
		}
	}
	return 0, nil
}

var scanTests = []struct {
	name, reply string
	shape       wire.Shape
	outOfStep   bool
}{
	{"miss", "END|", shapeValues, false},
	{"a value that looks like the end", "VALUE a 0 7||END||VALUE b 0 0||END|", shapeValues, false},
	{"CAS values", "VALUE a 0 1 23|x|END|", shapeValues | tokens, false},
	{"fenced", "END|VALUE a 0 1|x|END|VERSION 1.6|", shapeFenced, false},
	{"number", "12|", shapeStatus, false},
	{"a client's own fault", "CLIENT_ERROR cannot increment or decrement non-numeric value|", shapeStatus, false},
	{"too large", replyTooLarge, shapeStatus, false},
	{"meta value", "VA 2 c1|EN|", shapeMetaGet | tokens, false},
	{"meta status", "NS O1|", shapeMeta, false},
	{"stats", "STAT pid 1|END|", shapeStats, false},
	{"packet", binaryReply(opGetK, statusOK, "a", "x"), binaryShape(opGetK), false},

	{"a write's reply to a read", "STORED|", shapeValues, true},
	{"a read's reply to a write", "END|", shapeStatus, true},
	{"a stray error", "ERROR|", shapeStatus, true},
	{"a framing error", replyBadChunk, shapeMeta, true},
	{"queued replies were dropped", "SERVER_ERROR out of memory writing get response|", shapeValues, true},
	{"a value that overruns", "VALUE a 0 1|xyz|END|", shapeValues, true},
	{"an endless line", strings.Repeat("x", maxReplyLine+1), shapeLine, true},
	{"another request's packet", binaryReply(opSet, statusOK, "", ""), binaryShape(opGet), true},
	{"text on a binary link", "ERROR Too many open connections|", binaryShape(opGet), true},
}

func TestScanner(t *testing.T) {
	for _, tt := range scanTests {
		for _, piece := range []int{whole, 1, 5} {
			reply := lines(tt.reply)
			size, err := scan(reply+"END", tt.shape, piece)
			if (err != nil) != tt.outOfStep || err == nil && size != len(reply) {
				t.Errorf("%s, in pieces of %d: size %d of %d, error %v", tt.name, piece, size, len(reply), err)
			}
		}
	}
}

// Whatever a scanner accepts, the codec must be able to rewrite.
func FuzzReplies(f *testing.F) {
	for _, tt := range scanTests {
		f.Add(lines(tt.reply), uint16(tt.shape), uint8(0))
	}
	f.Fuzz(func(t *testing.T, input string, bits uint16, piece uint8) {
		shape := wire.Shape(bits)
		size, _ := scan(input, shape, whole)
		if inPieces, _ := scan(input, shape, int(piece)+1); size != inPieces && len(input) <= maxReplyLine {
			t.Fatalf("size is %d whole and %d in pieces", size, inPieces)
		}
		if kind := shape & kindBits; size > 0 && kind != shapeStats && kind != shapeLine {
			ticket := wire.Ticket{Shape: shape, Memo: []byte(binaryRequest(opGetKQ, 0, "a", ""))}
			newCodec(t, router.Settings{}).AppendMerged(nil, &ticket, &wire.Merge{
				Keys: [][]byte{[]byte("a")}, PartOf: []int32{0}, Parts: []wire.Result{{Reply: []byte(input[:size])}},
			})
		}
	})
}

func TestMerge(t *testing.T) {
	down := fmt.Errorf("node b is %w", wire.ErrUnavailable)
	for _, tt := range []struct {
		name   string
		second wire.Result
		miss   bool
		want   string
	}{
		{"request order", wire.Result{Reply: []byte(lines("VALUE b 2 1|B|END|"))}, false, "VALUE ab 1 1|A|VALUE b 2 1|B|VALUE ab 1 1|A|END|"},
		{"a node is down", wire.Result{Err: down}, false, "SERVER_ERROR node b is unavailable|"},
		{"its keys count as misses", wire.Result{Err: down}, true, "VALUE ab 1 1|A|VALUE ab 1 1|A|END|"},
		{"a node's error", wire.Result{Reply: []byte(lines("SERVER_ERROR busy|"))}, true, "SERVER_ERROR busy|"},
	} {
		m := wire.Merge{
			Keys:   [][]byte{[]byte("a"), []byte("ab"), []byte("b"), []byte("ab")},
			PartOf: []int32{0, 0, 1, 0},
			Parts:  []wire.Result{{Reply: []byte(lines("VALUE ab 1 1|A|VALUE ab 1 1|A|END|"))}, tt.second},
		}
		k := newCodec(t, router.Settings{FailedReadsMiss: tt.miss})
		if got := string(k.AppendMerged([]byte("before "), &wire.Ticket{}, &m)); got != "before "+lines(tt.want) {
			t.Errorf("%s\n got %q\nwant %q", tt.name, got, lines(tt.want))
		}
	}
}

func TestFailedReadsMiss(t *testing.T) {
	const failure = "SERVER_ERROR unavailable|"
	for send, want := range map[string]string{
		"get a|": "END|", "gats 1 a|": "END|", "mg YQ== v O7 b k|": "EN O7 kYQ== b|", "mg a q|": "",
		"delete a|": failure, "ms a 0 q||": failure, "delete a noreply|": "",
		binaryRequest(opGet, 0, "a", ""):   binaryReply(opGet, statusNotFound, "", "Not found"),
		binaryRequest(opGetK, 0, "a", ""):  binaryReply(opGetK, statusNotFound, "a", ""),
		binaryRequest(opGetKQ, 0, "a", ""): "",
		binaryRequest(opSetQ, 8, "a", ""):  binaryReply(opSetQ, statusTemporary, "", "unavailable"),
	} {
		k := newCodec(t, router.Settings{FailedReadsMiss: true})
		ticket := parse(k, lines(send), whole)[0].ticket
		if got := string(k.AppendFailure(nil, &ticket, wire.ErrUnavailable)); got != lines(want) {
			t.Errorf("%q\n got %q\nwant %q", send, got, lines(want))
		}
	}
}

func TestTokens(t *testing.T) {
	here, there := offsetOf(testServer), offsetOf("10.0.0.2:11211")
	if got := here.token(1); got != 5014294131523836819 {
		t.Errorf("the token for CAS 1 is %d; proxies of different releases would disagree", got)
	}
	if got := there.cas(here.token(1)); got < 1<<50 {
		t.Errorf("another server's token became CAS %d, which a counter could reach", got)
	}
	if here.token(0) != 0 || here.cas(0) != 0 || here.cas(uint64(here)) == 0 {
		t.Error("zero, which means no token, must map to zero, and nothing else may")
	}
	token := strconv.FormatUint(here.token(42), 10)
	send := lines("cas a 0 0 1 " + token + "|x|md a C" + token + "|")
	if got, want := transcript(parse(newCodec(t, router.Settings{}), send, whole)), lines(">cas a 0 0 1 42|x|>md a C42|"); got != want {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestStatsAddUp(t *testing.T) {
	var total statTotal
	total.addReply([]byte(lines("STAT libevent 2.1|STAT curr_items 2|STAT rusage_user 0.500000|STAT 1:chunk_size 96|END|")))
	total.addReply([]byte(lines("STAT libevent 2.2|STAT curr_items 3|STAT rusage_user 1.250000|STAT 1:chunk_size 96|STAT 2:used_chunks 1|END|")))
	want := []stat{{"libevent", "2.1"}, {"curr_items", "5"}, {"rusage_user", "1.750000"}, {"1:chunk_size", "96"}, {"2:used_chunks", "1"}}
	if !slices.Equal(total.stats, want) {
		t.Errorf("got %v\nwant %v", total.stats, want)
	}
}
