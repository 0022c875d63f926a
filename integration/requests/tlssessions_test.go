package requests

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// startWithTLS has both sides of the proxy demand a certificate of the CA that it returns.
func (s *stack) startWithTLS() (ca, id *testbed.Identity) {
	ca = testbed.NewIdentity(s.t, "ca", nil)
	id = testbed.NewIdentity(s.t, "any", ca)
	for range 3 {
		s.startTLSNode(id, ca)
	}
	files := fmt.Sprintf("{cert: %q, key: %q, ca: %q}", id.CertFile, id.KeyFile, ca.CertFile)
	s.prepare(patient, "tls: "+files, "backend_tls: "+files)
	s.proxy.Start()
	return ca, id
}

func TestTLSOnBothSidesResumesAndStopsCleanly(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		ca, id := s.startWithTLS()
		value := filler(200_000)
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			config := &tls.Config{
				RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1", MaxVersion: version,
				Certificates: []tls.Certificate{id.Certificate}, ClientSessionCache: tls.NewLRUClientSessionCache(1),
			}
			config.RootCAs.AddCert(ca.Leaf)
			for _, resumed := range []bool{false, true} {
				secure := tls.Client(s.dial().Conn, config)
				c := testbed.NewConn(t, secure)
				s.store(c, "large", value)
				c.Send(strings.Repeat(s.get("large")+s.get("absent"), 5))
				c.CloseWrite()
				c.Expect(strings.Repeat(s.hit("large", value)+s.miss, 5))
				c.ExpectEOF()
				if got := secure.ConnectionState().DidResume; got != resumed {
					t.Errorf("%s: resumed is %t, want %t", tls.VersionName(version), got, resumed)
				}
			}
		}

		// Clients are accepted in order, so the last one's reply shows that all are in.
		silent, halfway, idle := s.dial(), s.dial(), s.dialTLS(ca, id)
		halfway.Send("\x16\x03\x01")
		idle.Exchange(s.get("absent"), s.miss)
		if code := s.proxy.Stop(); code != 0 || strings.Contains(s.proxy.Log(), "handshake failed") {
			t.Errorf("the proxy ended with code %d, or blamed a client", code)
		}
		for _, c := range []*testbed.Conn{silent, halfway, idle} {
			c.ExpectEOF()
		}
	})
}

func TestAnOpenSSLClientIsServed(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		ca, id := s.startWithTLS()
		value := strings.Repeat("0123456789", 10_000)
		cli := func(args ...string) string {
			return testbed.Host{}.Exec(t, append([]string{testbed.Program(t, "redis-cli"), "-p", testbed.Port(s.proxy.Addr(pool)),
				"--tls", "--cacert", ca.CertFile, "--cert", id.CertFile, "--key", id.KeyFile}, args...)...).Must(t)
		}
		if got := cli("SET", "k", value) + cli("GET", "k"); got != "OK\n"+value+"\n" {
			t.Errorf("got %d bytes: %.80q", len(got), got)
		}
	})
}
