package proxy_test

import (
	"strings"
	"sync"

	"ringproxy/integration/testbed"
)

// logBuffer keeps what a rig's proxy logs.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (r *rig) awaitLog(texts ...string) {
	r.t.Helper()
	testbed.Retry(r.t, "a line of the log", func() error { return testbed.CheckText(r.log.String(), texts...) })
}
