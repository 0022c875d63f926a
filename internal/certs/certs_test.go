package certs_test

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/certs"
	"ringproxy/router"
)

func showing(id *testbed.Identity) *router.TLS {
	return &router.TLS{Cert: id.CertFile, Key: id.KeyFile}
}

func trusting(ca *testbed.Identity, t *router.TLS) *router.TLS {
	t.CA = ca.CertFile
	return t
}

// handshake connects the two sides, and returns the name that the server showed.
func handshake(t *testing.T, server, client *router.TLS) (name string, err error) {
	t.Helper()
	serverConfig, err := certs.Server(server)
	testbed.Must(t, err)
	clientConfig, err := certs.Client(client)
	testbed.Must(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", serverConfig)
	testbed.Must(t, err)
	defer listener.Close()
	accepted := make(chan error)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			err = conn.(*tls.Conn).Handshake()
		}
		accepted <- err
	}()
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: testbed.Patience}, "tcp", listener.Addr().String(), clientConfig)
	if err == nil {
		defer conn.Close()
		name = conn.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	return name, errors.Join(err, <-accepted)
}

func TestEachSideChecksTheOther(t *testing.T) {
	ca, otherCA := testbed.NewIdentity(t, "ca", nil), testbed.NewIdentity(t, "other", nil)
	server, app, stranger := testbed.NewIdentity(t, "server", ca), testbed.NewIdentity(t, "app", ca), testbed.NewIdentity(t, "app", otherCA)
	for _, tt := range []struct {
		name           string
		server, client *router.TLS
		refusal        string
	}{
		{"one way", showing(server), trusting(ca, &router.TLS{}), ""},
		{"mutual", trusting(ca, showing(server)), trusting(ca, showing(app)), ""},
		{"no client certificate", trusting(ca, showing(server)), trusting(ca, &router.TLS{}), "didn't provide a certificate"},
		{"another CA's client", trusting(ca, showing(server)), trusting(ca, showing(stranger)), "certificate"},
		{"another CA's server", showing(server), trusting(otherCA, &router.TLS{}), "unknown authority"},
		{"the system's roots", showing(server), &router.TLS{}, "certificate"},
		{"another name", showing(server), trusting(ca, &router.TLS{ServerName: "cache.test"}), "cache.test"},
	} {
		_, err := handshake(t, tt.server, tt.client)
		if tt.refusal == "" && err != nil || tt.refusal != "" && (err == nil || !strings.Contains(err.Error(), tt.refusal)) {
			t.Errorf("%s: got error %v, want %q", tt.name, err, tt.refusal)
		}
	}
}

func TestAHalfReplacedPairLeavesTheOldOneInUse(t *testing.T) {
	first, second := testbed.NewIdentity(t, "first", nil), testbed.NewIdentity(t, "second", nil)
	synctest.Test(t, func(t *testing.T) {
		expect := func(want string) {
			t.Helper()
			config, err := certs.Server(showing(first))
			testbed.Must(t, err)
			if got := config.Certificates[0].Leaf.Subject.CommonName; got != want {
				t.Errorf("the certificate is %q, want %q", got, want)
			}
		}
		expect("first")
		testbed.Must(t, os.Rename(second.CertFile, first.CertFile))
		time.Sleep(time.Second)
		expect("first")
		testbed.Must(t, os.Rename(second.KeyFile, first.KeyFile))
		time.Sleep(time.Second)
		expect("second")
	})
}

func rewrite(t *testing.T, path string, change func(string) string) {
	t.Helper()
	text, err := os.ReadFile(path)
	testbed.Must(t, err)
	testbed.Must(t, os.WriteFile(path, []byte(change(string(text))), 0o600))
}

func TestFilesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	for name, save := range map[string]func(string) string{
		"BOM and CRLF":     func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		"UTF-16":           func(s string) string { return "\xff\xfe" + strings.Join(strings.Split(s, ""), "\x00") + "\x00" },
		"no final newline": strings.TrimSpace,
		"text around it":   func(s string) string { return "subject=CN = server\n\n" + s + "\n\n" },
	} {
		ca := testbed.NewIdentity(t, "ca", nil)
		server := testbed.NewIdentity(t, "server", ca)
		for _, path := range []string{ca.CertFile, server.CertFile, server.KeyFile} {
			rewrite(t, path, save)
		}
		if got, err := handshake(t, showing(server), trusting(ca, &router.TLS{})); err != nil || got != "server" {
			t.Errorf("%s: the server showed %q, with error %v", name, got, err)
		}
	}
}

func TestACAFileMayHoldOldAndNew(t *testing.T) {
	old, next := testbed.NewIdentity(t, "old", nil), testbed.NewIdentity(t, "next", nil)
	added, err := os.ReadFile(next.CertFile)
	testbed.Must(t, err)
	rewrite(t, old.CertFile, func(s string) string { return s + string(added) })
	server := trusting(old, showing(testbed.NewIdentity(t, "server", old)))
	_, err = handshake(t, server, trusting(old, showing(testbed.NewIdentity(t, "app", next))))
	testbed.Must(t, err)
}

func TestUnusableFilesAreRefusedWithTheirCause(t *testing.T) {
	id, other, huge := testbed.NewIdentity(t, "id", nil), testbed.NewIdentity(t, "other", nil), testbed.NewIdentity(t, "huge", nil)
	rewrite(t, huge.CertFile, func(s string) string { return s + strings.Repeat("\n", 4<<20) })
	for want, files := range map[string]*router.TLS{
		"no such file":             {Cert: id.CertFile, Key: id.KeyFile + ".gone"},
		"does not match":           {Cert: id.CertFile, Key: other.KeyFile},
		"may have been switched":   {Cert: id.KeyFile, Key: id.CertFile},
		"holds no PEM certificate": {CA: id.KeyFile},
		"is larger than":           {CA: huge.CertFile},
	} {
		if _, err := certs.Client(files); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}
