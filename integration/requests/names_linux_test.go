package requests

import (
	"net"
	"os"
	"testing"

	"ringproxy/integration/testbed"
)

// ownResolver gives the proxy a mount namespace in which names come from a
// hosts file alone, so that no query leaves it. It returns a function that
// rewrites the file.
func (s *stack) ownResolver() (setHosts func(text string)) {
	setHosts = func(text string) { s.proxy.WriteFile("hosts", "127.0.0.1 localhost\n"+text) }
	setHosts("")
	s.proxy.WriteFile("nsswitch.conf", "hosts: files\n")
	host := &s.proxy.Host
	host.Prefix = []string{"unshare", "--map-root-user", "--mount", "sh", "-c",
		`mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf && exec "$@"`, s.proxy.Dir}
	// Go's own resolver would keep the file for five seconds.
	host.Env = append(host.Env, "GODEBUG=netdns=cgo")
	if result := host.Exec(s.t, "true"); result.Code != 0 && os.Getenv("CI") == "" {
		s.t.Skipf("NOT TESTED: this user cannot make a mount namespace; run as root\n%v", result)
	}
	return setHosts
}

func TestNodeNamesAreResolvedAgainOnReconnecting(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.startNodes()
		old, port := s.nodes[nodeA], testbed.Port(s.nodeAddrs[nodeA])
		s.nodeAddrs[nodeA] = net.JoinHostPort("node-a.test", port)
		s.prepare(impatient)
		setHosts := s.ownResolver()
		s.launch()

		c, key := s.dial(), s.keyOn(nodeA)
		c.Send(s.get(key))
		c.ExpectLine(s.failure)

		s.store(old.Dial(), key, "old")
		setHosts("127.0.0.1 node-a.test\n")
		s.awaitValue(c, key, s.hit(key, "old"))

		moved := testbed.Host{}.NewServer(t, s.protocol, net.JoinHostPort("127.0.0.2", port))
		moved.Start()
		s.store(moved.Dial(), key, "new")
		setHosts("127.0.0.2 node-a.test\n")
		old.Kill()
		s.awaitValue(c, key, s.hit(key, "new"))
	})
}
