package config_test

import (
	"strings"
	"testing"
	"time"

	"ringproxy/internal/config"
	"ringproxy/router"
)

func TestRulesAreReadAndExported(t *testing.T) {
	topology := parse(t, minimal+`    near_cache_memory: 1MiB
    near_cache_eviction: Clock
    recent_keys: 5000
    rules:
      - {prefix: "bull:", together: true}
      - {prefix: "p:", fill_guard: 2s, near_cache: 100ms, ttl_jitter: 7 %}
      - {prefix: "p:jobs:", together: true}
      - {prefix: "p:stock:"}
      - {prefix: "q:", together: true}
`)
	pool := topology.Pools[0]
	equal(t, pool.Together, []string{"bull:", "p:jobs:", "q:"})
	equal(t, pool.Rules, []router.Rule{
		{Prefix: "p:", FillGuard: 2 * time.Second, NearCache: 100 * time.Millisecond, TTLJitter: 0.07},
		{Prefix: "p:jobs:"}, {Prefix: "p:stock:"},
	})
	equal(t, pool.Settings, router.Settings{Timeout: 6 * time.Second, TimeoutUnstated: true, SyncReplication: true, AtomicCrossNode: true, NearCacheMemory: 1 << 20, NearCacheEviction: "clock", RecentKeys: 5000})

	for _, want := range []router.Topology{topology, parse(t, minimal+`    rules: [{prefix: "", ttl_jitter: 0.5%}]`)} {
		exported, err := config.Export(want)
		if err != nil {
			t.Fatal(err)
		}
		want.Pools[0].CrossNodeUnstated = false // an export states it
		equal(t, parse(t, string(exported)), want)
	}
}

func TestMistakesInRules(t *testing.T) {
	for setting, want := range map[string]string{
		"rules: [{near_cache: 1s}]":              "f:7: a rule needs a prefix",
		`rules: [{prefix: "", together: true}]`:  "f:7: a rule needs a prefix",
		"rules: [{prefix: a, together_with: b}]": "name the prefix of another rule",
		"rules: [{prefix: a, together_with: a}]": "name the prefix of another rule",
		"rules: [{prefix: a, together_with: b}, {prefix: b, together_with: c}, {prefix: c, together: true}]": "name the prefix of another rule",
		"rules: [{prefix: a, together_with: b, together: false}, {prefix: b, together: true}]":               "f:7: together_with needs",
		`rules: [{prefix: a, together_with: ""}]`:                                                            "f:7: together_with needs",
		"rules: [{prefix: a, near_cache: 100}]":                                                              `f:7: near_cache is "100"; use a number and a unit`,
		"rules: [{prefix: a, fill_guard: 2h}]":                                                               "f:7: fill_guard is 2h0m0s; use 1ms to 1h",
		"rules: [{prefix: a, ttl_jitter: 0.1}]":                                                              "use a percentage from 0% to 90%",
		"rules: [{prefix: a, ttl_jitter: 100%}]":                                                             "use a percentage from 0% to 90%",
		"rules: [{prefix: a, ttl_jitter: NaN%}]":                                                             "use a percentage from 0% to 90%",
		"rules: [{prefix: a, fillguard: 1s}]":                                                                `did you mean "fill_guard"`,
		"rules: [{prefix: a, near_cache: 1s}, {prefix: a, fill_guard: 1s}]":                                  `two rules have the prefix "a"`,
		"near_cache_memory: 100":                                                                             "use 64KiB to 1TiB",
		"near_cache_eviction: lfu":                                                                           `near_cache_eviction is "lfu"`,
		"recent_keys: 2000000":                                                                               "use 0 to 1000000",
	} {
		if _, _, err := config.Parse("f", []byte(minimal+"    "+setting)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", setting, err, want)
		}
	}
	topology := parse(t, minimal)
	topology.Pools[0].Rules = []router.Rule{{TTLJitter: 2}}
	if config.Check(topology) == nil {
		t.Error("Check accepts a jitter of 200%")
	}
}

func TestAPrefixThatLooksLikeAPatternGetsAWarning(t *testing.T) {
	_, warnings, err := config.Parse("f", []byte(minimal+`    rules: [{prefix: "p:*", fill_guard: 1s}]`))
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].Message, "leave out the *") {
		t.Errorf("got %v and %v", warnings, err)
	}
}
