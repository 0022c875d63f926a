package testbed

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// shownLog is how many bytes from the end of a log a failed test shows.
const shownLog = 6 << 10

// crashReport matches the start of what the Go runtime prints for a race or a crash.
var crashReport = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)

// Process is a child that can be stopped and started again.
type Process struct {
	Name string
	// Host and Args may be changed between runs. Args begins with the program.
	Host Host
	Args []string
	// Dir is its working directory, which holds its log and outlasts a restart.
	Dir string

	t      T
	cmd    *exec.Cmd
	exited chan struct{}
}

// NewProcess prepares a child without launching it.
func (h Host) NewProcess(t T, name string, args ...string) *Process {
	p := &Process{Name: name, Host: h, Args: args, Dir: t.TempDir(), t: t}
	t.Cleanup(p.finish)
	return p
}

// Launch starts the process and does not wait for it to serve.
func (p *Process) Launch() {
	p.t.Helper()
	if p.Running() {
		p.t.Fatalf("%s is already running", p.Name)
	}
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	Must(p.t, err)
	defer log.Close()

	cmd := p.Host.command(context.Background(), p.Args)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.Dir, log, log
	if err := startChild(cmd); err != nil {
		p.t.Fatalf("start %s: %v", p.Name, err)
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(exited)
	}()
}

// Await is Retry that gives up at once if the process exits.
func (p *Process) Await(what string, try func() error) {
	p.t.Helper()
	Retry(p.t, p.Name+" "+what, func() error {
		p.t.Helper()
		err := try()
		if err != nil && !p.Running() {
			p.t.Fatalf("waiting for %s %s: it ended with %v", p.Name, what, p.cmd.ProcessState)
		}
		return err
	})
}

// AwaitLog waits until the log contains text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, p.Name+" to log "+text, func() bool { return strings.Contains(p.Log(), text) })
}

// Running reports whether the process is alive, frozen or not.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// PID returns the id of the latest run.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig and does not wait for its effect.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Fatalf("signal %s: %v", p.Name, err)
	}
}

// Wait returns the exit code once the process ends, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%s is still running after %v", p.Name, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// RunToExit launches a process that ends by itself, and waits for it. It returns
// the exit code and what this run alone has logged.
func (p *Process) RunToExit() (code int, log string) {
	p.t.Helper()
	before := len(p.Log())
	p.Launch()
	code = p.Wait()
	return code, p.Log()[before:]
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill is kill -9. It returns when the process is gone, even if it already was.
func (p *Process) Kill() {
	if p.Running() {
		_ = p.cmd.Process.Kill() // fails only if it has just exited
		<-p.exited
	}
}

// Freeze sends SIGSTOP and waits for it to take effect.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	Eventually(p.t, p.Name+" to freeze", func() bool { return frozen(p.PID()) })
}

// Thaw undoes Freeze.
func (p *Process) Thaw() {
	p.t.Helper()
	p.Signal(syscall.SIGCONT)
}

// Log returns the standard output and error of all runs so far.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.logPath()) // missing until the first launch
	return string(log)
}

// WriteFile puts a file in Dir and returns its path.
func (p *Process) WriteFile(name, text string) string {
	p.t.Helper()
	path := filepath.Join(p.Dir, name)
	Must(p.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (p *Process) logPath() string { return filepath.Join(p.Dir, "output.log") }

func (p *Process) finish() {
	p.Kill()
	log := p.Log()
	if !reportCrash(p.t, p.Name, log) && p.t.Failed() && log != "" {
		p.t.Logf("log of %s:\n%s", p.Name, log[max(0, len(log)-shownLog):])
	}
}

// reportCrash fails the test if output tells of a race or a crash.
func reportCrash(t T, name, output string) bool {
	at := crashReport.FindStringIndex(output)
	if at != nil {
		t.Errorf("%s reported:\n%s", name, output[at[0]:min(len(output), at[0]+2*shownLog)])
	}
	return at != nil
}
