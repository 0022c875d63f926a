package testbed

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
)

// parentThread runs functions on a thread that never ends. Linux sends a child
// its death signal when the thread that started it ends, not the process.
var parentThread = sync.OnceValue(func() chan<- func() {
	calls := make(chan func())
	go func() {
		runtime.LockOSThread()
		for call := range calls {
			call()
		}
	}()
	return calls
})

// startChild starts a command that dies with this process.
func startChild(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	result := make(chan error)
	parentThread() <- func() { result <- cmd.Start() }
	return <-result
}

// frozen reports whether every thread of a process has stopped.
func frozen(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, path := range threads {
		if status, err := os.ReadFile(path); err == nil && !bytes.Contains(status, []byte("State:\tT")) {
			return false
		}
	}
	return true
}
