package requests

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"

	"ringproxy/internal/testbed"
)

// dialTLS connects to the pool, trusting ca and showing the client's
// certificate if there is one.
func (s *stack) dialTLS(ca, client *identity) *testbed.Conn {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(ca.Leaf)
	if client != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &client.Certificate, nil }
	}
	return testbed.NewConn(s.t, tls.Client(s.dial().Conn, config))
}

func TestClientTLSReloadsItsCertificate(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		ca := newIdentity(t, "ca", nil)
		server := newIdentity(t, "first", ca)
		s.prepare(patient, fmt.Sprintf("tls: {cert: %q, key: %q}", server.certFile, server.keyFile))
		s.proxy.Start()
		s.dial() // a client that never begins its handshake holds up nobody
		s.startBystander(s.dialTLS(ca, nil))
		c, value := s.dialTLS(ca, nil), filler(300_000)
		s.store(c, "k", value)
		if exchange(s.dial(), s.get("absent"), s.miss) == nil {
			t.Error("a client without TLS was served")
		}

		server.replaceFiles(t, newIdentity(t, "second", ca))
		testbed.Eventually(t, "the new certificate", func() bool {
			probe := s.dialTLS(ca, nil)
			defer probe.Close()
			probe.Exchange(s.get("absent"), s.miss)
			return probe.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName == "second"
		})
		c.Send(s.get("k"))
		c.CloseWrite()
		c.Expect(s.hit("k", value))
		c.ExpectEOF()
	})
}

func TestMutualTLSAdmitsOnlyTheCAsClients(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		ca := newIdentity(t, "ca", nil)
		server := newIdentity(t, "proxy", ca)
		s.prepare(patient, fmt.Sprintf("tls: {cert: %q, key: %q, ca: %q}", server.certFile, server.keyFile, ca.certFile))
		s.proxy.Start()
		s.startBystander(s.dialTLS(ca, newIdentity(t, "app", ca)))
		for name, client := range map[string]*identity{
			"no certificate":           nil,
			"another CA's certificate": newIdentity(t, "app", newIdentity(t, "ca", nil)),
		} {
			if exchange(s.dialTLS(ca, client), s.get("absent"), s.miss) == nil {
				t.Errorf("a client with %s was served", name)
			}
		}
	})
}

// startTLSNode adds a node that shows id and demands a certificate from ca.
func (s *stack) startTLSNode(id, ca *identity) {
	var node *testbed.Server
	var addr string
	if s.protocol == testbed.Redis {
		addr = testbed.FreeAddr(s.t)
		node = testbed.StartRedis(s.t, "--tls-port", testbed.Port(addr),
			"--tls-cert-file", id.certFile, "--tls-key-file", id.keyFile, "--tls-ca-cert-file", ca.certFile)
	} else {
		node = testbed.StartMemcached(s.t, "-Z", "-o",
			fmt.Sprintf("ssl_chain_cert=%s,ssl_key=%s,ssl_ca_cert=%s,ssl_verify_mode=2", id.certFile, id.keyFile, ca.certFile))
		addr = node.Addr
	}
	s.nodes, s.nodeAddrs = append(s.nodes, node), append(s.nodeAddrs, addr)
}

func TestNodeTLSChecksBothSidesAndReloads(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		ca, nextCA := newIdentity(t, "ca", nil), newIdentity(t, "next ca", nil)
		s.startTLSNode(newIdentity(t, "a", nextCA), ca) // not trusted by the proxy
		s.startTLSNode(newIdentity(t, "b", ca), nextCA) // does not trust the proxy yet
		s.startTLSNode(newIdentity(t, "c", ca), ca)
		client := newIdentity(t, "proxy", ca)
		s.start(patient, fmt.Sprintf("backend_tls: {cert: %q, key: %q, ca: %q}", client.certFile, client.keyFile, ca.certFile))

		c, value := s.dial(), filler(300_000)
		s.store(c, s.keyOn(nodeC), value)
		s.fetch(c, s.keyOn(nodeC), value)
		for _, node := range []int{nodeA, nodeB} {
			c.Send(s.get(s.keyOn(node)))
			c.ExpectLine(s.failure)
		}
		s.awaitDown(nodeA)
		if status := s.proxy.Ctl("status").String(); !strings.Contains(status, "certificate") {
			t.Errorf("status does not blame the certificate:\n%s", status)
		}

		client.replaceFiles(t, newIdentity(t, "proxy", nextCA))
		s.awaitValue(c, s.keyOn(nodeB), s.miss)
	})
}
