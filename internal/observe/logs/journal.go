package logs

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	keptEvents = 100
	// longestText is how many characters an event keeps of a message or a value.
	longestText = 400
)

// Event is a line of the log.
type Event struct {
	At      time.Time  `json:"at"`
	Level   slog.Level `json:"level"`
	Message string     `json:"message"`
	// Details has the attributes, as key=value.
	Details string `json:"details"`
	Remedy  string `json:"remedy,omitempty"`
}

type journal struct {
	mu   sync.Mutex
	kept []Event
}

func (j *journal) add(l line) {
	e := Event{At: l.Time, Level: l.Level, Message: cut(l.Message)}
	var details []string
	for _, a := range l.attrs() {
		value := cut(a.Value.Resolve().String())
		if a.Value.Kind() == slog.KindDuration {
			value = a.Value.Duration().Round(100 * time.Microsecond).String()
		}
		if a.Key == "remedy" {
			e.Remedy = value
			continue
		}
		if quoted := strconv.Quote(value); len(quoted) != len(value)+2 || strings.Contains(value, " ") {
			value = quoted
		}
		details = append(details, a.Key+"="+value)
	}
	e.Details = strings.Join(details, " ")
	j.mu.Lock()
	defer j.mu.Unlock()
	j.kept = append(j.kept[max(len(j.kept)+1-keptEvents, 0):], e)
}

func cut(text string) string { return fmt.Sprintf("%.*s", longestText, text) }

func (j *journal) events() []Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.kept)
}
