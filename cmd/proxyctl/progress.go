package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

const (
	switched = string(router.MoveSwitched)
	aborted  = string(router.MoveAborted)
)

const (
	pollEvery = 50 * time.Millisecond
	// lineEvery is how often progress is printed where there is no terminal.
	lineEvery = 2 * time.Second
	barWidth  = 20
)

// follow shows a move's progress on stderr, and returns it once it is done.
func follow(cmd *cobra.Command, client *api.Client, m api.Move) (api.Move, error) {
	ctx, restore := signal.NotifyContext(cmd.Context(), os.Interrupt)
	defer restore()
	display := newDisplay(cmd.ErrOrStderr())
	defer display.clear()
	var warned []string
	for heard := time.Now(); ; {
		if news := slices.DeleteFunc(slices.Clone(m.Warnings), func(w string) bool { return slices.Contains(warned, w) }); len(news) > 0 {
			display.clear()
			printWarnings(cmd, m.Pool, news)
			warned = append(warned, news...)
		}
		if m.Done() {
			return m, nil
		}
		display.show(m)
		time.Sleep(pollEvery)
		next, err := client.Move(ctx, m.Pool)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		} else if err != nil && time.Since(heard) < electionWaitLimit {
			continue // the proxy may be restarting
		}
		if err != nil {
			return m, fmt.Errorf("stopped watching: %w\nThe move goes on. Repeat this command to watch it, or stop it with: %s", err, abortLine(m))
		} else if next.Number != m.Number {
			return m, fmt.Errorf("pool %s: this move ended unseen and another has begun; repeat this command to learn whether it is done", m.Pool)
		}
		m, heard = next, time.Now()
	}
}

func printWarnings(cmd *cobra.Command, pool string, warnings []string) {
	for _, w := range warnings {
		cmd.PrintErrf("proxyctl: warning: pool %s: %s\n", pool, w)
	}
}

// display is a bar on a terminal, and elsewhere a line now and then.
type display struct {
	out      io.Writer
	bar      *progressbar.ProgressBar
	lastLine time.Time
}

func newDisplay(out io.Writer) *display {
	d := &display{out: out, lastLine: time.Now()}
	if isTerminal(out) {
		d.bar = progressbar.NewOptions(100, progressbar.OptionSetWriter(out), progressbar.OptionSetWidth(barWidth),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false), progressbar.OptionShowDescriptionAtLineEnd())
	}
	return d
}

func (d *display) show(m api.Move) {
	if d.bar != nil {
		// The bar would stop for good at 100, and each step starts it again.
		_ = d.bar.Set(min(percent(m), 99))
		d.bar.Describe(progressText(m))
	} else if time.Since(d.lastLine) >= lineEvery {
		fmt.Fprintf(d.out, "pool %s: %s\n", m.Pool, progressLine(m))
		d.lastLine = time.Now()
	}
}

func (d *display) clear() {
	if d.bar != nil {
		_ = d.bar.Clear()
	}
}

// percent is how much of the present step is done. The steps that list no
// keys are either the first or come after the copy.
func percent(m api.Move) int {
	if m.Total == 0 && slices.Contains([]string{"catch-up", "hold", "switch"}, m.Step) {
		return 100
	}
	return int(min(100, 100*m.Listed/max(m.Total, 1)))
}

func progressLine(m api.Move) string {
	if m.Total == 0 {
		return progressText(m)
	}
	return fmt.Sprintf("%d%% %s", percent(m), progressText(m))
}

func progressText(m api.Move) string {
	parts := []string{m.Step}
	if m.WaitingFor != "" {
		parts = append(parts, "waiting for "+m.WaitingFor)
	}
	if m.KeysPerSecond > 0 {
		parts = append(parts, humanize.Comma(int64(m.KeysPerSecond))+" keys/s")
	}
	if m.SecondsLeft > 0 {
		parts = append(parts, max(seconds(m.SecondsLeft).Round(time.Second), time.Second).String()+" left")
	}
	if m.Restarts > 0 {
		parts = append(parts, english.Plural(m.Restarts, "restart", ""))
	}
	return strings.Join(parts, ", ")
}

func keys(n int64) string { return humanize.Comma(n) + " " + english.PluralWord(int(n), "key", "") }

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
