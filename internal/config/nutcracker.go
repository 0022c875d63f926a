package config

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"ringproxy/internal/secret"
	"ringproxy/ring"
	"ringproxy/router"
)

// Twemproxy's defaults.
const (
	nutcrackerFailureLimit = 2
	nutcrackerRetryMillis  = 30000
	// memcachedPort is left out of a server's name, as libmemcached does.
	memcachedPort = 11211
)

// isNutcracker reports whether a file has pools at its top level, where ours
// has them under "pools".
func isNutcracker(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode {
		return false
	}
	for _, pool := range root.Content {
		if has(pool, "servers", yaml.SequenceNode) || has(pool, "listen", yaml.ScalarNode) && !has(pool, "nodes", yaml.SequenceNode) {
			return true
		}
	}
	return false
}

func has(mapping *yaml.Node, key string, kind yaml.Kind) bool {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if strings.EqualFold(mapping.Content[i].Value, key) && mapping.Content[i+1].Kind == kind {
			return true
		}
	}
	return false
}

func readNutcracker(top value) (t router.Topology) {
	for i, pool := range top.entries() {
		t.Pools = append(t.Pools, readNutcrackerPool(pool.at(top.path.key("pools").item(i))))
	}
	return t
}

func readNutcrackerPool(v value) router.Pool {
	p := router.Pool{Name: v.name, Protocol: router.Memcached}
	p.Distribution = ring.Ketama
	var redis bool
	timeout, failureLimit, retry := 0, nutcrackerFailureLimit, nutcrackerRetryMillis
	v.name = "pool " + quote(p.Name)
	found := v.read(append(ignoredFields(),
		nested("listen", func(v value) { readNutcrackerListen(v, &p) }),
		nested("servers", func(servers value) {
			for _, item := range servers.at(v.path.key("nodes")).items() {
				p.Nodes = append(p.Nodes, readServer(item))
			}
		}),
		choice("hash", &p.Hash, ring.Hashes()...),
		text("hash_tag", &p.HashTag),
		choice("distribution", &p.Distribution, "ketama", "modula", "random"),
		boolean("redis", &redis),
		text("redis_auth", &p.Password),
		number("redis_db", &p.Database, 0),
		number("timeout", &timeout, 0),
		boolean("auto_eject_hosts", &p.Rehash),
		number("server_failure_limit", &failureLimit, 0),
		number("server_retry_timeout", &retry, 0),
	)...)
	if v.reader.unread[v.path.key("servers")] {
		v.reader.unread[v.path.key("nodes")] = true
	}

	if p.Distribution == "modula" {
		p.Distribution = ring.Modulo
	}
	fillDefaults(&p.Placement)
	p.Timeout = time.Duration(timeout) * time.Millisecond
	if p.Rehash {
		p.FailureLimit, p.RetryTimeout = max(failureLimit, 1), time.Duration(max(retry, 1))*time.Millisecond
		found["auto_eject_hosts"].warn("auto_eject_hosts becomes on_failure: rehash, which moves only an ejected server's keys; " +
			"during an ejection a Twemproxy in front of the same servers places keys differently")
	}
	if redis {
		p.Protocol, p.BackendPassword = router.Redis, p.Password
		defaultReplication(&p)
		p.SetCrossNode(router.CrossNodeSplit)
		p.CrossNodeUnstated = true
	}
	switch auth := found["redis_auth"]; {
	case p.Password == "":
	case !redis:
		auth.fail(`redis_auth is set in a memcached pool; add "redis: true" or remove it`)
		p.Password = ""
	case secret.Masked(p.Password) != secret.Mask:
		auth.warn("redis_auth has the form ${...}, so it names a variable or a file; Twemproxy takes it as the password itself")
	case looksLikeReference(p.Password):
		auth.warn("redis_auth looks like the name of a variable or a file, but is the password itself, as in Twemproxy; to name one, write ${NAME} or ${file:PATH}")
	}
	if !redis && p.Database != 0 {
		found["redis_db"].warn("redis_db is ignored in a memcached pool, as in Twemproxy")
		p.Database = 0
	}
	return p
}

// ignoredFields are the settings that have no counterpart here. Each warns
// unless its value is one of those that change nothing.
func ignoredFields() []field {
	ignored := func(f field, why string, harmless ...any) field {
		return nested(f.key, func(v value) {
			if f.read(v); !v.reader.unread[v.path] && !slices.Contains(harmless, f.show()) {
				v.warn("%s is ignored: %s", f.key, why)
			}
		})
	}
	return []field{
		ignored(number("backlog", new(int), 0), "the accept queue is as long as net.core.somaxconn allows"),
		ignored(number("client_connections", new(int), 0), "Twemproxy ignores it too; our own format has limits.clients", 0),
		ignored(number("server_connections", new(int), 1), "each worker keeps one pipelined connection to each server", 1),
		ignored(boolean("preconnect", new(bool)), "a worker connects to a server on its first request for it", "false"),
		ignored(boolean("reuseport", new(bool)), "one process uses every core, so run one and set --workers", "false"),
		boolean("tcpkeepalive", new(bool)), // always on
	}
}

// readNutcrackerListen reads host:port, or a socket path and an optional mode.
func readNutcrackerListen(v value, p *router.Pool) {
	listen, _ := v.text()
	if router.Network(listen) == "tcp" {
		if p.Listen = fromTwemproxyAddr(listen); strings.HasPrefix(listen, "*:") {
			v.warn("the host * is loopback for Twemproxy, so the pool listens on localhost; write 0.0.0.0 for every IPv4 address, or ::1 for clients that use IPv6")
		}
		return
	}
	socket, mode, hasMode := cutLast(listen, " ")
	if p.Listen = socket; hasMode {
		var err error
		if p.ListenMode, err = parseMode(mode); err != nil {
			v.fail("the socket's mode is %s; %v", quote(mode), err)
		}
	}
}

func readServer(v value) router.Node {
	entry, ok := v.text()
	n, err := parseServer(entry)
	if ok && err != nil {
		v.fail("server %s: %v", quote(entry), err)
	}
	return n
}

// parseServer reads "host:port:weight" or "/socket:weight" and an optional
// name. The name that Twemproxy would derive matters, for it places the keys.
func parseServer(entry string) (router.Node, error) {
	entry, name, _ := cutLast(entry, " ")
	addr, weight, _ := cutLast(strings.TrimSpace(entry), ":")
	n := router.Node{Name: addr + ":", Addr: addr}
	var err error
	n.Weight, err = strconv.Atoi(weight)
	host, port, hasPort := cutLast(addr, ":")
	tcp := router.Network(addr) == "tcp"
	switch {
	case err != nil || tcp && !hasPort:
		return router.Node{}, errors.New(`write host:port:weight or /socket:weight, as in "10.0.0.1:6379:1", then a space and a name if it has one`)
	case n.Weight < 1:
		return router.Node{}, errors.New("the weight must be at least 1")
	case tcp:
		n.Name, n.Addr = addr, fromTwemproxyAddr(addr)
		if number, _ := strconv.Atoi(port); number == memcachedPort {
			n.Name = host
		}
	}
	if name != "" {
		n.Name = name
	}
	return n, nil
}
