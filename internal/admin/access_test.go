package admin

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
)

func TestAccessPolicy(t *testing.T) {
	secrets := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secrets, []byte("\ufeffnew\r\nold\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	loopback, everywhere := &net.TCPAddr{IP: net.IPv6loopback}, &net.TCPAddr{IP: net.IPv4zero}
	local, remote := newAccessPolicy(loopback, secrets), newAccessPolicy(everywhere, secrets)
	tests := []struct {
		name                 string
		access               accessPolicy
		method, host, header string
		want                 api.Code
	}{
		{"a local program", local, "POST", "127.0.0.1:7400", "", ""},
		{"by name", local, "POST", "LocalHost:7400", "", ""},
		{"over IPv6", local, "POST", "[::1]", "", ""},
		{"a page of ours", local, "POST", "localhost:7400", "Origin: http://localhost:7400", ""},
		{"a page on another port", local, "POST", "localhost:7400", "Origin: http://localhost:3000", api.Forbidden},
		{"a sandboxed page", local, "DELETE", "localhost:7400", "Origin: null", api.Forbidden},
		{"a page of another site", local, "POST", "localhost:7400", "Sec-Fetch-Site: cross-site", api.Forbidden},
		{"a name pointed at loopback", local, "GET", "localhost.example:7400", "Sec-Fetch-Site: same-origin", api.Unauthorized},
		{"a reverse proxy with the secret", local, "POST", "cache.example", "Authorization: Bearer new", ""},
		{"off loopback with no token", remote, "GET", "localhost", "", api.Unauthorized},
		{"with a wrong one", remote, "GET", "cache.example", "Authorization: Bearer ne", api.Unauthorized},
		{"with an empty one", remote, "GET", "cache.example", "Authorization: Bearer ", api.Unauthorized},
		{"with the new secret", remote, "POST", "cache.example", "Authorization: Bearer new", ""},
		{"with the old secret", remote, "POST", "cache.example", "Authorization: bearer old", ""},
		{"off loopback with no secret to match", newAccessPolicy(everywhere, ""), "GET", "localhost", "Authorization: Bearer ", api.Forbidden},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			r := httptest.NewRequest(tt.method, "http://"+tt.host+"/api/v1/changes", nil)
			if name, value, ok := strings.Cut(tt.header, ": "); ok {
				r.Header.Set(name, value)
			}
			var got api.Code
			if err := tt.access.check(r); err != nil {
				got = classify(err).Code
			}
			if got != tt.want {
				t.Errorf("got %q, want %q", got, tt.want)
			}
		})
	}
}

func TestOnlyAPageOfOursStartsAProfile(t *testing.T) {
	local := newAccessPolicy(&net.TCPAddr{IP: net.IPv6loopback}, "")
	for _, tt := range []struct {
		name, agent, site string
		allowed           bool
	}{
		{"go tool pprof", "Go-http-client/1.1", "", true},
		{"an address typed in a browser", "Mozilla/5.0", "none", true},
		{"an image on another site", "Mozilla/5.0", "cross-site", false},
		{"an image on another port", "Mozilla/5.0", "same-site", false},
		{"a browser that does not say", "Mozilla/5.0", "", false},
	} {
		r := httptest.NewRequest(http.MethodGet, "http://localhost:7400/debug/%70prof/profile", nil)
		r.Header.Set("User-Agent", tt.agent)
		r.Header.Set("Sec-Fetch-Site", tt.site)
		if err := local.check(r); (err == nil) != tt.allowed {
			t.Errorf("%s: got %v", tt.name, err)
		}
	}
}
