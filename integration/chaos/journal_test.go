package chaos_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

// clock is the form of the times in the journal, which the programs' logs share.
const clock = "15:04:05.000"

// journal is the story of a round, which is told if the round fails.
type journal struct {
	t     *testing.T
	round uint64
	began time.Time
	logs  map[string]*testbed.Process

	mu    sync.Mutex
	lines []string
	// episode is where the latest one starts in lines.
	episode int
}

// quiet keeps testbed from printing the logs of two dozen processes.
type quiet struct{ *testing.T }

func (quiet) Failed() bool { return false }

func newJournal(t *testing.T, round uint64) *journal {
	return &journal{t: t, round: round, began: time.Now(), logs: map[string]*testbed.Process{}}
}

func (j *journal) keepLog(name string, p *testbed.Process) { j.logs[name] = p }

// note adds a line. Any goroutine may call it.
func (j *journal) note(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	line := time.Now().Format(clock) + " " + fmt.Sprintf(format, args...)
	j.lines = append(j.lines, line)
	if *narrate {
		fmt.Println(line)
	}
}

func (j *journal) beginEpisode(number uint64) {
	j.mu.Lock()
	j.episode = len(j.lines)
	j.mu.Unlock()
	j.note("---- episode %d", number)
}

func (j *journal) fail(format string, args ...any) {
	j.t.Helper()
	j.note("FAILED: "+format, args...)
	j.t.Fail()
}

// report shows the last episode of a failed round, and saves the whole journal and every log.
func (j *journal) report() {
	if !j.t.Failed() {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	dir, err := os.MkdirTemp("", fmt.Sprintf("chaos-seed%d-round%02d-", *seed, j.round))
	testbed.Must(j.t, err)
	testbed.WriteFile(j.t, filepath.Join(dir, "faults.log"), strings.Join(j.lines, "\n")+"\n")
	for name, p := range j.logs {
		testbed.WriteFile(j.t, filepath.Join(dir, name+".log"), p.Log())
	}
	j.t.Logf("the last episode:\n%s\nAll faults and logs are in %s\nTo repeat the round: make chaos FAULTS=%d SEED=%d ARGS='-run Chaos/round%02d'",
		strings.Join(j.lines[j.episode:], "\n"), dir, *faultCount, *seed, j.round)
}
