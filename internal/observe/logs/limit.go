package logs

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// In each period, burst lines on one topic are written as they come.
	period = time.Minute
	burst  = 10
	// maxTopics bounds the memory and the output of a period. Lines on further
	// topics are limited together, by level.
	maxTopics = 256
)

// subjects are the attributes that say what a line is about. One node's
// trouble must not hide another's.
var subjects = []string{"pool", "node", "addr", "replica", "proxy"}

type topic struct {
	level            slog.Level
	message, subject string
}

func topicOf(l line) topic {
	t := topic{level: l.Level, message: l.Message}
	for _, a := range l.attrs() {
		if slices.Contains(subjects, a.Key) {
			t.subject += a.String() + " "
		}
	}
	return t
}

type limiter struct {
	mu     sync.Mutex
	topics map[topic]*tally // nil between periods
	timer  *time.Timer
	serial int
}

type tally struct {
	count  int
	last   line // set once count is past burst
	serial int  // orders the last lines
}

// admit reports whether a line may be written now.
func (m *limiter) admit(l line) bool {
	t := topicOf(l)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.topics == nil {
		m.topics, m.timer = map[topic]*tally{}, time.AfterFunc(period, m.endPeriod)
	}
	if m.topics[t] == nil && len(m.topics) >= maxTopics {
		t = topic{level: l.Level}
	}
	if m.topics[t] == nil {
		m.topics[t] = new(tally)
	}
	seen := m.topics[t]
	if seen.count++; seen.count <= burst {
		return true
	}
	m.serial++
	seen.last, seen.serial = line{l.via, l.Clone()}, m.serial
	return false
}

// endPeriod writes the last line held back on each topic, in the order they
// came, so that the log of a node that flapped ends with its true state.
func (m *limiter) endPeriod() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.topics == nil {
		return
	}
	m.timer.Stop()
	for _, seen := range slices.SortedFunc(maps.Values(m.topics), func(a, b *tally) int { return a.serial - b.serial }) {
		if seen.count > burst {
			seen.last.AddAttrs(slog.Int("repeats", seen.count-burst))
			_ = seen.last.write(context.Background()) // there is nowhere to report it
		}
	}
	m.topics = nil
}
