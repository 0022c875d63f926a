// Package access tests who may use the admin address of the built proxies: roles,
// tokens, the history, and what crosses a network.
package access

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/login"
)

func TestMain(m *testing.M) { testbed.RunParallel(m, 4) }

const (
	pool    = "cache"
	patient = "timeout: 20s"
)

// clientOf calls a proxy from a host, with a token, or on loopback with none.
func clientOf(from testbed.Host, p *testbed.Proxy, token string) *api.Client {
	return &api.Client{Addrs: []string{p.Admin}, Transport: &login.Login{Token: token, Dial: from.DialContext}, LeaderWait: testbed.Patience}
}

func issue(t *testing.T, by *api.Client, name string, role api.Role) string {
	t.Helper()
	issued, err := by.IssueToken(t.Context(), api.NewToken{Name: name, Role: role})
	testbed.Must(t, err)
	return issued.Token
}

// plain makes a request in plain HTTP, as curl would.
func plain(t *testing.T, from testbed.Host, p *testbed.Proxy, bearer, method, path, body string) (status int, answer string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+p.Admin+path, strings.NewReader(body))
	testbed.Must(t, err)
	if bearer != "" {
		request.Header.Set("Authorization", "Bearer "+bearer)
	}
	response, err := (&http.Transport{DialContext: from.DialContext, DisableKeepAlives: true}).RoundTrip(request)
	testbed.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testbed.Must(t, err)
	return response.StatusCode, string(text)
}

func expectError(t *testing.T, err error, texts ...string) {
	t.Helper()
	testbed.ExpectText(t, fmt.Sprint(err), texts...)
}

// awaitEntry waits for the history to have an entry by a caller, and returns it as JSON.
func awaitEntry(t *testing.T, c *api.Client, name, action string, outcome api.Ending) (entry string) {
	t.Helper()
	testbed.Retry(t, fmt.Sprintf("%s by %s to be %s", action, name, outcome), func() error {
		h, err := c.History(t.Context())
		i := slices.IndexFunc(h.Entries, func(e api.HistoryEntry) bool { return e.Name == name && e.Action == action && e.Outcome == outcome })
		if i < 0 {
			return fmt.Errorf("the history is %+v (%v)", h, err)
		}
		text, err := json.Marshal(h.Entries[i])
		entry = string(text)
		return err
	})
	return entry
}
