package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
)

func askForProfile(ctx context.Context, routes *http.ServeMux, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	routes.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, profilesPath+path, nil))
	return response
}

func TestProfilesAreBounded(t *testing.T) {
	routes := http.NewServeMux()
	routeProfiles(routes.Handle)
	for _, tt := range []struct {
		path   string
		status int
		text   string
	}{
		{"", http.StatusOK, "/debug/pprof/heap"},
		{"goroutine?debug=1", http.StatusOK, "TestProfilesAreBounded"},
		{"cmdline", http.StatusNotFound, "no such profile"},
		{"profile?seconds=301", http.StatusBadRequest, "from 1 to 300"},
		{"profile?seconds=-1", http.StatusBadRequest, "from 1 to 300"},
		{"heap?seconds=99999999999999999999", http.StatusBadRequest, "from 1 to 300"},
		{"trace?seconds=31", http.StatusBadRequest, "from 1 to 30"},
		{"trace?seconds=1e9", http.StatusBadRequest, "from 1 to 30"},
	} {
		got := askForProfile(t.Context(), routes, tt.path)
		if text := got.Body.String(); got.Code != tt.status || !strings.Contains(text, tt.text) || strings.Contains(text, os.Args[0]) {
			t.Errorf("%q: got %d %.200q, want %d %q", tt.path, got.Code, text, tt.status, tt.text)
		}
	}
}

func TestOnlySoManyProfilesAreTakenAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		routes := http.NewServeMux()
		routeProfiles(routes.Handle)
		ctx, hangUp := context.WithCancel(t.Context())
		var readers sync.WaitGroup
		for range maxProfiles {
			readers.Go(func() { askForProfile(ctx, routes, "threadcreate?seconds=300") })
		}
		synctest.Wait()
		if got := askForProfile(ctx, routes, "threadcreate").Code; got != http.StatusConflict {
			t.Errorf("one too many got %d", got)
		}
		hangUp()
		readers.Wait()
		if got := askForProfile(t.Context(), routes, "threadcreate").Code; got != http.StatusOK {
			t.Errorf("after the readers had gone, one got %d", got)
		}
	})
}
