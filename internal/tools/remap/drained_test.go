package remap_test

import (
	"reflect"
	"testing"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/internal/tools/remap"
	"ringproxy/router"
)

func TestDrainedNodeCountsForNothing(t *testing.T) {
	measure := func(nodes ...router.Node) *api.Remapping {
		pool := config.NewPool("p", router.Redis, ":1", nodes...)
		after, err := remap.Edit(&pool, []string{"d"}, nil, 1)
		if err != nil {
			t.Fatal(err)
		}
		report, err := remap.Measure(&pool, after, remap.Generated(2000))
		if err != nil {
			t.Fatal(err)
		}
		return report
	}
	a, b, c := router.Node{Name: "a"}, router.Node{Name: "b", Drained: true}, router.Node{Name: "c", Weight: 2}
	if with, without := measure(a, b, c), measure(a, c); !reflect.DeepEqual(with, without) {
		t.Errorf("with a drained node:\n%v\nwithout:\n%v", with, without)
	}
	if _, err := remap.Edit(new(config.NewPool("p", router.Redis, ":1", a, b)), nil, []string{"a"}, 1); err == nil {
		t.Error("the last node with weight was removed")
	}
}
