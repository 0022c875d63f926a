package requests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

func TestSIGTERMFailsReadyAndThenFinishesRequests(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start(patient)
		s.dismissBystander()
		c, idle, slow, marker := s.dial(), s.dial(), s.keyOn(nodeA), s.keyOn(nodeB)
		s.store(c, slow, "v")
		s.fetch(idle, slow, "v")
		s.nodes[nodeA].Freeze()
		c.Send(s.get(slow) + s.set(marker, "sent"))
		direct := s.nodes[nodeB].Dial()
		testbed.Eventually(t, "the requests to be forwarded", func() bool { return s.read(direct, marker) != s.miss })

		s.proxy.Signal(syscall.SIGTERM)
		testbed.Eventually(t, "/ready to fail", func() bool { return !s.proxy.Ready() })
		idle.ExpectEOF()
		s.nodes[nodeA].Thaw()
		c.Expect(s.hit(slow, "v") + s.stored)
		c.ExpectEOF()
		if code := s.proxy.Wait(); code != 0 {
			t.Errorf("exit code %d, want 0", code)
		}
	})
}

func TestUnixSocketIsServedAgainAfterACrash(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		dir, err := os.MkdirTemp("", "") // t.TempDir can be too long for a socket's name
		testbed.Must(t, err)
		defer os.RemoveAll(dir)
		s.prepare(patient)
		s.proxy.Listen(pool, filepath.Join(dir, "cache.sock"))
		s.proxy.Start()
		s.store(s.dial(), "k", "v")
		s.proxy.Restart()
		s.fetch(s.dial(), "k", "v")
	})
}

func TestAddressInUseIsNamed(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.prepare()
		s.proxy.Listen(pool, s.nodeAddrs[nodeA])
		s.proxy.Launch()
		if code, log := s.proxy.Wait(), s.proxy.Log(); code != 1 || !strings.Contains(log, s.nodeAddrs[nodeA]) || !strings.Contains(log, "in use") {
			t.Errorf("exit code %d after %q, want 1 and the address that is in use", code, log)
		}
	})
}

func TestDevNeedsNoServers(t *testing.T) {
	t.Parallel()
	redisAddr, memcachedAddr, admin := testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
	dev := testbed.Host{Env: []string{"PATH="}}.NewProcess(t, "ringproxy dev",
		testbed.Binary(t, "ringproxy"), "dev", "--redis", redisAddr, "--memcached", memcachedAddr, "--admin", admin)
	dev.Launch()
	dev.AwaitLog("proxyctl") // what to try next

	for addr, d := range map[string]dialect{redisAddr: redisDialect, memcachedAddr: memcachedDialect} {
		if !strings.Contains(dev.Log(), testbed.Port(addr)) {
			t.Errorf("it does not tell of %s", addr)
		}
		c := testbed.Dial(t, addr)
		var keys []string
		for i := range 30 {
			keys = append(keys, fmt.Sprint("key", i))
			d.store(c, keys[i], keys[i])
		}
		c.Exchange(d.getMany(keys...), d.hits(keys, keys))
	}
	if status := testbed.Ctl(t, "--addr", admin, "status").Must(t); !strings.Contains(status, "memcached") {
		t.Errorf("status does not list the pools:\n%s", status)
	}
	if code := dev.Stop(); code != 0 {
		t.Errorf("exit code %d, want 0", code)
	}
}
