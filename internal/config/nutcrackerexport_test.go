package config_test

import (
	"strings"
	"testing"

	"ringproxy/internal/config"
)

func TestNutcrackerHostsAreReadAsTheCLibraryReadsThem(t *testing.T) {
	for host, want := range map[string]string{
		"*": "localhost", "127.0.01": "127.0.0.1", "127.1": "127.0.0.1", "0x7F.1": "127.0.0.1", "2130706433": "127.0.0.1",
		"010.0.0.1": "8.0.0.1", "0": "0.0.0.0", "1a": "1a",
	} {
		pool := parse(t, "my pool:\n  listen: '"+host+":1'\n  servers: ['"+host+":2:1']").Pools[0]
		equal(t, []string{pool.Name, pool.Listen, pool.Nodes[0].Addr, pool.Nodes[0].Name}, []string{"my pool", want + ":1", want + ":2", host + ":2"})
	}
	for _, host := range []string{"08.0.0.1", "1.2.3.256", "1.2.3.4.5", "1..2"} {
		expectProblem(t, "a:\n  listen: '"+host+":1'\n  servers: [b:2:1]", "give host:port")
	}
}

func TestNutcrackerExportStatesWhatOurDefaultsImply(t *testing.T) {
	file, _, err := config.ExportNutcracker(parse(t, `
pools:
  cache:
    protocol: redis
    listen: :6380
    distribution: modulo
    timeout: 1.5s
    database: 2
    password: hunter2
    nodes: [{name: a, addr: "[::1]:1", weight: 2}, /run/b.sock, {name: drained, addr: "c:1", weight: 0}]
`))
	equal(t, err, nil)
	equal(t, string(file), `cache:
  listen: 0.0.0.0:6380
  distribution: modula
  hash: fnv1a_64
  hash_tag: '{}'
  redis: true
  redis_db: 2
  redis_auth: # fill in the password
  timeout: 1500
  servers:
    - ::1:1:2 a
    - /run/b.sock:1 /run/b.sock
`)
}

func TestNutcrackerExportNamesThePoolInItsCommands(t *testing.T) {
	_, _, err := config.ExportNutcracker(parse(t, `
pools:
  a: {protocol: redis, listen: ":1", nodes: ["h:1", "h:2"]}
  b's pool: {protocol: redis, listen: ":2", distribution: ketama, nodes: ["h:3", "h:4"], rules: [{prefix: x, together: true}]}
`))
	for _, want := range []string{"proxyctl set-distribution ketama --pool a\n", `proxyctl apart PREFIX --pool 'b'\''s pool'`} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %s", err, want)
		}
	}
}

func TestNutcrackerExportRefusesToMissKeysOrOpenAPool(t *testing.T) {
	const twoNodes = minimal + "      - 127.0.0.1:7002\n"
	for setting, want := range map[string]string{
		"distribution: ring":                                             "proxyctl set-distribution ketama",
		"distribution: slots":                                            "proxyctl set-distribution ketama",
		"distribution: ketama; hash: xxhash":                             "with the hash xxhash",
		"distribution: ketama; rules: [{prefix: a, together: true}]":     "proxyctl apart",
		"distribution: ketama; tls: {cert: a, key: b}":                   "Twemproxy has no tls",
		"distribution: ketama; users: [{name: a, password: b, acl: ~*}]": "Twemproxy has no users",
	} {
		file, _, err := config.ExportNutcracker(parse(t, twoNodes+"    "+strings.ReplaceAll(setting, "; ", "\n    ")))
		if file != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v; want %s", setting, err, want)
		}
	}
}
