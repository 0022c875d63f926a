//go:build linux

// Package install tests ringproxy as it is delivered: from its packages, from a
// fresh clone, and with the command lines of its unit file and its StatefulSet.
// Everything is installed under a temporary directory.
package install

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

const checkout = "../.."

func run(t *testing.T, args ...string) string {
	t.Helper()
	return testbed.Host{}.Exec(t, args...).Must(t)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	testbed.Must(t, err)
	return string(text)
}

// setting returns the value that a unit or its environment file gives to a name, or "".
func setting(text, name string) string {
	if found := regexp.MustCompile(`(?m)^` + name + `="?([^"\n]*)`).FindStringSubmatch(text); found != nil {
		return found[1]
	}
	return ""
}

func expectText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

// expectWorking checks the version of the programs in a directory, and has
// them serve a key and keep it through a change.
func expectWorking(t *testing.T, bin, version string) {
	t.Helper()
	ringproxy, proxyctl := filepath.Join(bin, "ringproxy"), filepath.Join(bin, "proxyctl")
	for _, program := range []string{ringproxy, proxyctl} {
		if got, want := run(t, program, "--version"), filepath.Base(program)+" version "+version+"\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	servers, listen, admin := testbed.StartServers(t, testbed.Redis, 2), testbed.FreeAddr(t), testbed.FreeAddr(t)
	p := testbed.Host{}.NewProcess(t, ringproxy, ringproxy, "serve", "--config=topology.yaml", "--data-dir=data", "--admin", admin)
	p.WriteFile("topology.yaml", testbed.Topology(testbed.PoolAt(listen, "cache", testbed.Redis, testbed.Addrs(servers[:1]), "timeout: 20s")))
	p.Launch()
	p.AwaitLog("serving")
	conn := testbed.Dial(t, listen)
	conn.Exchange(testbed.RESP("SET", "k", "v"), "+OK\r\n")
	run(t, proxyctl, "--addr", admin, "replace-node", "a", servers[1].Addr, "--yes", "--max-pause=5s")
	conn.Exchange(testbed.RESP("GET", "k"), testbed.Bulk("v"))
	expectText(t, run(t, proxyctl, "--addr", admin, "status"), version)
}

// commit returns the abbreviated commit of a checkout.
func commit(t *testing.T, dir string) string {
	return strings.TrimSpace(run(t, "git", "-C", dir, "rev-parse", "--short=12", "HEAD"))
}
