package config

import (
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/store"
	"ringproxy/ring"
	"ringproxy/router"
)

func vipFields(vip *router.VIP) []field {
	return []field{text("address", &vip.Address), text("interface", &vip.Interface)}
}

func limitFields(l *router.Limits) []field {
	return []field{
		size("value_size", &l.ValueSize), number("arguments", &l.Arguments, 1), size("line_length", &l.LineLength),
		number("clients", &l.Clients, 1), size("client_buffer", &l.ClientBuffer), size("total_buffer", &l.TotalBuffer),
	}
}

func listenerFields(p *router.Pool) []field {
	return []field{
		choice("protocol", &p.Protocol, string(router.Redis), string(router.Memcached), string(router.RedisCluster)),
		text("listen", &p.Listen),
		scalar("listen_mode", &p.ListenMode, parseMode, formatMode),
	}
}

func settingFields(p *router.Pool, crossNode *router.CrossNode) []field {
	return []field{
		choice("distribution", &p.Distribution, ring.Distributions()...),
		number("vnodes", &p.VNodes, 1),
		choice("hash", &p.Hash, ring.Hashes()...),
		text("hash_tag", &p.HashTag),
		duration("timeout", &p.Timeout),
		number("database", &p.Database, 0),
		toggle("on_failure", &p.Rehash, "fail", "rehash"),
		number("failure_limit", &p.FailureLimit, 1),
		duration("retry_timeout", &p.RetryTimeout),
		toggle("failed_reads", &p.FailedReadsMiss, "error", "miss"),
		toggle("replication", &p.SyncReplication, "async", "sync"),
		toggle("promote", &p.PromoteAny, "current", "any"),
		toggle("read_from", &p.ReadFromReplicas, "primary", "replicas"),
		crossNodeField(crossNode),
		toggle("long_keys", &p.HashLongKeys, "refuse", "hash"),
		size("near_cache_memory", &p.NearCacheMemory),
		choice("near_cache_eviction", &p.NearCacheEviction, store.Policies()...),
		number("recent_keys", &p.RecentKeys, 0),
		passwordField("password", &p.Password),
		literalField("backend_user", &p.BackendUser),
		passwordField("backend_password", &p.BackendPassword),
	}
}

func nodeFields(n *router.Node) []field {
	return []field{text("name", &n.Name), text("addr", &n.Addr), number("weight", &n.Weight, 0)}
}

func tlsFields(t *router.TLS) []field {
	return []field{literalField("cert", &t.Cert), literalField("key", &t.Key), literalField("ca", &t.CA), literalField("server_name", &t.ServerName)}
}

// readTopology reads a file of our own format.
func readTopology(top value) (t router.Topology) {
	top.read(
		nested("pools", func(v value) {
			for i, pool := range v.entries() {
				t.Pools = append(t.Pools, readPool(pool.at(v.path.item(i))))
			}
		}),
		nested("vip", func(v value) {
			t.VIP = &router.VIP{}
			v.read(vipFields(t.VIP)...)
		}),
		nested("limits", func(v value) { v.read(limitFields(&t.Limits)...) }),
	)
	return t
}

func readPool(v value) router.Pool {
	p := router.Pool{Name: v.name}
	p.Distribution = ring.VirtualNodes
	v.name = "pool " + quote(p.Name)
	var crossNode router.CrossNode
	found := v.read(slices.Concat(listenerFields(&p), settingFields(&p, &crossNode), []field{
		nested("nodes", func(v value) {
			for _, item := range v.items() {
				readNode(item, &p.Placement)
			}
		}),
		nested("databases", func(v value) { p.Databases = readDatabases(v) }),
		nested("rules", func(v value) { p.Rules = readRules(v, &p.Placement) }),
		nested("users", func(v value) { p.Users = readUsers(v) }),
		nested("proxy_protocol", func(v value) { p.ProxyProtocol = readBalancers(v) }),
		nested("tls", func(v value) { p.TLS = readTLS(v) }),
		nested("backend_tls", func(v value) { p.BackendTLS = readTLS(v) }),
	})...)

	if _, set := found["timeout"]; !set {
		p.UseDefaultTimeout()
	}
	if _, set := found["hash_tag"]; !set {
		p.HashTag = defaultHashTag(p.Protocol)
	}
	if _, set := found["distribution"]; !set {
		p.Distribution = defaultDistribution(p.Protocol)
	}
	if _, set := found["replication"]; !set {
		defaultReplication(&p)
	}
	if crossNode == "" {
		defaultCrossNode(&p)
	} else {
		p.SetCrossNode(crossNode)
	}
	fillDefaults(&p.Placement)
	slices.SortFunc(p.Slots, func(a, b ring.SlotRange) int { return a.First - b.First })
	return p
}

// readNode adds a node, given as a mapping or as just its address.
func readNode(v value, p *router.Placement) {
	n := router.Node{Weight: 1}
	var slots []ring.SlotRange
	if v.node.Value != "" {
		n.Addr, _ = v.text()
	} else {
		v.read(append(nodeFields(&n),
			nested("replicas", func(v value) {
				for _, item := range v.items() {
					addr, _ := item.text()
					n.Replicas = append(n.Replicas, addr)
				}
			}),
			nested("slots", func(v value) { slots = readSlots(v) }),
		)...)
	}
	n.SetWeight(n.Weight)
	if n.Name == "" {
		n.Name = n.Addr
	}
	for _, r := range slots {
		r.Node = n.Name
		p.Slots = append(p.Slots, r)
	}
	p.Nodes = append(p.Nodes, n)
}

func readSlots(v value) (slots []ring.SlotRange) {
	for _, item := range v.items() {
		text, ok := item.text()
		if !ok {
			continue
		}
		from, to, isRange := strings.Cut(text, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(strings.TrimSpace(from))
		last, errLast := strconv.Atoi(strings.TrimSpace(to))
		if errFirst != nil || errLast != nil {
			item.fail("%s is not a slot or a range of them, such as 0-5460", quote(text))
			continue
		}
		slots = append(slots, ring.SlotRange{First: first, Last: last})
	}
	return slots
}

// readTLS reads a mapping of files, or true or false for TLS with none.
func readTLS(v value) *router.TLS {
	t, on := &router.TLS{}, true
	if v.node.Value != "" {
		boolean(v.name, &on).read(v)
	} else {
		v.read(tlsFields(t)...)
	}
	if !on {
		return nil
	}
	return t
}
