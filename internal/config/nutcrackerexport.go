package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"ringproxy/internal/shell"
	"ringproxy/ring"
	"ringproxy/router"
)

// twemproxyDistributions has Twemproxy's name for each distribution that it has.
var twemproxyDistributions = map[ring.Distribution]string{ring.Ketama: "ketama", ring.Modulo: "modula", ring.Random: "random"}

// ExportNutcracker writes a nutcracker.yml under which Twemproxy finds every key of the pools. It refuses,
// with Problems, a pool whose keys Twemproxy would miss or leave less protected. The warnings
// name what else is lost. It leaves redis_auth empty, so Twemproxy does not start until that is filled in.
func ExportNutcracker(t router.Topology) (_ []byte, warnings Problems, _ error) {
	var in inspector
	if t.VIP != nil {
		in.warn("", "Twemproxy holds no vip; give %s to a host by other means", t.VIP.Address)
	}
	pools := newMapping(0)
	for _, p := range t.Pools {
		in.subject = "pool " + quote(p.Name) + ": "
		fillDefaults(&p.Placement)
		in.twemproxyPlaces(&p)
		in.twemproxyProtects(&p)
		in.twemproxyLacks(&p)
		pools.set(p.Name, exportNutcrackerPool(&p))
	}
	var refusals Problems
	for _, f := range in.findings {
		if f.warning {
			warnings = append(warnings, Problem{Message: f.message})
		} else {
			refusals = append(refusals, Problem{Message: f.message})
		}
	}
	if refusals != nil {
		return nil, nil, refusals.tidy()
	}
	file, err := encode(pools.Node)
	return file, warnings.tidy(), err
}

// placedAsTwemproxy reports whether Twemproxy has the placement's distribution and hash.
func placedAsTwemproxy(p *router.Placement) bool {
	return twemproxyDistributions[p.Distribution] != "" && slices.Contains(ring.TwemproxyHashes(), p.Hash)
}

// twemproxyPlaces refuses a pool whose keys are not where Twemproxy would look.
func (in *inspector) twemproxyPlaces(p *router.Pool) {
	if p.Protocol == router.RedisCluster {
		in.fail("", "Twemproxy cannot serve a Redis Cluster; connect the clients to the cluster itself")
		return
	}
	if p.Move != nil || slices.ContainsFunc(p.Nodes, func(n router.Node) bool { return n.Ejected }) {
		in.fail("", "keys are moving, or a node is ejected; wait until proxyctl status shows neither")
	}
	nodes := router.Undrained(p.Nodes)
	if len(nodes) > 1 && !placedAsTwemproxy(&p.Placement) {
		in.fail("", "Twemproxy has no distribution %s with the hash %s, so it would miss most keys; move them first with: proxyctl set-distribution ketama --pool %s",
			p.Distribution, p.Hash, shell.Word(p.Name))
	}
	if len(nodes) > 1 && len(p.Together) > 0 {
		in.fail("", "Twemproxy has no together rules, so it would miss their keys; spread them first with: proxyctl apart PREFIX --pool %s", shell.Word(p.Name))
	}
	for _, addr := range append(addrsOf(nodes), p.Listen) {
		if router.Network(addr) == "unix" && (addr[0] != '/' || strings.Contains(addr, " ")) || router.Network(addr) == "tcp" && strings.HasSuffix(addr, ":0") {
			in.fail("", "Twemproxy cannot use the address %s; it needs a port above 0, or a socket's full path with no space in it", quote(addr))
		}
	}
}

func addrsOf(nodes []router.Node) (addrs []string) {
	for _, n := range nodes {
		addrs = append(addrs, n.Addr)
	}
	return addrs
}

// usedSetting is a setting's name, and whether a pool uses it.
type usedSetting struct {
	name string
	used bool
}

func namesOfUsed(settings ...usedSetting) string {
	var names []string
	for _, s := range settings {
		if s.used {
			names = append(names, s.name)
		}
	}
	return strings.Join(names, ", ")
}

// twemproxyProtects refuses a pool that Twemproxy would open up, or could not reach.
func (in *inspector) twemproxyProtects(p *router.Pool) {
	if lacking := namesOfUsed(
		usedSetting{"users", len(p.Users) > 0}, usedSetting{"tls", p.TLS != nil}, usedSetting{"proxy_protocol", len(p.ProxyProtocol) > 0},
		usedSetting{"backend_tls", p.BackendTLS != nil}, usedSetting{"backend_user", p.BackendUser != "" && (p.Protocol != router.Redis || p.BackendUser != router.DefaultUser)},
		usedSetting{"password for memcached", p.Protocol == router.Memcached && p.Password != ""},
	); lacking != "" {
		in.fail("", "Twemproxy has no %s; to do without, save the output of a plain export, delete those settings from it, and export that file with --config", lacking)
	} else if p.Password != "" || p.BackendPassword != "" {
		in.warn("", "fill in redis_auth with the password itself. Twemproxy has only that one, which it asks of clients and sends to the servers")
	}
}

// twemproxyLacks names what stops working under Twemproxy.
func (in *inspector) twemproxyLacks(p *router.Pool) {
	if lost := namesOfUsed(
		usedSetting{"failover to replicas (only the present primaries are listed)", hasReplicas(p)},
		usedSetting{"transactions, or scripts across nodes", p.AtomicCrossNode},
		usedSetting{fmt.Sprintf("SELECT (it serves only database %d)", p.Database), len(p.Databases) > 1},
		usedSetting{"near_cache, fill_guard or ttl_jitter", slices.ContainsFunc(p.Rules, shields)},
		usedSetting{"failed_reads: miss", p.FailedReadsMiss}, usedSetting{"long_keys: hash", p.HashLongKeys},
		usedSetting{"listening on IPv6 beside IPv4", strings.HasPrefix(p.Listen, ":")},
		usedSetting{"purge of old values when an ejected server returns", p.Rehash},
	); lost != "" {
		in.warn("", "Twemproxy has no %s", lost)
	}
}

func exportNutcrackerPool(p *router.Pool) *yaml.Node {
	listen := toTwemproxyAddr(p.Listen)
	if p.ListenMode != 0 {
		listen += fmt.Sprint(" ", formatMode(p.ListenMode))
	}
	pool := newMapping(0).set("listen", leaf(listen))
	if placedAsTwemproxy(&p.Placement) { // or else there is one node
		pool.set("distribution", leaf(twemproxyDistributions[p.Distribution])).set("hash", leaf(p.Hash))
	}
	if p.HashTag != "" {
		pool.set("hash_tag", leaf(p.HashTag))
	}
	if p.Protocol == router.Redis {
		pool.set("redis", leaf(true)).set("redis_db", leaf(p.Database))
	}
	if p.Password != "" || p.BackendPassword != "" {
		pool.set("redis_auth", &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", LineComment: "fill in the password"})
	}
	if p.Timeout > 0 {
		pool.set("timeout", leaf(millis(p.Timeout)))
	}
	if p.Rehash {
		pool.set("auto_eject_hosts", leaf(true)).
			set("server_failure_limit", leaf(cmp.Or(p.FailureLimit, nutcrackerFailureLimit))).
			set("server_retry_timeout", leaf(cmp.Or(millis(p.RetryTimeout), nutcrackerRetryMillis)))
	}
	return pool.set("servers", list(0, router.Undrained(p.Nodes), func(n router.Node) *yaml.Node {
		return leaf(fmt.Sprintf("%s:%d %s", toTwemproxyAddr(n.Addr), max(n.Weight, 1), n.Name))
	})).Node
}

func millis(d time.Duration) int { return int((d + time.Millisecond - 1) / time.Millisecond) }
