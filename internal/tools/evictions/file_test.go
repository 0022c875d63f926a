package evictions

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
)

func TestTracesAsPeopleHaveThem(t *testing.T) {
	replay := func(text string) Report {
		t.Helper()
		trace, err := ReadFile(strings.NewReader(text), 500, func(string) {})
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		report, err := Replay(trace, []int64{800})
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		return report
	}
	want := replay("a\t3\né b\nc\na\t3\n")
	for _, text := range []string{
		"# reads of Monday\n\nkey\tsize\na\t3\né b\n  # later\nc\na\t3\n",
		"\uFEFFTime,Key,Value size\r\n1,a,3\r\n2,\"é b\",\r\n,,\r\nTime,Key,Value size\r\n3,c\r\n4,a,3\r\n",
		"op;key;bytes\nGET;a;3\nget;é b\nSET;x;9\nget;c\nget;a;3\n",
		`OK
1700000000.000001 [0 127.0.0.1:5000] "GET" "a"
1700000000.000002 [0 127.0.0.1:5000] "setex" "a" "60" "\x00\"\n"
1700000000.000003 [0 [::1]:5000] "mget" "\xc3\xa9 b" "c"
1700000000.000004 [0 127.0.0.1:5000] "scan" "0"
1700000000.000005 [0 127.0.0.1:5000] "GET" "__ringproxy:owner"
1700000000.000006 [0 127.0.0.1:5000] "ping"
1700000000.000007 [0 lua] "hget" "a" "field"
1700000000.000008 [0 127.0.0.1:5000] "get" "cut sho`,
	} {
		if got := replay(text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives\n%+v, want\n%+v", text, got, want)
		}
	}
	for text, reads := range map[string]int64{"key\na\nb\n": 2, "OK\na\n": 2, "key\t10\na\n": 2} {
		if got := replay(text).Reads; got != reads {
			t.Errorf("%q has %d reads, want %d", text, got, reads)
		}
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	const monitor = `1700000000.000001 [0 127.0.0.1:5000] "get" "a"` + "\n"
	for text, want := range map[string]string{
		"a\n\t10\n":                  "no key before the tab",
		"Reads\nkey,size\na,1\n":     "delete the lines above it",
		"a\t1,000\n":                 "after the tab must come",
		"key,size\na,1 KB\n":         "the size must be",
		"key,size\na,b,1\n":          "a cell is under no column",
		"$ redis-cli\n" + monitor:    "delete what comes before its output",
		monitor + "oops\n" + monitor: "not a whole line of MONITOR's",
	} {
		if _, err := ReadFile(strings.NewReader(text), 1, func(string) {}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func FuzzReadFile(f *testing.F) {
	f.Add("a\t10\nb\r\n\na\n")
	f.Add("key,size,op\na,1,get\n")
	f.Add(`1700000000.000001 [0 lua] "set" "a" "b"`)
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := ReadFile(strings.NewReader(text), 1, func(string) {})
		reads := slices.DeleteFunc(trace.Events, func(e api.KeyUse) bool { return e.Write })
		if err == nil && int64(len(reads)) > trace.Reads {
			t.Errorf("%d events of %d reads", len(reads), trace.Reads)
		}
	})
}
