package redis

// LATENCY's events are those of the nodes' own monitors. Its histograms are this proxy's.

import (
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/info"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/setting"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

var latestRequest = resp.Request("LATENCY", "LATEST")

// spike is an event's latest sample, at a Unix time, and the worst that it has had. Both are in milliseconds.
type spike struct{ at, latest, worst int }

// latestSpikes merges replies to LATENCY LATEST, by event.
func latestSpikes(results []wire.Result) map[string]spike {
	spikes := map[string]spike{}
	for _, result := range results {
		for _, row := range resp.Elements(result.Reply) {
			fields := resp.Elements(row)
			if len(fields) < 4 {
				continue
			}
			event, next := string(resp.Text(fields[0])), spike{integerOf(fields[1]), integerOf(fields[2]), integerOf(fields[3])}
			kept := spikes[event]
			if next.at > kept.at || next.at == kept.at && next.latest > kept.latest {
				kept.at, kept.latest = next.at, next.latest
			}
			kept.worst = max(kept.worst, next.worst)
			spikes[event] = kept
		}
	}
	return spikes
}

func planLatencyLatest(routes *router.Routes) plan {
	return plan{toEveryNode(routes, latestRequest), func(results []wire.Result) []byte {
		answers, err := anyAnswered(results)
		if err != nil {
			return failure(err)
		}
		spikes := latestSpikes(answers)
		reply := redcon.AppendArray(nil, len(spikes))
		for _, event := range slices.Sorted(maps.Keys(spikes)) {
			s := spikes[event]
			reply = appendIntegers(appendStrings(redcon.AppendArray(reply, 4), event), s.at, s.latest, s.worst)
		}
		return reply
	}}
}

// keptSamples is how many samples of an event Redis keeps.
const keptSamples = 160

// planLatencyHistory keeps the worst sample of each second, as one server does.
func planLatencyHistory(r request, routes *router.Routes) plan {
	if err := checkNames(r.args[2:]); err != nil {
		return settled(failure(err))
	}
	return plan{toEveryNode(routes, r.frame), func(results []wire.Result) []byte {
		answers, err := anyAnswered(results)
		if err != nil {
			return failure(err)
		}
		worst := map[int]int{}
		for _, answer := range answers {
			for _, row := range resp.Elements(answer.Reply) {
				if sample := resp.Elements(row); len(sample) >= 2 {
					worst[integerOf(sample[0])] = max(worst[integerOf(sample[0])], integerOf(sample[1]))
				}
			}
		}
		times := slices.Sorted(maps.Keys(worst))
		times = times[max(len(times)-keptSamples, 0):]
		reply := redcon.AppendArray(nil, len(times))
		for _, at := range times {
			reply = appendIntegers(redcon.AppendArray(reply, 2), at, worst[at])
		}
		return reply
	}}
}

// planLatencyReset counts an event once, however many nodes had it.
func planLatencyReset(r request, routes *router.Routes) plan {
	events := r.args[2:]
	if err := checkNames(events); err != nil {
		return settled(failure(err))
	}
	before := toEveryNode(routes, latestRequest)
	return plan{slices.Concat(before, toEveryNode(routes, r.frame)), func(results []wire.Result) []byte {
		if err := problem(results...); err != nil {
			return failure(err)
		}
		count := 0
		for event := range latestSpikes(results[:len(before)]) {
			if len(events) == 0 || slices.ContainsFunc(events, func(name []byte) bool { return resp.Is(name, setting.Lower(event)) }) {
				count++
			}
		}
		return redcon.AppendInt(nil, int64(count))
	}}
}

// planLatencyHistogram takes a command's name to cover its subcommands.
func (s *session) planLatencyHistogram(names [][]byte) plan {
	if err := checkNames(names); err != nil {
		return settled(failure(err))
	}
	return plan{merge: func([]wire.Result) []byte {
		commands := slices.DeleteFunc(info.Commands(s.state.counts.Figures(s.peer.Pool().Figures)), func(c stats.Command) bool {
			parent, _, _ := strings.Cut(c.Name, "|")
			named := func(name []byte) bool { return resp.Is(name, c.Name) || resp.Is(name, parent) }
			return c.Calls == 0 || len(names) > 0 && !slices.ContainsFunc(names, named)
		})
		d := s.dialect()
		reply := d.AppendMap(nil, len(commands))
		for _, c := range commands {
			reply = redcon.AppendUint(appendStrings(d.AppendMap(appendStrings(reply, c.Name), 2), "calls"), c.Calls)
			steps := cumulativeSteps(&c.Latency)
			reply = appendIntegers(d.AppendMap(appendStrings(reply, "histogram_usec"), len(steps)/2), steps...)
		}
		return reply
	}}
}

// cumulativeSteps returns, for each bucket in use, its bound in microseconds and the calls up to
// that. No call took longer than all together, which bounds the last bucket.
func cumulativeSteps(h *stats.Histogram) (steps []int) {
	calls := 0
	for i, n := range h.Buckets {
		bound := stats.LatencyBound(i)
		if i == len(h.Buckets)-1 {
			bound = max(bound, h.Sum)
		}
		if calls += int(n); n > 0 {
			steps = append(steps, int(bound.Microseconds()), calls)
		}
	}
	return steps
}

func appendIntegers(dst []byte, values ...int) []byte {
	for _, n := range values {
		dst = redcon.AppendInt(dst, int64(n))
	}
	return dst
}
