package testbed

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
)

// Run calls body as if it were a test, cleans up after it and returns what it
// reported as errors. Logs go to standard error. Calls may nest.
func Run(body func(t T)) error {
	t := new(program)
	isolate(func() { body(t) })
	for cleanup := t.nextCleanup(); cleanup != nil; cleanup = t.nextCleanup() {
		isolate(cleanup)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// isolate runs f on a goroutine that Fatalf may end.
func isolate(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

// program is the T of a program that is not a test.
type program struct {
	mu       sync.Mutex
	err      error
	cleanups []func()
}

func (*program) Helper() {}

func (*program) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (p *program) Errorf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = errors.Join(p.err, fmt.Errorf(format, args...))
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}

func (p *program) Failed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err != nil
}

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

func (p *program) nextCleanup() (f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.cleanups) - 1; last >= 0 {
		f, p.cleanups = p.cleanups[last], p.cleanups[:last]
	}
	return f
}

func (p *program) TempDir() string {
	dir, err := os.MkdirTemp("", "ringproxy-")
	Must(p, err)
	p.Cleanup(func() { Must(p, os.RemoveAll(dir)) })
	return dir
}
