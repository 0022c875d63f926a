// Package metrics presents one proxy to Prometheus. It counts nothing itself:
// a scrape reads what the workers and the cluster already keep, so requests pay
// nothing for it, and the series of a pool or node go when that does.
//
//	mux.Handle("GET /metrics", metrics.Handler(source, log))
//
// Alert rules and dashboards depend on the names, so add and never rename.
package metrics

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"ringproxy/ha/cluster"
	"ringproxy/ha/move"
	"ringproxy/internal/observe/survey"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

const (
	maxScrapes    = 8
	scrapeTimeout = 10 * time.Second
)

// Scrape is all that one scrape reports.
type Scrape struct {
	Release string
	Ready   bool
	// HoldsVIP means nothing unless the topology has a VIP.
	HoldsVIP bool
	// Rejected is whether the last reload of the topology file was.
	Rejected bool
	// MemoryBudget and TotalBuffer are the limits in force, in bytes.
	MemoryBudget, TotalBuffer int

	Stats    stats.Proxy
	Cluster  cluster.Status
	Topology router.Topology
	// Moves has the newest move of each pool, on the leader alone.
	Moves map[string]move.Status
	// Usage returns what a pool's primary last said of its memory.
	Usage func(pool, addr string) survey.Usage

	hideKeys bool
}

// WithoutKeys returns the scrape with no key prefix in any label.
func (s Scrape) WithoutKeys() Scrape {
	s.hideKeys = true
	return s
}

// Handler answers scrapes, calling source once for each.
func Handler(source func() Scrape, log *slog.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(source), collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn), ErrorHandling: promhttp.ContinueOnError,
		MaxRequestsInFlight: maxScrapes, Timeout: scrapeTimeout,
	})
}

type collector func() Scrape

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, f := range families {
		descs <- f.desc
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	s := c()
	out := sink(metrics)
	out.process(&s)
	out.cluster(&s)
	for i := range s.Stats.Pools {
		out.traffic(&s.Stats.Pools[i])
		out.busyPrefixes(&s.Topology, &s.Stats.Pools[i], s.hideKeys)
	}
	for i := range s.Topology.Pools {
		pool := &s.Topology.Pools[i]
		out.placement(pool)
		out.memory(pool, s.Usage)
		out.move(pool, s.Moves[pool.Name])
	}
}

// family is a metric with all its series.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// families lists every family that the package's variables declare.
var families []*family

func declare(kind prometheus.ValueType, name, help string, labels []string) *family {
	f := &family{prometheus.NewDesc("ringproxy_"+name, help, labels, nil), kind}
	families = append(families, f)
	return f
}

func counter(name, help string, labels ...string) *family {
	return declare(prometheus.CounterValue, name, help, labels)
}

func gauge(name, help string, labels ...string) *family {
	return declare(prometheus.GaugeValue, name, help, labels)
}

func histogram(name, help string, labels ...string) *family {
	return declare(prometheus.UntypedValue, name, help, labels)
}

// sink takes the series of one scrape.
type sink chan<- prometheus.Metric

func put[N int | int64 | uint64 | float64](out sink, f *family, value N, labels ...string) {
	metric, err := prometheus.NewConstMetric(f.desc, f.kind, float64(value), labels...)
	out.send(f, metric, err)
}

// send leaves out a series that cannot be made, and has the cause logged.
func (out sink) send(f *family, metric prometheus.Metric, err error) {
	if err != nil {
		metric = prometheus.NewInvalidMetric(f.desc, err)
	}
	out <- metric
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}
