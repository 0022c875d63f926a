package backend_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/backend"
	"ringproxy/router"
)

func TestSessionsWithNodesResume(t *testing.T) {
	ca := testbed.NewIdentity(t, "ca", nil)
	id := testbed.NewIdentity(t, "any", ca)
	redis := func(args ...string) func(*testing.T) string {
		return func(t *testing.T) string {
			addr := testbed.FreeAddr(t)
			testbed.StartRedis(t, append([]string{"--tls-port", testbed.Port(addr),
				"--tls-cert-file", id.CertFile, "--tls-key-file", id.KeyFile, "--tls-ca-cert-file", ca.CertFile}, args...)...)
			return addr
		}
	}
	memcached := func(options string) func(*testing.T) string {
		return func(t *testing.T) string {
			files := fmt.Sprintf("ssl_chain_cert=%s,ssl_key=%s,ssl_ca_cert=%s", id.CertFile, id.KeyFile, ca.CertFile)
			return testbed.StartMemcached(t, "-Z", "-o", files+options).Addr
		}
	}
	for name, tt := range map[string]struct {
		start func(*testing.T) string
		// mustResume is false for a server that cannot, but must still be reached.
		mustResume bool
	}{
		"redis":                           {redis(), true},
		"redis with TLS 1.2":              {redis("--tls-protocols", "TLSv1.2"), true},
		"redis without a cache":           {redis("--tls-session-caching", "no"), false},
		"redis with TLS 1.2 and no cache": {redis("--tls-protocols", "TLSv1.2", "--tls-session-caching", "no"), false},
		"memcached":                       {memcached(""), true},
		"memcached that checks clients":   {memcached(",ssl_verify_mode=2"), false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			settings := &router.Settings{BackendTLS: &router.TLS{Cert: id.CertFile, Key: id.KeyFile, CA: ca.CertFile}}
			// The two nodes have one host, and so one server name.
			addrs := []string{tt.start(t), tt.start(t)}
			for round := range 3 {
				for _, addr := range addrs {
					if resumed := dialResumes(t, settings, addr); tt.mustResume && resumed != (round > 0) {
						t.Errorf("in round %d, resumed is %t", round, resumed)
					}
				}
			}
		})
	}
}

func TestANodeThatRejectsASessionIsOfferedNoMore(t *testing.T) {
	ca := testbed.NewIdentity(t, "ca", nil)
	id, addr := testbed.NewIdentity(t, "any", ca), testbed.FreeAddr(t)
	testbed.StartRedis(t, "--tls-port", testbed.Port(addr), "--tls-session-caching", "no",
		"--tls-cert-file", id.CertFile, "--tls-key-file", id.KeyFile, "--tls-ca-cert-file", ca.CertFile)
	relay := testbed.StartRelay(t, addr)
	settings := &router.Settings{BackendTLS: &router.TLS{Cert: id.CertFile, Key: id.KeyFile, CA: ca.CertFile}}
	const dials = 6
	for range dials {
		dialResumes(t, settings, relay.Addr)
	}
	if got := relay.Accepted(); got > dials+1 {
		t.Errorf("%d dials made %d connections", dials, got)
	}
}

func dialResumes(t *testing.T, settings *router.Settings, addr string) bool {
	t.Helper()
	conn, err := backend.Dial(t.Context(), settings, addr) //nolint:forbidigo // Dial is under test.
	testbed.Must(t, err)
	defer conn.Close()
	// Both protocols answer with a line, which comes after TLS 1.3's tickets.
	_, err = io.WriteString(conn, "version\r\n")
	testbed.Must(t, err)
	_, err = bufio.NewReader(conn).ReadString('\n')
	testbed.Must(t, err)
	return conn.(*tls.Conn).ConnectionState().DidResume
}
