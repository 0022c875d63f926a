package plan

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/router"
)

// parsed returns a topology whose pool p has the settings, in YAML's flow style. A | starts another pool,
// and a second line goes beside the pools.
func parsed(t *testing.T, text string) router.Topology {
	t.Helper()
	text, beside, _ := strings.Cut(text, "\n")
	file := beside + "\npools:\n"
	for i, settings := range strings.Split(text, "|") {
		for key, usual := range map[string]string{"protocol:": "redis", "listen:": fmt.Sprintf("127.0.0.1:%d", 7000+i), "nodes:": "[h:1]"} {
			if !regexp.MustCompile(`\b` + key).MatchString(settings) {
				settings = fmt.Sprintf("%s %s, %s", key, usual, settings)
			}
		}
		file += fmt.Sprintf("  %c: {%s}\n", 'p'+i, settings)
	}
	topology, _, err := config.Parse("f", []byte(file))
	if err != nil {
		t.Fatalf("%v\n%s", err, file)
	}
	return topology
}

const none, opens, disrupts, both = "", "opens", "disrupts", "disrupts opens"

// decision has the kinds of risk in going from one file to the other, and in going back.
type decision struct{ from, to, there, back string }

// accessDecisions are about the settings that only an admin may change.
func accessDecisions() []decision {
	const tls, mutual = "tls: {cert: c, key: k}", "tls: {cert: c, key: k, ca: a}"
	const memcachedLogin = "protocol: memcached, backend_user: app, backend_password: hunter2"
	user := func(rest string) string { return "users: [{name: web, password: hunter2, " + rest + "}]" }
	rights := func(acl string) string { return user(fmt.Sprintf("acl: %q", acl)) }
	web := rights("~web:* +@read")
	return []decision{
		{"", "\nvip: {address: 192.0.2.1/24, interface: eth0}", none, disrupts},
		{"password: hunter2", "", opens, disrupts},
		{"password: hunter2", "password: hunter3", disrupts, disrupts},
		{tls, "", both, disrupts},
		{mutual, tls, opens, disrupts},
		{mutual, "tls: {cert: c, key: k, ca: b}", both, both},
		{tls, "tls: {cert: d, key: k}", disrupts, disrupts},
		{"backend_tls: {ca: a}", "", opens, none},
		{"backend_tls: {ca: a}", "backend_tls: {ca: b}", opens, opens},
		{"backend_password: hunter2", "backend_password: hunter3", none, none},
		{"backend_password: hunter2", "backend_password: hunter2, backend_user: default", none, none},
		{"backend_password: hunter2", "backend_password: hunter2, backend_user: app", disrupts, disrupts},
		{"protocol: memcached", memcachedLogin, disrupts, none},
		{memcachedLogin, "protocol: memcached, backend_user: other, backend_password: hunter3", none, none},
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
		{web, strings.Replace(web, "hunter2", "hunter3", 1), disrupts, disrupts},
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
	}
}

// tuningDecisions are about the settings that an operator may change.
func tuningDecisions() []decision {
	const (
		replicated, two = "nodes: [{addr: h:1, replicas: [h:2]}], ", "nodes: [h:1, h:2], "
		split, refuse   = "cross_node_multi: split, ", "cross_node_multi: refuse, "
		atomic, cluster = "cross_node_multi: atomic, ", "protocol: redis-cluster, "
		near, jobs      = "rules: [{prefix: a, near_cache: 1s}], ", "rules: [{prefix: jobs, together: true}]"
	)
	return []decision{
		{"", "timeout: 3s", none, none},
		{"", "timeout: 1ms", disrupts, none},
		{"timeout: 1m", "timeout: 20s", disrupts, none},
		{"timeout: 120ms", "timeout: 80ms", disrupts, none},
		{"timeout: 0", "", disrupts, none},
		{"protocol: memcached", "protocol: memcached, timeout: 500ms", none, none},
		{two, two + "on_failure: rehash", disrupts, none},
		{"", "failure_limit: 1", none, none},
		{"on_failure: rehash", "on_failure: rehash, retry_timeout: 1h", none, none},
		{"", "failed_reads: miss", none, none},
		{"replication: sync", "replication: async, promote: any, read_from: replicas", none, none},
		{replicated + "replication: sync", replicated + "replication: async", disrupts, disrupts},
		{replicated, replicated + "promote: any", disrupts, none},
		{replicated, replicated + "read_from: replicas", disrupts, none},
		{atomic, refuse, none, none},
		{two + atomic, two + refuse, disrupts, none},
		{two + split, two + refuse, disrupts, none},
		{two + atomic, two + split, disrupts, disrupts},
		{cluster + split, cluster + refuse, disrupts, none},
		{refuse, two + refuse, disrupts, none},
		{atomic, two + atomic, none, none},
		{"protocol: memcached, long_keys: hash", "protocol: memcached", disrupts, none},
		{"", near, disrupts, none},
		{near, "rules: [{prefix: a, near_cache: 2s}]", none, none},
		{near, "rules: [{prefix: a, near_cache: 1h}]", disrupts, none},
		{near, "rules: [{prefix: ab, near_cache: 1s}]", none, disrupts},
		{near, "rules: [{prefix: a, near_cache: 1s}, {prefix: ab}]", none, disrupts},
		{"", "rules: [{prefix: a, fill_guard: 1s}]", disrupts, none},
		{"", `rules: [{prefix: "", ttl_jitter: 10%}]`, disrupts, none},
		{near, near + "near_cache_memory: 128MiB", none, none},
		{near, near + "near_cache_memory: 64GiB", disrupts, none},
		{near, near + "near_cache_eviction: fifo", none, none},
		{"", "recent_keys: 1000000", none, none},
		{two + "hash: md5", two + "hash: md5, distribution: ketama", none, none},
		{two, two + "distribution: random", disrupts, none},
		{two, two + "hash: murmur3", none, none},
		{two, two + `hash_tag: "[]"`, none, none},
		{two + refuse, two + refuse + `hash_tag: "[]"`, disrupts, disrupts},
		{two + jobs, two, none, none},
		{two + refuse + jobs, two + refuse, disrupts, none},
		{"\nlimits: {value_size: 2MiB}", "\nlimits: {value_size: 1MiB}", disrupts, none},
		{"\nlimits: {arguments: 2000}", "\nlimits: {arguments: 1000}", disrupts, none},
		{"\nlimits: {line_length: 64KiB}", "\nlimits: {line_length: 32KiB}", disrupts, none},
		{"\nlimits: {clients: 200}", "\nlimits: {clients: 100}", disrupts, none},
		{"\nlimits: {client_buffer: 2GiB}", "\nlimits: {client_buffer: 1GiB}", disrupts, none},
		{"\nlimits: {total_buffer: 8GiB}", "\nlimits: {total_buffer: 4GiB}", disrupts, none},
	}
}

// files puts back the | in a subcommand's name after parsed has split at the others.
func (d decision) files(t *testing.T) (from, to router.Topology) {
	escape := strings.NewReplacer("config|set", `config\x7cset`)
	return parsed(t, escape.Replace(d.from)), parsed(t, escape.Replace(d.to))
}

func TestRisks(t *testing.T) {
	check := func(d decision, touchesAccess bool) {
		from, to := d.files(t)
		p := mustMake(t, from, api.Goal{Op: api.Apply, Topology: &to})
		var kinds []string
		for _, risk := range p.Risks {
			kinds = append(kinds, string(risk.Kind))
		}
		slices.Sort(kinds)
		if got := strings.Join(slices.Compact(kinds), " "); got != d.there || d.there != none && !p.Destructive {
			t.Errorf("from %q to %q: want %q, got %v", d.from, d.to, d.there, p.Risks)
		}
		leavesAServer := d.there == none && strings.Contains(d.from, "h:2, h:1")
		if len(p.Summary) == 0 || p.TouchesAccess != (touchesAccess && !leavesAServer) {
			t.Errorf("from %q to %q: TouchesAccess is %v for %q", d.from, d.to, p.TouchesAccess, p.Summary)
		}
		if shown := fmt.Sprint(p.Summary, p.Notes, p.Risks); strings.Contains(shown, "hunter") {
			t.Errorf("a password is shown: %s", shown)
		}
	}
	for touchesAccess, decisions := range map[bool][]decision{true: accessDecisions(), false: tuningDecisions()} {
		for _, d := range decisions {
			check(d, touchesAccess)
			check(decision{from: d.to, to: d.from, there: d.back}, touchesAccess)
		}
	}
}

// undecided returns the keys of the settings that no pair differs in alone.
func undecided[T any](settings []setting[T], pairs [][2]*T) (keys []string) {
	for _, s := range settings {
		if !slices.ContainsFunc(pairs, func(p [2]*T) bool {
			lines := differences(settings, p[0], p[1])
			return len(lines) == 1 && strings.HasPrefix(lines[0], s.key+" ")
		}) {
			keys = append(keys, s.key)
		}
	}
	return keys
}

func TestEverySettingHasADecision(t *testing.T) {
	var (
		topologies [][2]*router.Topology
		pools      [][2]*router.Pool
		placements [][2]*router.Placement
		users      [][2]*router.User
		rules      [][2]*router.Rule
	)
	for _, d := range slices.Concat(accessDecisions(), tuningDecisions()) {
		from, to := d.files(t)
		a, b := &from.Pools[0], &to.Pools[0]
		topologies, pools = append(topologies, [2]*router.Topology{&from, &to}), append(pools, [2]*router.Pool{a, b})
		placements = append(placements, [2]*router.Placement{&a.Placement, &b.Placement})
		if len(a.Users) > 0 && len(b.Users) > 0 {
			users = append(users, [2]*router.User{&a.Users[0], &b.Users[0]})
		}
		if len(b.Rules) > 0 {
			old := append(a.Rules, router.Rule{Prefix: b.Rules[0].Prefix})
			rules = append(rules, [2]*router.Rule{&old[0], &b.Rules[0]})
		}
	}
	var ruleSettings []setting[router.Rule]
	for _, field := range reflect.VisibleFields(reflect.TypeFor[router.Rule]()) {
		ruleSettings = append(ruleSettings, setting[router.Rule]{field.Name, func(r *router.Rule) any {
			return reflect.ValueOf(*r).FieldByIndex(field.Index).Interface()
		}})
	}
	for _, key := range slices.Concat(undecided(topologySettings, topologies), undecided(poolSettings, pools),
		undecided(methodSettings, placements), undecided(userSettings, users), undecided(ruleSettings, rules)) {
		t.Errorf("decide whether changing %s is a risk: add a decision that changes it alone, and list it in docs/applying.md", key)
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
