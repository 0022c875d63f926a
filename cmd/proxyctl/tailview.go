package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
)

var requestHeading = []string{"TIME", "PROXY", "POOL", "CLIENT", "NAME", "MS", "OUTCOME", "NODE", "IN", "OUT", "COMMAND", "KEY"}

// requestLines prints a tail's requests, a line each. Its columns widen as they must.
type requestLines struct {
	out     *bufio.Writer
	json    bool
	widths  []int
	printed int
}

func newRequestLines(out io.Writer, asJSON bool) *requestLines {
	l := &requestLines{out: bufio.NewWriter(out), json: asJSON, widths: make([]int, len(requestHeading))}
	widen(l.widths, [][]string{requestCells(api.Request{MS: 10, RequestBytes: 1000, ReplyBytes: 1000})}) // room for the usual
	return l
}

func (l *requestLines) print(requests []api.Request) error {
	encoder := json.NewEncoder(l.out)
	encoder.SetEscapeHTML(false)
	var rows [][]string
	for _, r := range requests {
		if l.json {
			_ = encoder.Encode(r) // a failure stays in out
		} else if rows = append(rows, requestCells(r)); l.printed == 0 {
			rows = slices.Insert(rows, 0, requestHeading)
		}
		l.printed++
	}
	widen(l.widths, rows)
	for _, row := range rows {
		fmt.Fprintln(l.out, joinCells(row, l.widths, " "))
	}
	return l.out.Flush()
}

func requestCells(r api.Request) []string {
	if r.Keys > 1 {
		r.Key += fmt.Sprintf(" (of %d keys)", r.Keys)
	}
	cells := []string{
		r.At.Local().Format("15:04:05.000"), r.Proxy, r.Pool, r.Client, shorten(r.ClientName, roomyCell), fmt.Sprintf("%.2f", r.MS), r.Outcome, r.Node,
		strconv.Itoa(r.RequestBytes), strconv.Itoa(r.ReplyBytes), r.Command, r.Key,
	}
	for i, cell := range cells {
		cells[i] = cmp.Or(oneLine(cell), "-")
	}
	return cells
}

// dropNoticeInterval keeps warnings of dropped requests from filling the screen.
const dropNoticeInterval = 5 * time.Second

// coverage tells, on stderr, of all that a tail does not show.
type coverage struct {
	cmd *cobra.Command
	// uncovered has the proxies that are left out now, and incomplete those that may have
	// had requests that were neither shown nor counted.
	uncovered, incomplete map[string]bool
	dropped               uint64
	warnedAt              time.Time
}

func newCoverage(cmd *cobra.Command, proxies []api.TailedProxy) *coverage {
	covered := slices.DeleteFunc(slices.Clone(proxies), func(p api.TailedProxy) bool { return p.Uncovered != "" })
	cmd.PrintErrf("proxyctl: following %d of %s\n", len(covered), english.Plural(len(proxies), "proxy", "proxies"))
	return &coverage{cmd: cmd, uncovered: map[string]bool{}, incomplete: map[string]bool{}}
}

func (c *coverage) note(proxies []api.TailedProxy) {
	before := c.dropped
	for _, p := range proxies {
		id := oneLine(p.ID)
		switch {
		case p.Uncovered != "" && !c.uncovered[id]:
			warnAll(c.cmd, fmt.Sprintf("proxy %s is not covered: %s", id, oneLine(p.Uncovered)))
		case p.Gap:
			warnAll(c.cmd, fmt.Sprintf("proxy %s is covered from now, after a gap in which its requests were not counted", id))
			c.incomplete[id] = true
		case p.Uncovered == "" && c.uncovered[id]:
			c.cmd.PrintErrf("proxyctl: proxy %s is covered again\n", id)
		}
		if c.dropped += p.Dropped; p.Uncovered != "" {
			c.uncovered[id] = true
		} else {
			delete(c.uncovered, id)
		}
	}
	if c.dropped > before && time.Since(c.warnedAt) >= dropNoticeInterval {
		warnAll(c.cmd, humanize.Comma(int64(c.dropped))+" dropped so far: more match than a tail can carry, or they were not read in time")
		c.warnedAt = time.Now()
	}
}

func (c *coverage) sumUp(shown int) {
	summary := fmt.Sprintf("%s %s shown, %s dropped", humanize.Comma(int64(shown)), english.PluralWord(shown, "request", ""), humanize.Comma(int64(c.dropped)))
	if maps.Copy(c.incomplete, c.uncovered); len(c.incomplete) > 0 {
		summary += ", and an unknown number missed on " + strings.Join(slices.Sorted(maps.Keys(c.incomplete)), ", ")
	}
	c.cmd.PrintErrln("proxyctl: " + summary)
}
