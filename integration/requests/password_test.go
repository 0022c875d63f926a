package requests

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

// logIn reports whether a password was accepted.
func (s *stack) logIn(c *testbed.Conn, password string) bool {
	if s.protocol == testbed.Redis {
		c.Send(resp("AUTH", password))
	} else {
		c.Send(s.set("login", "app "+password))
	}
	return c.ReadLine() == s.stored
}

func (s *stack) dialWith(password string) *testbed.Conn {
	s.t.Helper()
	c := s.dial()
	if !s.logIn(c, password) {
		s.t.Fatalf("%q was refused", password)
	}
	return c
}

func TestLimitsAreSmallUntilAClientLogsIn(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.prepare(patient, "password: right")
		s.proxy.Start()
		s.startBystander(s.dialWith("right"))

		large := s.set("k", filler(500_000))
		requests := []string{large[:100], "get " + strings.Repeat("k", 20_000)}
		if s.protocol == testbed.Redis {
			requests = append(requests, "*11\r\n")
		}
		for _, unfinished := range requests {
			c := s.dial()
			c.Send(unfinished)
			if reply := c.ReadLine(); !strings.Contains(reply, "ERR") {
				t.Errorf("got %q for %.30q, want an error", reply, unfinished)
			}
			c.ExpectEOF()
		}

		// Far less than client_buffer, but more than the sockets between hold.
		c, requests64K := s.dial(), []byte(strings.Repeat("get k\r\n", 64<<10/7))
		var err error
		for i := 0; i < 1000 && err == nil; i++ {
			_, err = c.Write(requests64K)
		}
		if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a client that neither logs in nor reads was not closed: %v", err)
		}
		s.proxy.AwaitLog("before giving the password")

		login := resp("AUTH", "right")
		if s.protocol == testbed.Memcached {
			login = s.set("login", "app right")
		}
		s.dial().Exchange(login+large, s.stored+s.stored)
	})
}

func TestClientPasswordRotatesWithoutARestart(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		file := filepath.Join(t.TempDir(), "passwords")
		write := func(text string) { testbed.Must(t, os.WriteFile(file, []byte(text), 0o600)) }
		accepts := func(password string) bool {
			c := s.dial()
			defer c.Close()
			return s.logIn(c, password)
		}
		write("outgoing\n")
		s.prepare(patient, `password: "${file:`+file+`}"`)
		s.proxy.Start()
		s.startBystander(s.dialWith("outgoing"))

		write("incoming\noutgoing\n")
		testbed.Eventually(t, "both passwords to work", func() bool { return accepts("incoming") && accepts("outgoing") })
		write("incoming\n")
		testbed.Eventually(t, "the old password to fail", func() bool { return !accepts("outgoing") })

		write("")
		testbed.Eventually(t, "a warning of the empty file", func() bool {
			if accepts("") || !accepts("incoming") {
				t.Fatal("an empty file changed the password")
			}
			return strings.Contains(s.proxy.Log(), "cannot reload a file of secrets")
		})
		if log := s.proxy.Log(); strings.Contains(log, "incoming") || strings.Contains(log, "outgoing") {
			t.Error("a password was logged")
		}
	})
}

func TestRemovingThePasswordAdmitsWaitingClients(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		const setting = "password: right"
		s.prepare(patient, setting)
		s.proxy.Start()
		c := s.dial()
		if s.read(c, "k") == s.miss {
			t.Fatal("a client was served without the password")
		}
		topology, err := os.ReadFile(s.proxy.Config)
		testbed.Must(t, err)
		testbed.Must(t, os.WriteFile(s.proxy.Config, []byte(strings.Replace(string(topology), setting, "", 1)), 0o600))
		s.proxy.Signal(syscall.SIGHUP)
		testbed.Eventually(t, "the client to be served", func() bool { return s.read(c, "k") == s.miss })
	})
}

func TestNodePasswordRotatesWithoutARestart(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		dir := t.TempDir()
		write := func(name, text string) string {
			testbed.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
			return filepath.Join(dir, name)
		}
		demand := func(password string) []string {
			if s.protocol == testbed.Redis {
				return []string{"--requirepass", password}
			}
			return []string{"-Y", write(password, "default:"+password+"\n")}
		}
		s.startNodes(demand("outgoing")...)
		s.prepare(patient, "backend_user: default", `backend_password: "${file:`+write("passwords", "outgoing\n")+`}"`)
		s.proxy.Args = append(s.proxy.Args, "--data-dir", t.TempDir())
		s.launch()

		write("passwords", "incoming\noutgoing\n")
		s.nodes[nodeA].Args = append(s.nodes[nodeA].Args, demand("incoming")...)
		s.nodes[nodeA].Restart()
		c, keys := s.dial(), s.keysOn(nodeA)
		s.awaitValue(c, keys[0], s.miss)
		s.proxy.AwaitWhole()

		// A move then logs in to servers on both sides of the rotation.
		for _, key := range keys {
			s.store(c, key, key)
		}
		s.proxy.MustCtl("remove-node", "a", "--yes", "--max-pause", "5s")
		c.Exchange(s.getMany(keys...), s.hits(keys, keys))
	})
}

// Managed services give out such users.
func TestNodeUserWithoutAdminRights(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.startNodes("--user", "proxy", "on", ">s3cret", "~*", "&*", "+@all", "-@admin", "-@dangerous", "--requirepass", "root")
		s.prepare(impatient, "backend_user: proxy", "backend_password: s3cret")
		s.proxy.Args = append(s.proxy.Args, "--data-dir", t.TempDir())
		s.proxy.Start()
		s.proxy.AwaitWhole()
		c := s.dial()
		keys, values := s.storeOnEachNode(c)
		if reply := c.Do("HELLO", "2"); !strings.HasPrefix(reply, "*") {
			t.Errorf("HELLO gave %q", reply)
		}
		if reply := c.Do("INFO"); !strings.Contains(reply, "redis_version:") {
			t.Errorf("INFO, which ioredis and BullMQ wait for, gave %q", reply)
		}
		c.Exchange(resp("BLPOP", "queue", "0.01"), "*-1\r\n")

		// The link that timed out cannot be killed, and must be replaced all the same.
		s.nodes[nodeA].Freeze()
		c.Send(s.set(keys[nodeA], values[nodeA]))
		c.ExpectLine(s.failure)
		s.nodes[nodeA].Thaw()
		s.awaitValue(c, keys[nodeA], s.hit(keys[nodeA], values[nodeA]))

		s.proxy.AwaitWhole()
		if result := s.proxy.Ctl("remove-node", "a", "--yes"); result.Code != 1 || !strings.Contains(result.String(), "NOPERM") {
			t.Errorf("a move should fail for want of rights, and say so:\n%v", result)
		}
		c.Exchange(s.getMany(keys...), s.hits(keys, values))
	})
}
