package users

import (
	"path/filepath"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestRulesHoldForAModulesCommands(t *testing.T) {
	t.Parallel()
	module := filepath.Join(t.TempDir(), "tally.so")
	source, err := filepath.Abs("../redis/testdata/tally.c")
	testbed.Must(t, err)
	compiler := strings.Fields(testbed.Host{}.Exec(t, "go", "env", "CC").Must(t))
	testbed.Host{}.Exec(t, append(compiler, "-std=c11", "-shared", "-fPIC", "-o", module, source)...).Must(t)

	users := roster{"web": "~web:* +@all", "reader": "~web:* +@all -@write", "adder": "~web:* +t.add", "looker": "%R~web:* +@all"}
	var pools []string
	for _, flavour := range []testbed.Flavour{testbed.Redis6, testbed.Redis8} {
		pools = append(pools, testbed.Pool(t, string(flavour), []*testbed.Server{flavour.Start(t, "--loadmodule", module)}, patient, users.setting()))
	}
	proxy := testbed.StartProxy(t, testbed.Topology(pools...))
	for _, flavour := range []testbed.Flavour{testbed.Redis6, testbed.Redis8} {
		t.Run(string(flavour), func(t *testing.T) {
			s := site{proxy, t, string(flavour)}
			web := s.as("web")
			web.check("T.ADD shop:a 1|T.ADD web:a 2|T.ADD shop:a 1|T.GET shop:a|T.SUM web:a web:a|T.SUM web:a shop:a",
				noKey+"|:2|"+noKey+"|"+noKey+"|:4|"+noKey)
			// The first declares only one of its keys, and the others none that can be found.
			web.check("JSON.MGET web:a shop:a $|T.HIDDEN web:a shop:a|T.ALL", noKey+"|-ERR unknown command…|-ERR unknown command…")
			s.as("reader").check("T.GET web:a|T.ADD web:a 1|T.UNFLAGGED web:a 1", ":2|"+noCommand+"|"+noCommand)
			s.as("adder").check("T.ADD web:a 1|T.GET web:a", ":3|"+noCommand)
			s.as("looker").check("T.ADD web:a 1", noKey)
			if flavour != testbed.Redis6 {
				web.check("T.BOX ADD web:b 1|T.BOX ADD shop:b 1|T.COUNTED x 2 web:a x shop:a x", ":…|"+noKey+"|"+noKey)
			}
		})
	}
}
