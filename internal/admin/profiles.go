package admin

import (
	"fmt"
	"net/http"
	"net/http/pprof"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"ringproxy/internal/admin/access"
)

const (
	profilesPath = access.ProfilesPath
	maxProfiles  = 4
	// profileDelivery is how long a reader has for a profile, beyond its duration.
	profileDelivery = time.Minute
	maxSymbolQuery  = 256 << 10
)

type profile struct {
	name    string
	handler http.Handler
	// longest is the most seconds that it may be asked to cover.
	longest int
	about   string
}

// profiles leaves out cmdline, which shows the flags, and block and mutex, which are
// empty because their sampling would slow requests.
var profiles = []profile{
	{"profile", http.HandlerFunc(pprof.Profile), 300, "CPU, for 30 s or ?seconds=N"},
	{"heap", pprof.Handler("heap"), 300, "memory in use"},
	{"allocs", pprof.Handler("allocs"), 300, "memory allocated since the start, or in the next ?seconds=N"},
	{"goroutine", pprof.Handler("goroutine"), 300, "every goroutine's stack, as text with ?debug=1"},
	{"threadcreate", pprof.Handler("threadcreate"), 300, "the stacks that made threads"},
	{"trace", http.HandlerFunc(pprof.Trace), 30, "for go tool trace, for 1 s or ?seconds=N"},
}

// routeProfiles adds Go's profiles of this process.
func routeProfiles(handle func(pattern string, handler http.Handler)) {
	running := semaphore.NewWeighted(maxProfiles)
	handle("GET "+profilesPath+"{$}", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		for _, p := range profiles {
			fmt.Fprintf(w, "%s%-14s%s\n", profilesPath, p.name, p.about)
		}
	}))
	handle("GET "+profilesPath+"{name}", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i := slices.IndexFunc(profiles, func(p profile) bool { return p.name == r.PathValue("name") })
		if i < 0 {
			refuseProfile(w, http.StatusNotFound, "there is no such profile; "+profilesPath+" lists them")
			return
		}
		asked := r.FormValue("seconds")
		seconds, err := strconv.Atoi(asked)
		if asked != "" && (err != nil || seconds < 1 || seconds > profiles[i].longest) {
			refuseProfile(w, http.StatusBadRequest, fmt.Sprintf("seconds must be a whole number from 1 to %d", profiles[i].longest))
			return
		}
		if !running.TryAcquire(1) {
			refuseProfile(w, http.StatusConflict, fmt.Sprintf("%d profiles are being taken already; wait for one to end", maxProfiles))
			return
		}
		defer running.Release(1)
		// Without it, a reader that stalls would keep its place, and a trace its buffers, for ever.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Duration(seconds)*time.Second + profileDelivery))
		profiles[i].handler.ServeHTTP(w, r)
	}))
	// go tool pprof asks here about addresses that a profile has no name for.
	handle("POST "+profilesPath+"symbol", http.MaxBytesHandler(http.HandlerFunc(pprof.Symbol), maxSymbolQuery))
}

// refuseProfile words a refusal so that go tool pprof prints it.
func refuseProfile(w http.ResponseWriter, status int, why string) {
	w.Header().Set("X-Go-Pprof", "1")
	http.Error(w, why, status)
}
