// Package swap tests ringproxy in Twemproxy's place, by running both with the
// same command line and comparing what an operator's scripts would see.
package swap

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

const conf = "nutcracker.yml"

// programs returns the real nutcracker, and a link of that name to ringproxy.
func programs(t *testing.T) (theirs, ours string) {
	t.Parallel()
	ours = filepath.Join(t.TempDir(), "nutcracker")
	testbed.Must(t, os.Symlink(testbed.Binary(t, "ringproxy"), ours))
	return testbed.Program(t, "nutcracker"), ours
}

// forBoth runs a test that the real nutcracker must pass too.
func forBoth(t *testing.T, test func(t *testing.T, program string)) {
	theirs, ours := programs(t)
	t.Run("Twemproxy", func(t *testing.T) { test(t, theirs) })
	t.Run("ringproxy", func(t *testing.T) { test(t, ours) })
}

// pool is one pool of a nutcracker.yml. Its first server has a name.
func pool(name, listen string, servers []*testbed.Server, settings ...string) string {
	text := fmt.Sprintf("%s:\n  listen: %s\n  redis: %t\n", name, listen, servers[0].Protocol == testbed.Redis)
	for _, setting := range settings {
		text += "  " + setting + "\n"
	}
	text += fmt.Sprintf("  servers:\n   - %s:2 first\n", servers[0].Addr)
	for _, server := range servers[1:] {
		text += fmt.Sprintf("   - %s:1\n", server.Addr)
	}
	return text
}

// proxy is either program, with its files in its own directory.
type proxy struct {
	*testbed.Process
	t     *testing.T
	stats string
}

func newProxy(t *testing.T, program, file string, args ...string) *proxy {
	p := &proxy{Process: testbed.Host{}.NewProcess(t, program, program), t: t, stats: testbed.FreeAddr(t)}
	p.Args = append(p.Args, "-c", p.WriteFile(conf, file), "-o", p.path("log"), "-p", p.path("pid"),
		"-a", "127.0.0.1", "-s", testbed.Port(p.stats), "-i", "20")
	p.Args = append(p.Args, args...)
	return p
}

func startProxy(t *testing.T, program, file string, args ...string) *proxy {
	p := newProxy(t, program, file, args...)
	p.Launch()
	p.Await("to report", func() error { _, err := p.report(); return err })
	return p
}

func (p *proxy) path(name string) string { return filepath.Join(p.Dir, name) }

// read returns a file of the proxy's, or "" if there is none.
func (p *proxy) read(name string) string {
	text, _ := os.ReadFile(p.path(name))
	return string(text)
}

func (p *proxy) awaitText(name, text string) {
	p.t.Helper()
	testbed.Retry(p.t, text+" in "+name, func() error {
		if got := p.read(name); !strings.Contains(got, text) {
			return fmt.Errorf("it has %q", got)
		}
		return nil
	})
}

// report reads the statistics port.
func (p *proxy) report() (string, error) {
	conn, err := net.Dial("tcp", p.stats)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	text, err := io.ReadAll(conn)
	return string(text), err
}

// dial connects to a pool as soon as it listens. Twemproxy opens its statistics
// port first, and a trial connection would show in its counts.
func dial(t *testing.T, addr string) *testbed.Conn {
	t.Helper()
	var conn net.Conn
	testbed.Retry(t, addr+" to listen", func() (err error) {
		conn, err = net.Dial(router.Network(addr), addr)
		return err
	})
	return testbed.NewConn(t, conn)
}
