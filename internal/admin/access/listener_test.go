package access

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/certs"
	"ringproxy/internal/tools/login"
)

// serve answers whoami, with the Authorization header's scheme added to the name.
func (r *rig) serve(t *testing.T) (addr string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		caller, err := r.Admit(request)
		if err != nil {
			w.WriteHeader(http.StatusUnauthorized)
			_ = json.NewEncoder(w).Encode(err)
			return
		}
		scheme, _, _ := strings.Cut(request.Header.Get("Authorization"), " ")
		_ = json.NewEncoder(w).Encode(api.Caller{Name: strings.TrimSpace(caller.Name + " " + scheme)})
	}))
	server.Listener, server.Config.ConnContext = r.Listen(server.Listener), ConnContext
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func whoAmI(t *testing.T, l *login.Login, addrs ...string) string {
	caller, err := (&api.Client{Addrs: addrs, Transport: l}).WhoAmI(t.Context())
	if err != nil {
		return "failed: " + err.Error()
	}
	return caller.Name + "."
}

func TestOnePortTakesEveryKindOfConnection(t *testing.T) {
	t.Parallel()
	ca, otherCA := testbed.NewIdentity(t, "ca", nil), testbed.NewIdentity(t, "other", nil)
	identity := testbed.NewIdentity(t, "proxy", ca)
	bare, certified := newRig(t, Files{}).serve(t), newRig(t, Files{Cert: identity.CertFile, Key: identity.KeyFile}).serve(t)
	silent, err := net.Dial("tcp", bare) // which must hold up nobody
	testbed.Must(t, err)
	defer silent.Close()
	for _, tt := range []struct {
		name       string
		login      *login.Login
		addr, want string
	}{
		{"nothing", new(login.Login), bare, "needs a token"},
		{"the second line of both files", &login.Login{Secrets: []string{"newer", "old"}}, bare, "(secret)."},
		{"the secret, despite a certificate", &login.Login{Secrets: []string{"new"}}, "https://" + certified, "(secret)."},
		{"another secret", &login.Login{Secrets: []string{"other"}}, bare, "does not know the secret"},
		{"another, despite a certificate", &login.Login{Secrets: []string{"other"}}, certified, "does not know the secret"},
		{"a token, with no certificate", &login.Login{Token: "operator"}, bare, "operator."},
		{"one from the file", &login.Login{Token: fileToken}, "http://" + bare, "(viewer-token-file)."},
		{"another token", &login.Login{Token: "other"}, bare, "does not know the token"},
		{"a token, under a certificate", &login.Login{Token: "admin", CAFile: ca.CertFile}, certified, "admin Bearer."},
		{"under one of another authority", &login.Login{Token: "admin", CAFile: otherCA.CertFile}, certified, "unknown authority"},
		{"https with no certificate", &login.Login{Token: "admin", CAFile: ca.CertFile}, "https://" + bare, "has no --admin-cert"},
	} {
		if got := whoAmI(t, tt.login, tt.addr); !strings.Contains(got, tt.want) {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
	identity.ReplaceFiles(t, testbed.NewIdentity(t, "proxy", otherCA))
	testbed.Retry(t, "the new certificate", func() error {
		return testbed.CheckText(whoAmI(t, &login.Login{Token: "admin", CAFile: otherCA.CertFile}, certified), "admin Bearer.")
	})
}

func TestNothingIsSentToAServerThatIsNotVerified(t *testing.T) {
	t.Parallel()
	var credentials atomic.Int32
	impostor := func(start func(*httptest.Server)) string {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "" || r.TLS != nil {
				credentials.Add(1)
			}
			w.WriteHeader(http.StatusUnauthorized)
		}))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.TLS = &tls.Config{NextProtos: []string{certs.FromToken("admin").Name()}} // as anyone may claim
		start(server)
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	addrs := []string{impostor((*httptest.Server).Start), impostor((*httptest.Server).StartTLS)}
	addrs = append(addrs, "https://"+addrs[0], "https://"+addrs[1])
	genuine := newRig(t, Files{}).serve(t)
	for want, l := range map[string]*login.Login{"admin.": {Token: "admin"}, "(secret).": {Secrets: []string{"new"}}} {
		if got := whoAmI(t, l, append(addrs, genuine)...); got != want || credentials.Load() > 0 {
			t.Errorf("got %q, want %q; the impostors were trusted %d times", got, want, credentials.Load())
		}
	}
}

func TestWhatIsStoredOfATokenLetsNobodyIn(t *testing.T) {
	t.Parallel()
	addr, stored := newRig(t, Files{}).serve(t), certs.FromToken("admin").Verifier
	// The thief has the right name and the server's key, and tries that key as the client's.
	serverSide, err := stored.ServerConfig()
	testbed.Must(t, err)
	thief := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, NextProtos: []string{stored.Name()}, Certificates: serverSide.Certificates}}
	if _, err := (&api.Client{Addrs: []string{"https://" + addr}, Transport: thief}).WhoAmI(t.Context()); !strings.Contains(fmt.Sprint(err), "no proxy answered") {
		t.Errorf("got %v", err)
	}
}
