package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// targetTLS is the most that CPU per request under TLS should be, over plain.
const targetTLS = 1.35

// tlsCase is a workload, and the side of the proxy that has TLS.
type tlsCase struct {
	name string
	workload
	// start returns a plain proxy and one with TLS. Each has servers of its own, with the keys written.
	start func(testbed.T, options, router.Protocol, workload) (base, secure entrant)
}

var tlsCases = []tlsCase{
	{"clients/plain", plain, startClientTLS},
	{"clients/pipeline", pipelined, startClientTLS},
	{"nodes/plain", plain, startNodeTLS},
	{"nodes/pipeline", pipelined, startNodeTLS},
}

func tlsSuite(t testbed.T, o options) {
	pinSelf(t)
	fmt.Printf("Medians of %d rounds of %v. A ratio is CPU per request with TLS over that without.\n\n", o.rounds, o.duration)
	fmt.Printf("%-27s %12s %10s %11s %10s  %s\n", "case", "plain µs/req", "TLS µs/req", "plain req/s", "TLS req/s", "ratio")
	for _, protocol := range protocols {
		for _, c := range tlsCases {
			if name := string(protocol) + "/" + c.name; o.wants(name) {
				testbed.Must(t, testbed.Run(func(t testbed.T) { fmt.Printf("%-27s %s\n", name, c.compare(t, o, protocol)) }))
			}
		}
	}
}

func (c tlsCase) compare(t testbed.T, o options, protocol router.Protocol) string {
	base, secure := c.start(t, o, protocol, c.workload)
	secure.Name += " with TLS"
	results := alternate(t, o, base, secure)
	without, with := results[0], results[1]
	r := divide(with.cpu, without.cpu)
	return fmt.Sprintf("%12.2f %10.2f %11.0f %10.0f  %v, at most %.2f: %s", median(without.cpu), median(with.cpu),
		median(without.rate), median(with.rate), r, targetTLS, verdict(r.median <= targetTLS))
}

// startClientTLS connects the clients in advance, so that no round has a handshake.
func startClientTLS(t testbed.T, o options, protocol router.Protocol, w workload) (base, secure entrant) {
	ca := testbed.NewIdentity(t, "ca", nil)
	id := testbed.NewIdentity(t, "proxy", ca)
	files := fmt.Sprintf("tls: {cert: %q, key: %q}", id.CertFile, id.KeyFile)
	base = entrant{setup{}.start(t, o, startNodes(t, protocol, usualNodes)), w.script(protocol)}
	secure = entrant{setup{settings: []string{files}}.start(t, o, startNodes(t, protocol, usualNodes)), w.script(protocol)}

	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(ca.Leaf)
	base.connect(t, func() (net.Conn, error) { return net.Dial("tcp", base.addr) })
	secure.connect(t, func() (net.Conn, error) { return tls.Dial("tcp", secure.addr, config) })
	return base, secure
}

// connect opens the script's connections, and writes its keys through the first.
func (e entrant) connect(t testbed.T, dial func() (net.Conn, error)) {
	for range e.script.clients {
		conn, err := dial()
		testbed.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		e.script.conns = append(e.script.conns, conn)
	}
	e.script.preloadOn(testbed.NewConn(t, e.script.conns[0]))
}

func startNodeTLS(t testbed.T, o options, protocol router.Protocol, w workload) (base, secure entrant) {
	ca := testbed.NewIdentity(t, "ca", nil)
	id := testbed.NewIdentity(t, "node", ca)
	var nodes []*testbed.Server
	for range usualNodes {
		nodes = append(nodes, startTLSNode(t, protocol, id))
	}
	s, trust := w.script(protocol), fmt.Sprintf("backend_tls: {ca: %q}", ca.CertFile)
	base = entrant{setup{}.start(t, o, startNodes(t, protocol, usualNodes)), s}
	secure = entrant{setup{settings: []string{trust}}.start(t, o, nodes), s}
	s.preload(t, base.addr)
	s.preload(t, secure.addr)
	return base, secure
}

// startTLSNode returns a server whose Addr takes only TLS.
func startTLSNode(t testbed.T, protocol router.Protocol, id *testbed.Identity) *testbed.Server {
	if protocol == testbed.Memcached {
		return startNodes(t, protocol, 1, "-Z", "-o", fmt.Sprintf("ssl_chain_cert=%s,ssl_key=%s", id.CertFile, id.KeyFile))[0]
	}
	addr := testbed.FreeAddr(t)
	node := startNodes(t, protocol, 1, "--tls-port", testbed.Port(addr), "--tls-auth-clients", "no",
		"--tls-cert-file", id.CertFile, "--tls-key-file", id.KeyFile)[0]
	node.Addr = addr
	return node
}
