package config_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/config"
	"ringproxy/router"
)

// poolWith returns a pool on one server, in a line.
func poolWith(name string, port int, server, settings string) string {
	return fmt.Sprintf("  %s: {listen: ':%d', nodes: ['%s'], %s}\n", name, port, server, settings)
}

func TestDatabasesAreSortedAndExported(t *testing.T) {
	file := []byte("pools:\n" + poolWith("p", 1, "s:1", "protocol: redis, database: 3, databases: [10, 3, 0]"))
	for range 2 {
		topology, _, err := config.Parse("f", file)
		if err != nil || !slices.Equal(topology.Pools[0].Databases, []int{0, 3, 10}) {
			t.Fatalf("%s\ngave %+v, %v", file, topology, err)
		}
		if file, err = config.Export(topology); err != nil || !strings.Contains(string(file), "databases: [0, 3, 10]\n") {
			t.Fatalf("exported %s, %v", file, err)
		}
	}
}

func TestDatabasesAreChecked(t *testing.T) {
	var many []string
	for i := range 257 {
		many = append(many, fmt.Sprint(i))
	}
	for _, tt := range []struct{ first, second, want string }{
		{"protocol: memcached, databases: [0]", "", "databases is for Redis pools"},
		{"protocol: redis-cluster, databases: [0]", "", "databases does not apply to redis-cluster"},
		{"protocol: redis, databases: [1, 2]", "", "databases leaves out 0, which clients start in"},
		{"protocol: redis, databases: [0, 1, 0]", "", "databases lists 0 twice"},
		{"protocol: redis, databases: []", "", "databases is empty"},
		{"protocol: redis, databases: ", "", "databases is empty"},
		{"protocol: redis, databases: 16", "", "databases must be a list"},
		{"protocol: redis, databases: [0-3]", "", `an item of databases is "0-3"`},
		{"protocol: redis, databases: [0, -1]", "", `an item of databases is "-1"`},
		{"protocol: redis, databases: [0, 65536]", "", "databases lists 65536; use 0 to 65535"},
		{"protocol: redis, databases: [" + strings.Join(many, ",") + "]", "", "the limit is 256"},
		{"protocol: redis, databases: [0, 1]", "database: 1", `pool "p" has database 1 on "s:1" too`},
		{"protocol: redis, database: 1", "databases: [0, 1]", `pool "p" has database 1 on "s:1" too`},
		{"protocol: redis, databases: [0, 1]", "database: 2, databases: [1, 2]", `pool "p" has database 1`},
		{"protocol: redis, databases: [0, 1]", "databases: [1, 0]", ""},
		{"protocol: redis, databases: [0, 1]", "database: 2, databases: [2, 3]", ""},
		{"protocol: redis, databases: [0]", "database: 0", ""},
	} {
		file := "pools:\n" + poolWith("p", 1, "s:1", tt.first) + poolWith("far", 2, "s:2", "protocol: redis, databases: [0, 1, 2]")
		if tt.second != "" {
			file += poolWith("q", 3, "s:1", "protocol: redis, "+tt.second)
		}
		_, _, err := config.Parse("f", []byte(file))
		if (err == nil) != (tt.want == "") || err != nil && (!strings.Contains(err.Error(), tt.want) || strings.Contains(err.Error(), "\n")) {
			t.Errorf("%.60s beside %q: got %v, want %q", tt.first, tt.second, err, tt.want)
		}
	}

	pool := config.NewPool("p", router.Redis, ":1", router.Node{Name: "a", Addr: "s:1"})
	pool.Databases = []int{1, 0}
	if err := config.Check(router.Topology{Pools: []router.Pool{pool}}); err == nil || !strings.Contains(err.Error(), "rising order") {
		t.Errorf("an unsorted list from the API: %v", err)
	}
}

func TestPoolsThatShareKeysUnderOtherLoginsAreWarnedOf(t *testing.T) {
	for _, tt := range []struct {
		protocol, second string
		warned           bool
	}{
		{"redis", "password: '${B}'", true},
		{"memcached", "password: '${B}'", true},
		{"redis", "password: '${A}'", false},
		{"redis", "password: '${B}', database: 1", false},
	} {
		protocol := "protocol: " + tt.protocol + ", "
		file := "pools:\n" + poolWith("p", 1, "localhost:1", protocol+"password: '${A}'") + poolWith("q", 2, "127.0.0.1:1", protocol+tt.second)
		_, warnings, err := config.Parse("f", []byte(file))
		if err != nil || strings.Contains(fmt.Sprint(warnings), "has the same keys") != tt.warned {
			t.Errorf("%s with %s: %v, %v", tt.protocol, tt.second, warnings, err)
		}
	}
}
