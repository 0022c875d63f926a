package requests

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// dialTLS connects to the pool, trusting ca and showing the client's
// certificate if there is one.
func (s *stack) dialTLS(ca, client *testbed.Identity) *testbed.Conn {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(ca.Leaf)
	if client != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &client.Certificate, nil }
	}
	s.keysOn(nodeC) // The first call may build proxyctl, which can outlast the time allowed for a handshake.
	return testbed.NewConn(s.t, tls.Client(s.dial().Conn, config))
}

func TestClientTLSReloadsItsCertificate(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		ca := testbed.NewIdentity(t, "ca", nil)
		server := testbed.NewIdentity(t, "first", ca)
		s.prepare(patient, fmt.Sprintf("tls: {cert: %q, key: %q}", server.CertFile, server.KeyFile))
		s.proxy.Start()
		s.dial() // a client that never begins its handshake holds up nobody
		s.startBystander(s.dialTLS(ca, nil))
		c, value := s.dialTLS(ca, nil), filler(300_000)
		s.store(c, "k", value)
		if exchange(s.dial(), s.get("absent"), s.miss) == nil {
			t.Error("a client without TLS was served")
		}

		server.ReplaceFiles(t, testbed.NewIdentity(t, "second", ca))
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
		ca := testbed.NewIdentity(t, "ca", nil)
		server := testbed.NewIdentity(t, "proxy", ca)
		s.prepare(patient, fmt.Sprintf("tls: {cert: %q, key: %q, ca: %q}", server.CertFile, server.KeyFile, ca.CertFile))
		s.proxy.Start()
		s.startBystander(s.dialTLS(ca, testbed.NewIdentity(t, "app", ca)))
		for name, client := range map[string]*testbed.Identity{
			"no certificate":           nil,
			"another CA's certificate": testbed.NewIdentity(t, "app", testbed.NewIdentity(t, "ca", nil)),
		} {
			if exchange(s.dialTLS(ca, client), s.get("absent"), s.miss) == nil {
				t.Errorf("a client with %s was served", name)
			}
		}
		s.proxy.AwaitLog("TLS handshake failed")
	})
}

// startTLSNode adds a node that shows id and demands a certificate from ca.
func (s *stack) startTLSNode(id, ca *testbed.Identity) {
	var node *testbed.Server
	var addr string
	if s.protocol == testbed.Redis {
		addr = testbed.FreeAddr(s.t)
		node = testbed.StartRedis(s.t, "--tls-port", testbed.Port(addr),
			"--tls-cert-file", id.CertFile, "--tls-key-file", id.KeyFile, "--tls-ca-cert-file", ca.CertFile)
	} else {
		node = testbed.StartMemcached(s.t, "-Z", "-o",
			fmt.Sprintf("ssl_chain_cert=%s,ssl_key=%s,ssl_ca_cert=%s,ssl_verify_mode=2", id.CertFile, id.KeyFile, ca.CertFile))
		addr = node.Addr
	}
	s.nodes, s.nodeAddrs = append(s.nodes, node), append(s.nodeAddrs, addr)
}

func TestNodeTLSChecksBothSidesAndReloads(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		ca, nextCA := testbed.NewIdentity(t, "ca", nil), testbed.NewIdentity(t, "next ca", nil)
		s.startTLSNode(testbed.NewIdentity(t, "a", nextCA), ca) // not trusted by the proxy
		s.startTLSNode(testbed.NewIdentity(t, "b", ca), nextCA) // does not trust the proxy yet
		s.startTLSNode(testbed.NewIdentity(t, "c", ca), ca)
		client := testbed.NewIdentity(t, "proxy", ca)
		s.start(patient, fmt.Sprintf("backend_tls: {cert: %q, key: %q, ca: %q}", client.CertFile, client.KeyFile, ca.CertFile))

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

		client.ReplaceFiles(t, testbed.NewIdentity(t, "proxy", nextCA))
		s.awaitValue(c, s.keyOn(nodeB), s.miss)
	})
}

// A move, a blocking command and a subscription each make connections of their own.
func TestEveryConnectionToANodeUsesTLS(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		ca := testbed.NewIdentity(t, "ca", nil)
		id := testbed.NewIdentity(t, "any", ca)
		for range 3 {
			s.startTLSNode(id, ca)
		}
		spare := s.nodeAddrs[nodeC]
		s.nodeAddrs = s.nodeAddrs[:nodeC]
		files := fmt.Sprintf("{cert: %q, key: %q, ca: %q}", id.CertFile, id.KeyFile, ca.CertFile)
		s.prepare(patient, "tls: "+files, "backend_tls: "+files)
		s.proxy.Args = append(s.proxy.Args, "--data-dir", t.TempDir())
		s.proxy.Start()

		c, keys := s.dialTLS(ca, id), make([]string, 100)
		for i := range keys {
			keys[i] = fmt.Sprint("key", i)
			s.store(c, keys[i], keys[i])
		}
		s.proxy.MustCtl("add-node", "c", spare, "--max-pause", "5s")
		c.Exchange(s.getMany(keys...), s.hits(keys, keys))

		if s.protocol == testbed.Redis {
			other := s.dialTLS(ca, id)
			other.Exchange(resp("BLPOP", "queue", "0.01")+resp("SUBSCRIBE", "news"), "*-1\r\n")
			other.ReadRESP()
			c.Exchange(resp("PUBLISH", "news", "hello"), ":1\r\n")
			other.Expect(resp("message", "news", "hello"))
		}
	})
}
