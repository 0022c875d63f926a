package requests

import (
	"fmt"
	"testing"

	"ringproxy/integration/testbed"
)

func TestTakesOverFromTwemproxyWithEveryKeyInPlace(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.startNodes()
		addr := testbed.FreeAddr(t)
		config := fmt.Sprintf("%s:\n  listen: %s\n  redis: %t\n  servers:\n", pool, addr, s.protocol == testbed.Redis)
		for i, node := range s.nodeAddrs {
			config += fmt.Sprintf("    - %s:%d\n", node, i+1)
		}
		twemproxy := testbed.Host{}.StartTwemproxy(t, config)
		c := testbed.Dial(t, addr)
		for i := range 200 {
			s.store(c, fmt.Sprint(i, ":user"), fmt.Sprint(i))
		}
		twemproxy.Kill()

		c = s.host().StartProxy(t, config).Dial(pool)
		for i := range 200 {
			s.fetch(c, fmt.Sprint(i, ":user"), fmt.Sprint(i))
		}
	})
}

func TestHandsBackToTwemproxyWithEveryKeyInPlace(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.startNodes()
		addr := testbed.FreeAddr(t)
		proxy := s.host().StartProxy(t, testbed.Topology(testbed.PoolAt(addr, pool, s.protocol, s.nodeAddrs, "distribution: ketama")))
		c := proxy.Dial(pool)
		for i := range 200 {
			s.store(c, fmt.Sprintf("{%d}:user", i), fmt.Sprint(i))
		}
		config := proxy.MustCtl("export", "--format", "nutcracker")
		proxy.Kill()

		testbed.Host{}.StartTwemproxy(t, config)
		c = testbed.Dial(t, addr)
		for i := range 200 {
			s.fetch(c, fmt.Sprintf("{%d}:user", i), fmt.Sprint(i))
		}
	})
}
