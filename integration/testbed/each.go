package testbed

import (
	"flag"
	"strconv"
	"testing"

	"ringproxy/router"
)

// Protocols lists the protocols that there are servers for.
var Protocols = []router.Protocol{Redis, Memcached}

// EachProtocol runs a test for each of Protocols. It marks t and each subtest as
// parallel, so neither may call Parallel again.
func EachProtocol(t *testing.T, test func(*testing.T, router.Protocol)) { each(t, Protocols, test) }

// EachFlavour is EachProtocol for each of Flavours.
func EachFlavour(t *testing.T, test func(*testing.T, Flavour)) { each(t, Flavours, test) }

func each[Case ~string](t *testing.T, cases []Case, test func(*testing.T, Case)) {
	t.Parallel()
	for _, c := range cases {
		t.Run(string(c), func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

// RunParallel is the TestMain of a package whose tests mostly wait, as for
// elections and leases. It runs n of them at once however few cores there are,
// unless the command line has -parallel.
func RunParallel(m *testing.M, n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(n)); err != nil {
		panic(err)
	}
	m.Run()
}
