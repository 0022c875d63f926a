//go:build !linux

package testbed

import (
	"bytes"
	"os/exec"
	"strconv"
)

// startChild starts a command. Only Linux can make it die with this process.
func startChild(cmd *exec.Cmd) error { return cmd.Start() }

// frozen reports whether a process has stopped.
func frozen(pid int) bool {
	state, _ := exec.Command("ps", "-o", "state=", "-p", strconv.Itoa(pid)).Output()
	return bytes.Contains(state, []byte("T"))
}
