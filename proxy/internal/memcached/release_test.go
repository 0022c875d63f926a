package memcached

import (
	"testing"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

func TestOnlyFormsThatEveryReleaseReadsAlikeAreForwarded(t *testing.T) {
	const zeros = "00000000000000"
	for send, want := range map[string]string{
		"set a +1 +2 +1|x|":                      "set a 1 2 1|x|",
		"add a 00 -0 " + zeros + "1|x|":          "add a 0 0 1|x|",
		"cas a +0 -500 +1 +0|x|":                 "cas a 0 -1 1 0|x|",
		"incr a +1|":                             "incr a 1|",
		"touch a " + zeros + "10|":               "touch a 10|",
		"gat +5 a b|":                            "gat 5 a b|",
		"gat -9 a|":                              "gat -1 a|",
		"ms a +1 T+5 F" + zeros + "7 C+0|x|":     "ms a 1 T5 F7 C0|x|",
		"ma a N-30 J+1 D+0 O+01|":                "ma a N-1 J1 D0 O+01|",
		"set noreply 0 0 101|" + largeData + "|": "delete noreply 0|",
		"me YSBi b|":                             "me YSBi b b|",
		"mg YQpi b k v|":                         "mg YQpi b v|", // the key is "a\nb"
	} {
		if got := transcript(parse(newCodec(t, router.Settings{}), lines(send), whole)); got != ">"+lines(want) {
			t.Errorf("%q\n got %q\nwant %q", send, got, want)
		}
	}
}

func TestAWithheldKeyIsPutBackInItsPlace(t *testing.T) {
	for _, tt := range []struct{ send, reply, want string }{
		{"mg YQpi b s k v f O1|", "VA 1 s1 f0 O1 Z|x|", "VA 1 s1 kYQpi b f0 O1 Z|x|"},
		{"mg YQpi b O1 k|", "EN O1|", "EN O1 kYQpi b|"},
		{"mg YQpi k b N9|", "HD W|", "HD kYQpi b W|"},
	} {
		k := newCodec(t, router.Settings{})
		ticket := parse(k, lines(tt.send), whole)[0].ticket
		if got := string(k.AppendRewritten(nil, &ticket, []byte(lines(tt.reply)))); got != lines(tt.want) {
			t.Errorf("%q\n got %q\nwant %q", tt.send, got, tt.want)
		}
	}
}

func TestOldReleasesAreSparedWhatTheyLack(t *testing.T) {
	for _, tt := range []struct {
		version, frame string
		shape          wire.Shape
		spared         bool
	}{
		{"1.6.9", "ms a 1|x|", shapeMeta, true},
		{"1.6.10", "ms a 1|x|", shapeMeta, false},
		{"1.5.22", "mg a v|", shapeMetaGet, true},
		{"1.5.2", "gat 1 a|", shapeValues, true},
		{"1.5.2", "get a|", shapeValues, false},
		{"1.5.3", "gat 1 a|", shapeValues, false},
	} {
		var s textScanner
		if _, done, err := s.Scan([]byte("VERSION "+tt.version+crlf), shapeLine); !done || err != nil {
			t.Fatalf("the probe's reply: %v", err)
		}
		sent := []byte(lines(tt.frame))
		if substitute := s.Substitution(); substitute != nil {
			sent = substitute(sent, tt.shape)
		}
		if spared := string(sent) != lines(tt.frame); spared != tt.spared {
			t.Errorf("%s is sent %q for %q", tt.version, sent, tt.frame)
		}
		if _, done, err := s.Scan([]byte(replyError), tt.shape); tt.spared && (!done || err != nil) {
			t.Errorf("%s's ERROR for %q: %v", tt.version, tt.frame, err)
		}
	}
}
