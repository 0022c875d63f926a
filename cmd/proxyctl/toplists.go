package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"ringproxy/internal/admin/api"
)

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

// drawList returns a table of the first items, or nothing if there are none. Where there
// are several pools, its second column names each item's.
func drawList[T any](d drawing, items []inPool[T], heading []string, cells func(T) []string) []string {
	if len(items) == 0 {
		return nil
	}
	row := func(pool string, cells []string) []string {
		if len(d.Pools) > 1 {
			cells = slices.Insert(cells, 1, pool)
		}
		for i, cell := range cells {
			cells[i] = cmp.Or(oneLine(cell), "-")
		}
		return cells
	}
	rows := [][]string{row("POOL", heading)}
	for _, it := range items[:min(len(items), d.rows)] {
		rows = append(rows, row(it.pool, cells(it.item)))
	}
	return layOut(rows, d.width)
}

func busiestClients(pools []api.PoolTraffic) []inPool[api.ClientTraffic] {
	return acrossPools(pools, func(p api.PoolTraffic) []api.ClientTraffic { return p.BusiestClients },
		func(a, b api.ClientTraffic) int { return cmp.Compare(b.Requests, a.Requests) })
}

func (d drawing) clients() []string {
	heading := []string{"CLIENT", "CONNS", "REQ/S", "ERR/S", "IN/S", "OUT/S", "?LATEST", "?BUSIEST CONNECTION"}
	return drawList(d, busiestClients(d.Pools), heading, func(c api.ClientTraffic) []string {
		return []string{
			named(c.Host, c.Name), strconv.Itoa(c.Connections), rate(c.Requests), rate(c.Errors),
			humanize.IBytes(uint64(c.RequestBytes)), humanize.IBytes(uint64(c.ReplyBytes)), c.Command, c.Busiest + " on " + c.Proxy,
		}
	})
}

func busiestCommands(pools []api.PoolTraffic) []inPool[api.CommandTraffic] {
	return acrossPools(pools, func(p api.PoolTraffic) []api.CommandTraffic { return p.BusiestCommands },
		func(a, b api.CommandTraffic) int { return cmp.Compare(b.Requests, a.Requests) })
}

func (d drawing) commands() []string {
	return drawList(d, busiestCommands(d.Pools), []string{"COMMAND", "REQ/S", "ERR/S", "MEAN", "P99"}, func(c api.CommandTraffic) []string {
		return []string{c.Name, rate(c.Requests), rate(c.Errors), latency(c.MeanMS), latency(c.P99MS)}
	})
}

// slowInPool is what api.Shortlist needs of an inPool.
type slowInPool inPool[api.Slow]

func (s slowInPool) Culprit() bool { return s.item.Culprit() }

func (d drawing) slow() []string {
	var all []slowInPool
	for _, s := range acrossPools(d.Pools, func(p api.PoolTraffic) []api.Slow { return p.Slow }, func(a, b api.Slow) int { return b.At.Compare(a.At) }) {
		all = append(all, slowInPool(s))
	}
	var listed []inPool[api.Slow]
	for _, s := range api.Shortlist(all, d.rows) {
		listed = append(listed, inPool[api.Slow](s))
	}
	heading := []string{"SLOW", "TOOK", "NODE", "ROLE", "CLIENT", "?PROXY", "?REPLY", "REQUEST", "?BEHIND"}
	return drawList(d, listed, heading, func(s api.Slow) []string {
		client, proxy, reply := named(s.Client, s.ClientName), s.Proxy, humanize.IBytes(uint64(s.ReplyBytes))
		if s.Foreign { // the proxy only found it in the node's slow log
			if proxy, reply = "", ""; s.ClientName == "" {
				client = "outside: " + client
			}
		}
		return []string{clockTime(s.At), latency(s.MS), s.Node, slowRole(s), client, proxy, reply, slowRequest(s), s.Behind}
	})
}

func slowRole(s api.Slow) string {
	switch {
	case s.Role == "large":
		return "BIG VALUE"
	case s.Culprit():
		return "CULPRIT"
	case s.Others > 0:
		return fmt.Sprintf("%s +%d", s.Role, s.Others)
	}
	return s.Role
}

func slowRequest(s api.Slow) string {
	kind := "(read)" // all that an earlier release tells
	if s.Write {
		kind = "(write)"
	}
	return strings.TrimSpace(cmp.Or(s.Command, kind) + " " + s.Key)
}

func (d drawing) errors() []string {
	refusals := acrossPools(d.Pools, func(p api.PoolTraffic) []api.Refusal { return p.Refusals },
		func(a, b api.Refusal) int { return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), b.At.Compare(a.At)) })
	return drawList(d, refusals, []string{"ERROR", "ERR/S", "TOTAL", "LATEST", "COMMAND", "CLIENT", "?PROXY"}, func(r api.Refusal) []string {
		return []string{r.Cause, rate(r.PerSecond), humanize.Comma(int64(r.Total)), clockTime(r.At), r.Command, named(r.Client, r.ClientName), r.Proxy}
	})
}

func hotKeys(pools []api.PoolTraffic) []inPool[api.HotKey] {
	return acrossPools(pools, func(p api.PoolTraffic) []api.HotKey { return p.HotKeys },
		func(a, b api.HotKey) int { return cmp.Compare(b.PerSecond, a.PerSecond) })
}

func (d drawing) hot() []string {
	return drawList(d, hotKeys(d.Pools), []string{"HOT, REQ/S", "NODE", "KEY"}, func(k api.HotKey) []string {
		return []string{rate(k.PerSecond), k.Node, keyText(k.Key, k.Digest)}
	})
}

func (d drawing) big() []string {
	values := acrossPools(d.Pools, func(p api.PoolTraffic) []api.BigValue { return p.BiggestValues },
		func(a, b api.BigValue) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return drawList(d, values, []string{"BIG VALUE", "NODE", "?SEEN", "CLIENT", "?PROXY", "REQUEST"}, func(v api.BigValue) []string {
		return []string{humanize.IBytes(uint64(v.Bytes)), v.Node, clockTime(v.At), named(v.Client, v.ClientName), v.Proxy, v.Command + " " + keyText(v.Key, v.Digest)}
	})
}

func (d drawing) events() []string {
	if len(d.Events) == 0 {
		return nil
	}
	rows := [][]string{{"EVENT", "LEVEL", "PROXY", "MESSAGE"}}
	for _, e := range d.Events[:min(len(d.Events), d.rows)] {
		rows = append(rows, []string{clockTime(e.At), e.Level, strings.Join(e.Proxies, ","), oneLine(e.Message + " " + e.Details)})
	}
	return layOut(rows, 0) // a sentence is better cut at its end
}

// named shows a client's address with the name that it has given itself, if any.
func named(addr, name string) string { return strings.TrimSpace(addr + " " + name) }

// keyText tells apart keys that were cut.
func keyText(key, digest string) string {
	if digest != "" {
		return key + "… #" + digest
	}
	return key
}
