package swap

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

func TestEveryFlagOfTwemproxyIsTaken(t *testing.T) {
	theirs, ours := programs(t)
	flags := regexp.MustCompile(`-\w, --[\w-]+`).FindAllString(testbed.Host{}.Exec(t, theirs, "-h").Stderr, -1)
	if len(flags) < 13 {
		t.Errorf("found only %q", flags)
	}
	testbed.ExpectText(t, testbed.Host{}.Exec(t, ours, "-h").Must(t), flags...)
}

func TestTestConf(t *testing.T) {
	forBoth(t, func(t *testing.T, program string) {
		good := pool("alpha", testbed.FreeAddr(t), []*testbed.Server{{Addr: testbed.FreeAddr(t)}})
		for _, tt := range []struct {
			file, flags, want string
			code              int
		}{
			{good, "-t", "syntax is ok", 0},
			{good, "-td -v11 -m 512", "syntax is ok", 0}, // as Debian's init script asks
			{good, "--test --verb=3", "syntax is ok", 0},
			{strings.Replace(good, "redis:", "reddis:", 1), "-t", "syntax is invalid", 1},
			{good, "-V", "This is ", 0},
		} {
			p := newProxy(t, program, tt.file, strings.Fields(tt.flags)...)
			if result := p.Host.Exec(t, p.Args...); result.Code != tt.code || !strings.Contains(result.Stderr, tt.want) || p.read("pid") != "" {
				t.Errorf("want exit code %d and %q: %v", tt.code, tt.want, result)
			}
		}
	})
}

// daemonize runs a proxy's command line with -d, and returns the daemon.
func (p *proxy) daemonize() *os.Process {
	p.Host.Exec(p.t, slices.Concat(p.Args, []string{"-d"})...).Must(p.t)
	var pid int
	testbed.Retry(p.t, "the pid file", func() (err error) { pid, err = strconv.Atoi(p.read("pid")); return err })
	daemon, err := os.FindProcess(pid)
	testbed.Must(p.t, err)
	p.t.Cleanup(func() { _ = daemon.Kill() })
	testbed.Retry(p.t, "the daemon to report", func() error { _, err := p.report(); return err })
	return daemon
}

func TestDaemonAndLogRotation(t *testing.T) {
	forBoth(t, func(t *testing.T, program string) {
		servers, socket := testbed.StartServers(t, testbed.Redis, 1), filepath.Join(t.TempDir(), "s")
		p := newProxy(t, program, pool("alpha", socket, servers))
		daemon := p.daemonize()
		conn := dial(t, socket)
		conn.Exchange(testbed.RESP("SET", "k", "v"), "+OK\r\n")
		if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o777 {
			t.Errorf("not every user can reach the socket: %v, %v", info.Mode(), err)
		}
		if name, err := os.ReadFile("/proc/" + strconv.Itoa(daemon.Pid) + "/comm"); string(name) != "nutcracker\n" {
			t.Errorf("the process is named %q (%v)", name, err)
		}

		// None of these signals stops it, and none reloads the file.
		p.WriteFile(conf, pool("alpha", socket, testbed.StartServers(t, testbed.Redis, 1)))
		testbed.Must(t, os.Rename(p.path("log"), p.path("log.1")))
		for _, sig := range []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGHUP} {
			testbed.Must(t, daemon.Signal(sig))
		}
		testbed.Eventually(t, "a new log", func() bool { _, err := os.Stat(p.path("log")); return err == nil })
		testbed.Must(t, daemon.Signal(syscall.SIGTTIN))
		p.awaitText("log", " level")
		conn.Exchange(testbed.RESP("GET", "k"), testbed.Bulk("v"))

		testbed.Must(t, daemon.Signal(syscall.SIGTERM))
		conn.ExpectEOF()
	})
}

func TestASecondDaemonFailsAndLeavesThePIDFile(t *testing.T) {
	_, ours := programs(t)
	p := newProxy(t, ours, pool("alpha", testbed.FreeAddr(t), testbed.StartServers(t, testbed.Redis, 1)))
	first := p.daemonize()
	second := p.Host.Exec(t, append(p.Args, "-d", "-s", testbed.Port(testbed.FreeAddr(t)))...)
	if second.Code != 1 || p.read("pid") != strconv.Itoa(first.Pid) {
		t.Errorf("the pid file has %q after %v", p.read("pid"), second)
	}
	testbed.ExpectText(t, second.Stderr, "address already in use")
	p.awaitText("log", "address already in use")

	testbed.Must(t, first.Signal(syscall.SIGTERM))
	testbed.Eventually(t, "the pid file to go", func() bool { return p.read("pid") == "" })
}

func TestAnUnwritablePIDFileStopsTheStart(t *testing.T) {
	_, ours := programs(t)
	p := newProxy(t, ours, pool("alpha", testbed.FreeAddr(t), testbed.StartServers(t, testbed.Redis, 1)), "-d", "-p", t.TempDir())
	if result := p.Host.Exec(t, p.Args...); result.Code != 1 || !strings.Contains(result.Stderr, "pid file") {
		t.Error(result)
	}
}

func TestWhatIsNotHonouredIsNamedAtAnyVerbosity(t *testing.T) {
	t.Parallel()
	const pools = 8 // more warnings than the log lets one message repeat
	var file string
	servers := testbed.StartServers(t, testbed.Redis, 1)
	for i := range pools {
		file += pool(strconv.Itoa(i), testbed.FreeAddr(t), servers, "backlog: 9", "server_connections: 4")
	}
	p := startProxy(t, testbed.Binary(t, "ringproxy"), file, "-v", "0", "-m", "512")
	p.awaitText("log", `admin=""`)
	testbed.ExpectText(t, p.read("log"), "-m (--mbuf-size) is ignored", "-i (--stats-interval) is ignored")
	if log := p.read("log"); strings.Count(log, "backlog is ignored") != pools || strings.Count(log, "server_connections is ignored") != pools {
		t.Errorf("want two warnings for each pool in:\n%s", log)
	}

	// Only the last of these steps reaches a level that logs them.
	testbed.Eventually(t, "the level to rise", func() bool {
		p.Signal(syscall.SIGTTIN)
		return strings.Contains(p.read("log"), "verbose=5")
	})
	if code, log := p.Stop(), p.read("log"); code != 0 || strings.Contains(log, "verbose=4") {
		t.Errorf("exit code %d, and the log is:\n%s", code, log)
	}
}

// Debian's unit passes no flags, so the file must be found without -c.
func TestTheDefaultFileIsFound(t *testing.T) {
	_, ours := programs(t)
	p := testbed.Host{}.NewProcess(t, "nutcracker", ours, "-t")
	testbed.Must(t, os.Mkdir(filepath.Join(p.Dir, "conf"), 0o700))
	p.WriteFile("conf/"+conf, pool("alpha", testbed.FreeAddr(t), []*testbed.Server{{Addr: testbed.FreeAddr(t)}}))
	p.Launch()
	p.AwaitLog("'conf/nutcracker.yml' syntax is ok")
	testbed.Must(t, os.RemoveAll(filepath.Join(p.Dir, "conf")))
	p.Wait()
	p.Launch()
	p.AwaitLog("'/etc/nutcracker/nutcracker.yml' syntax is")
}
