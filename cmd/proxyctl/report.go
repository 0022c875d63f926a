package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// printReport says what a move that has ended cost: a summary, and a line for each loss.
func printReport(out io.Writer, m api.Move) {
	fmt.Fprintf(out, "pool %s: %s\n", m.Pool, costLine(m))
	for _, loss := range m.Losses {
		fmt.Fprintf(out, "pool %s: %s\n", m.Pool, loss.What)
	}
	if len(m.Dropped) > 0 {
		fmt.Fprintf(out, "pool %s: dropped as too big: %s\n", m.Pool, strings.Join(m.Dropped, ", "))
	}
}

// printLastMove is the report as status shows it.
func printLastMove(out io.Writer, m api.Move) {
	outcome := m.Outcome + ", "
	if m.Outcome == switched {
		outcome = ""
	}
	fmt.Fprintf(out, "  last change: %s%s\n", outcome, costLine(m))
	for _, loss := range m.Losses {
		fmt.Fprintf(out, "    %s\n", printable(loss.What))
	}
}

func costLine(m api.Move) string {
	parts := []string{keys(m.KeysMoved) + " moved", lostText(m)}
	if m.Outcome != switched || m.StraysOnly {
		parts = parts[1:]
	}
	if m.StraysRehomed > 0 {
		parts = append(parts, strays(m.StraysRehomed)+" rehomed")
	}
	if m.StraysDeleted > 0 {
		parts = append(parts, strays(m.StraysDeleted)+" deleted")
	}
	if m.StraysUncounted {
		parts = append(parts, "an unknown number of strays handled just before an interruption")
	} else if m.StraysOnly && m.StraysRehomed+m.StraysDeleted == 0 {
		parts = append(parts, "no stray deleted or rehomed")
	}
	return fmt.Sprintf("%s, in %v; longest pause %.1f ms", strings.Join(parts, ", "), seconds(m.Seconds).Round(time.Millisecond), m.LongestPauseMS)
}

func lostText(m api.Move) string {
	counted, _ := router.SumLosses(m.Losses)
	switch {
	case m.KeysLost != nil && m.KeysEvicted > 0:
		return fmt.Sprintf("%s lost (%s evicted)", humanize.Comma(*m.KeysLost), humanize.Comma(m.KeysEvicted))
	case m.KeysLost != nil:
		return humanize.Comma(*m.KeysLost) + " lost"
	case counted > 0:
		return "an unknown number lost (" + humanize.Comma(counted) + " counted)"
	}
	return "an unknown number lost"
}

func strays(n int64) string { return humanize.Comma(n) + " " + english.PluralWord(int(n), "stray", "") }
