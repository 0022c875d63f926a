package cachekit_test

import (
	"encoding/json"
	"math"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"ringproxy/cachekit"
)

func TestReleaseFollowsRails(t *testing.T) {
	t.Setenv("RAILS_APP_VERSION", "v7")
	for id, want := range map[string]string{"": "views/v7/a_v1_2", "abc": "views/abc/a_v1_2"} {
		t.Setenv("RAILS_CACHE_ID", id)
		if got := (cachekit.Family{Name: "a", Version: 1, Namespace: "views", Release: cachekit.Release()}).Key(2); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestKeysKeepTheirPartsApart(t *testing.T) {
	if got, want := (cachekit.Family{Name: "k"}).Key("a_b", "%5F", "é\r\n\xff"), "k_v0_a%5Fb_%255F_é%0D%0A%FF"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestCanonical(t *testing.T) {
	tests := []struct{ query, ignore, want string }{
		{`{"b": [1.50, 1E3, -0, 1e21], "a": "\u00e9<\/"}`, "", `{"a":"é</","b":[1.5,1000,0,1e+21]}`},
		{`{"\ufb33":1,"😀":2}`, "", "{\"😀\":2,\"\ufb33\":1}"}, // by UTF-16 code unit
		{`{"a":[{"t":1,"x":2},3],"t":4,"a.t":5}`, "a.t", `{"a":[{"x":2},3],"t":4}`},
		{`{"id":9007199254740993}`, "id", `{}`},
		{` 7 `, "", `7`},
		{`{"id":9007199254740993}`, "", "would round the number 9007199254740993"},
		{`{"a":1,"a":2}`, "", "no canonical form"},
		{`["\ud800"]`, "", "no canonical form"},
		{"[\"\xe9\"]", "", "not UTF-8"},
		{`{"a":1} {}`, "", "not JSON"},
		{`"` + strings.Repeat("a", cachekit.MaxQuery) + `"`, "", "over the limit"},
	}
	for _, tt := range tests {
		got, err := cachekit.Canonical(json.RawMessage(tt.query), tt.ignore)
		if err == nil && string(got) != tt.want || err != nil && !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%.60s: got %.60s, %v; want %s", tt.query, got, err, tt.want)
		}
	}
}

type base struct{ ID uint64 }

type stamped struct {
	time.Time
	By string
}

type everything struct {
	base
	Small   int8
	Ratio   float64
	On      bool
	Times   []time.Time
	Maybe   *time.Time
	Stamp   stamped
	Addr    netip.Addr
	Raw     []byte
	Pair    [2]uint8
	ByName  map[string]*everything
	Empty   map[int]int
	Any     any
	Skipped string `json:"-"`
}

func sample() everything {
	at := time.Date(2031, 5, 6, 7, 8, 9, 123456000, time.UTC)
	return everything{
		base: base{math.MaxUint64}, Small: -128, Ratio: 0.1, On: true, Times: []time.Time{at, {}, time.Unix(-5, 0).UTC()}, Maybe: &at,
		Stamp: stamped{at, "me"}, Addr: netip.MustParseAddr("::1"), Raw: []byte{0, 255}, Pair: [2]uint8{1, 2},
		ByName: map[string]*everything{"a": {Raw: []byte{}}, "b": nil}, Empty: map[int]int{}, Any: []any{"x", int64(-1), map[any]any{"k": 1.5}},
	}
}

func TestValuesComeBack(t *testing.T) {
	data, err := cachekit.Marshal(sample())
	got := everything{Skipped: "old"}
	if err == nil {
		err = cachekit.Unmarshal(data, &got)
	}
	if err != nil || !reflect.DeepEqual(got, sample()) {
		t.Errorf("got %+v, %v", got, err)
	}
	var older struct{ Base base }
	if err := cachekit.Unmarshal(data, &older); err != nil || older.Base != got.base {
		t.Errorf("a struct with fewer fields got %+v, %v", older, err)
	}
	if err := cachekit.Unmarshal([]byte("\x91\x91\x07"), &got); err != nil || !reflect.DeepEqual(got, everything{base: base{7}}) {
		t.Errorf("a struct with more fields got %+v, %v", got, err)
	}
}

type (
	day   time.Time
	level int
	label string
)

func (level) MarshalText() ([]byte, error)   { return []byte("high"), nil }
func (label) MarshalBinary() ([]byte, error) { return []byte("other"), nil }

func TestDefinedTypesAreStoredAsWhatTheyAreMadeOf(t *testing.T) {
	type row struct {
		Day   day
		Level level
		Label label
		Half  float32
	}
	const want = "\x94\x05\x03\xa1x\xca\x3f\x00\x00\x00"
	var got row
	value := row{day(time.Unix(5, 0).UTC()), 3, "x", 0.5}
	data, err := cachekit.Marshal(value)
	if err == nil {
		err = cachekit.Unmarshal(data, &got)
	}
	if err != nil || string(data) != want || got != value {
		t.Errorf("wrote %q, and read %+v, %v", data, got, err)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	for _, data := range []string{"", "{}", "\x92\xc0\xcc\x80", "\x91\x91\xff", "\xdd\x7f\xff\xff\xff", "\x90\x00"} {
		if err := cachekit.Unmarshal([]byte(data), new(everything)); err == nil {
			t.Errorf("%q is accepted", data)
		}
	}
	cycle := &everything{}
	cycle.Any = cycle
	for _, value := range []any{cycle, func() {}, strings.NewReader("lost"), struct{ day }{}} {
		if _, err := cachekit.Marshal(value); err == nil {
			t.Errorf("a %T is accepted", value)
		}
	}
}

func FuzzUnmarshal(f *testing.F) {
	seed, _ := cachekit.Marshal(sample())
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var value everything
		if cachekit.Unmarshal(data, &value) == nil {
			if _, err := cachekit.Marshal(value); err != nil {
				t.Errorf("read a value that cannot be written: %v", err)
			}
		}
	})
}
