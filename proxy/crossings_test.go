package proxy

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

var gatheredPlacement = router.Placement{
	HashTag: "{}", Together: []string{"q:mail:", "q:sms:", "odd\x00"}, TogetherWith: map[string]string{"q:sms:": "q:mail:"},
}

func prefixSet(keys []byte) string {
	return string(appendPrefixSet(nil, &gatheredPlacement, bytes.Split(keys, []byte(" "))))
}

func TestPrefixesOfARequest(t *testing.T) {
	for keys, want := range map[string]string{
		"bull:q:wait bull:q:1":                "bull:",
		"rq:job:1 bull:q:1 rq:queues":         "bull: rq:",
		":1:page :1:user":                     ":1:",
		"celery celery-task-meta-7 _kombu.b":  "_kombu. celery celery-",
		"acct17 acct4":                        "acct",
		"bin\xff\x00:1 bin\xfe:2":             "bin",
		"q:mail:1 rq:1":                       "q:mail: rq:",
		strings.Repeat("x", 999) + ":1":       strings.Repeat("x", longestCut),
		"q:mail:1 q:sms:1":                    "",
		"a:{t} b:{t}":                         "",
		"17 a:1":                              "",
		"\xff a:1":                            "",
		"odd\x00 a:1":                         "",
		"a: b: c: d: e: f: g: h: i:":          "",
		router.ReservedPrefix + "journal a:1": "",
	} {
		if got := strings.ReplaceAll(prefixSet([]byte(keys)), setSeparator, " "); got != want {
			t.Errorf("%q: got %q, want %q", keys, got, want)
		}
	}
}

// Whatever the keys, proxyctl together takes their prefixes, and those cover them all.
func FuzzPrefixSet(f *testing.F) {
	f.Add([]byte("bull:1 caf\xc3\xa9* -x_1"))
	f.Fuzz(func(t *testing.T, keys []byte) {
		set := prefixSet(keys)
		if set == "" {
			return
		}
		rule := router.Placement{Together: strings.Split(set, setSeparator)}
		if err := (api.Goal{Prefixes: rule.Together}).VetPrefixes(); err != nil || !utf8.ValidString(set) {
			t.Errorf("%q: %v", set, err)
		}
		for key := range bytes.SplitSeq(keys, []byte(" ")) {
			if _, found := rule.TogetherRule(key); !found {
				t.Errorf("%q does not cover %q", set, key)
			}
		}
	})
}

func TestABusyPrefixStandsOutFromAnyOthersAndThenFades(t *testing.T) {
	var c crossings
	const requests = 30_000
	busy := [][]byte{[]byte("bull:1"), []byte("bull:2")}
	for i := range requests {
		keys := [][]byte{fmt.Appendf(nil, "%d:a", i), fmt.Appendf(nil, "%d:b", i)}
		if i%10 == 9 {
			keys = busy
		}
		c.add(&gatheredPlacement, keys, 0)
	}
	if c.total.Load() != requests || len(c.current) > countedSets {
		t.Errorf("%d requests in %d sets", c.total.Load(), len(c.current))
	}
	for _, tt := range []struct {
		at          instant
		least, most float64
	}{{crossingWindow / 2, 95, 100}, {crossingWindow * 3 / 2, 47, 50}} {
		got := c.busiest(tt.at)
		if len(got) > reportedSets || got[0].Prefixes[0] != "bull:" || got[0].PerSecond < tt.least || got[0].PerSecond > tt.most || got[1].PerSecond > 0.1 {
			t.Errorf("at %v: %v", tt.at, got)
		}
	}
	if got := c.busiest(2 * crossingWindow); len(got) > 0 {
		t.Errorf("two windows later: %v", got)
	}
	if n := testing.AllocsPerRun(10, func() { c.add(&gatheredPlacement, busy, 2*crossingWindow) }); n != 0 {
		t.Errorf("a known set costs %v allocations", n)
	}
	if got := c.busiest(4 * crossingWindow); len(got) > 0 {
		t.Errorf("after an idle window: %v", got)
	}
}
