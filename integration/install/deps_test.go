//go:build linux

package install

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// bareMachine runs the scripts that get dependencies as if on a Debian that has no
// package. Its apt is real, and reads a repository in a folder. Its dpkg only
// records what it is asked to do.
type bareMachine struct {
	t    *testing.T
	root string
	// index is the text of the repository's Packages file.
	index string
}

func newBareMachine(t *testing.T) *bareMachine {
	m := &bareMachine{t: t, root: t.TempDir()}
	for _, script := range []string{"scripts/install-deps.sh", "scripts/debian.sh"} {
		m.write(script, read(t, checkout, script))
	}
	m.write("scripts/clients.sh", "#!/bin/sh\n")
	m.write("bin/golangci-lint", "#!/bin/sh\n")
	m.write("bin/sudo", "#!/bin/sh\nexec \"$@\"\n")
	m.write("bin/dpkg", "#!/bin/sh\ncase $* in *--unpack*) echo \"$@\" >>'"+m.root+"/installed' ;; esac\n")
	for program := range strings.FieldsSeq("apt-get bash cat dirname dpkg-deb env grep id install mkdir mktemp readlink rm sort tar") {
		testbed.Must(t, os.Symlink(testbed.Program(t, program), filepath.Join(m.root, "bin", program)))
	}
	for _, file := range []string{"installed", "var/lib/dpkg/status", "var/lib/apt/extended_states", "var/log/apt/history.log",
		"var/cache/apt/archives/partial/empty", "etc/apt/apt.conf.d/empty", "etc/apt/preferences.d/empty"} {
		m.write(file, "")
	}
	m.write("etc/apt/sources.list", "deb [trusted=yes] copy:"+m.root+"/repository ./\n")
	m.write("apt.conf", fmt.Sprintf(`Dir "%s"; Dir::Bin::dpkg "%[1]s/bin/dpkg";`+"\n", m.root))
	return m
}

func (m *bareMachine) write(name, text string) {
	path := filepath.Join(m.root, name)
	testbed.Must(m.t, os.MkdirAll(filepath.Dir(path), 0o755))
	testbed.Must(m.t, os.WriteFile(path, []byte(text), 0o755))
}

// publish adds a package to the repository. Each of its files is a program that prints its own name.
func (m *bareMachine) publish(name, depends string, files ...string) {
	control := fmt.Sprintf("Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\nDepends: %s\n", name, depends)
	m.write("sources/"+name+"/DEBIAN/control", control)
	for _, file := range files {
		m.write("sources/"+name+"/"+file, "#!/bin/sh\necho "+filepath.Base(file)+"\n")
	}
	deb := "repository/" + name + ".deb"
	m.write(deb, "")
	run(m.t, "dpkg-deb", "-Znone", "--nocheck", "--build", filepath.Join(m.root, "sources", name), filepath.Join(m.root, deb))
	contents := []byte(read(m.t, m.root, deb))
	m.index += fmt.Sprintf("%sFilename: ./%s.deb\nSize: %d\nSHA256: %x\n\n", control, name, len(contents), sha256.Sum256(contents))
	m.write("repository/Packages", m.index)
}

func (m *bareMachine) run(script string, args ...string) testbed.Result {
	host := testbed.Host{Prefix: []string{"env", "-i", "PATH=" + m.root + "/bin", "APT_CONFIG=" + m.root + "/apt.conf",
		"RINGPROXY_TEST_REDIS6=x", "RINGPROXY_TEST_REDIS7=x", "RINGPROXY_TEST_REDIS8=x", "RINGPROXY_TEST_VALKEY=x"}}
	return host.Exec(m.t, append([]string{filepath.Join(m.root, script)}, args...)...)
}

func TestDependenciesAddNoService(t *testing.T) {
	t.Parallel()
	m := newBareMachine(t)
	m.publish("helper-daemon", "", "etc/init.d/helper")
	// Any of these might bring a service, so here they all do.
	programs := map[string]string{
		"redis-server": "redis-server", "redis-tools": "redis-benchmark redis-cli", "memcached": "memcached",
		"libmemcached-tools": "memccapable memcdump", "nutcracker": "nutcracker", "iproute2": "ip", "nftables": "nft",
		"rpm": "rpm rpmbuild", "rpm2cpio": "rpm2archive", "systemd": "systemd-analyze systemd-sysusers",
		"prometheus": "promtool", "chromium": "chromium", "shellcheck": "shellcheck",
		"prometheus-redis-exporter": "prometheus-redis-exporter",
	}
	for name, list := range programs {
		files := []string{"lib/systemd/system/" + name + ".service"}
		for program := range strings.FieldsSeq(list) {
			files = append(files, "usr/bin/"+program)
		}
		m.publish(name, "helper-daemon", files...)
	}
	m.publish("php-cli", "helper-daemon", "usr/bin/php.default")
	m.publish("php-memcached", "php-cli", "usr/lib/php/1/memcached.so")
	libraries := strings.Fields("libspymemcached-java php-codesniffer python3-memcache python3-pymemcache python3-six")
	for _, name := range libraries {
		m.publish(name, "helper-daemon", "usr/share/"+name)
	}
	languages := strings.Fields("default-jdk-headless gcc libc6-dev npm python3-venv rubocop ruby ruby-dalli ruby-minitest")
	for _, name := range languages {
		m.publish(name, "")
	}

	m.run("scripts/install-deps.sh", "test", "lint").Must(t)
	installed := read(t, m.root, "installed")
	expectText(t, m.run(".tools/bin/php").Must(t), "php.default")
	for _, name := range libraries {
		expectText(t, read(t, m.root, ".tools/debian/usr/share", name), name)
	}
	for name, list := range programs {
		if strings.Contains(installed, name+"_1_all.deb") {
			t.Errorf("%s was installed: %s", name, installed)
		}
		for program := range strings.FieldsSeq(list) {
			expectText(t, m.run(".tools/bin/"+program).Must(t), program)
		}
	}
}

func TestALanguageThatBringsAServiceIsNotInstalled(t *testing.T) {
	t.Parallel()
	m := newBareMachine(t)
	m.publish("harmless", "", "usr/bin/harmless")
	m.run("scripts/debian.sh", "install", "harmless").Must(t)
	expectText(t, read(t, m.root, "installed"), "harmless")

	m.write("installed", "")
	for i, service := range []string{"lib/systemd/system/a.service", "usr/lib/systemd/user/a.socket", "etc/init.d/a", "etc/cron.daily/a"} {
		language, daemon := fmt.Sprint("language", i), fmt.Sprint("daemon", i)
		m.publish(daemon, "", service)
		m.publish(language, daemon)
		result := m.run("scripts/debian.sh", "install", language)
		if result.Code != 1 || !strings.Contains(result.Stderr, daemon) || read(t, m.root, "installed") != "" {
			t.Errorf("a package with %s was not refused: %v", service, result)
		}
	}
}

func TestToolsComeBeforeTheMachinesPrograms(t *testing.T) {
	want, err := filepath.Abs(filepath.Join(checkout, ".tools", "bin"))
	testbed.Must(t, err)
	if got := filepath.SplitList(os.Getenv("PATH"))[0]; got != want {
		t.Errorf("the PATH begins with %s, want %s", got, want)
	}
}
