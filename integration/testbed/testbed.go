// Package testbed starts real servers and the built binaries for tests and
// benchmarks. Whatever it starts listens on a free port, is stopped by
// t.Cleanup, and shows its log if the test fails. A race report or a crash in
// a child fails the test.
//
//	nodes := testbed.StartServers(t, testbed.Redis, 3)
//	proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes)))
//	client := testbed.Dial(t, proxy.Addr("cache"))
//	client.Exchange(testbed.RESP("GET", "a"), "$-1\r\n")
//
// The functions that start something have a twin on Host, for other addresses
// and network namespaces. Unless its comment says otherwise, a function ends
// the test when it fails, so call it from the test's own goroutine.
package testbed

import "time"

// Patience bounds every wait. It is long because only a failing test uses it up.
const Patience = 30 * time.Second

// The pause between two looks at a condition is twice what the last look took, within these
// bounds. A look that runs a program would otherwise keep a core from what it waits for.
const shortestPause, longestPause = 10 * time.Millisecond, 100 * time.Millisecond

// T is the part of testing.TB that this package needs. Run gives one to
// programs that are not tests.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
}

// Eventually waits until done returns true. What names the awaited event.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("gave up after %v waiting for %s", Patience, what)
	}
}

// Retry waits until try returns nil, and otherwise reports its last error.
func Retry(t T, what string, try func() error) {
	t.Helper()
	var err error
	if !poll(func() bool { err = try(); return err == nil }) {
		t.Fatalf("gave up after %v waiting for %s: %v", Patience, what, err)
	}
}

func poll(done func() bool) bool {
	for deadline := time.Now().Add(Patience); ; {
		began := time.Now()
		if done() {
			return true
		} else if time.Now().After(deadline) {
			return false
		}
		time.Sleep(min(max(2*time.Since(began), shortestPause), longestPause))
	}
}

// Must ends the test if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
