package config_test

import (
	"strings"
	"testing"

	"ringproxy/internal/config"
)

func TestWeightOfZeroIsChecked(t *testing.T) {
	for settings, want := range map[string]string{
		`protocol: redis, nodes: [{addr: "h:1", weight: 0}]`:                                                                      "every node has weight 0",
		`protocol: redis, nodes: [{addr: "h:1", weight: -1}]`:                                                                     "use a whole number from 0",
		`protocol: redis-cluster, nodes: [{addr: "h:1", weight: 0}, "h:2"]`:                                                       "is only a seed",
		`protocol: redis, distribution: slots, nodes: [{addr: "h:1", weight: 0, slots: [0-9]}, {addr: "h:2", slots: [10-16383]}]`: "has weight 0, and so can have no slots",
	} {
		_, _, err := config.Parse("f", []byte(`pools: {p: {listen: ":1", `+settings+"}}"))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
