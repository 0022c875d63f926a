package protocol

import (
	"reflect"
	"strings"
	"testing"
)

// Replies as the named releases send them.
var recordedReplies = []struct {
	name, key, reply string
	want             MetaReply
}{
	{"1.5 gets", "a", "VALUE a 7 1 9|x|END|", MetaReply{Code: "VA", Value: []byte("x"), Size: 1, Flags: 7, CAS: 9}},
	{"1.5 add", "a", "NOT_STORED|", MetaReply{Code: "NS"}},
	{"1.5 version", "", "VERSION 1.5.22 Ubuntu|", MetaReply{Code: "HD"}},
	{"1.6.9 mg", "a", "OK s1 f0 c2|", MetaReply{Code: "HD", Size: 1, CAS: 2}},
	{"1.6.45 me", "a", "ME a exp=-1 la=0 cas=2 fetch=no cls=1 size=61|", MetaReply{Code: "ME", Size: 61}},
	{"a stale item", "a", "HD t-1 ka X W|", MetaReply{Code: "HD", TTL: -1, Stale: true, Won: true}},
	{"a key in base64", "a b", "HD kYSBi b Z|", MetaReply{Code: "HD", Base64: true, Leased: true}},
	{"a key that looks like flags", "a b X", "HD f1 ka b X Z|", MetaReply{Code: "HD", Flags: 1, Leased: true}},
	{"a key with a tab", "a\tX", "HD ka\tX|", MetaReply{Code: "HD"}},
	{"a key with line ends", "a\r\nEN\r\n", "VA 1 ka|EN| X|x|", MetaReply{Code: "VA", Value: []byte("x"), Size: 1, Stale: true}},
	{"me of such a key", "\n size=1", "ME \n size=1 exp=-1 size=70|", MetaReply{Code: "ME", Size: 70}},
	{"a miss of such a key", "\n", "EN kCg== b|", MetaReply{Code: "EN"}},
}

func TestRecordedRepliesAreReadWhole(t *testing.T) {
	for _, tt := range recordedReplies {
		in := reader(lines(tt.reply))
		if got, err := ReadMeta(in, []byte(tt.key)); err != nil || !reflect.DeepEqual(got, tt.want) || in.Buffered() > 0 {
			t.Errorf("%s: got %+v (%v), with %d bytes left", tt.name, got, err, in.Buffered())
		}
	}
}

func FuzzMetaReply(f *testing.F) {
	for _, tt := range recordedReplies {
		f.Add(lines(tt.reply), tt.key)
	}
	f.Fuzz(func(t *testing.T, text, key string) {
		if r, err := ReadMeta(reader(text), []byte(key)); err == nil && !strings.Contains(text, string(r.Value)) {
			t.Errorf("reply %+v", r)
		}
	})
}

func FuzzPacket(f *testing.F) {
	f.Add("\x81\x00\x00\x00\x04\x00\x00\x00\x00\x00\x00\x05" + strings.Repeat("\x00", 12) + "flagx")
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ReadPacket(reader(text)); err == nil && (r.Code == "" || !strings.Contains(text, string(r.Value))) {
			t.Errorf("reply %+v", r)
		}
	})
}

func TestReleases(t *testing.T) {
	for version, want := range map[string]Release{"1.5.3 Ubuntu": SinceGat, "1.6.10": SinceMetaSet, "1.6.18-ringproxy": UsualRelease, "mcrouter 41": UsualRelease} {
		if got := ParseRelease(version); got != want {
			t.Errorf("%q is %v, want %v", version, got, want)
		}
	}
}

func FuzzRelease(f *testing.F) {
	f.Add("1.6.45")
	f.Fuzz(func(t *testing.T, version string) {
		if r := ParseRelease(version); ParseRelease(r.String()) != r {
			t.Errorf("%q is %v", version, r)
		}
	})
}
