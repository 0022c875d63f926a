package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"ringproxy/internal/admin/api"
)

// drawView returns the text of top, with at most rows hot keys, slow requests
// and events. What matters most comes first, since a screen may cut it short.
func drawView(view api.Live, rows int) string {
	var text strings.Builder
	out := newTable(&text)
	drawHeading(out, view)
	printProblems(out, view.Status.Problems)
	for i, pool := range view.Pools {
		drawPool(out, view.Status.Pools[i], pool)
	}
	drawHotKeys(out, view.Pools, rows)
	drawSlow(out, view.Pools, rows)
	drawList(out, "EVENT\tLEVEL\tPROXY\tMESSAGE", view.Events, rows, func(e api.Event) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s", clockTime(e.At), e.Level, strings.Join(e.Proxies, ","), printable(e.Message+" "+e.Details))
	})
	_ = out.Flush() // to memory
	return text.String()
}

func drawHeading(out io.Writer, view api.Live) {
	s := view.Status
	fmt.Fprintf(out, "ringproxy %s  topology version %d  traffic of %d of %s\n",
		clockTime(view.At), s.Version, len(view.Proxies), english.Plural(len(s.Proxies), "proxy", "proxies"))
	for _, p := range s.Proxies {
		var roles []string
		if p.ID == s.Leader {
			roles = append(roles, "leader")
		}
		if s.VIP != nil && p.ID == s.VIP.Holder {
			roles = append(roles, "VIP "+s.VIP.Address)
		}
		load := "not counted\t"
		if i := slices.IndexFunc(view.Proxies, func(t api.ProxyTraffic) bool { return t.ID == p.ID }); i >= 0 {
			load = rate(view.Proxies[i].Requests) + " req/s\t" + english.Plural(view.Proxies[i].Clients, "client", "")
		}
		fmt.Fprintf(out, "  %s\t%s\t%s\n", p.ID, load, strings.Join(roles, ", "))
	}
}

func drawPool(out io.Writer, pool api.Pool, t api.PoolTraffic) {
	fmt.Fprint(out, "\nPOOL, NODE\tSTATE\tSHARE\tREQ/S\tHIT RATE\tP50\tP99\tERRORS/S\n")
	fmt.Fprintf(out, "%s\t\t\t%s\n", pool.Name, trafficCells(t.Traffic))
	for i, n := range t.Nodes {
		state, share := "up", "-"
		if pool.Nodes[i].Drained() {
			state = "drained"
		} else if pool.Nodes[i].Ejected {
			state = "EJECTED"
		} else if !pool.Nodes[i].Up {
			state = "DOWN"
		}
		if n.Share > 0 {
			share = fmt.Sprintf("%.1f%%", 100*n.Share)
		}
		fmt.Fprintf(out, "  %s\t%s\t%s\t%s\n", n.Name, state, share, trafficCells(n.Traffic))
	}
	if pool.Move != nil && !pool.Move.Done() {
		fmt.Fprintf(out, "  move under way: %s\n", progressLine(*pool.Move))
	}
}

func trafficCells(t api.Traffic) string {
	hitRate := "-"
	if t.Hits+t.Misses > 0 {
		hitRate = fmt.Sprintf("%.1f%%", 100*t.Hits/(t.Hits+t.Misses))
	}
	return strings.Join([]string{rate(t.Requests), hitRate, latency(t.P50MS), latency(t.P99MS), rate(t.Errors)}, "\t")
}

// inPool is an item of a list that covers all pools.
type inPool[T any] struct {
	pool string
	item T
}

func acrossPools[T any](pools []api.PoolTraffic, items func(api.PoolTraffic) []T, order func(a, b T) int) (all []inPool[T]) {
	for _, pool := range pools {
		for _, item := range items(pool) {
			all = append(all, inPool[T]{pool.Name, item})
		}
	}
	slices.SortStableFunc(all, func(a, b inPool[T]) int { return order(a.item, b.item) })
	return all
}

func drawHotKeys(out io.Writer, pools []api.PoolTraffic, rows int) {
	hot := acrossPools(pools, func(p api.PoolTraffic) []api.HotKey { return p.HotKeys },
		func(a, b api.HotKey) int { return cmp.Compare(b.PerSecond, a.PerSecond) })
	drawList(out, "HOT, REQ/S\tPOOL\tNODE\tKEY", hot, rows, func(h inPool[api.HotKey]) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s", rate(h.item.PerSecond), h.pool, cmp.Or(h.item.Node, "-"), h.item.Key)
	})
}

func drawSlow(out io.Writer, pools []api.PoolTraffic, rows int) {
	slow := acrossPools(pools, func(p api.PoolTraffic) []api.Slow { return p.Slow }, func(a, b api.Slow) int { return b.At.Compare(a.At) })
	drawList(out, "SLOW\tTOOK\tPOOL\tNODE\tKIND\tREPLY\tKEY", slow, rows, func(p inPool[api.Slow]) string {
		s, kind := p.item, "read"
		if s.Write {
			kind = "write"
		}
		return strings.Join([]string{clockTime(s.At), latency(s.MS), p.pool, s.Node, kind, humanize.IBytes(uint64(s.ReplyBytes)), s.Key}, "\t")
	})
}

func drawList[T any](out io.Writer, heading string, items []T, rows int, row func(T) string) {
	for i, item := range items[:min(len(items), rows)] {
		if i == 0 {
			fmt.Fprintf(out, "\n%s\n", heading)
		}
		fmt.Fprintln(out, row(item))
	}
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
