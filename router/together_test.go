package router_test

import (
	"fmt"
	"slices"
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

func gathered() router.Pool {
	p := router.Pool{Name: "p", Placement: router.Placement{
		Distribution: ring.VirtualNodes, VNodes: 16, HashTag: "{}",
		Together:     []string{"a:", "a:x:", "a:x:y:", "b:", "c:"},
		TogetherWith: map[string]string{"b:": "a:", "a:x:y:": "a:"},
	}}
	for i := range 30 {
		p.Nodes = append(p.Nodes, router.Node{Name: fmt.Sprint("n", i), Addr: fmt.Sprint("s:", i), Weight: 1})
	}
	return p
}

func TestAFamilyHasOneNameAndOneNode(t *testing.T) {
	pool, plain := gathered(), gathered()
	plain.Together, plain.TogetherWith = nil, nil
	var previous *router.Table
	compile := func(p router.Pool) *router.Routes {
		table, err := router.Compile(router.Topology{Pools: []router.Pool{p}}, router.Options{Previous: previous})
		if err != nil {
			t.Fatal(err)
		}
		previous = table
		return table.Pools[0]
	}
	unjoined := gathered()
	unjoined.TogetherWith = nil
	check := func(when string) {
		hashed := compile(plain)
		compile(unjoined) // whose ring must not be lent
		routes := compile(pool)
		for key, want := range map[string]string{
			"a:1": "a:", "b:1": "a:", "b:{t}": "a:", "a:x:y:1": "a:", "{a:}": "a:", "a:x:1": "a:x:", "c:1": "c:", "z{t}": "t", "z": "z",
		} {
			if got, grouped := pool.Family([]byte(key)); string(got) != want || grouped != (key != "z") {
				t.Errorf("%s: the family of %s is %s, want %s", when, key, got, want)
			}
			if got, want := routes.Owner([]byte(key)), hashed.Owner([]byte(want)); got != want {
				t.Errorf("%s: %s is on node %d, want %d", when, key, got, want)
			}
		}
	}
	check("with all nodes")
	home := compile(pool).Home([]byte("a:"))
	pool.Nodes[home].Ejected, plain.Nodes[home].Ejected = true, true
	check("on a stand-in")

	key := []byte("b:1")
	if n := testing.AllocsPerRun(10, func() { pool.Family(key) }); n != 0 {
		t.Errorf("Family allocates %v times", n)
	}
	if _, needs := pool.NewestSetting(); needs != router.FormatStamps {
		t.Error("a cluster of the first format may store together_with")
	}
}

func TestFamilyPrefixes(t *testing.T) {
	pool := gathered()
	for family, want := range map[string][2][]string{
		"a:":   {{"a:", "a:x:y:", "b:"}, {"a:x:"}},
		"a:x:": {{"a:x:"}, {"a:x:y:"}},
		"c:":   {{"c:"}, nil},
		"tag":  {nil, pool.Together},
		"b:":   {nil, pool.Together}, // only a hash tag can have this name
	} {
		if inside, outside := pool.FamilyPrefixes([]byte(family)); !slices.Equal(inside, want[0]) || !slices.Equal(outside, want[1]) {
			t.Errorf("%s: got %q and %q, want %q", family, inside, outside, want)
		}
	}
}
