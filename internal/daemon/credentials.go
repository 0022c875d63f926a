package daemon

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/certs"
	"ringproxy/internal/secret"
	"ringproxy/router"
)

// rewriteTime is how long a file may be unusable before that is a problem, and how often each is looked at.
const rewriteTime = 3 * time.Second

// credentialFile is a file of secrets, or a set of TLS files, that the proxy rereads as it runs.
type credentialFile struct {
	// use says what it is for. It has no quotation, at which a viewer's copy would end.
	use  string
	path string
	tls  router.TLS
	// mostLines is 0 if there is no limit.
	mostLines int
}

func (d *Daemon) credentialsInUse() []credentialFile {
	if table := d.cluster.Table(); table != nil {
		return d.config.credentialFiles(&table.Topology)
	}
	return d.config.credentialFiles(new(router.Topology))
}

// credentialFiles returns those of the flags and the topology, each once.
func (c *Config) credentialFiles(t *router.Topology) (files []credentialFile) {
	seen := map[credentialFile]bool{{}: true}
	add := func(f credentialFile) {
		if source := (credentialFile{path: f.path, tls: f.tls}); !seen[source] {
			files, seen[source] = append(files, f), true
		}
	}
	add(credentialFile{use: "--secret-file", path: c.Cluster.SecretFile, mostLines: certs.MaxCredentials})
	add(credentialFile{use: "--viewer-token-file", path: c.ViewerTokenFile})
	add(credentialFile{use: "--admin-cert", tls: router.TLS{Cert: c.AdminCert, Key: c.AdminKey}})
	for _, pool := range t.Pools {
		of := " of pool " + pool.Name
		add(credentialFile{use: "the password" + of, path: secret.Path(pool.Password)})
		add(credentialFile{use: "the backend_password" + of, path: secret.Path(pool.BackendPassword)})
		for _, user := range pool.Users {
			add(credentialFile{use: "the password of a user" + of, path: secret.Path(user.Password)})
		}
		if pool.TLS != nil {
			add(credentialFile{use: "the tls" + of, tls: *pool.TLS})
		}
		if pool.BackendTLS != nil {
			add(credentialFile{use: "the backend_tls" + of, tls: *pool.BackendTLS})
		}
	}
	return files
}

// fault returns why the file cannot be loaded, and whether earlier contents stand in.
func (f credentialFile) fault() (kept bool, err error) {
	if f.path == "" {
		return certs.Fault(&f.tls)
	}
	if lines, _ := secret.File(f.path); f.mostLines > 0 && len(lines) > f.mostLines {
		return true, fmt.Errorf("%s has %d lines; keep at most %d", f.path, len(lines), f.mostLines)
	}
	return secret.Fault(f.path)
}

// credentialWatch finds the files that stay unusable, even if no client makes the proxy read them.
type credentialWatch struct {
	// lasting are those that failed at both of the last two looks.
	lasting atomic.Pointer[[]credentialFile]
}

func (w *credentialWatch) run(ctx context.Context, inUse func() []credentialFile) {
	for failed := map[credentialFile]bool{}; ; {
		var lasting []credentialFile
		failing := map[credentialFile]bool{}
		for _, f := range inUse() {
			_, err := f.fault()
			if failing[f] = err != nil; failing[f] && failed[f] {
				lasting = append(lasting, f)
			}
		}
		w.lasting.Store(&lasting)
		failed = failing
		select {
		case <-time.After(rewriteTime):
		case <-ctx.Done():
			return
		}
	}
}

// problems leaves out a file that has been repaired since the last look.
func (w *credentialWatch) problems(proxy string) (problems []api.Problem) {
	lasting := w.lasting.Load()
	if lasting == nil {
		return nil
	}
	for _, f := range *lasting {
		kept, err := f.fault()
		if err == nil {
			continue
		}
		effect, remedy := "whatever needs it fails", "repair the file on that proxy's host"
		if kept {
			effect, remedy = "its previous contents still work", remedy+"; to revoke what it held, write something new in its place"
		}
		problems = append(problems, api.Problem{
			Kind: api.UnusableFile, Remedy: remedy,
			Problem: fmt.Sprintf("proxy %s cannot load the file for %s, so %s, and the proxy could not start again: %v", proxy, f.use, effect, err),
		})
	}
	return problems
}
