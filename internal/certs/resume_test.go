package certs_test

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/certs"
	"ringproxy/router"
)

// resumes connects the two sides as their files now say, and reports whether they resumed a session.
func resumes(t *testing.T, server, client *router.TLS, version uint16) bool {
	t.Helper()
	time.Sleep(time.Second) // On synctest's clock, this has the files reread.
	serverConfig, err := certs.Server(server)
	testbed.Must(t, err)
	clientConfig, err := certs.Client(client)
	testbed.Must(t, err)
	clientConfig.MaxVersion = version
	// The clock starts in the year 2000, before the certificates were made.
	serverConfig = serverConfig.Clone()
	serverConfig.Time = func() time.Time { return clientConfig.Certificates[0].Leaf.NotAfter.Add(-time.Hour) }
	clientConfig.Time = serverConfig.Time

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	testbed.Must(t, err)
	defer near.Close()
	far, err := listener.Accept()
	testbed.Must(t, err)
	go func() {
		defer far.Close()
		_, _ = tls.Server(far, serverConfig).Write([]byte("hello"))
	}()
	conn := tls.Client(near, clientConfig)
	if got, err := io.ReadAll(conn); string(got) != "hello" {
		t.Fatalf("got %q and error %v", got, err)
	}
	return conn.ConnectionState().DidResume
}

func TestSessionsResumeUntilWhatVouchedForThemChanges(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		ca, otherCA := testbed.NewIdentity(t, "ca", nil), testbed.NewIdentity(t, "other", nil)
		proxy, nextProxy := testbed.NewIdentity(t, "proxy", ca), testbed.NewIdentity(t, "proxy", ca)
		appCA := testbed.NewIdentity(t, "apps", nil)
		app, nextApp := testbed.NewIdentity(t, "app", appCA), testbed.NewIdentity(t, "app", appCA)
		another, err := os.ReadFile(otherCA.CertFile)
		testbed.Must(t, err)
		addCA := func(text string) string { return text + string(another) }
		server, client := trusting(appCA, showing(proxy)), trusting(ca, showing(app))
		client.ServerName = "127.0.0.1"
		synctest.Test(t, func(t *testing.T) {
			for _, step := range []struct {
				name    string
				change  func()
				resumes bool
			}{
				{"the start", func() {}, false},
				{"a new certificate of the server", func() { proxy.ReplaceFiles(t, nextProxy) }, true},
				{"a change of the server's CA file", func() { rewrite(t, appCA.CertFile, addCA) }, false},
				{"a new certificate of the client", func() { app.ReplaceFiles(t, nextApp) }, false},
				{"a change of the client's CA file", func() { rewrite(t, ca.CertFile, addCA) }, false},
			} {
				step.change()
				first, second := resumes(t, server, client, version), resumes(t, server, client, version)
				if first != step.resumes || !second {
					t.Errorf("%s, after %s: two connections resumed: %t and %t", tls.VersionName(version), step.name, first, second)
				}
			}
		})
	}
}
