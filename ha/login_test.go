package ha_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/marker"
	"ringproxy/integration/testbed"
	"ringproxy/internal/backend"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// callers each reach a server as one part of the product does.
var callers = map[string]func(ctx context.Context, pool *router.Pool, addr string) error{
	"probe": func(ctx context.Context, pool *router.Pool, addr string) error {
		conn, err := backend.Open(ctx, pool, addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = health.Identify(ctx, conn)
		return err
	},
	"marker": func(ctx context.Context, pool *router.Pool, addr string) error {
		server := marker.Open("c", pool, addr)
		defer server.Close()
		_, _, err := server.Read(ctx)
		return err
	},
	"copier": func(ctx context.Context, pool *router.Pool, addr string) error {
		server, err := keyspace.Dial(ctx, pool, addr)
		if err == nil {
			server.Close()
		}
		return err
	},
}

// startLocked starts a server that only user app may use, with password s3cret.
func startLocked(t *testing.T, protocol router.Protocol) *testbed.Server {
	testbed.NeedLogin(t, protocol)
	server := testbed.Host{}.NewServer(t, protocol, testbed.FreeAddr(t))
	if protocol == router.Redis {
		server.Args = append(server.Args, "--user", "default", "off", "--user", "app", "on", ">s3cret", "~*", "+@all")
	} else {
		server.Args = append(server.Args, "-Y", server.WriteFile("users", "app:s3cret\n"))
	}
	server.Start()
	return server
}

func TestEveryCallerLogsInAlike(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		server := startLocked(t, protocol)
		file := func(name, text string) string { return "${file:" + server.WriteFile(name, text) + "}" }
		for _, tt := range []struct {
			name, password string
			refusal        string
			wrong          bool
		}{
			{name: "the right password", password: "s3cret"},
			{name: "a server before a rotation", password: file("before", "s3cret-next\ns3cret\n")},
			{name: "a server after a rotation", password: file("after", "s3cret\ns3cret-last\n")},
			{name: "wrong passwords", password: file("wrong", "s3cret-a\ns3cret-b\n"), refusal: "refused backend_password", wrong: true},
			{name: "an unset variable", password: "${RINGPROXY_TEST_UNSET}", refusal: "backend_password: environment variable"},
		} {
			for caller, call := range callers {
				err := call(t.Context(), testbed.LoginPool(server, "app", tt.password), server.Addr)
				if tt.refusal == "" && err == nil {
					continue
				}
				if tt.refusal == "" || !backend.Refused(err) || errors.Is(err, backend.ErrPassword) != tt.wrong ||
					!strings.Contains(err.Error(), tt.refusal) || strings.Contains(err.Error(), "s3cret") {
					t.Errorf("%s with %s: %v", caller, tt.name, err)
				}
			}
		}
	})
}

func TestMemcachedThatAsksForNoPasswordIsSentNone(t *testing.T) {
	t.Parallel()
	for caller, call := range callers {
		server := testbed.StartMemcached(t)
		testbed.Must(t, call(t.Context(), testbed.LoginPool(server, "app", "s3cret"), server.Addr))
		if sets := server.Stat("cmd_set"); sets != "0" {
			t.Errorf("%s: the server has run %s sets", caller, sets)
		}
	}
}

func TestRedisRefusalOfALoginHidesThePassword(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t, "--rename-command", "AUTH", "") // whose error repeats the arguments
	for caller, call := range callers {
		err := call(t.Context(), testbed.LoginPool(server, "", "s3cret"), server.Addr)
		if !backend.Refused(err) || !strings.Contains(err.Error(), "refused backend_password") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", caller, err)
		}
	}
}

func TestProbeTellsDeadFromFrozenFromRefusing(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		server := startLocked(t, protocol)
		expect := func(want, password string, wait time.Duration) {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), wait)
			defer cancel()
			if got := condition(callers["probe"](ctx, testbed.LoginPool(server, "app", password), server.Addr)); got != want {
				t.Errorf("with password %q: got %s, want %s", password, got, want)
			}
		}
		expect("up", "s3cret", testbed.Patience)
		expect("refusing", "", testbed.Patience)
		server.Freeze()
		expect("frozen", "s3cret", 500*time.Millisecond) // in the login
		expect("frozen", "", 500*time.Millisecond)       // in the probe itself
		server.Kill()
		expect("dead", "s3cret", testbed.Patience)
		expect("dead", "${RINGPROXY_TEST_UNSET}", testbed.Patience)
	})
}

// condition names what an error says of a server.
func condition(err error) string {
	op, _ := errors.AsType[*net.OpError](err)
	timeout, _ := errors.AsType[net.Error](err)
	switch {
	case err == nil:
		return "up"
	case backend.Refused(err):
		return "refusing"
	case op != nil && op.Op == "dial" && errors.Is(err, syscall.ECONNREFUSED):
		return "dead"
	case (op == nil || op.Op != "dial") && timeout != nil && timeout.Timeout():
		return "frozen"
	}
	return err.Error()
}
