package access

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/certs"
)

const fileToken = "a-token-from-the-file"

// fakeCluster has a token for each role, which is that role's name.
type fakeCluster struct {
	tokens      []cluster.Token
	unconfirmed time.Duration
	upgrading   bool
}

func (c *fakeCluster) Access() cluster.Access     { return cluster.Access{Tokens: c.tokens} }
func (c *fakeCluster) Unconfirmed() time.Duration { return c.unconfirmed }
func (c *fakeCluster) Upgrading() bool            { return c.upgrading }

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

type rig struct {
	*Gate
	cluster *fakeCluster
	exposed []string
}

func newRig(t *testing.T, files Files) *rig {
	r := &rig{cluster: new(fakeCluster)}
	for _, role := range []string{"viewer", "operator", "admin"} {
		r.cluster.tokens = append(r.cluster.tokens, cluster.Token{Name: role, Role: role, Verifier: certs.FromToken(role).Verifier})
	}
	files.Secret, files.ViewerTokens = writeFile(t, "\ufeffnew\r\nold\r\n"), writeFile(t, "\ufeff"+fileToken+" \r\n\r\n")
	var err error
	r.Gate, err = New(Config{Files: files, Cluster: r.cluster, Logger: slog.New(slog.DiscardHandler), Exposed: func(c Caller) { r.exposed = append(r.exposed, c.Name) }})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

const here, afar = "127.0.0.1:5000", "192.0.2.9:5000"

// ask returns the caller's name and role, or the code of the refusal.
func (r *rig) ask(from, target string, needs api.Role, headers ...string) string {
	method, url, _ := strings.Cut(target, " ")
	request := httptest.NewRequest(method, "http://"+url, nil)
	request.RemoteAddr = from
	for _, header := range headers {
		if name, value, ok := strings.Cut(header, ": "); ok {
			request.Header.Set(name, value)
		}
	}
	caller, err := r.Admit(request)
	if err == nil {
		err = r.Allow(caller, needs)
	}
	if refusal, refused := errors.AsType[*api.Error](err); refused {
		return string(refusal.Code)
	}
	if held := r.Describe(caller).HeldTo; held != "" {
		return fmt.Sprint(caller.Name, " ", caller.Role, " held to ", held)
	}
	return fmt.Sprint(caller.Name, " ", caller.Role)
}

const bearer = "Authorization: Bearer "

func basic(login string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(login))
}

func TestWhoIsLetIn(t *testing.T) {
	const change, scrape, profile = "POST localhost:7400/api/v1/changes", "GET cache.example/metrics", "GET localhost:7400/debug/%70prof/profile"
	tests := []struct {
		name                  string
		loopback              bool
		from, target, headers string
		want, exposed         string
	}{
		{"a local program", true, here, "POST 127.0.0.1:7400/", "", "(local) admin", ""},
		{"by name", true, here, "POST LocalHost:7400/", "", "(local) admin", ""},
		{"over IPv6", true, "[::1]:5000", "POST [::1]/", "", "(local) admin", ""},
		{"a page of ours", true, here, change, "Origin: http://localhost:7400", "(local) admin", ""},
		{"a page on another port", true, here, change, "Origin: http://localhost:3000", "forbidden", ""},
		{"a sandboxed page", true, here, "DELETE localhost:7400/", "Origin: null", "forbidden", ""},
		{"a page of another site", true, here, change, "Sec-Fetch-Site: cross-site", "forbidden", ""},
		{"a name pointed at loopback", true, here, "GET localhost.example:7400/", "Sec-Fetch-Site: same-origin", "unauthorized", ""},
		{"a profile for go tool pprof", true, here, profile, "User-Agent: Go-http-client/1.1", "(local) admin", ""},
		{"for an address typed in a browser", true, here, profile, "User-Agent: Mozilla/5.0\nSec-Fetch-Site: none", "(local) admin", ""},
		{"for an image on another site", true, here, profile, "User-Agent: Mozilla/5.0\nSec-Fetch-Site: cross-site", "forbidden", ""},
		{"for an image on another port", true, here, profile, "User-Agent: Mozilla/5.0\nSec-Fetch-Site: same-site", "forbidden", ""},
		{"for a browser that does not say", true, here, profile, "User-Agent: Mozilla/5.0", "forbidden", ""},
		{"a local token keeps its role", true, here, change, bearer + "viewer", "viewer viewer", ""},
		{"a wrong one is not taken for none", true, here, change, bearer + "revoked", "unauthorized", ""},
		{"a reverse proxy with the secret", true, here, "POST cache.example/", bearer + "new", "(secret) admin", ""},

		{"a local program, on a listener for everyone", false, here, change, "", "unauthorized", ""},
		{"with an empty token", false, here, change, bearer, "unauthorized", ""},
		{"with part of the secret", false, here, change, bearer + "ne", "unauthorized", ""},
		{"with the old secret", false, here, change, "Authorization: bearer old", "(secret) admin", ""},
		{"with a token", false, here, change, bearer + "operator", "operator operator", ""},

		{"a scrape with nothing", false, afar, scrape, "", "unauthorized", ""},
		{"by a viewer", false, afar, scrape, bearer + "viewer", "viewer viewer", ""},
		{"by one from the file", false, afar, scrape, bearer + fileToken, "(viewer-token-file) viewer", ""},
		{"by an operator", false, afar, scrape, bearer + "operator", "forbidden", "operator"},
		{"with the secret", false, afar, scrape, bearer + "old", "forbidden", "(secret)"},
		{"another host claims to be local", false, afar, change, "X-Forwarded-For: 127.0.0.1", "forbidden", ""},
		{"a viewer asks for more in the clear", false, afar, "GET cache.example/api/v1/status", bearer + "viewer", "forbidden", ""},
		{"an admin does", false, afar, change, bearer + "admin", "forbidden", "admin"},

		{"a token as a Basic password", false, afar, scrape, basic("x:admin"), "unauthorized", "admin"},
		{"the secret as a Basic user", false, afar, scrape, basic("old:"), "unauthorized", "(secret)"},
		{"a token under another scheme", false, afar, scrape, "Authorization: Token operator", "unauthorized", "operator"},
		{"under none", false, afar, scrape, "Authorization: operator", "unauthorized", "operator"},
		{"a viewer's as a Basic password", false, afar, scrape, basic("x:viewer"), "unauthorized", ""},
		{"an admin's, from this host", false, here, scrape, basic("x:admin"), "unauthorized", ""},
	}
	r := newRig(t, Files{})
	synctest.Test(t, func(t *testing.T) {
		for _, tt := range tests {
			r.Loopback, r.exposed = tt.loopback, nil
			if got := r.ask(tt.from, tt.target, api.Viewer, strings.Split(tt.headers, "\n")...); got != tt.want || strings.Join(r.exposed, "") != tt.exposed {
				t.Errorf("%s: got %q, exposing %q; want %q, exposing %q", tt.name, got, r.exposed, tt.want, tt.exposed)
			}
		}
	})
}

func TestWhatChangesACallersRights(t *testing.T) {
	r := newRig(t, Files{})
	expect := func(when, from, credential string, needs api.Role, want string) {
		t.Helper()
		if got := r.ask(from, "GET cache.example/metrics", needs, bearer+credential); got != want {
			t.Errorf("%s, %s got %q for a route of %s; want %q", when, credential, got, needs, want)
		}
	}
	r.cluster.upgrading = true
	expect("during an upgrade", afar, "new", api.Viewer, "(secret) viewer")
	r.cluster.unconfirmed = Grace
	expect("during an election", here, "admin", api.Admin, "admin admin")
	r.cluster.unconfirmed = Grace + 1
	expect("cut off", here, "admin", api.Operator, "unavailable")
	expect("cut off", here, "admin", api.Viewer, "admin admin held to viewer")
	expect("cut off", here, "viewer", api.Viewer, "viewer viewer")
	expect("cut off", here, "new", api.Admin, "(secret) admin")
	const unheardOf = api.TokenPrefix + "AAAAAAAAAAAAAAAAAAAAAAAAAA"
	r.cluster.unconfirmed = never
	expect("just started", here, unheardOf, api.Viewer, "unavailable")
	r.cluster.tokens[0].Expires = time.Now()
	expect("expired", afar, "viewer", api.Viewer, "unauthorized")
	if r.Allow(Caller{}, api.Viewer) == nil {
		t.Error("a caller who has not passed the gate is allowed")
	}
}

func TestGuessesAreSlowed(t *testing.T) {
	r := newRig(t, Files{})
	synctest.Test(t, func(t *testing.T) {
		ask := func(from, credential string) string {
			return r.ask(from, "GET x/metrics", api.Viewer, bearer+credential)
		}
		guess := func(from string) {
			for range 2 * failureBurst {
				go ask(from, "wrong")
			}
			synctest.Wait()
		}
		guess(here)
		if other, token, right := ask("127.0.0.2:1", "new"), ask(here, "admin"), ask(here, "new"); other != "(secret) admin" || token != "admin admin" || right != "unauthorized" {
			t.Errorf("after many guesses, another address got %q, a token %q and the right guess %q", other, token, right)
		}
		time.Sleep(time.Second)
		start := time.Now()
		if right, wrong := ask(here, "new"), ask(here, "wrong"); right != "(secret) admin" || wrong != "unauthorized" || time.Since(start) != failureDelay {
			t.Errorf("a second later, got %q and %q in %v", right, wrong, time.Since(start))
		}
		if guess("[2001:db8::1]:1"); !r.failures.spent("[2001:db8::2]:1") {
			t.Error("an IPv6 host gets a new allowance with each address")
		}
		for i := range mostAddresses + 2*failureBurst {
			go r.failures.punish(t.Context(), fmt.Sprintf("10.0.%d.%d:1", i/256, i%256))
		}
		if synctest.Wait(); len(r.failures.allowances) > mostAddresses+1 || !r.failures.spent("10.9.9.9:1") {
			t.Errorf("%d addresses are remembered, or those beyond are not limited", len(r.failures.allowances))
		}
		time.Sleep(failureDelay)
	})
}

func TestFilesThatCouldNotWorkAreRefused(t *testing.T) {
	const secret = "a-secret-that-is-long-enough"
	for want, files := range map[string]Files{
		"20 characters":     {ViewerTokens: writeFile(t, "short\n")},
		"or a comment":      {ViewerTokens: writeFile(t, "#tokens-for-prometheus-and-others\n"+fileToken)},
		"not the secret":    {ViewerTokens: writeFile(t, secret)},
		"at most 16 tokens": {ViewerTokens: writeFile(t, strings.Repeat(fileToken+"\n", 17))},
		"is empty":          {ViewerTokens: writeFile(t, "\r\n")},
		"at most 8 secrets": {Secret: writeFile(t, strings.Repeat(secret+"\n", 9))},
		"go together":       {Cert: "cert.pem"},
		"--admin-cert":      {Cert: writeFile(t, "no PEM"), Key: writeFile(t, "no PEM")},
	} {
		files.Secret = cmp.Or(files.Secret, writeFile(t, secret))
		if _, err := New(Config{Files: files}); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), secret) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAListenerThatNobodyCouldUseSaysSo(t *testing.T) {
	g, err := New(Config{Cluster: new(fakeCluster)})
	if err == nil {
		request := httptest.NewRequest(http.MethodGet, "http://localhost/metrics", nil)
		request.RemoteAddr = here
		_, err = g.Admit(request)
	}
	if !strings.Contains(fmt.Sprint(err), "start it with --secret-file") {
		t.Errorf("got %v", err)
	}
}
