package memcached

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

var (
	longKey   = strings.Repeat("k", maxKey+1)
	largeData = strings.Repeat("v", 101)
)

var requestTests = []struct{ name, send, want string }{
	{"get", "get a|", ">get a|"},
	{"longest key", "get " + longKey[1:] + "|", ">get " + longKey[1:] + "|"},
	{"set", "set a 1 2 3|x|\r\n", ">set a 1 2 3|x|\r\n"},
	{"untidy lines are rebuilt", "  get  a   b \nset  a 0 0 1 junk\nx|", ">get a b|>set a 0 0 1|x|"},
	{"noreply is stripped", "set a 0 0 1 noreply|x|delete a 0 noreply|incr a 1 noreply|touch a -1 noreply|", ">set a 0 0 1|x|>delete a|>incr a 1|>touch a -1|"},
	{"noreply may be a key", "delete noreply|", ">delete noreply 0|"},
	{"noreply hides errors", "incr a x noreply|set a x 0 1 noreply|y|mn|", "<MN|"},
	{"get without a key", "get|gat 1|", "<ERROR|<END|"},
	{"long key in a get", "get a " + longKey + "|", "<" + replyBadLine},
	{"the value of a long key is not run", "set " + longKey + " 0 0 9|flush_all|mn|", "<" + replyBadLine + "<MN|"},
	{"the value of a key with a NUL is not run", "set a\x00b 0 0 4|quit|mn|", "<" + replyBadLine + "<MN|"},
	{"flags do not wrap", "set a 4294967296 0 1|x|set a 4294967295 0 1|x|", "<" + replyBadLine + ">set a 4294967295 0 1|x|"},
	{"a length does not wrap", "set a 0 0 4294967297|", "<" + replyBadLine},
	{"a delta does not wrap", "incr a 18446744073709551616|", "<CLIENT_ERROR invalid numeric delta argument|"},
	{"wrong length", "set a 0 0 1|xyz|", "<" + replyBadChunk + "<ERROR|"},
	{"an oversized set deletes", "set a 0 0 101|" + largeData + "|mn|", ">delete a|<MN|"},
	{"an oversized add does not", "add a 0 0 101|" + largeData + "|mn|", "<" + replyTooLarge + "<MN|"},
	{"too many keys", "get" + strings.Repeat(" a", 51) + "|", "<CLIENT_ERROR too many keys; ask for fewer at a time|"},
	{"long line", "set " + strings.Repeat(" ", 2000) + "|mn|", "<CLIENT_ERROR line is too long|EOF"},
	{"a retrieval may be longer", "get" + strings.Repeat(" "+longKey[1:], 20) + "|", ">get" + strings.Repeat(" "+longKey[1:], 20) + "|"},
	{
		"a long gat goes as short lines", "gat 5" + strings.Repeat(" "+longKey[1:], 4) + "|",
		">gat 5" + strings.Repeat(" "+longKey[1:], 3) + "|gat 5 " + longKey[1:] + "|version|",
	},
	{"commands for one server's operator", "shutdown|watch|lru_crawler metadump all|", "<ERROR|<ERROR|<ERROR|"},
	{"a web page's request", "POST / HTTP/1.1|flush_all|", "EOF"},
	{"quit", "quit|get a|", "EOF"},

	{"q and hints are stripped", "mg a v q Lpath O1|ms a 1 q T5|x|", ">mg a v O1|>ms a 1 T5|x|"},
	{"the value of a bad ms is not run", "ms " + longKey + " 4|quit|ms a 4 Fx|quit|mn|", "<" + replyBadLine + "<" + replyBadLine + "<MN|"},
	{"an oversized ms deletes", "ms YSBi 101 b ME|" + largeData + "|", ">md YSBi b|"},
	{"bad base64", "mg Y b|", "<" + replyBadKey},

	{"a quiet packet is made loud", binaryRequest(opGetKQ, 0, "a b", ""), ">" + binaryRequest(opGetK, 0, "a b", "")},
	{"an oversized binary set deletes", binaryRequest(opSetQ, 8, "a", largeData) + binaryRequest(opNoop, 0, "", ""),
		">" + string(packet{magic: magicRequest, opcode: opDelete, key: []byte("a")}.appendTo(nil)) + "<" + binaryReply(opNoop, statusOK, "", "")},
	{"a touch with a value", binaryRequest(opTouch, 4, "a", "x"), "<" + binaryReply(opTouch, statusInvalid, "", "Invalid arguments") + "EOF"},
	{"an unknown opcode is skipped", binaryRequest(0x55, 2, "a", "x") + binaryRequest(opQuitQ, 0, "", ""), "<" + binaryReply(0x55, statusUnknown, "", "Unknown command") + "EOF"},
	{"text after binary", binaryRequest(opGet, 0, "a", "") + "get a|", ">" + binaryRequest(opGet, 0, "a", "") + "EOF"},
}

func TestRequests(t *testing.T) {
	for _, tt := range requestTests {
		t.Run(tt.name, func(t *testing.T) {
			for _, piece := range []int{whole, 1, 7} {
				if got := transcript(parse(newCodec(t, router.Settings{}), lines(tt.send), piece)); got != lines(tt.want) {
					t.Errorf("in pieces of %d\n got %q\nwant %q", piece, got, lines(tt.want))
				}
			}
		})
	}
}

// The short cut is taken only for whole requests, so this also compares it with
// the full parser.
func FuzzRequests(f *testing.F) {
	for _, tt := range requestTests {
		f.Add(lines(tt.send), uint8(0), false)
	}
	f.Add(lines("cas a 0 0 1 5|x|gats 1 "+longKey+" b|ma "+longKey+" C3 k c|me a b|"), uint8(2), true)
	f.Fuzz(func(t *testing.T, input string, piece uint8, hash bool) {
		k := newCodec(t, router.Settings{HashLongKeys: hash})
		steps := parse(k, input, whole)
		if inPieces := parse(k, input, int(piece)+1); fmt.Sprint(steps) != fmt.Sprint(inPieces) {
			t.Fatalf("whole: %v\nin pieces: %v", steps, inPieces)
		}
		for _, s := range steps {
			if s.forward == "" || s.ticket.Shape&kindBits == shapeFenced {
				continue
			}
			again := parse(newCodec(t, router.Settings{}), s.forward, whole)
			if len(again) != 1 || again[0].forward == "" || again[0].ticket.Shape&quiet != 0 {
				t.Fatalf("forwarded %q, which is not one valid, loud request: %v", s.forward, again)
			}
		}
	})
}

func TestWritesAreMarked(t *testing.T) {
	for send, want := range map[string]bool{
		"get a|": false, "gets a b|": false, "mg a v c|": false, "me a|": false, binaryRequest(opGetKQ, 0, "a", ""): false,
		"set a 0 0 0||": true, "cas a 0 0 0 1||": true, "gat 1 a|": true, "touch a 1|": true, "delete a|": true, "decr a 1|": true,
		"mg a T1|": true, "mg a N1|": true, "mg a R1|": true, "ms a 0||": true, "md a|": true, "ma a|": true,
		"set a 0 0 101|": true, "ms a 101|": true, binaryRequest(opGATQ, 4, "a", ""): true,
	} {
		if got := parse(newCodec(t, router.Settings{}), lines(send), whole)[0].ticket.Write; got != want {
			t.Errorf("%q: Write is %t", send, got)
		}
	}
}

// Stored keys depend on this form.
func TestHashedKey(t *testing.T) {
	got := transcript(parse(newCodec(t, router.Settings{HashLongKeys: true}), lines("get "+longKey+"|"), whole))
	if want := lines(">get " + longKey[:121] + "#3b8059c637939a483bdc7beef09f11b566581be6d14e25083b3041b77717de02|"); got != want {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestLogin(t *testing.T) {
	sasl := func(password string) string { return binaryRequest(opAuth, 0, "PLAIN", "\x00app\x00"+password) }
	get, refused := binaryRequest(opGet, 0, "a", ""), "Auth failure."
	for _, tt := range []struct{ name, send, want string }{
		{"text", "get a|set k 0 0 6|app no|set k 0 0 11|app two the|get a|", "<" + replyUnauthenticated + "<CLIENT_ERROR authentication failure|<STORED|>get a|"},
		{"a large value first", "set k 0 0 3000|", "<" + replyUnauthenticated + "EOF"},
		{"binary", sasl("no") + sasl("two the") + get, "<" + binaryReply(opAuth, statusAuth, "", refused) + "<" + binaryReply(opAuth, statusOK, "", "Authenticated") + ">" + get},
		{"binary without a login", get, "<" + binaryReply(opGet, statusAuth, "", refused) + "EOF"},
		{"a large packet first", sasl(strings.Repeat("x", maxLogin)), "<" + binaryReply(opAuth, statusAuth, "", refused) + "EOF"},
	} {
		if got := transcript(parse(newCodec(t, router.Settings{Password: "two the"}), lines(tt.send), 3)); got != lines(tt.want) {
			t.Errorf("%s\n got %q\nwant %q", tt.name, got, lines(tt.want))
		}
	}
}

var roundTrips = []struct{ name, send, reply string }{
	{"get", "get key:0000012345|", "VALUE key:0000012345 0 100|" + largeData[1:] + "|END|"},
	{"gets", "gets key:0000012345|", "VALUE key:0000012345 0 100 98765|" + largeData[1:] + "|END|"},
	{"set", "set key:0000012345 0 0 100|" + largeData[1:] + "|", "STORED|"},
	{"set noreply", "set key:0000012345 0 0 100 noreply|" + largeData[1:] + "|", "STORED|"},
	{"mg", "mg key:0000012345 v f c q|", "VA 100 f0 c98765|" + largeData[1:] + "|"},
	{"getkq", binaryRequest(opGetKQ, 0, "key:0000012345", ""), binaryReply(opGetK, statusOK, "key:0000012345", largeData[1:])},
}

// roundTrip returns a function that does all the codec's work for one request.
func roundTrip(t testing.TB, send, reply string) func() {
	k := newCodec(t, router.Settings{})
	session, in, back := k.NewSession(plainPeer{}), []byte(lines(send)), []byte(lines(reply))
	scanner, out, c := Protocol.NewScanner(parse(k, lines(send), whole)[0].ticket.Mode), make([]byte, 0, 512), new(wire.Command)
	return func() {
		*c = wire.Command{}
		session.Next(in, c)
		if _, done, err := scanner.Scan(back, c.Shape); !done {
			t.Fatal("the reply did not end: ", err)
		}
		if c.Server = testServer; c.Rewrite {
			k.AppendRewritten(out, &c.Ticket, back)
		}
	}
}

func TestRequestsAllocateNothing(t *testing.T) {
	for _, tt := range roundTrips {
		if n := testing.AllocsPerRun(100, roundTrip(t, tt.send, tt.reply)); n != 0 {
			t.Errorf("%s makes %v allocations", tt.name, n)
		}
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, tt := range roundTrips {
		b.Run(tt.name, func(b *testing.B) {
			for once := roundTrip(b, tt.send, tt.reply); b.Loop(); {
				once()
			}
		})
	}
}
