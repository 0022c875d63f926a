// Package dashboard holds the web page that the admin address serves at /. The
// page is plain JavaScript with no build step, and gets all its data from the
// admin API. Its content security policy lets it load nothing from elsewhere
// and turn no string into markup, so keys and names stay text.
package dashboard

import (
	"embed"
	"net/http"
	"strings"
)

const policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

var (
	//go:embed index.html
	page []byte
	//go:embed assets
	assets embed.FS
)

// Has reports whether a request is for one of the dashboard's files.
func Has(r *http.Request) bool {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return false
	}
	_, err := assets.ReadFile(strings.TrimPrefix(r.URL.Path, "/"))
	return err == nil || r.URL.Path == "/"
}

// Serve answers a request that Has accepts. A browser cannot send a bearer
// token for a page, so one that needs a token gets the page all the same,
// with status 401, and the page asks for one. The files hold no data.
func Serve(w http.ResponseWriter, r *http.Request, needsToken bool) {
	w.Header().Set("Content-Security-Policy", policy)
	if r.URL.Path != "/" {
		http.ServeFileFS(w, r, assets, r.URL.Path)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if needsToken {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
	}
	_, _ = w.Write(page) // fails only if the client has gone
}
