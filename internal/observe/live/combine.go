package live

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/logs"
	"ringproxy/proxy/stats"
	"ringproxy/ring"
)

const (
	// shownItems is the length of each of a pool's lists.
	shownItems  = 20
	shownEvents = 100
	// sameEvent is how far apart two proxies may log one event.
	sameEvent = 5 * time.Second
)

// Report is one proxy's part of the view.
type Report struct {
	ID     string       `json:"id"`
	Window Window       `json:"window"`
	Events []logs.Event `json:"events"`
}

// Combine fills in the Proxies, Pools and Events of a view. Pools and nodes are
// those of the status, in its order; the reports may be of other versions.
func Combine(status api.Status, reports []Report) api.Live {
	view := api.Live{Status: status, At: time.Now(), Proxies: []api.ProxyTraffic{}, Pools: []api.PoolTraffic{}, Events: events(reports)}
	sums := make(map[string]*poolSum, len(status.Pools))
	for _, pool := range status.Pools {
		sums[pool.Name] = &poolSum{nodes: map[string]*sum{}, hot: map[shownKey]float64{}, items: newItems()}
	}
	for _, r := range reports {
		own := api.ProxyTraffic{ID: r.ID, BufferedBytes: r.Window.BufferedBytes, Itemized: r.Window.Itemized}
		for _, w := range r.Window.Pools {
			own.Requests += float64(w.Commands) / r.Window.Seconds
			own.Clients += w.Clients
			if s := sums[w.Name]; s != nil {
				s.add(&r, &w)
			}
		}
		view.Proxies = append(view.Proxies, own)
	}
	for _, pool := range status.Pools {
		view.Pools = append(view.Pools, sums[pool.Name].result(pool))
	}
	return view
}

// sum adds up rates.
type sum struct {
	api.Traffic
	latency latencies
}

func (s *sum) add(n *NodeWindow, seconds float64) {
	s.Hits += float64(n.Hits) / seconds
	s.Misses += float64(n.Misses) / seconds
	s.latency.add(&n.Latency, seconds)
}

func (s *sum) traffic() api.Traffic {
	s.P50MS, s.P99MS = s.latency.percentile(0.5), s.latency.percentile(0.99)
	return s.Traffic
}

// latencies has the rate of each bucket of a stats.Histogram, since percentiles cannot be added.
type latencies [latencyBuckets]float64

func (l *latencies) add(buckets *[latencyBuckets]uint64, seconds float64) {
	for i, count := range buckets {
		l[i] += float64(count) / seconds
	}
}

// percentile interpolates within a bucket, as Prometheus does, and returns
// milliseconds.
func (l *latencies) percentile(part float64) float64 {
	var rank, lower float64
	for _, rate := range l {
		rank += rate * part
	}
	if rank == 0 {
		return 0
	}
	for i, rate := range l[:latencyBuckets-1] {
		upper := milliseconds(stats.LatencyBound(i))
		if rank <= rate {
			return lower + (upper-lower)*rank/rate
		}
		rank, lower = rank-rate, upper
	}
	return lower
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

type poolSum struct {
	sum
	clients int
	nodes   map[string]*sum
	hot     map[shownKey]float64
	items   items
	slow    []slow
}

// shownKey identifies a key, of which only the start may be shown.
type shownKey struct{ key, digest string }

func (k shownKey) compare(other shownKey) int {
	return cmp.Or(cmp.Compare(k.key, other.key), cmp.Compare(k.digest, other.digest))
}

func (p *poolSum) node(name string) *sum {
	if p.nodes[name] == nil {
		p.nodes[name] = new(sum)
	}
	return p.nodes[name]
}

func (p *poolSum) add(r *Report, w *PoolWindow) {
	seconds := r.Window.Seconds
	p.clients += w.Clients
	p.Requests += float64(w.Commands) / seconds
	p.Errors += float64(clientErrors(w, r.Window.Itemized)) / seconds
	p.Hits += float64(w.NearHits) / seconds
	for _, n := range w.Nodes {
		p.sum.add(&n, seconds)
		node := p.node(n.Name)
		node.add(&n, seconds)
		node.Requests += float64(n.Requests) / seconds
		node.Errors += float64(n.Failures+n.ErrorReplies) / seconds
	}
	for _, hot := range w.HotKeys {
		p.hot[shownKey{hot.Key, hot.Digest}] += hot.PerSecond
	}
	for _, s := range w.Slow {
		p.slow = append(p.slow, describeSlow(r.ID, s))
	}
	p.items.add(r.ID, w, seconds)
}

// clientErrors counts the errors that a pool's clients got. Refusals include failures
// and the nodes' error replies, which are all that a window without them has.
func clientErrors(w *PoolWindow, itemized bool) (count uint64) {
	if itemized {
		for _, r := range w.Refusals {
			count += r.Recent
		}
		return count
	}
	for _, n := range w.Nodes {
		count += n.ErrorReplies
	}
	return count + w.Failures
}

func (p *poolSum) result(pool api.Pool) api.PoolTraffic {
	t := api.PoolTraffic{Name: pool.Name, Traffic: p.traffic(), Clients: p.clients, Nodes: []api.NodeTraffic{}, HotKeys: []api.HotKey{}}
	// Only a Redis Cluster has Slots. Owners has the shares and owners of other pools.
	shares := map[string]float64{}
	for _, slots := range pool.Slots {
		shares[slots.Node] += float64(slots.Last-slots.First+1) / ring.SlotCount
	}
	for _, n := range pool.Nodes {
		t.Nodes = append(t.Nodes, api.NodeTraffic{Name: n.Name, Share: shares[n.Name], Traffic: p.node(n.Name).traffic()})
	}
	hottest := slices.SortedFunc(maps.Keys(p.hot), func(a, b shownKey) int { return cmp.Or(cmp.Compare(p.hot[b], p.hot[a]), a.compare(b)) })
	for _, k := range first(hottest, shownItems) {
		t.HotKeys = append(t.HotKeys, api.HotKey{Key: k.key, Digest: k.digest, Node: slotOwner(pool, k.key), PerSecond: p.hot[k]})
	}
	t.Slow = mergeSlow(p.slow)
	t.BusiestClients, t.BusiestCommands = p.items.busiestClients(), p.items.busiestCommands()
	t.BiggestValues, t.Refusals = p.items.biggestValues(), p.items.commonestRefusals()
	return t
}

func slotOwner(pool api.Pool, shown string) string {
	key, whole := stats.ParseShownKey(shown)
	slot := ring.Slot(key)
	for _, slots := range pool.Slots {
		if whole && slots.First <= slot && slot <= slots.Last {
			return slots.Node
		}
	}
	return ""
}

// events lists once what several proxies logged alike at about the same time.
func events(reports []Report) []api.Event {
	var all []api.Event
	for _, r := range reports {
		for _, e := range r.Events {
			all = append(all, api.Event{At: e.At, Level: e.Level.String(), Proxies: []string{r.ID}, Message: e.Message, Details: e.Details})
		}
	}
	slices.SortStableFunc(all, func(a, b api.Event) int { return a.At.Compare(b.At) })
	merged := []api.Event{}
	latest := map[[2]string]int{}
	for _, e := range all {
		text := [2]string{e.Message, e.Details}
		if i, seen := latest[text]; seen && e.At.Sub(merged[i].At) < sameEvent && !slices.Contains(merged[i].Proxies, e.Proxies[0]) {
			merged[i].Proxies = append(merged[i].Proxies, e.Proxies[0])
			slices.Sort(merged[i].Proxies)
			continue
		}
		latest[text], merged = len(merged), append(merged, e)
	}
	slices.Reverse(merged)
	return first(merged, shownEvents)
}

func first[T any](items []T, n int) []T { return items[:min(len(items), n)] }
