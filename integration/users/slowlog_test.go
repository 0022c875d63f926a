package users

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestSlowLogShowsAUserOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Redis, 1)
	s := site{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, patient, teams.setting()))), t, "cache"}
	root, web := s.as("root"), s.as("web")
	// LCS takes time in proportion to the product of the two lengths.
	long := strings.Repeat("x", 4000)
	root.check("MSET web:a "+long+" web:b "+long+" web:c "+long+" shop:a "+long, "+OK")
	root.check("LCS web:a web:b LEN", ":4000")
	root.check("LCS web:c shop:a LEN", ":4000")
	root.check("LCS shop:a web:a LEN", ":4000")
	testbed.Retry(t, "the slow requests", func() error {
		return testbed.CheckText(root.ask("SLOWLOG GET -1"), "LCS web:a web:b LEN", "LCS web:c shop:a LEN", "LCS shop:a web:a LEN")
	})
	seen := web.ask("SLOWLOG GET -1")
	if testbed.ExpectText(t, seen, "*4 LCS web:a web:b LEN", "*2 lcs web:c "); strings.Contains(seen, "shop") {
		t.Errorf("another user's key is in %q", seen)
	}
	s.as("nobody").check("SLOWLOG LEN|SLOWLOG GET", ":0|*0")
}
