package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/router"
)

// parsed returns a topology whose pool p has the settings, in YAML's flow style. A | starts another pool.
func parsed(t *testing.T, text string) router.Topology {
	t.Helper()
	file := "pools:\n"
	for i, settings := range strings.Split(text, "|") {
		for key, usual := range map[string]string{"listen:": fmt.Sprintf("127.0.0.1:%d", 7000+i), "nodes:": "[h:1]"} {
			if !strings.Contains(settings, key) {
				settings = fmt.Sprintf("%s %s, %s", key, usual, settings)
			}
		}
		file += fmt.Sprintf("  %c: {protocol: redis, %s}\n", 'p'+i, settings)
	}
	topology, _, err := config.Parse("f", []byte(file))
	if err != nil {
		t.Fatalf("%v\n%s", err, file)
	}
	return topology
}

func TestRisks(t *testing.T) {
	const (
		none, opens, disrupts, both = "", "opens", "disrupts", "disrupts opens"
		tls, mutual                 = "tls: {cert: c, key: k}", "tls: {cert: c, key: k, ca: a}"
	)
	user := func(rest string) string { return "users: [{name: web, password: hunter2, " + rest + "}]" }
	rights := func(acl string) string { return user(fmt.Sprintf("acl: %q", acl)) }
	web := rights("~web:* +@read")
	// Each row has the kinds of risk in going from one file to the other, and in going back.
	for _, tt := range []struct{ from, to, there, back string }{
		{"", "timeout: 3s", none, none},
		{"password: hunter2", "", opens, disrupts},
		{"password: hunter2", "password: hunter3", disrupts, disrupts},
		{tls, "", both, disrupts},
		{mutual, tls, opens, disrupts},
		{mutual, "tls: {cert: c, key: k, ca: b}", both, both},
		{tls, "tls: {cert: d, key: k}", disrupts, disrupts},
		{"backend_tls: {ca: a}", "", opens, none},
		{"backend_tls: {ca: a}", "backend_tls: {ca: b}", opens, opens},
		{"backend_password: hunter2", "backend_password: hunter3", none, none},
		{"listen: 127.0.0.1:1", "listen: 0.0.0.0:1", opens, disrupts},
		{"listen: 0.0.0.0:1", `listen: ":1"`, opens, disrupts},
		{`listen: "[::1]:1"`, "listen: 0.0.0.0:1", both, disrupts},
		{"listen: 10.0.0.1:1", "listen: 10.0.0.2:1", both, both},
		{"listen: 10.0.0.1:1", "listen: 10.0.0.1:2", disrupts, disrupts},
		{"listen: /s", "listen: 127.0.0.1:1", both, disrupts},
		{`listen: /s, listen_mode: "0600"`, `listen: /s, listen_mode: "0666"`, opens, disrupts},
		{"databases: [0]", "", opens, disrupts},
		{"databases: [0]", "databases: [0, 1]", opens, disrupts},
		{"database: 1", "", disrupts, disrupts},
		{"", "proxy_protocol: [10.0.0.0/24]", both, disrupts},
		{"proxy_protocol: [10.0.0.0/24]", "proxy_protocol: [10.0.0.0/8]", both, disrupts},
		{web, "", both, both},
		{web, web + ", password: hunter3", opens, disrupts},
		{"password: hunter3", web + ", password: hunter3", opens, disrupts},
		{web, `users: [{name: web, password: hunter2, acl: "~web:* +@read"}, {name: default, acl: "~* +get"}]`, opens, disrupts},
		{web, rights("+@read ~web:* ~web:a*"), none, none},
		{web, rights("~w* +@read"), opens, disrupts},
		{web, rights("~* +@read"), opens, disrupts},
		{web, rights("~other:* +@read"), both, both},
		{rights("%R~web:* +@read"), web, opens, disrupts},
		{web, rights("~web:* +@read +set"), opens, disrupts},
		{web, rights("~web:* &news +@read"), opens, disrupts},
		{rights("~* +@all -config|set"), rights("~* +@all"), opens, disrupts},
		{user(`acl: "~* +get", rate: 10`), rights("~* +get"), opens, disrupts},
		{"password: hunter2", "password: hunter2|database: 1", both, both},
		{"password: hunter2", "password: hunter2|password: hunter3", opens, disrupts},
		{"password: hunter2", "password: hunter2|database: 1, password: hunter3", disrupts, both},
		{"password: hunter2, databases: [0]", "password: hunter2, databases: [0]|database: 1, nodes: [H:01]", opens, disrupts},
		{"password: hunter2, databases: [0]", "password: hunter2, databases: [0]|database: 1, password: hunter3", none, disrupts},
		{"password: hunter2", "password: hunter2|nodes: [h:2]", none, disrupts},
		{"password: hunter2|nodes: [h:2]", "password: hunter2|nodes: [h:2, h:1]", opens, none},
		{"", "|listen: 0.0.0.0:9", opens, disrupts},
		{"", "|listen: 0.0.0.0:9, nodes: [h:2], backend_password: hunter2", opens, disrupts},
	} {
		check := func(fromText, toText, want string) {
			// A subcommand's name has a | too, which is put back after the split.
			escape := strings.NewReplacer("config|set", `config\x7cset`)
			from, to := parsed(t, escape.Replace(fromText)), parsed(t, escape.Replace(toText))
			p := mustMake(t, from, api.Goal{Op: api.Apply, Topology: &to})
			var kinds []string
			for _, risk := range p.Risks {
				kinds = append(kinds, string(risk.Kind))
			}
			slices.Sort(kinds)
			if got := strings.Join(slices.Compact(kinds), " "); got != want || want != none && !p.Destructive {
				t.Errorf("from %q to %q: want %q, got %v", fromText, toText, want, p.Risks)
			}
			harmless := strings.Contains(fromText+toText, "timeout") || want == none && strings.Contains(fromText, "h:2, h:1")
			if len(p.Summary) == 0 || p.TouchesAccess == harmless {
				t.Errorf("from %q to %q: TouchesAccess is %v for %q", fromText, toText, p.TouchesAccess, p.Summary)
			}
			if shown := fmt.Sprint(p.Summary, p.Notes, p.Risks); strings.Contains(shown, "hunter") {
				t.Errorf("a password is shown: %s", shown)
			}
		}
		check(tt.from, tt.to, tt.there)
		check(tt.to, tt.from, tt.back)
	}
}

func TestOnlyWhatWasThereCanBeTakenAwayAgain(t *testing.T) {
	running := upgraded()
	for _, c := range []api.Goal{regrouping("together jobs: carts:"), regrouping("apart carts:"), {Op: api.RemoveNode, Node: "b"}} {
		running = mustMake(t, running, c).result(running)
	}
	for want, c := range map[string]api.Goal{
		"node b has been removed already": {Op: api.RemoveNode, Node: "b"},
		`rule for "carts:" any more`:      regrouping("apart carts:"),
	} {
		if p := mustMake(t, running, c); p.hasNewWork() || !strings.Contains(fmt.Sprint(p.Notes), want) {
			t.Errorf("a repeat: want %q, got %+v", want, p)
		}
	}
	for want, c := range map[string]api.Goal{
		`no node "typo"; use a`:    {Op: api.RemoveNode, Node: "typo"},
		`its node's name is "a"`:   {Op: api.RemoveNode, Node: "h:11"},
		`did you mean "jobs:"?`:    regrouping("apart job:"),
		`rule for "b"`:             regrouping("apart jobs: b"),
		`under the rule for "jobs`: regrouping("apart jobs:mail:"),
	} {
		if _, err := Make(running, c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: want %q, got %v", c, want, err)
		}
	}
	for i := range router.MostDeparted {
		running.NoteDeparted(router.ProxyName(fmt.Sprint(i)))
	}
	if running.MayHaveHad(router.NodeName("p", "b")) || !running.MayHaveHad(router.ProxyName("0")) {
		t.Errorf("the record is not of the last %d names", router.MostDeparted)
	}
}
