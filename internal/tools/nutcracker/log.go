package nutcracker

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
)

// Twemproxy's levels of verbosity.
const (
	verboseWarn    = 4
	DefaultVerbose = 5
	verboseDebug   = 7
	maxVerbose     = 11
)

// Log is the writer and the level of the process's log.
type Log struct {
	path    string
	verbose atomic.Int32

	mu   sync.Mutex
	file *os.File
}

// OpenLog appends to a file, or to stderr if path is empty.
func OpenLog(path string) (*Log, error) {
	l := &Log{path: path, file: os.Stderr}
	l.SetVerbose(DefaultVerbose)
	return l, l.reopen()
}

// reopen keeps the old file if the new one cannot be opened.
func (l *Log) reopen() error {
	if l.path == "" {
		return nil
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != os.Stderr {
		_ = l.file.Close()
	}
	l.file = file
	// A daemon has no stderr to crash on.
	return debug.SetCrashOutput(file, debug.CrashOptions{})
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.file.Write(p)
}

// SetVerbose takes the nearest of Twemproxy's levels, as Twemproxy does.
func (l *Log) SetVerbose(level int) { l.verbose.Store(int32(min(max(level, 0), maxVerbose))) }

// Level makes a Log a slog.Leveler.
func (l *Log) Level() slog.Level {
	switch verbose := l.verbose.Load(); {
	case verbose >= verboseDebug:
		return slog.LevelDebug
	case verbose > verboseWarn:
		return slog.LevelInfo
	case verbose == verboseWarn:
		return slog.LevelWarn
	}
	return slog.LevelError
}

// ObeySignals acts, from its return until ctx ends, on the signals that
// Twemproxy takes without stopping.
func (l *Log) ObeySignals(ctx context.Context) {
	signals := make(chan os.Signal, maxVerbose)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTTIN, syscall.SIGTTOU)
	signal.Ignore(syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	go func() {
		for {
			select {
			case sig := <-signals:
				l.obey(sig)
			case <-ctx.Done():
				return
			}
		}
	}()
}

func (l *Log) obey(sig os.Signal) {
	if sig != syscall.SIGHUP {
		step := 1
		if sig == syscall.SIGTTOU {
			step = -1
		}
		l.SetVerbose(int(l.verbose.Load()) + step)
		slog.Info("changed the log's level", "verbose", l.verbose.Load())
	} else if err := l.reopen(); err != nil {
		slog.Error("cannot reopen the log", "error", err)
	} else {
		slog.Info("reopened the log; as in Twemproxy, SIGHUP does not reload the configuration")
	}
}
