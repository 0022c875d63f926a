package requests

import (
	"net"
	"testing"

	"ringproxy/integration/testbed"
)

func TestStatusTellsOfANameThatHasMovedAwayFromItsLinks(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.startNodes()
		old, port := s.nodes[nodeA], testbed.Port(s.nodeAddrs[nodeA])
		s.nodeAddrs[nodeA] = net.JoinHostPort("node-a.test", port)
		s.prepare()
		setHosts := s.ownResolver()
		setHosts("127.0.0.1 node-a.test\n")
		s.launch()
		c, key := s.dial(), s.keyOn(nodeA)
		s.store(c, key, "old")
		if found := s.proxy.Status().ProblemsOf("readdressed"); len(found) > 0 {
			t.Fatalf("before the name has moved: %+v", found)
		}

		moved := testbed.Host{}.NewServer(t, s.protocol, net.JoinHostPort("127.0.0.2", port))
		moved.Start()
		s.store(moved.Dial(), key, "new")
		setHosts("127.0.0.2 node-a.test\n")
		problem := s.proxy.AwaitProblem("readdressed", "now resolves to 127.0.0.2")
		testbed.ExpectText(t, problem.Problem+problem.Remedy, "still sends requests to 127.0.0.1", "stop the one at 127.0.0.1")

		old.Kill()
		s.awaitValue(c, key, s.hit(key, "new"))
		testbed.Eventually(t, "the problem to go", func() bool { return len(s.proxy.Status().ProblemsOf("readdressed")) == 0 })
	})
}
