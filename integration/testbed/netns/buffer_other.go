//go:build !linux

package netns

import (
	"errors"
	"syscall"
)

func forceBuffer(syscall.Conn, int) error { return errors.ErrUnsupported }
