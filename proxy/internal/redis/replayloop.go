package redis

// Each hop replays all calls before it, so a loop that changes node at every turn would take
// quadratic time. After many hops the proxy therefore looks ahead. A scout runs the script on
// guessed results, and lists the calls to come. Their keys are locked, and each node rehearses
// its own on copies. The scout runs again with those results, until it has no need to guess.
// The writes among the calls are then certain, and are committed together.

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

const (
	// firstLook is how many hops come before a look ahead. Scripts without a loop seldom take as many.
	firstLook = 32
	// A look that finds fewer than worthwhile calls puts off the next for twice as long.
	worthwhile     = 16
	mostRehearsals = 6
	// A scout lists four times the calls made so far, within these bounds.
	leastWindow, mostWindow = 512, 20_000
	// After plainScans calls of SCAN, each asks for twice as many keys as the last, up to
	// widestScan, which Lua can still unpack.
	plainScans, widestScan = 4, 2000
)

// lookout decides when to look ahead.
type lookout struct{ hops, next, pause, scans int }

func (l *lookout) due() bool {
	l.hops++
	return l.hops >= max(l.next, firstLook)
}

func (l *lookout) found(calls int) {
	if l.pause = max(2*l.pause, worthwhile); calls >= worthwhile {
		l.pause = 0
	}
	l.next = l.hops + l.pause
}

func isScan(call []string) bool { return strings.EqualFold(call[0], "scan") }

// widen returns a call as the proxy makes it. No look gets past a SCAN, so a loop of them
// is given fewer turns. COUNT is only a hint to Redis, which takes the last one.
func (l *lookout) widen(call []string) []string {
	if !isScan(call) || len(call)%2 != 0 {
		return call
	}
	l.scans++
	asked := 10 // by default
	for i := 2; i < len(call); i += 2 {
		if strings.EqualFold(call[i], "count") {
			asked, _ = strconv.Atoi(call[i+1])
		}
	}
	if l.scans <= plainScans || asked < 1 || asked >= widestScan {
		return call
	}
	count := min(asked<<min(l.scans-plainScans, bits.Len(widestScan)), widestScan)
	return append(slices.Clip(call), "COUNT", strconv.Itoa(count))
}

// lookAhead follows a hop that has stopped, and reports whether it has added to the log.
func (p *replayer) lookAhead(stop script.Report) (advanced bool, err error) {
	if !p.lookout.due() || isScan(stop.Args) {
		return false, nil
	}
	scout := &script.Scout{
		Window: min(max(4*p.Log.Calls, leastWindow), mostWindow), Results: map[string]string{},
		IgnoresListeners: p.request.callee.facts.IgnoresListeners,
	}
	var report script.Report
	for round := 0; ; round++ {
		if report, _, err = p.hop(scout); err != nil || report.Status != script.Scouted {
			p.lookout.found(0)
			return false, p.txn.Err() // an ordinary hop will meet whatever it was
		} else if round == mostRehearsals {
			break
		}
		if learnt, err := p.rehearse(report, scout.Results); err != nil {
			return false, err
		} else if !learnt {
			break
		}
	}
	if advanced = report.Calls > 0 && p.commitForeseen(report); !advanced {
		report.Calls = 0
	}
	p.lookout.found(report.Calls)
	return advanced, p.txn.Err()
}

// rehearse adds to results those of the foreseen calls, and reports whether any was missing.
func (p *replayer) rehearse(report script.Report, results map[string]string) (learnt bool, err error) {
	var keys [][]byte
	wanted := map[string]*script.KeyCalls{}
	for _, call := range report.Foreseen {
		key := call.Args[1]
		if _, known := results[call.ID]; known || call.ID == "" || wanted[key] != nil {
			continue
		} else if router.Reserved([]byte(key)) {
			results[call.ID] = ""
			continue
		}
		_, expiring := p.Expiring[script.ExpiringID(report.Database, key)]
		keys, wanted[key] = append(keys, []byte(key)), &script.KeyCalls{Expiring: expiring}
	}
	for _, call := range report.Foreseen {
		if key := wanted[call.Args[1]]; key != nil && call.ID != "" {
			key.Calls = append(key.Calls, call)
		}
	}
	if err := p.Lock(keys...); err != nil {
		return false, err
	}
	room := p.room()
	for _, result := range results {
		room -= len(result)
	}
	nodes := p.nodesOf(keys)
	for _, node := range nodes {
		r := &script.Rehearsal{Journal: p.journalIn(report.Database), Version: report.Version, Room: room / len(nodes)}
		for _, key := range keys {
			if p.Owner(key) == node {
				r.Keys = append(r.Keys, wanted[string(key)])
			}
		}
		reply, err := p.runForm(node, &formRun{
			form: script.RehearsalForm, mode: wire.ConnMode{Database: uint16(report.Database)},
			rest: [][]byte{[]byte("0")}, journal: &r.Journal, orders: r.Encode,
		}, wire.Access{})
		if err != nil {
			return false, err
		}
		r.Learn(reply, results)
	}
	return len(keys) > 0, nil
}

// commitForeseen makes the calls that a scout is sure of, and reports whether it could.
func (p *replayer) commitForeseen(report script.Report) bool {
	var steps []txn.Step
	mode, before := wire.ConnMode{Database: uint16(report.Database)}, p.progress
	var used [][]byte
	for _, call := range report.Foreseen[:report.Sure] {
		if call.ID != "" {
			used = append(used, []byte(call.Args[1]))
		}
		if !call.Writes {
			continue
		}
		node := p.Owner([]byte(call.Args[1]))
		if call.ID == "" {
			node = p.node // so that messages keep their order
		}
		i := slices.IndexFunc(steps, func(s txn.Step) bool { return s.Node == node })
		if i < 0 {
			i, steps = len(steps), append(steps, txn.Step{Node: node})
		}
		steps[i].Commands = append(steps[i].Commands, commandsOf(mode, resp.Request(call.Args...))...)
		delete(p.Expiring, script.ExpiringID(report.Database, call.Args[1]))
	}
	p.s.state.reaches.saw(p.request, &p.routes.Pool.Placement, used...)
	p.Log.Add(report)
	if p.Wrote = p.Wrote || len(steps) > 0; len(steps) > 0 && p.write(steps) != nil {
		p.progress = before
		return false
	}
	p.granted = ""
	return true
}
