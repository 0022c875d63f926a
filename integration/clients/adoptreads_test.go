package clients_test

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/tools/adopt"
	"ringproxy/ring"
	"ringproxy/router"
)

// These tests are of how adopt reads servers. Those of what it makes of the keys are beside its package.

func byMD5(key string, servers int) int {
	return int(ring.HashFunc("md5")([]byte(key)) % uint32(servers))
}

func adoptServers(t *testing.T, protocol router.Protocol, args ...string) testbed.Result {
	t.Helper()
	return testbed.Ctl(t, slices.Concat([]string{"adopt", "--protocol", string(protocol), "--listen", testbed.FreeAddr(t), "--hash", "md5"}, args)...)
}

func expectRefusal(t *testing.T, result testbed.Result, texts ...string) {
	t.Helper()
	if result.Code != 1 || result.Stdout != "" {
		t.Errorf("want exit status 1 and no topology, got %v", result)
	}
	testbed.ExpectText(t, result.Stderr, texts...)
}

func TestAdoptOnlyReadsABoundedSample(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 2)
		addrs := testbed.Addrs(servers)
		plainClient(protocol, byMD5)(t, "store", fleetKeys(2000, false), addrs)
		writes := func() (counts []string) {
			for _, s := range servers {
				if protocol == router.Redis {
					counts = append(counts, s.Stat("rdb_changes_since_last_save"), s.Stat("keyspace_hits"))
				} else {
					counts = append(counts, s.Stat("cmd_set"), s.Stat("cmd_touch"), s.Stat("cmd_get"))
				}
			}
			return counts
		}
		before := writes()

		report := testbed.Decode[adopt.Report](t, adoptServers(t, protocol, "--json", "--sample", "400", addrs[1], addrs[0]).Must(t))
		if a, b := report.Servers[0], report.Servers[1]; a.Keys+b.Keys != 2000 || max(a.Sampled, b.Sampled) > 200 || min(a.Sampled, b.Sampled) < 100 {
			t.Errorf("want up to 200 keys of each server, and 2000 counted, got %+v", report.Servers)
		}
		if p := report.Placement; p.Explained != 1 || p.Distribution != ring.Modulo {
			t.Errorf("got %+v", p)
		}
		// The same server under another address.
		expectRefusal(t, adoptServers(t, protocol, "--sample", "600", addrs[0], addrs[1], "localhost:"+testbed.Port(addrs[0])), "one server")
		if after := writes(); !slices.Equal(before, after) {
			t.Errorf("the servers' counts of writes and of reads of values went from %v to %v", before, after)
		}
	})
}

func TestAdoptAsksOwnersAboutCopiesOutsideTheSample(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		addrs, keys := testbed.Addrs(testbed.StartServers(t, protocol, 3)), fleetKeys(1500, false)
		plainClient(protocol, byMD5)(t, "store", keys, addrs[:2])
		plainClient(protocol, byMD5)(t, "store", keys, addrs)
		report := testbed.Decode[adopt.Report](t, adoptServers(t, protocol, append(addrs, "--json", "--sample", "1200", "--distribution", "modulo")...).Must(t))
		if report.Placement.Explained != 1 || report.Servers[0].Copies == 0 || report.Servers[2].Copies != 0 {
			t.Errorf("got %+v", report)
		}
	})
}

func TestAdoptLogsInAndKeepsThePoolClosed(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, router.Redis, 3)
	keys, addrs := fleetKeys(400, false), testbed.Addrs(servers)
	plainClient(router.Redis, byMD5)(t, "store", keys, addrs[:2])
	for _, s := range servers {
		s.Do("SWAPDB", "0", "3")
	}
	servers[2].Do("REPLICAOF", "127.0.0.1", testbed.Port(addrs[0]))
	expectRefusal(t, adoptServers(t, router.Redis, addrs...), addrs[2]+" is a replica", addrs[0]+" has no keys", "database 3")

	for _, s := range servers[:2] {
		s.Do("CONFIG", "SET", "requirepass", "sesame")
	}
	file := filepath.Join(t.TempDir(), "password")
	testbed.WriteFile(t, file, "sesame\n")
	expectRefusal(t, adoptServers(t, router.Redis, addrs[:2]...), addrs[0])
	result := adoptServers(t, router.Redis, "--database", "3", "--password-file", file, addrs[0], addrs[1])
	if strings.Contains(result.Must(t)+result.Stderr, "sesame") {
		t.Errorf("the password is in the output: %v", result)
	}
	client := testbed.StartProxy(t, result.Stdout).Dial("cache")
	client.Send(testbed.RESP("GET", keys[0]))
	client.ExpectLine("-NOAUTH")
	client.Exchange(testbed.RESP("AUTH", "sesame"), "+OK\r\n")
	client.Speaking(router.Redis).ExpectAll(keys, strings.ToUpper)
}

// A pool is taken through each distribution that imitates a client, and changes its nodes under it.
func TestAdoptedDistributionsCanBeChanged(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, router.Redis, 4)
	proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", servers[:3], patient, "distribution: dalli")), "--data-dir", t.TempDir())
	client, keys := proxy.Dial("cache").Speaking(router.Redis), fleetKeys(200, false)
	client.SetAll(keys, strings.ToUpper)
	testbed.ExpectText(t, proxy.MustCtl("remap", "--add", "d", "--keys", keyFile(t, keys)), "dalli (current)")
	for _, change := range [][]string{
		{"set-distribution", "rendezvous"}, {"set-distribution", "codis"}, {"add-node", "d", servers[3].Addr},
	} {
		proxy.MustCtl(append(change, "--yes")...)
		client.ExpectAll(keys, strings.ToUpper)
	}
	// The new node took a quarter of the 1,024 slots from the ends of the others' ranges.
	testbed.ExpectText(t, proxy.MustCtl("export"), "distribution: codis", "0-255", "939-1023")
	var held int
	for _, s := range servers {
		n, err := strconv.Atoi(strings.Trim(s.Do("EVAL", `return #redis.call("KEYS", "[^_]*")`, "0"), ":\r\n"))
		testbed.Must(t, err)
		held += n
	}
	if held != len(keys) {
		t.Errorf("the servers hold %d keys, want %d", held, len(keys))
	}
}

func keyFile(t *testing.T, keys []string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "keys")
	testbed.WriteFile(t, file, strings.Join(keys, "\n")+"\n")
	return file
}
