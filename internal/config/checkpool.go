package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/secret"
	"ringproxy/ring"
	"ringproxy/router"
)

func (in *inspector) pool(at path, p *router.Pool) {
	if !isWord(strings.ReplaceAll(p.Name, " ", "_"), maxPoolName) || p.Name != strings.TrimSpace(p.Name) {
		in.fail(at, "a pool's name is 1 to %d bytes, all printable, with no space at either end; rename it", maxPoolName)
	}
	before := len(in.findings)
	switch p.Protocol {
	case router.Redis:
		if p.HashLongKeys {
			in.fail(at.key("long_keys"), "long_keys is for memcached pools, since Redis takes keys of any length; remove it")
		}
		in.databases(at.key("databases"), p)
	case router.Memcached:
		in.memcached(at, p)
	case router.RedisCluster:
		in.redisCluster(at, p)
	default:
		in.fail(at.key("protocol"), `say what it speaks with "protocol: redis" or "protocol: memcached"`)
	}
	if err := checkAddr(p.Listen, true); err != nil {
		in.fail(at.key("listen"), "listen %v", err)
	} else if p.ListenMode != 0 && router.Network(p.Listen) != "unix" {
		in.fail(at.key("listen_mode"), "listen_mode is for a Unix socket; remove it, or listen on a path")
	}

	in.nodes(at.key("nodes"), p)
	in.rules(at.key("rules"), p)
	in.shielding(at, p)
	in.distribution(at, &p.Placement)
	if !slices.ContainsFunc(in.findings[before:], func(f finding) bool { return !f.warning }) {
		in.compiles(at, &p.Placement)
	}
	in.crossNode(at.key("cross_node_multi"), p)
	in.failures(at, p)
	in.credentials(at, p)
	in.users(at.key("users"), p)
	in.balancers(at.key("proxy_protocol"), p)
}

// memcached refuses the settings that only Redis can honour.
func (in *inspector) memcached(at path, p *router.Pool) {
	if p.BackendPassword != "" && p.BackendUser == "" {
		in.fail(at.key("backend_password"), "memcached logs in with a name too; add backend_user")
	} else if strings.Contains(p.BackendUser+secretText(p.BackendPassword), " ") {
		in.fail(at.key("backend_password"), "memcached cannot take a space in backend_user or backend_password; choose others")
	}
	for key, set := range map[string]bool{
		"database": p.Database != 0, "databases": len(p.Databases) > 0, "replication": p.SyncReplication, "promote": p.PromoteAny,
		"read_from": p.ReadFromReplicas, "cross_node_multi": p.CrossNode() != router.CrossNodeSplit,
	} {
		if set {
			in.fail(at.key(key), "%s is for Redis pools; remove it", key)
		}
	}
}

// secretText returns a literal password, and nothing for one that is only named.
func secretText(password string) string {
	if secret.Masked(password) == password {
		return ""
	}
	return password
}

func (in *inspector) nodes(at path, p *router.Pool) {
	if len(p.Nodes) == 0 {
		in.fail(at, "there are no nodes; list at least one server")
	} else if len(p.Nodes) > ring.MaxNodes {
		in.fail(at, "there are %d nodes; the limit is %d", len(p.Nodes), ring.MaxNodes)
		return
	} else if len(router.Undrained(p.Nodes)) == 0 {
		in.fail(at, "every node has weight 0, so the keys have nowhere to go; give one a weight")
	}
	names, servers := map[string]bool{}, map[string]*router.Node{}
	for i := range p.Nodes {
		n, at := &p.Nodes[i], at.item(i)
		name := quote(n.Name)
		if err := checkAddr(n.Addr, false); err != nil {
			in.fail(at.key("addr"), "a node's addr %v", err)
			continue
		}
		switch other := servers[n.Addr]; {
		case !isWord(n.Name, maxNodeName):
			in.fail(at.key("name"), "node %s: a name is 1 to %d bytes, with no spaces", name, maxNodeName)
		case names[n.Name]:
			in.fail(at.key("name"), "two nodes are named %s; remove or rename one", name)
		case n.Addr == p.Listen:
			in.fail(at.key("addr"), "node %s has the pool's own listen address; give its server's", name)
		case other != nil && len(other.Replicas)+len(n.Replicas) > 0:
			in.fail(at.key("addr"), "%s already serves node %s; with replicas, a server belongs to one node", quote(n.Addr), quote(other.Name))
		case other != nil:
			in.warn(at.key("addr"), "nodes %s and %s share a server, so moves will be refused", quote(other.Name), name)
		}
		names[n.Name], servers[n.Addr] = true, n
		if n.Weight < 0 || n.Weight > ring.MaxWeight {
			in.fail(at.key("weight"), "node %s has weight %d; use 0 to %d", name, n.Weight, ring.MaxWeight)
		}
		if n.Drained && slices.ContainsFunc(p.Slots, func(r ring.SlotRange) bool { return r.Node == n.Name }) {
			in.fail(at.key("slots"), "node %s has weight 0, and so can have no slots; give them to other nodes, or remove every node's slots to have them dealt", name)
		}
		if len(n.Replicas) > 0 && p.Protocol == router.Memcached {
			in.fail(at.key("replicas"), `node %s has replicas, but memcached does not replicate; remove them, and see "on_failure: rehash"`, name)
		} else {
			in.replicas(at.key("replicas"), n, servers)
		}
	}
}

func (in *inspector) replicas(at path, n *router.Node, servers map[string]*router.Node) {
	if len(n.Replicas) > maxReplicas {
		in.fail(at, "node %s has %d replicas; the limit is %d", quote(n.Name), len(n.Replicas), maxReplicas)
		return
	}
	for i, addr := range n.Replicas {
		if err := checkAddr(addr, false); err != nil {
			in.fail(at.item(i), "node %s: a replica %v", quote(n.Name), err)
		} else if router.Network(addr) == "unix" || router.Network(n.Addr) == "unix" {
			in.fail(at.item(i), "node %s: Redis replicates over TCP only; give host:port for the node and its replicas", quote(n.Name))
		} else if other := servers[addr]; other != nil {
			in.fail(at.item(i), "%s already serves node %s; a replica needs a server of its own", quote(addr), quote(other.Name))
		}
		servers[addr] = n
	}
}

// distribution checks that each setting of a placement suits its distribution.
func (in *inspector) distribution(at path, p *router.Placement) {
	d := cmp.Or(p.Distribution, ring.VirtualNodes)
	if p.VNodes != 0 && d != ring.VirtualNodes {
		in.fail(at.key("vnodes"), "vnodes is for the ring distribution, not %s; remove it", d)
	}
	if len(p.Slots) > 0 && d.SlotCount() == 0 {
		in.fail(at.key("nodes"), `nodes list slots, which %s does not use; remove them, or set "distribution: slots"`, d)
	}
	if len(p.Together) > 0 && d == ring.Random {
		in.fail(at.key("rules"), "the random distribution cannot keep keys together; remove the rules")
	}
	if slices.Contains(ring.Hashes(), p.Hash) && !slices.Contains(d.Hashes(), p.Hash) {
		in.fail(at.key("hash"), "the %s distribution always hashes with %s; remove hash", d, strings.Join(d.Hashes(), " or "))
	}
	if p.HashTag != "" && len(p.HashTag) != 2 {
		in.fail(at.key("hash_tag"), `hash_tag is %s; give an opening and a closing character, such as "{}", or "" for none`, quote(p.HashTag))
	} else if d.SlotCount() > 0 && p.HashTag != "" && p.HashTag != "{}" {
		in.fail(at.key("hash_tag"), `the %s distribution always uses the tag "{}"; remove hash_tag`, d)
	}
	if d == ring.Ketama && p.Hash == "crc32" && len(p.Nodes) > 1 {
		in.warn(at.key("hash"), "ketama with crc32 puts nearly every key on one node, as in Twemproxy; crc32a spreads them")
	}
}

// compiles leaves the last word to the code that will place the keys, unless
// the rings would take too much memory to build.
func (in *inspector) compiles(at path, p *router.Placement) {
	weight, vnodes := 0, cmp.Or(p.VNodes, ring.DefaultVNodes)
	for _, n := range p.Nodes {
		weight += n.EffectiveWeight()
	}
	switch cmp.Or(p.Distribution, ring.VirtualNodes) {
	case ring.VirtualNodes:
		if vnodes <= ring.MaxPoints/weight {
			in.points += vnodes * weight
		}
	case ring.Slots, ring.Codis:
		in.points += p.Distribution.SlotCount()
	default:
		in.points += ketamaPointsPerNode * len(p.Nodes)
	}
	if in.points > maxPoints {
		in.fail(at, "with this pool the rings pass the limit of %d points in all; lower vnodes or the weights", maxPoints)
	} else if _, err := router.NewLocator(*p); err != nil {
		in.fail(at.key("nodes"), "%v", err)
	}
}

const ketamaPointsPerNode = 160

func (in *inspector) failures(at path, p *router.Pool) {
	if p.Timeout != 0 && p.Timeout < time.Millisecond {
		in.fail(at.key("timeout"), "timeout is %v; use at least 1ms, or 0 for none", p.Timeout)
	}
	if p.Database < 0 || p.FailureLimit < 0 || p.RetryTimeout < 0 {
		in.fail(at, "database, failure_limit and retry_timeout cannot be negative")
	}
	if p.RetryTimeout != 0 && !p.Rehash {
		in.warn(at.key("retry_timeout"), `retry_timeout has no effect without "on_failure: rehash"`)
	}
	if p.Protocol != router.Redis || hasReplicas(p) {
		return
	}
	if p.PromoteAny {
		in.warn(at.key("promote"), "promote: any has no effect until a node has replicas")
	}
	if p.ReadFromReplicas {
		in.warn(at.key("read_from"), "read_from: replicas has no effect until a node has replicas")
	}
}

func hasReplicas(p *router.Pool) bool {
	return slices.ContainsFunc(p.Nodes, func(n router.Node) bool { return len(n.Replicas) > 0 })
}

func (in *inspector) credentials(at path, p *router.Pool) {
	in.password(at.key("password"), "password", p.Password)
	in.password(at.key("backend_password"), "backend_password", p.BackendPassword)
	if p.BackendUser != "" && p.BackendPassword == "" {
		in.fail(at.key("backend_user"), "backend_user needs a backend_password; add one")
	}
	if t := p.TLS; t != nil && (t.Cert == "" || t.Key == "") {
		in.fail(at.key("tls"), "tls needs both cert and key; give the paths of two PEM files")
	} else if t != nil && t.ServerName != "" {
		in.fail(at.key("tls").key("server_name"), "server_name is for backend_tls; remove it")
	}
	if t := p.BackendTLS; t != nil && (t.Cert == "") != (t.Key == "") {
		in.fail(at.key("backend_tls"), "backend_tls has only one of cert and key; give both or neither")
	}
}
