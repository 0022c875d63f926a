package config_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"ringproxy/internal/config"
)

func edit(old, replacement string) string { return strings.Replace(minimal, old, replacement, 1) }

// Each mistake gives one message, on the right line, and none shows a password.
func TestMistakes(t *testing.T) {
	memcached, cluster := edit("redis", "memcached"), edit("redis", "redis-cluster")
	for _, tt := range []struct{ file, want string }{
		{"# nothing\n", "f: the file is empty"},
		{"a sentence", `f:1: the file must hold indented "key: value" lines`},
		{"pools:", "f:1: there are no pools"},
		{minimal + "---\n" + minimal, "f:7: a second YAML document"},
		{minimal + "# caf\xe9\n", "save the file as UTF-8"},
		{strings.Repeat("#", config.MaxFileSize+1), "larger than the limit of 4 MiB"},
		{edit("    listen", "\tlisten"), "f:4: not valid YAML: the line is indented with a tab"},
		{edit(": redis", ":\u00a0redis"), "f:3: not valid YAML: the line has a no-break space"},
		{"```yaml\n" + minimal + "```", "f:1: not valid YAML: the file is inside a Markdown fence"},
		{edit("127.0.0.1:7001", "[::1]:7001"), "quote values that have [ ]"},
		{edit("pools", "pool"), `f:1: unknown key "pool"; did you mean "pools"?`},
		{edit("nodes", "nodse"), `f:5: unknown key "nodse"; did you mean "nodes"?`},
		{edit("nodes", "servers"), `f:5: unknown key "servers"; did you mean "nodes"?`},
		{edit("redis", "memcache"), `f:3: protocol is "memcache"; did you mean "memcached"?`},
		{cluster + "    distribution: ring", `f:7: pool "cache": distribution does not apply to redis-cluster`},
		{cluster + "    database: 1", "database does not apply"},
		{cluster + "    on_failure: rehash", "on_failure does not apply"},
		{cluster + "    replication: sync", "replication does not apply"},
		{cluster + "    promote: any", "promote does not apply"},
		{memcached + "    promote: any", "promote is for Redis pools"},
		{minimal + "    promote: all", "use current or any"},
		{cluster + "    read_from: replicas", "read_from does not apply"},
		{cluster + "    hash: md5", "always hashes with crc16"},
		{cluster + "    hash_tag: ''", "always uses the tag"},
		{cluster + "    rules: [{prefix: a, together: true}]", "together does not apply"},
		{cluster + "      - {addr: b:1, slots: [0-9]}", `f:7: pool "cache": node "b:1" is only a seed`},
		{cluster + "      - /run/redis.sock", "over TCP only"},
		{edit("    protocol: redis\n", ""), `f:2: pool "cache": say what it speaks`},
		{edit("cache:", `"cache ":`), `f:2: pool "cache ": a pool's name`},
		{edit("127.0.0.1:6380", "6380"), `f:4: pool "cache": listen is "6380"; give host:port`},
		{edit("7001", "70001"), "use a port from 1 to 65535"},
		{edit("127.0.0.1:7001", "127.0.1:7001"), `addr is "127.0.1:7001"; give host:port`},
		{edit("127.0.0.1:7001", "redis://:hunter2@host:7001"), `f:6: pool "cache": a node's addr is a URL`},
		{edit("7001", "6380"), "the pool's own listen address"},
		{edit("      - ", "      "), "f:5: nodes must be a list"},
		{minimal + "      -\n", "f:7: pool \"cache\": a node's addr is missing"},
		{minimal + "      - 127.0.0.1:7001", `f:7: pool "cache": two nodes are named`},
		{minimal + "      - {addr: b:1, weight: 1.9}", `f:7: weight is "1.9"; use a whole number`},
		{minimal + "      - {addr: b:1, weight: 9000}", "lower vnodes or the weights"},
		{minimal + "      - {addr: b:1, replicas: [127.0.0.1:7001]}", "a replica needs a server of its own"},
		{minimal + "  other: {protocol: redis, listen: ':1', nodes: [{addr: 'b:1', replicas: ['127.0.0.1:7001']}]}", `f:7: pool "other": "127.0.0.1:7001" also serves pool "cache"`},
		{minimal + "      - {addr: b:1, slots: [0-9]}\n    distribution: slots", "slots 10-16383 have no node"},
		{memcached + "      - {addr: b:1, replicas: [c:1]}", `f:7: pool "cache": node "b:1" has replicas, but memcached does not replicate`},
		{memcached + "    database: 1", "database is for Redis pools"},
		{memcached + "    backend_password: hunter2", "add backend_user"},
		{minimal + "    long_keys: hash", "long_keys is for memcached pools"},
		{minimal + "    listen: :1", `f:7: "listen" is already set on line 4`},
		{minimal + "    timeout: 400", `f:7: timeout is "400"; use a number and a unit`},
		{minimal + "    timeout: -1s", "use a number and a unit"},
		{minimal + "    hash_tag: {}", "f:7: hash_tag must be a single value; put it in quotes"},
		{minimal + "    hash_tag: '{'", "give an opening and a closing character"},
		{minimal + "    distribution: modula", `did you mean "modulo"?`},
		{minimal + "    distribution: ketama\n    vnodes: 9", "f:8: pool \"cache\": vnodes is for the ring"},
		{minimal + "    password: #hunter2", "f:7: password has no value"},
		{minimal + "    password: !hunter2", "f:7: password starts with !"},
		{minimal + "    password: *hunter2", "put it in quotes"},
		{minimal + "    tls: {cert: a.pem}", "tls needs both cert and key"},
		{minimal + "    rules: [{prefix: a}]", `the rule for "a" does nothing`},
		{minimal + "  other: {protocol: redis, listen: ':6380', nodes: [b:1]}", `f:7: pool "other": pool "cache" already listens`},
		{minimal + "limits:\n  value_size: 1,5MB", `f:8: value_size is "1,5MB"; use a size`},
		{minimal + "vip: {address: 192.0.2.9, interface: eth0}", "f:7: vip: address is \"192.0.2.9\"; give an address and its prefix length"},
		{"pools: &a {<<: *a}", "in a circle"},
		{"pools: &a {<<: [*a, *a, *a, *a, *a, *a]}", "with its aliases expanded"},
		{"a:\n  listen: :1\n  servers: [b:6379]", `f:3: server "b:6379": write host:port:weight`},
		{"a:\n  listen: :1\n  server: [b:1:1]", `f:3: unknown key "server"; did you mean "servers"?`},
		{"a:\n  listen: :1\n  servers:\n  - b:1:1 x\n  - c:1:1 x", `f:5: pool "a": two nodes are named "x"`},
		{"a:\n  listen: :1\n  servers: [b:1:1]\n  redis_auth: hunter2", "f:4: redis_auth is set in a memcached pool"},
	} {
		t.Run(tt.want, func(t *testing.T) {
			_, _, err := config.Parse("f", []byte(tt.file))
			problems, _ := errors.AsType[config.Problems](err)
			if len(problems) != 1 || !strings.Contains(err.Error(), tt.want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got: %v", err)
			}
		})
	}
}

func TestAllProblemsAreReportedInOrder(t *testing.T) {
	_, _, err := config.Parse("f", []byte(edit("127.0.0.1:6380", "nowhere")+"      - b\n    timeot: 1s\n    hash: sha1\n"))
	problems, _ := errors.AsType[config.Problems](err)
	var lines []int
	for _, p := range problems {
		lines = append(lines, p.Line)
	}
	equal(t, fmt.Sprint(lines), "[4 7 8 9]")
}
