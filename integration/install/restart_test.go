//go:build linux

package install

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

// testRestarts ends the program in the unit's environment, and applies the unit's
// rule to each exit status. It must be restarted unless its flags or its topology
// file can never work.
func testRestarts(t *testing.T, unit, program string) {
	if got := setting(unit, "Restart"); got != "on-failure" {
		t.Fatalf("the unit has Restart=%s", got)
	}
	host := testbed.Host{Env: strings.Fields(setting(unit, "Environment"))}
	expectRestart := func(t *testing.T, status int, want bool) {
		t.Helper()
		prevented := slices.Contains(strings.Fields(setting(unit, "RestartPreventExitStatus")), strconv.Itoa(status))
		if status == 0 || prevented == want {
			t.Errorf("it exited with %d; want a failure with restart = %v", status, want)
		}
	}
	server := testbed.StartRedis(t)
	serve := func(t *testing.T, host testbed.Host, settings string, flags ...string) *testbed.Process {
		p := host.NewProcess(t, "the unit", append([]string{program, "serve", "--config=topology.yaml", "--admin", testbed.FreeAddr(t)}, flags...)...)
		p.WriteFile("topology.yaml", testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), "cache", testbed.Redis, []string{server.Addr}, settings)))
		p.Launch()
		return p
	}
	const valid = "timeout: 20s"

	for _, signal := range []syscall.Signal{syscall.SIGABRT, syscall.SIGSEGV, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			p := serve(t, host, valid)
			p.AwaitLog("serving")
			p.Signal(signal)
			expectRestart(t, p.Wait(), true)
		})
	}
	t.Run("out of memory", func(t *testing.T) {
		// The report goes to stdout, where the testbed does not take it for a fault.
		result := host.Exec(t, "sh", "-c", `ulimit -v 100000 && exec "$0" --version 2>&1`, program)
		expectText(t, result.Stdout, "fatal error: ")
		expectRestart(t, result.Code, true)
	})

	for _, tt := range []struct {
		name, settings string
		flags          []string
		restart        bool
		byHand         int // the exit status outside the unit
	}{
		{"unknown flag", valid, []string{"--no-such-flag"}, false, 2},
		{"bad value of a flag", valid, []string{"--workers=-1"}, false, 2},
		{"invalid file", "timeuot: 20s", nil, false, 1},
		{"invalid file and a new data directory", "timeuot: 20s", []string{"--data-dir=data"}, false, 1},
		{"flag for a pool that the file lacks", valid, []string{"--listen=other=" + testbed.FreeAddr(t)}, false, 1},
		{"file that is not there yet", valid, []string{"--config=later.yaml"}, true, 1},
		{"port in use", valid, []string{"--listen=cache=" + server.Addr}, true, 1},
	} {
		t.Run(tt.name, func(t *testing.T) {
			expectRestart(t, serve(t, host, tt.settings, tt.flags...).Wait(), tt.restart)
			if got := serve(t, testbed.Host{}, tt.settings, tt.flags...).Wait(); got != tt.byHand {
				t.Errorf("outside the unit it exited with %d, want %d", got, tt.byHand)
			}
		})
	}
}
