package api

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// proxy answers with the code that decide returns, or else with a status.
func proxy(t *testing.T, decide func(*http.Request) Code) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body any = Status{Version: 7}
		if code := decide(r); code != "" {
			w.WriteHeader(code.HTTPStatus())
			body = Error{code, "it is " + string(code)}
		}
		_ = json.NewEncoder(w).Encode(body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestClient(t *testing.T) {
	always := func(code Code) string { return proxy(t, func(*http.Request) Code { return code }) }
	var calls atomic.Int32
	electing := proxy(t, func(*http.Request) Code {
		if calls.Add(1) < 3 {
			return Unavailable
		}
		return ""
	})
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()

	tests := []struct {
		name    string
		client  Client
		failure string
	}{
		{"passes a proxy that is cut off", Client{Addrs: []string{always(Unavailable), always("")}}, ""},
		{"waits out an election", Client{Addrs: []string{electing}, LeaderWait: time.Minute}, ""},
		{"gives up when its patience ends", Client{Addrs: []string{always(Unavailable)}}, "it is unavailable"},
		{"takes a refusal as final", Client{Addrs: []string{always(Busy), always("")}}, "it is busy"},
		{"recognizes some other server", Client{Addrs: []string{other.URL}, LeaderWait: time.Hour}, "not that of an admin API: 404"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			status, err := tt.client.Status(t.Context())
			if tt.failure == "" && (err != nil || status.Version != 7) || tt.failure != "" && (err == nil || !strings.Contains(err.Error(), tt.failure)) {
				t.Errorf("got %+v, %v; want failure %q", status, err, tt.failure)
			}
		})
	}
}
