package live

import (
	"cmp"
	"slices"

	"ringproxy/internal/admin/api"
	"ringproxy/proxy/stats"
)

// items adds up one pool's traffic by client, by command, by value and by cause of error.
type items struct {
	clients  map[clientID]clientSum
	commands map[string]commandSum
	values   map[shownKey]api.BigValue
	refusals map[stats.Cause]api.Refusal
}

type clientID struct{ host, name string }

type clientSum struct {
	api.ClientTraffic
	busiestRequests float64
}

// commandSum has rates, so that windows of different lengths can be added.
type commandSum struct {
	api.CommandTraffic
	calls, busyMS float64
	latency       latencies
}

func newItems() items {
	return items{map[clientID]clientSum{}, map[string]commandSum{}, map[shownKey]api.BigValue{}, map[stats.Cause]api.Refusal{}}
}

func sender(proxy string, s stats.Sender) api.Sender {
	return api.Sender{Proxy: proxy, Client: s.Client, ClientName: s.ClientName}
}

func (it items) add(proxy string, w *PoolWindow, seconds float64) {
	for _, c := range w.ByClient {
		it.addClient(proxy, c)
	}
	for i := range w.ByCommand {
		it.addCommand(&w.ByCommand[i], seconds)
	}
	for _, v := range w.Biggest {
		it.addValue(proxy, v)
	}
	for _, r := range w.Refusals {
		it.addRefusal(proxy, r, seconds)
	}
}

func (it items) addClient(proxy string, c stats.Client) {
	id := clientID{c.Host, c.Name}
	sum, seen := it.clients[id]
	sum.Host, sum.Name = c.Host, c.Name
	sum.Connections += c.Connections
	sum.Requests += c.Requests
	sum.Errors += c.Errors
	sum.RequestBytes += c.RequestBytes
	sum.ReplyBytes += c.ReplyBytes
	if !seen || c.BusiestRequests > sum.busiestRequests {
		sum.Busiest, sum.Proxy, sum.Command, sum.busiestRequests = c.Busiest, proxy, c.Command, c.BusiestRequests
	}
	it.clients[id] = sum
}

func (it items) addCommand(c *stats.Command, seconds float64) {
	sum := it.commands[c.Name]
	sum.Name = c.Name
	sum.Requests += float64(c.Calls+c.Rejected) / seconds
	sum.Errors += float64(c.Failed+c.Rejected) / seconds
	sum.calls += float64(c.Calls) / seconds
	sum.busyMS += milliseconds(c.Latency.Sum) / seconds
	sum.latency.add(&c.Latency.Buckets, seconds)
	it.commands[c.Name] = sum
}

// addValue keeps each key's biggest sighting, and the latest of equal ones.
func (it items) addValue(proxy string, v stats.Value) {
	key := shownKey{v.Key, v.Digest}
	if known := it.values[key]; cmp.Or(cmp.Compare(v.Bytes, known.Bytes), v.At.Compare(known.At)) > 0 {
		it.values[key] = api.BigValue{Key: v.Key, Digest: v.Digest, Node: v.Node, Bytes: v.Bytes, At: v.At, Command: v.Command, Sender: sender(proxy, v.Sender)}
	}
}

func (it items) addRefusal(proxy string, r RefusalWindow, seconds float64) {
	sum := it.refusals[r.Cause]
	sum.Cause = string(r.Cause)
	sum.PerSecond += float64(r.Recent) / seconds
	sum.Total += r.Count
	if r.At.After(sum.At) {
		sum.At, sum.Command, sum.Sender = r.At, r.Command, sender(proxy, r.Sender)
	}
	it.refusals[r.Cause] = sum
}

// busiestClients is in order of requests. Its last places go to those with the most bytes,
// since a few huge replies load a node as much as many small ones.
func (it items) busiestClients() []api.ClientTraffic {
	const placesForBytes = 5
	byRequests := func(a, b api.ClientTraffic) int {
		return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Name, b.Name))
	}
	all := ranked(it.clients, func(c clientSum) api.ClientTraffic { return c.ClientTraffic }, byRequests)
	slices.SortStableFunc(all[min(len(all), shownItems-placesForBytes):], func(a, b api.ClientTraffic) int {
		return cmp.Compare(b.RequestBytes+b.ReplyBytes, a.RequestBytes+a.ReplyBytes)
	})
	all = first(all, shownItems)
	slices.SortFunc(all, byRequests)
	return all
}

func (it items) busiestCommands() []api.CommandTraffic {
	return first(ranked(it.commands, commandSum.traffic, func(a, b api.CommandTraffic) int {
		return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Name, b.Name))
	}), shownItems)
}

func (c commandSum) traffic() api.CommandTraffic {
	if c.calls > 0 {
		c.MeanMS, c.P99MS = c.busyMS/c.calls, c.latency.percentile(0.99)
	}
	return c.CommandTraffic
}

func (it items) biggestValues() []api.BigValue {
	return first(ranked(it.values, func(v api.BigValue) api.BigValue { return v }, func(a, b api.BigValue) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), shownKey{a.Key, a.Digest}.compare(shownKey{b.Key, b.Digest}))
	}), shownItems)
}

// commonestRefusals puts the causes that have stopped last, the latest of them first.
func (it items) commonestRefusals() []api.Refusal {
	return ranked(it.refusals, func(r api.Refusal) api.Refusal { return r }, func(a, b api.Refusal) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), b.At.Compare(a.At), cmp.Compare(a.Cause, b.Cause))
	})
}

// ranked returns some sums in order, as the API shows them. It is never nil.
func ranked[K comparable, S, T any](sums map[K]S, show func(S) T, order func(a, b T) int) []T {
	all := make([]T, 0, len(sums))
	for _, sum := range sums {
		all = append(all, show(sum))
	}
	slices.SortFunc(all, order)
	return all
}
