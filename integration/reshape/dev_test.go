package reshape

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"ringproxy/integration/testbed"
)

// startDev returns what "ringproxy dev" printed, and its admin address.
func startDev(t testbed.T) (welcome, admin string) {
	admin = testbed.FreeAddr(t)
	dev := testbed.Host{}.NewProcess(t, "ringproxy dev", testbed.Binary(t, "ringproxy"), "dev",
		"--redis", testbed.FreeAddr(t), "--memcached", testbed.FreeAddr(t), "--admin", admin)
	dev.Launch()
	dev.AwaitLog(" locate ")
	return dev.Log(), admin
}

func TestTheCommandsThatDevPrintsWork(t *testing.T) {
	t.Parallel()
	testbed.Binary(t, "proxyctl")
	welcome, _ := startDev(t)
	_, commands, _ := strings.Cut(welcome, "another terminal:\n\n")
	commands, _, _ = strings.Cut(commands, "\n\n") // the log may follow
	var output strings.Builder
	for line := range strings.SplitSeq(strings.TrimSpace(commands), "\n") {
		output.WriteString(testbed.Host{}.Exec(t, strings.Fields(line)...).Must(t))
	}
	testbed.ExpectText(t, output.String(), "No problems.", "2 keys moved, 0 lost", "ada\ngrace\nedsger\nbarbara\n", "d\tuser:")
}

// Each script has a "ringproxy dev" of its own.
func TestScripts(t *testing.T) {
	t.Parallel()
	programs := filepath.Dir(testbed.Binary(t, "proxyctl"))
	poolLine := regexp.MustCompile(`pool (\w+) +\S+:(\d+) .* spare node at (\S+:(\d+))`)
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			t := env.T().(testbed.T)
			welcome, admin := startDev(t)
			for _, match := range poolLine.FindAllStringSubmatch(welcome, -1) {
				name := strings.ToUpper(match[1])
				env.Setenv(name+"_PORT", match[2])
				env.Setenv(name+"_SPARE", match[3])
				env.Setenv(name+"_SPARE_PORT", match[4])
			}
			env.Setenv("PROXYCTL_ADDR", admin)
			env.Setenv("UNUSED", testbed.FreeAddr(t))
			env.Setenv("NL", "\n")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("PATH", programs+string(os.PathListSeparator)+env.Getenv("PATH"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"replace": replace},
	})
}

// replace is the script command "replace FILE OLD NEW", for the first match.
func replace(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile(args[0])
	if !strings.Contains(text, args[1]) {
		ts.Fatalf("no %q in:\n%s", args[1], text)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.Replace(text, args[1], args[2], 1)), 0o600))
}
