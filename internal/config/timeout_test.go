package config_test

import (
	"testing"
	"time"

	"ringproxy/internal/config"
	"ringproxy/router"
)

func TestTimeouts(t *testing.T) {
	const s = time.Second
	for _, tt := range []struct {
		settings             string
		format               router.Format // of the running cluster
		timeout, wait, brief time.Duration
	}{
		{"protocol: redis", router.NewestFormat, 6 * s, 6 * s, s},
		{"protocol: redis-cluster", router.NewestFormat, 6 * s, 6 * s, s},
		{"protocol: memcached", router.NewestFormat, s, s, s},
		{"protocol: redis, timeout: 1s", router.NewestFormat, s, s, s},
		{"protocol: redis, timeout: 6s", router.NewestFormat, 6 * s, 6 * s, 6 * s},
		{"protocol: redis, timeout: 0", router.NewestFormat, 0, 6 * s, s},
		{"protocol: memcached, timeout: 0", router.NewestFormat, 0, s, s},
		{"protocol: redis", 0, s, s, s},
	} {
		topology := parse(t, "pools: {p: {listen: ':1', nodes: ['a:1'], "+tt.settings+"}}")
		if err := config.Inherit(&topology, router.Topology{Cluster: "running", Format: tt.format}); err != nil {
			t.Fatal(err)
		}
		exported, err := config.Export(topology)
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range []router.Pool{topology.Pools[0], parse(t, string(exported)).Pools[0]} {
			if p.Timeout != tt.timeout || p.WaitLimit() != tt.wait || p.BriefLimit() != tt.brief {
				t.Errorf("%s in format %d: got %v, %v and %v\n%s", tt.settings, tt.format, p.Timeout, p.WaitLimit(), p.BriefLimit(), exported)
			}
		}
	}
}
