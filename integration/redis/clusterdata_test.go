package redis

import (
	"fmt"
	"strings"
	"testing"
)

func TestClusterIsWarmedAnalyzedAndPurgedBeyondItsSeed(t *testing.T) {
	c := startRedisCluster(t, 3)
	file := "key,value\n"
	for i := range 300 {
		file += fmt.Sprintf("v%d_%d,x\n", i%2, i)
	}
	for _, step := range []struct{ command, want string }{
		{"warm " + c.WriteFile("values.csv", file), "300 stored"},
		{"purge --prefix v1_ --yes", "deleted 150 keys"},
		{"analyze", "looked at all 150 keys"},
	} {
		if got := c.MustCtl(strings.Fields(step.command)...); !strings.Contains(got, step.want) {
			t.Errorf("%s: got %s, want %s", step.command, got, step.want)
		}
	}
}
