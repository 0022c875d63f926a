package plan

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/ring"
	"ringproxy/router"
)

func upgraded() router.Topology {
	t := live()
	t.Format, t.Pools[0].Nodes[1].Ejected = router.NewestFormat, false
	return t
}

func regrouping(command string) api.Goal {
	words := strings.Split(command, " ")
	return api.Goal{Op: api.Op(words[0]), Prefixes: words[1:]}
}

func expectExportToApply(t *testing.T, running router.Topology) {
	t.Helper()
	exported, err := config.Export(running)
	if err != nil {
		t.Fatal(err)
	}
	parsed, _, err := config.Parse("f", exported)
	if err != nil {
		t.Fatalf("%v\n%s", err, exported)
	}
	if p := mustMake(t, running, api.Goal{Op: api.Apply, Topology: &parsed}); len(p.Summary) > 0 {
		t.Errorf("the export changes %q:\n%s", p.Summary, exported)
	}
}

func TestTogetherAndApart(t *testing.T) {
	for commands, want := range map[string]string{ // b>a means that b has a's node
		"together b a":                                  "b a>b",
		"together ax a a":                               "a",
		"together a; together b a":                      "a b>a",
		"together a; together ax":                       "a",
		"together a; together b ax":                     "a b>a",
		"together ax; together a":                       "ax a",
		"together ax; together a; together a ax":        "ax>a a",
		"together a b; together c d; together d b":      "a>c b>c c d>c",
		"together a b; together c d; together e b":      "a b>a c d>c e>a",
		"together a b c; apart b":                       "a c>a",
		"together a b c; apart a":                       "b c>b",
		"together a b c d; apart b a":                   "c d>c",
		"together a b; apart a b; apart a; together s1": "s1",
		"together s1 s:open:1 s:2":                      "s1 s:open:1>s1 s:2>s1",
	} {
		t.Run(commands, func(t *testing.T) {
			running := upgraded()
			running.Pools[0].Rules = []router.Rule{{Prefix: "s:", NearCache: time.Second}, {Prefix: "s:open:"}}
			for command := range strings.SplitSeq(commands, "; ") {
				running = mustMake(t, running, regrouping(command)).result(running)
				if again := mustMake(t, running, regrouping(command)); again.hasNewWork() || len(again.Notes) == 0 {
					t.Errorf("%s again: %+v", command, again)
				}
				expectExportToApply(t, running)
			}
			routes := router.Routes{Pool: &running.Pools[0]}
			var got []string
			for _, prefix := range routes.Pool.Together {
				got = append(got, strings.TrimSuffix(prefix+">"+routes.Pool.TogetherWith[prefix], ">"))
			}
			if strings.Join(got, " ") != want {
				t.Errorf("got %q, want %q", got, want)
			}
			if routes.Rule([]byte("s:2")).NearCache == 0 || routes.Rule([]byte("s:open:1")).NearCache != 0 {
				t.Errorf("the shielding changed: %v", routes.Pool.Rules)
			}
		})
	}
}

func TestTogetherIsRefused(t *testing.T) {
	many := "together"
	for i := range 256 {
		many += fmt.Sprintf(" %d:", i)
	}
	for _, tt := range []struct {
		command, want string
		edit          func(*router.Topology, *router.Pool)
	}{
		{"together", "takes 1 to 256 prefixes", nil},
		{many + " more", "takes 1 to 256 prefixes", nil},
		{many, "257 rules", func(_ *router.Topology, p *router.Pool) { p.Rules = []router.Rule{{Prefix: "s", TTLJitter: 0.1}} }},
		{"together a ", "is empty", nil},
		{"together \xff", "not UTF-8", nil},
		{"together " + strings.Repeat("x", 1025), "the limit is 1024", nil},
		{"together bull:*", "no pattern", nil},
		{"together " + router.ReservedPrefix, "the proxies' own", nil},
		{"together a", "random", func(_ *router.Topology, p *router.Pool) { p.Distribution = ring.Random }},
		{"together a", "hash tag", func(_ *router.Topology, p *router.Pool) { p.Protocol = router.RedisCluster }},
		{"together a b", "upgrade them all first", func(t *router.Topology, _ *router.Pool) { t.Format = 0 }},
	} {
		running := upgraded()
		if tt.edit != nil {
			tt.edit(&running, &running.Pools[0])
		}
		if _, err := Make(running, regrouping(tt.command)); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%.30q: got %v, want %q", tt.command, err, tt.want)
		}
	}
}

func TestApplyShowsCrossNodeMultiAndTakesNoLockRound(t *testing.T) {
	running := upgraded()
	running.Pools[0].LockRound = 4
	expectExportToApply(t, running)
	p := mustMake(t, running, file(func(t *router.Topology, p *router.Pool) {
		p.AtomicCrossNode, p.LockRound = true, 99
		added := config.NewPool("q", router.Redis, "h:6381", router.Node{Name: "a", Addr: "h:9", Weight: 1})
		added.LockRound = 99
		t.Pools = append(t.Pools, added)
	}))
	if len(p.Summary) != 2 || p.Summary[0] != "pool p: cross_node_multi split-inherited -> atomic" {
		t.Errorf("the changes are %q", p.Summary)
	}
	if notes := strings.Join(p.Notes, "\n"); !strings.Contains(notes, "proxyctl strays --pool p") {
		t.Errorf("the notes are %q", notes)
	}
	if kept, added := p.Edit.Pools[0].LockRound, p.Edit.Pools[1].LockRound; kept != 4 || added != 0 {
		t.Errorf("the rounds are %d and %d", kept, added)
	}
}
