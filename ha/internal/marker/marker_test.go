package marker

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func open(t *testing.T, server *testbed.Server, settings router.Settings) *Server {
	settings.Timeout = testbed.Patience
	s := Open("c1", &router.Pool{Name: "a pool", Protocol: server.Protocol, Settings: settings}, server.Addr)
	t.Cleanup(s.Close)
	return s
}

func mustRaise(t *testing.T, s *Server, epoch, want uint64) {
	t.Helper()
	if now, err := s.Raise(t.Context(), epoch); err != nil || now != want {
		t.Fatalf("Raise(%d) = %d, %v; want %d", epoch, now, err, want)
	}
	if got, found, err := s.Read(t.Context()); err != nil || !found || got != want {
		t.Fatalf("Read = %d, %v, %v; want %d", got, found, err, want)
	}
}

func TestMarkerOnlyRises(t *testing.T) {
	for _, protocol := range testbed.Protocols {
		t.Run(string(protocol), func(t *testing.T) {
			server := testbed.StartServers(t, protocol, 1)[0]
			s := open(t, server, router.Settings{})
			mustRaise(t, s, 5, 5)
			mustRaise(t, s, 3, 5)

			const writers, last = 4, 205
			var racing sync.WaitGroup
			for first := range uint64(writers) {
				own := open(t, server, router.Settings{})
				racing.Go(func() {
					for epoch := 6 + first; epoch <= last; epoch += writers {
						_, raiseErr := own.Raise(t.Context(), epoch)
						got, _, readErr := own.Read(t.Context())
						if err := errors.Join(raiseErr, readErr); err != nil || got < epoch {
							t.Errorf("after raising to %d it is %d: %v", epoch, got, err)
						}
					}
				})
			}
			racing.Wait()
			mustRaise(t, s, 1, last)

			server.Restart()
			if _, found, err := s.Read(t.Context()); found || err != nil {
				t.Errorf("after a restart: found %v, %v", found, err)
			}
			server.Freeze()
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer cancel()
			if _, _, err := s.Read(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("while frozen: %v", err)
			}
			server.Thaw()
			mustRaise(t, s, 2, 2)
		})
	}
}

func TestRedisMarkerIsInThePoolsDatabase(t *testing.T) {
	server := testbed.StartRedis(t)
	admin := server.Dial()
	admin.Do("CONFIG", "SET", "requirepass", "old")
	passwords := filepath.Join(t.TempDir(), "passwords")
	testbed.WriteFile(t, passwords, "new\nold\n")
	mustRaise(t, open(t, server, router.Settings{Database: 2, BackendPassword: "${file:" + passwords + "}"}), 7, 7)

	admin.Do("SELECT", "2")
	if got := admin.Do("GET", "__ringproxy:c1:a+pool"); got != testbed.Bulk("v1 7") {
		t.Errorf("the stored form is %q", got)
	}
	if _, _, err := open(t, server, router.Settings{BackendPassword: "wrong"}).Read(t.Context()); err == nil || !strings.Contains(err.Error(), "password") {
		t.Errorf("a wrong password: %v", err)
	}
}

func TestFullRedisTakesAMarker(t *testing.T) {
	server := testbed.StartRedis(t, "--maxmemory", "1", "--maxmemory-policy", "noeviction")
	s := open(t, server, router.Settings{})
	mustRaise(t, s, 1, 1)
	mustRaise(t, s, 2, 2)
}

func TestReplicaIsMarkedThroughItsPrimary(t *testing.T) {
	primary, replica := testbed.StartRedis(t, "--repl-diskless-sync-delay", "0"), testbed.StartRedis(t)
	replica.Do("REPLICAOF", "127.0.0.1", testbed.Port(primary.Addr))
	s := open(t, replica, router.Settings{})
	if _, err := s.Raise(t.Context(), 4); err == nil {
		t.Error("marked a replica")
	}
	mustRaise(t, open(t, primary, router.Settings{}), 4, 4)
	testbed.Retry(t, "the marker to replicate", func() error { _, err := s.Raise(t.Context(), 4); return err })
}

func TestParseTakesOnlyWhatFormatWrites(t *testing.T) {
	for _, value := range []string{"", "7", "v1", "v1 ", "v1 07", "v1 +7", "v1 7 ", "v2 7", "v1 18446744073709551616"} {
		if epoch, err := Parse(value); err == nil {
			t.Errorf("%q gave %d", value, epoch)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("v1 7")
	f.Fuzz(func(t *testing.T, value string) {
		if epoch, err := Parse(value); err == nil && Format(epoch) != value {
			t.Errorf("%q gave %d", value, epoch)
		}
	})
}
