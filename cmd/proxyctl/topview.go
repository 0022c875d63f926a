package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"ringproxy/internal/admin/api"
)

// drawing is a view, with the room that top has for it.
type drawing struct {
	api.Live
	// only is the index of the one section to draw, or allSections.
	only int
	// rows is the most items in a list, and width the most characters in a line, or 0 for any number.
	rows, width int
	// tight saves lines: the proxies share one, and headings stand out without a blank one above.
	tight bool
}

type section struct {
	name string
	// draw returns a heading and the lines under it, or nothing.
	draw func(drawing) []string
}

// sections start with what matters most, since a screen may cut them short.
var sections = []section{
	{"nodes", drawing.nodes}, {"clients", drawing.clients}, {"commands", drawing.commands}, {"slow", drawing.slow},
	{"errors", drawing.errors}, {"hot", drawing.hot}, {"big", drawing.big}, {"events", drawing.events},
}

const allSections = -1

// lines returns the text of top.
func (d drawing) lines() []string {
	lines := d.heading()
	for i, line := range lines {
		lines[i] = clip(line, d.width)
	}
	for i, s := range sections {
		if d.only != allSections && d.only != i {
			continue
		}
		drawn := s.draw(d)
		if drawn == nil && d.only == i {
			drawn = []string{s.name + ": nothing to list"}
		}
		for n, line := range drawn {
			if line = clip(line, d.width); n == 0 && d.tight {
				line = reverse + line + strings.Repeat(" ", max(d.width-len([]rune(line)), 0)) + plain
			} else if n == 0 {
				lines = append(lines, "")
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func (d drawing) heading() []string {
	s := d.Status
	lines := []string{fmt.Sprintf("ringproxy %s  topology version %d  traffic of %d of %s",
		clockTime(d.At), s.Version, len(d.Proxies), english.Plural(len(s.Proxies), "proxy", "proxies"))}
	lines = append(lines, d.proxies()...)
	var unitemized []string
	for _, p := range d.Proxies {
		if !p.Itemized {
			unitemized = append(unitemized, p.ID)
		}
	}
	if unitemized != nil {
		lines = append(lines, "Until the upgrade ends, clients, commands, errors and big values omit "+strings.Join(unitemized, ", "))
	}
	if d.only != allSections && len(s.Problems) > 0 {
		return append(lines, english.Plural(len(s.Problems), "problem", "")+"; see: proxyctl status")
	}
	var problems strings.Builder
	printProblems(&problems, s.Problems)
	for line := range strings.Lines(problems.String()) {
		if line != "\n" || !d.tight {
			lines = append(lines, strings.TrimSuffix(line, "\n"))
		}
	}
	return lines
}

func (d drawing) proxies() []string {
	var rows [][]string
	var brief []string
	for _, p := range d.Status.Proxies {
		var roles []string
		if p.ID == d.Status.Leader {
			roles = append(roles, "leader")
		}
		if vip := d.Status.VIP; vip != nil && p.ID == vip.Holder {
			roles = append(roles, "VIP "+vip.Address)
		}
		load, clients := "not counted", ""
		if i := slices.IndexFunc(d.Proxies, func(t api.ProxyTraffic) bool { return t.ID == p.ID }); i >= 0 {
			load, clients = rate(d.Proxies[i].Requests)+" req/s", english.Plural(d.Proxies[i].Clients, "client", "")
		}
		rows = append(rows, []string{"  " + p.ID, load, clients, strings.Join(roles, ", ")})
		brief = append(brief, strings.Join(slices.Concat([]string{p.ID, load}, roles), " "))
	}
	if d.tight || rows == nil {
		return []string{"  " + strings.Join(brief, ", ")}
	}
	return layOut(rows, 0)
}

func (d drawing) nodes() []string {
	rows := [][]string{{"POOL, NODE", "STATE", "SHARE", "REQ/S", "HIT RATE", "P50", "P99", "ERR/S"}}
	var moves []string
	for p, t := range d.Pools {
		pool := d.Status.Pools[p]
		rows = append(rows, append([]string{pool.Name, "", ""}, trafficCells(t.Traffic)...))
		for i, n := range t.Nodes {
			share := "-"
			if n.Share > 0 {
				share = fmt.Sprintf("%.1f%%", 100*n.Share)
			}
			rows = append(rows, append([]string{"  " + n.Name, briefState(pool.Nodes[i]), share}, trafficCells(n.Traffic)...))
		}
		if pool.Move != nil && !pool.Move.Done() {
			moves = append(moves, "  move under way: "+progressLine(*pool.Move))
		}
	}
	return append(layOut(rows, d.width), moves...)
}

func briefState(n api.Node) string {
	switch {
	case n.Drained():
		return "drained"
	case n.Ejected:
		return "EJECTED"
	case !n.Up:
		return "DOWN"
	}
	return "up"
}

func trafficCells(t api.Traffic) []string {
	hitRate := "-"
	if t.Hits+t.Misses > 0 {
		hitRate = fmt.Sprintf("%.1f%%", 100*t.Hits/(t.Hits+t.Misses))
	}
	return []string{rate(t.Requests), hitRate, latency(t.P50MS), latency(t.P99MS), rate(t.Errors)}
}

func rate(perSecond float64) string {
	if perSecond > 0 && perSecond < 10 {
		return fmt.Sprintf("%.1f", perSecond)
	}
	return humanize.Comma(int64(perSecond + 0.5))
}

func latency(ms float64) string {
	if ms == 0 {
		return "-"
	} else if ms < 10 {
		return fmt.Sprintf("%.2f ms", ms)
	}
	return fmt.Sprintf("%.0f ms", ms)
}

// clockTime adds the date to a time that is more than a day ago.
func clockTime(t time.Time) string {
	if time.Since(t) > 24*time.Hour {
		return t.Local().Format("Jan 2 15:04")
	}
	return t.Local().Format(time.TimeOnly)
}
