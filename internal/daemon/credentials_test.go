package daemon

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/ha/cluster"
	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// fileSecret is long enough for a viewer's token.
const fileSecret = "hunter2-hunter2-hunter2-hunter2-hunter2"

func secretFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "file")
	testbed.Must(t, os.WriteFile(path, []byte(fileSecret), 0o600))
	return path
}

func TestAFileThatStaysUnusableIsAProblemUntilItIsRepaired(t *testing.T) {
	admin, server, ca := testbed.NewIdentity(t, "admin", nil), testbed.NewIdentity(t, "server", nil), testbed.NewIdentity(t, "ca", nil)
	config := Config{ViewerTokenFile: secretFile(t), AdminCert: admin.CertFile, AdminKey: admin.KeyFile}
	config.Cluster.SecretFile = secretFile(t)
	password, backend, user := secretFile(t), secretFile(t), secretFile(t)
	pool := router.Pool{Name: "cache"}
	pool.Password, pool.BackendPassword = "${file:"+password+"}", "${file:"+backend+"}"
	pool.Users = []router.User{{Password: "${file:" + user + "}"}, {Password: "${file:" + user + "}"}, {Password: "hunter2"}, {Password: "${UNSET}"}}
	pool.TLS, pool.BackendTLS = &router.TLS{Cert: server.CertFile, Key: server.KeyFile}, &router.TLS{CA: ca.CertFile}
	files := config.credentialFiles(&router.Topology{Pools: []router.Pool{pool}})

	empty := func(path string) error { return os.Truncate(path, 0) }
	overfill := func(path string) error { return os.WriteFile(path, []byte(strings.Repeat("hunter2\n", 9)), 0o600) }
	synctest.Test(t, func(t *testing.T) {
		var watch credentialWatch
		go watch.run(t.Context(), func() []credentialFile { return files })
		after := func(d time.Duration) []api.Problem {
			time.Sleep(d)
			synctest.Wait()
			return watch.problems("p1")
		}
		for _, tt := range []struct {
			use, path string
			spoil     func(path string) error
		}{
			{"--secret-file", config.Cluster.SecretFile, empty},
			{"--secret-file", config.Cluster.SecretFile, overfill},
			{"--viewer-token-file", config.ViewerTokenFile, os.Remove},
			{"--admin-cert", admin.KeyFile, empty},
			{"the password of pool cache", password, empty},
			{"the backend_password of pool cache", backend, os.Remove},
			{"the password of a user of pool cache", user, empty},
			{"the tls of pool cache", server.CertFile, os.Remove},
			{"the backend_tls of pool cache", ca.CertFile, empty},
		} {
			after(rewriteTime)
			good, err := os.ReadFile(tt.path)
			testbed.Must(t, err)
			testbed.Must(t, tt.spoil(tt.path))
			if got := after(rewriteTime - time.Millisecond); got != nil {
				t.Errorf("%s: what may be a rewrite gave %v", tt.use, got)
			}
			got := after(rewriteTime + time.Millisecond)
			text := fmt.Sprint(got)
			testbed.ExpectText(t, text, "unusable-file", "proxy p1", "for "+tt.use+",", tt.path, "previous contents still work", "repair the file")
			if len(got) != 1 || strings.Contains(text, "hunter2") || strings.Contains(text, `"`) {
				t.Errorf("%s: got %s; want one problem, with no secret and no quotation", tt.use, text)
			}
			testbed.Must(t, os.WriteFile(tt.path, good, 0o600))
			if got := after(time.Second); got != nil {
				t.Errorf("%s: the repaired file gave %v", tt.use, got)
			}
		}
	})
}

func TestStatusShowsAViewerAFileThatNoClientHasUsed(t *testing.T) {
	t.Parallel()
	pool, err := StartDevPool(router.Redis, "127.0.0.1:0", 0)
	testbed.Must(t, err)
	defer pool.Close()
	password := secretFile(t)
	pool.Password = "${file:" + password + "}"
	d, err := Start(t.Context(), Config{
		Cluster: cluster.Config{Topology: &router.Topology{Pools: []router.Pool{pool.Pool}}},
		Admin:   "127.0.0.1:0", ViewerTokenFile: secretFile(t), Workers: 1, Logger: slog.New(slog.DiscardHandler),
	})
	testbed.Must(t, err)
	stopped := make(chan error)
	go func() { stopped <- d.Run(t.Context(), nil) }()
	t.Cleanup(func() { testbed.Must(t, <-stopped) })

	testbed.Must(t, os.Remove(password))
	request, err := http.NewRequest(http.MethodGet, "http://"+d.AdminAddr()+"/api/v1/status", nil)
	testbed.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+fileSecret)
	testbed.Retry(t, "the problem", func() error {
		response, err := http.DefaultClient.Do(request)
		testbed.Must(t, err)
		defer response.Body.Close()
		status, _ := io.ReadAll(response.Body)
		if strings.Contains(string(status), "hunter2") {
			t.Fatalf("a secret is shown: %s", status)
		}
		return testbed.CheckText(string(status), `"kind":"unusable-file"`, password+": no such file")
	})
}
