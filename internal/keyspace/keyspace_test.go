package keyspace

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestListCopyAndDelete(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 2)
		source, target := servers[0].Client(), servers[1].Client()
		names := []string{"a+b%20c", "é\x01", strings.Repeat("k", 250)}
		for i := range 2500 {
			names = append(names, fmt.Sprint("key:", i))
		}
		for _, name := range names {
			source.Set(name, "\r\nEND\r\n"+name)
		}
		source.Set(testMarker, "1")
		target.Set("key:7", "old")
		target.Set("gone", "old")
		from, to := connect(t, servers[0]), connect(t, servers[1])

		found, reserved := drain(t, from.List([]int{0}))
		for _, name := range names {
			if !found["0/"+name] {
				t.Fatalf("the listing lacks %q", name)
			}
		}
		if len(found) != len(names) || !reserved[testMarker] {
			t.Errorf("listed %d keys and the reserved %v", len(found), reserved)
		}
		if found, reserved = drain(t, from.ListReserved()); len(found) > 0 || !reserved[testMarker] {
			t.Errorf("ListReserved gave %d client keys and %v", len(found), reserved)
		}

		testbed.NeedCopies(t, protocol)
		if copied := mustCopy(t, from, to, append(names, "gone")...); copied.Added != int64(len(names)-2) {
			t.Errorf("Added = %d, want %d", copied.Added, len(names)-2)
		}
		for _, name := range names {
			target.ExpectValue(name, "\r\nEND\r\n"+name)
		}
		target.ExpectMiss("gone")

		deleted, err := to.Delete(openFence, 0, keys(append(names[1:], "gone")...))
		testbed.Must(t, err)
		counts, err := to.Count()
		if deleted != int64(len(names)-1) || counts[0] != 1 || err != nil {
			t.Errorf("deleted %d, leaving %v (%v)", deleted, counts, err)
		}
	})
}

func TestFenceStopsBatches(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 2)
		source, target := servers[0].Client(), servers[1].Client()
		from, to := connect(t, servers[0]), connect(t, servers[1])
		source.Set("k", "old")
		errDeposed := errors.New("deposed")
		// A later leader marks the server and writes the key just after each
		// batch has seen its own marker.
		overtaken := Fence{Key: testMarker, Check: func(_ string, value []byte) error {
			if string(value) != "1" {
				return errDeposed
			}
			target.Set(testMarker, "2")
			target.Set("k", "new")
			return nil
		}}
		for name, batch := range map[string]func() error{
			"copy":   func() error { _, err := from.CopyTo(to, overtaken, 0, keys("k")); return err },
			"delete": func() error { _, err := to.Delete(overtaken, 0, keys("k")); return err },
		} {
			if name == "copy" && CheckGiver(from) != nil {
				t.Logf("a copy does not apply: %v", CheckGiver(from))
				continue
			}
			target.Set(testMarker, "1")
			target.Set("k", "copy")
			if err := batch(); !errors.Is(err, errDeposed) {
				t.Errorf("%s: got %v", name, err)
			}
			target.ExpectValue("k", "new")
		}
	})
}

func TestIdentityAndRestart(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 2)
		alias := *servers[0]
		alias.Addr = testbed.StartRelay(t, alias.Addr).Addr
		identity := func(s *testbed.Server) string {
			id, err := connect(t, s).Identity()
			testbed.Must(t, err)
			return id
		}
		if a, same, b := identity(servers[0]), identity(&alias), identity(servers[1]); a != same || a == b {
			t.Errorf("identities: %q, through a relay %q, another server %q", a, same, b)
		}
		before := connect(t, servers[1])
		servers[1].Restart()
		if err := before.Ping(); err == nil || errors.Is(err, io.EOF) || !strings.Contains(err.Error(), servers[1].Addr) {
			t.Errorf("Ping after a restart: %v", err)
		}
	})
}

func TestPasswords(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		testbed.NeedLogin(t, protocol)
		server := testbed.Host{}.NewServer(t, protocol, testbed.FreeAddr(t))
		if protocol == router.Redis {
			server.Args = append(server.Args, "--user", "default", "off", "--user", "app", "on", ">right", "~*", "+@all")
		} else {
			server.Args = append(server.Args, "-Y", server.WriteFile("users", "app:right\n"))
		}
		server.Start()
		pool := &router.Pool{Protocol: protocol, Settings: router.Settings{BackendUser: "app", BackendPassword: "wrong"}}
		if _, err := Dial(t.Context(), pool, server.Addr); err == nil || !strings.Contains(err.Error(), "backend_password") {
			t.Errorf("with a wrong password: %v", err)
		}
		pool.BackendPassword = "${file:" + server.WriteFile("passwords", "wrong\nright\n") + "}"
		s, err := Dial(t.Context(), pool, server.Addr)
		testbed.Must(t, err)
		if found, _ := drain(t, s.List([]int{0})); len(found) > 0 {
			t.Errorf("a new server has %v", found)
		}
	})
}

func TestWrongProtocolIsRefused(t *testing.T) {
	t.Parallel()
	_, err := Dial(t.Context(), &router.Pool{Protocol: router.Memcached}, testbed.StartRedis(t).Addr)
	if err == nil || !strings.Contains(err.Error(), "not memcached") {
		t.Errorf("Redis as memcached: %v", err)
	}
	_, err = Dial(t.Context(), &router.Pool{Protocol: router.Redis}, testbed.StartMemcached(t).Addr)
	if err == nil || !strings.Contains(err.Error(), "not a Redis") {
		t.Errorf("memcached as Redis: %v", err)
	}
}
