package cli

import (
	"errors"
	"fmt"
	"os"
)

// The exit statuses.
const (
	ExitDone   = 0
	ExitFailed = 1
	ExitUsage  = 2
)

// A supervisor must restart a program that has crashed, and not one that was given
// flags or a file that can never work. The statuses above cannot tell it which, since
// Go's runtime also exits with 2, after a panic or when memory runs out. So the
// supervisor sets sysexitsVariable to 1, and those mistakes then get their statuses
// from sysexits.h, which no crash has.
const (
	sysexitsVariable = "RINGPROXY_SYSEXITS"
	sysexitUsage     = 64
	sysexitConfig    = 78
)

func wantsSysexits() bool { return os.Getenv(sysexitsVariable) == "1" }

// usageError marks a mistake in the command line.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usagef returns an error that makes Main report bad usage.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func usageStatus() int {
	if wantsSysexits() {
		return sysexitUsage
	}
	return ExitUsage
}

// configError marks a mistake in the configuration.
type configError struct{ error }

func (e configError) Unwrap() error { return e.error }

// Misconfigured marks an error that every start will meet until someone edits the
// configuration. It is not for what may pass, such as a missing file or a port in use.
func Misconfigured(err error) error { return configError{err} }

func failureStatus(err error) int {
	if _, lasting := errors.AsType[configError](err); lasting && wantsSysexits() {
		return sysexitConfig
	}
	return ExitFailed
}
