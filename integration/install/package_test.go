//go:build linux

package install

import (
	"debug/elf"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

const release = "v1.2.3"

func TestPackages(t *testing.T) {
	t.Parallel()
	dist := t.TempDir()
	run(t, "make", "-C", checkout, "dist", "VERSION="+release, "DIST="+dist, "TARGETS=linux/"+runtime.GOARCH)
	run(t, "sh", "-c", `cd "$0" && sha256sum --check SHA256SUMS`, dist)
	built := func(suffix string) string {
		paths, _ := filepath.Glob(filepath.Join(dist, "ringproxy?1.2.3*"+suffix))
		if len(paths) != 1 {
			t.Fatalf("want one %s, found %q", suffix, paths)
		}
		return paths[0]
	}

	t.Run("archive", func(t *testing.T) {
		dir := t.TempDir()
		run(t, "tar", "-C", dir, "--strip-components=1", "-xf", built(".tar.gz"))
		expectWorking(t, dir, release)
		program, err := elf.Open(filepath.Join(dir, "ringproxy"))
		testbed.Must(t, err)
		defer program.Close()
		if program.Section(".interp") != nil {
			t.Error("the program is not static")
		}
	})

	t.Run("rpm", func(t *testing.T) {
		root := t.TempDir()
		run(t, "sh", "-c", `rpm2archive - <"$0" | tar -xz -C "$1"`, built(".rpm"), root)
		expectWorking(t, filepath.Join(root, "usr/bin"), release)
		expectText(t, run(t, "rpm", "--dbpath", t.TempDir(), "--query", "--package", "--configfiles", built(".rpm")), "/etc/ringproxy/ringproxy.yaml")
		expectText(t, read(t, root, "usr/share/zsh/site-functions/_proxyctl"), "#compdef proxyctl")
	})

	t.Run("deb", func(t *testing.T) {
		root := t.TempDir()
		testbed.Must(t, os.MkdirAll(filepath.Join(root, "var/lib/dpkg"), 0o755))
		dpkg := func(args ...string) {
			run(t, append([]string{"dpkg", "--root=" + root, "--log=" + filepath.Join(root, "dpkg.log"),
				"--force-not-root", "--force-script-chrootless", "--force-bad-path"}, args...)...)
		}
		dpkg("--install", built(".deb"))
		expectWorking(t, filepath.Join(root, "usr/bin"), release)
		expectText(t, read(t, root, "etc/passwd"), "ringproxy:x:")
		expectText(t, read(t, root, "usr/share/bash-completion/completions/proxyctl"), "__start_proxyctl")
		expectText(t, read(t, root, "usr/share/fish/vendor_completions.d/ringproxy.fish"), "complete -c ringproxy")
		expectText(t, read(t, root, "usr/share/doc/ringproxy/docs/cluster.md"), "ringproxy recover")
		testUnit(t, root)
		testRestarts(t, read(t, root, "usr/lib/systemd/system/ringproxy.service"), filepath.Join(root, "usr/bin/ringproxy"))

		edited := read(t, root, "etc/ringproxy/ringproxy.yaml")
		dpkg("--install", built(".deb"))
		dpkg("--remove", "ringproxy")
		if _, err := os.Stat(filepath.Join(root, "usr/bin/ringproxy")); err == nil || read(t, root, "etc/ringproxy/ringproxy.yaml") != edited {
			t.Error("an upgrade and a removal should take the program and keep the edited topology")
		}
	})
}

// testUnit has systemd check the unit, then runs its command line as systemd
// would, though without the sandbox.
func testUnit(t *testing.T, root string) {
	under := strings.NewReplacer("/usr/bin/", root+"/usr/bin/", "/etc/", root+"/etc/", "/var/", root+"/var/")
	unit, path := under.Replace(read(t, root, "usr/lib/systemd/system/ringproxy.service")), filepath.Join(t.TempDir(), "ringproxy.service")
	testbed.Must(t, os.WriteFile(path, []byte(unit), 0o644))
	// It exits with 0 after a misspelt setting, but names the file.
	if result := (testbed.Host{}).Exec(t, "systemd-analyze", "verify", "--man=no", path); result.Code != 0 || strings.Contains(result.Stderr, "ringproxy") {
		t.Error(result)
	}
	run(t, "systemd-analyze", "security", "--offline=true", "--threshold=25", path)

	flags := setting(under.Replace(read(t, strings.TrimPrefix(setting(unit, "EnvironmentFile"), "-"))), "RINGPROXY_FLAGS")
	command := strings.Fields(strings.Replace(setting(unit, "ExecStart"), "$RINGPROXY_FLAGS", flags, 1))

	listen, file := testbed.FreeAddr(t), filepath.Join(root, "etc/ringproxy/ringproxy.yaml")
	topology := strings.NewReplacer("127.0.0.1:6380", listen, "127.0.0.1:6379", testbed.StartRedis(t).Addr).Replace(read(t, file))
	testbed.Must(t, os.WriteFile(file, []byte(topology), 0o644))

	socket := filepath.Join(t.TempDir(), "notify")
	manager, err := net.ListenPacket("unixgram", socket)
	testbed.Must(t, err)
	defer manager.Close()
	expectNotice := func(want string) {
		t.Helper()
		notice := make([]byte, 100)
		_ = manager.SetReadDeadline(time.Now().Add(testbed.Patience))
		if n, _, err := manager.ReadFrom(notice); string(notice[:n]) != want {
			t.Fatalf("systemd was told %q (%v), want %q", notice[:n], err, want)
		}
	}
	p := testbed.Host{Env: []string{"NOTIFY_SOCKET=" + socket}}.NewProcess(t, "the unit", append(command, "--admin", testbed.FreeAddr(t))...)
	p.Launch()
	expectNotice("READY=1")
	p.Signal(syscall.SIGHUP)
	testbed.Dial(t, listen).Exchange(testbed.RESP("SET", "k", "v"), "+OK\r\n")
	if code := p.Stop(); code != 0 {
		t.Errorf("it exited with %d", code)
	}
	expectNotice("STOPPING=1")
}
