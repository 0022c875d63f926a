package main

import (
	"time"

	"golang.org/x/sys/unix"
)

func poll(fds []unix.PollFd, timeout time.Duration) (int, error) {
	return unix.Ppoll(fds, new(unix.NsecToTimespec(int64(timeout))), nil)
}
