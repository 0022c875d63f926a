package nutcracker

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// daemonEnv marks the copy that Daemonize starts, since Go cannot fork.
	daemonEnv = "RINGPROXY_DAEMON"
	// startedFD is that copy's end of a pipe to its parent.
	startedFD = 3
)

// Daemonize runs this command line again in a session of its own, and returns
// once that copy has called Detach. Until then it shares this one's stderr.
func Daemonize() error {
	program, err := self()
	if err != nil {
		return err
	}
	started, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer started.Close()
	daemon := &exec.Cmd{
		Path: program, Args: os.Args, Env: append(os.Environ(), daemonEnv+"=1"),
		Stderr: os.Stderr, ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	// Twemproxy clears it too, which is why every user can reach its Unix sockets.
	defer syscall.Umask(syscall.Umask(0))
	if err := errors.Join(daemon.Start(), theirs.Close()); err != nil {
		return err
	}
	if _, err := started.Read(make([]byte, 1)); err != nil {
		return errors.Join(errors.New("the daemon did not start"), daemon.Wait())
	}
	return nil
}

// self returns this program's path. It prefers the link that was called, whose
// name "pgrep nutcracker" looks for.
func self() (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	called, _ := exec.LookPath(os.Args[0]) // Stat fails for what was not found
	link, linkErr := os.Stat(called)
	if actual, err := os.Stat(program); err == nil && linkErr == nil && os.SameFile(link, actual) {
		return called, nil
	}
	return program, nil
}

// IsDaemon reports whether Daemonize started this process.
func IsDaemon() bool { return os.Getenv(daemonEnv) != "" }

// Detach lets go of stderr, and lets the parent exit.
func Detach() error {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	if err := unix.Dup2(int(null.Fd()), unix.Stderr); err != nil {
		return err
	}
	parent := os.NewFile(startedFD, "parent")
	_, _ = parent.Write([]byte{1}) // a daemon outlives a parent that was killed
	return parent.Close()
}

// WritePID puts this process's id in a file. Remove deletes the file, unless a
// successor has written its own id there.
func WritePID(path string) (remove func(), err error) {
	pid := strconv.Itoa(os.Getpid())
	if err := os.WriteFile(path, []byte(pid), 0o644); err != nil {
		return nil, fmt.Errorf("write the pid file: %w", err)
	}
	return func() {
		if now, _ := os.ReadFile(path); string(now) == pid {
			_ = os.Remove(path) // its folder may be root's
		}
	}, nil
}
