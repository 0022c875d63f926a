package logs

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type output struct {
	sync.Mutex
	written []string
}

func (o *output) Write(p []byte) (int, error) {
	o.Lock()
	defer o.Unlock()
	_, text, _ := strings.Cut(strings.TrimSpace(string(p)), " ") // without the time
	o.written = append(o.written, text)
	return len(p), nil
}

func (o *output) lines() []string {
	o.Lock()
	defer o.Unlock()
	return o.written
}

func start(t *testing.T, level slog.Level) (*slog.Logger, *Handler, *output) {
	out := new(output)
	handler := Wrap(slog.NewTextHandler(out, &slog.HandlerOptions{Level: level}))
	t.Cleanup(handler.Flush)
	return slog.New(handler), handler, out
}

func TestFlappingNodeIsLimitedAndEndsInItsTrueState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, _, out := start(t, slog.LevelInfo)
		a := log.With("node", "a")
		for i := range 1000 {
			a.Warn("node is down", "try", i)
			a.Info("node is up")
		}
		a.Warn("node is down", "try", "last")
		log.With("node", "b").Warn("node is down")
		if got := out.lines(); len(got) != 2*burst+1 || !strings.HasSuffix(got[2*burst], "node=b") {
			t.Fatalf("want %d lines on a, then one on b; got %q", 2*burst, got)
		}
		time.Sleep(period)
		synctest.Wait()
		a.Info("node is up")
		want := `level=INFO msg="node is up" node=a repeats=990
level=WARN msg="node is down" node=a try=last repeats=991
level=INFO msg="node is up" node=a`
		if got := strings.Join(out.lines()[2*burst+1:], "\n"); got != want {
			t.Errorf("after the period:\n%s\nwant:\n%s", got, want)
		}
	})
}

func TestLinesThatAllDifferAreLimitedToo(t *testing.T) {
	log, handler, out := start(t, slog.LevelInfo)
	for i := range 5000 {
		log.Warn(fmt.Sprint("bad request from port ", i))
	}
	log.Error("the disk is full")
	handler.Flush()
	got := out.lines()
	if len(got) != maxTopics+burst+2 || !strings.Contains(got[len(got)-2], "the disk is full") {
		t.Errorf("got %d lines that end with %q", len(got), got[len(got)-2:])
	}
	if events := handler.Events(); len(events) != keptEvents || events[keptEvents-1].Message != "bad request from port 4999" {
		t.Errorf("got %d events that end with %+v", len(events), events[len(events)-1])
	}
}

func TestEventsAreKeptWhateverTheOutputsLevel(t *testing.T) {
	log, handler, out := start(t, slog.LevelError)
	log.Debug("detail")
	log.With("pool", "p").Warn("full", "error", "a\n\x1b[2J", "remedy", "raise it", "long", strings.Repeat("x", 9999))
	events := handler.Events()
	want := `pool=p error="a\n\x1b[2J" long=` + strings.Repeat("x", longestText)
	if len(events) != 1 || events[0].Details != want || events[0].Remedy != "raise it" || len(out.lines()) != 0 {
		t.Errorf("events %+v, output %q", events, out.lines())
	}
	if Wrap(handler) != handler {
		t.Error("a Handler was wrapped twice")
	}
}
