package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"ringproxy/internal/config"
	"ringproxy/ring"
	"ringproxy/router"
)

const minimal = `pools:
  cache:
    protocol: redis
    listen: 127.0.0.1:6380
    nodes:
      - 127.0.0.1:7001
`

func parse(t *testing.T, file string) router.Topology {
	t.Helper()
	topology, _, err := config.Parse("f", []byte(file))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, file)
	}
	return topology
}

func everything(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/everything.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestDefaults(t *testing.T) {
	node := router.Node{Name: "127.0.0.1:7001", Addr: "127.0.0.1:7001", Weight: 1}
	got := parse(t, minimal).Pools[0]
	equal(t, got.Placement, router.Placement{
		Nodes: []router.Node{node}, Distribution: ring.VirtualNodes, Hash: "xxhash", HashTag: "{}", VNodes: 2048,
	})
	equal(t, got.Settings, router.Settings{Timeout: 6 * time.Second, TimeoutUnstated: true, SyncReplication: true, AtomicCrossNode: true})
	equal(t, got, config.NewPool("cache", router.Redis, "127.0.0.1:6380", node))
	equal(t, parse(t, strings.Replace(minimal, "redis", "memcached", 1)).Pools[0].HashTag, "")
	equal(t, parse(t, minimal+"    distribution: ketama").Pools[0].Hash, "fnv1a_64")
}

func TestEveryKey(t *testing.T) {
	equal(t, parse(t, everything(t)), router.Topology{
		VIP:    &router.VIP{Address: "192.0.2.100/24", Interface: "eth0"},
		Limits: router.Limits{ValueSize: 8 << 20, Arguments: 1000, LineLength: 5000, Clients: 200, ClientBuffer: 16 << 20, TotalBuffer: 1 << 30},
		Pools: []router.Pool{{
			Name: "sessions", Protocol: router.Redis, Listen: "127.0.0.1:6380",
			Placement: router.Placement{
				Nodes: []router.Node{
					{Name: "a", Addr: "127.0.0.1:7001", Weight: 2, Replicas: []string{"[::1]:7101"}},
					{Name: "007", Addr: "cache.example.com:7002", Weight: 1},
				},
				Distribution: ring.VirtualNodes, VNodes: 100, Hash: "murmur", Together: []string{"café:"},
			},
			Settings: router.Settings{
				Timeout: 250 * time.Millisecond, Database: 3, Rehash: true, FailureLimit: 5, RetryTimeout: 10 * time.Second,
				FailedReadsMiss: true, SyncReplication: true, PromoteAny: true, ReadFromReplicas: true, RefuseCrossNodeMulti: true,
				Password: "${CACHE_PASSWORD}", BackendUser: "proxy", BackendPassword: "${file:/etc/passwords}",
				TLS:        &router.TLS{Cert: "proxy.pem", Key: "proxy.key", CA: "clients.pem"},
				BackendTLS: &router.TLS{ServerName: "cache.example.com"},
			},
		}, {
			Name: "pages", Protocol: router.Memcached, Listen: "/run/pages.sock", ListenMode: 0o660,
			Placement: router.Placement{
				Nodes:        []router.Node{{Name: "a", Addr: "/run/a.sock", Weight: 1}, {Name: "b", Addr: "/run/b.sock", Weight: 1}},
				Distribution: ring.Slots, Hash: "crc16",
				Slots: []ring.SlotRange{{First: 0, Last: 99, Node: "a"}, {First: 100, Last: 15999, Node: "b"}, {First: 16000, Last: 16383, Node: "a"}},
			},
			Settings: router.Settings{HashLongKeys: true},
		}},
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := everything(t)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, file := range map[string]string{
		"byte order mark":  "\uFEFF" + clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":           utf16,
		"blank lines":      strings.ReplaceAll(clean, "\n", "  \n\n"),
		"document markers": "---\n" + clean + "---\n",
		"letter case":      strings.NewReplacer("protocol: redis", "Protocol: Redis", "murmur", "MURMUR", "rehash", "Rehash").Replace(clean),
		"other spellings":  strings.NewReplacer("250ms", "0.25 s", "0s\n    long", "0\n    long", "8MiB", "8 mib", `"0660"`, "660", `"007"`, "007").Replace(clean),
	} {
		t.Run(name, func(t *testing.T) { equal(t, parse(t, file), parse(t, clean)) })
	}
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	pools := parse(t, strings.Replace(minimal, "cache:", "cache: &base", 1)+"  other:\n    listen: :6381\n    <<: [*base]\n").Pools
	equal(t, pools[1], config.NewPool("other", router.Redis, ":6381", pools[0].Nodes...))
}

func TestExportWritesTheFileBack(t *testing.T) {
	got, err := config.Export(parse(t, everything(t)))
	if err != nil || string(got) != everything(t) {
		t.Errorf("error %v, file:\n%s", err, got)
	}
}

func TestLiteralPasswordsAreMaskedAndInherited(t *testing.T) {
	running := parse(t, minimal+"    password: hunter2\n    backend_password: hunter3")
	config.InheritUnstated(&running, router.Topology{})
	file, err := config.Export(running)
	if err != nil || strings.Contains(string(file), "hunter") {
		t.Fatalf("error %v, file:\n%s", err, file)
	}
	next := parse(t, string(file))
	equal(t, config.Inherit(&next, running), nil)
	equal(t, next, running)
	if config.Inherit(new(parse(t, string(file))), router.Topology{}) == nil {
		t.Error("the mask was taken as a password")
	}
}

func TestAFileWithoutSlotsKeepsTheRunningTable(t *testing.T) {
	running := parse(t, everything(t))
	next := running.Clone()
	next.Pools[1].Slots = nil
	equal(t, config.Inherit(&next, running), nil)
	equal(t, next, running)
}

func TestARunningPoolKeepsItsReplicationUnlessAFileStatesIt(t *testing.T) {
	const async, sync = minimal + "    replication: async", minimal + "    replication: sync"
	const nutcracker = "cache: {listen: ':6380', redis: true, servers: ['b:1:1']}"
	const replicated = minimal + "      - {addr: 'b:1', replicas: ['c:1']}\n"
	exported := func(file string) string {
		text, err := config.Export(parse(t, file))
		equal(t, err, nil)
		return string(text)
	}
	for _, tt := range []struct {
		name, running, file string
		sync                bool
	}{
		{"async is kept", async, minimal, false},
		{"sync is kept", sync, minimal, true},
		{"async is kept from a nutcracker.yml", async, nutcracker, false},
		{"sync is stated", async, sync, true},
		{"async is stated", sync, async, false},
		{"a new pool", strings.Replace(async, "cache", "other", 1), minimal, true},
		{"an export of async", sync, exported(async), false},
		{"an export of sync with replicas", async, exported(replicated), true},
	} {
		next := parse(t, tt.file)
		equal(t, config.Inherit(&next, parse(t, tt.running)), nil)
		if got := next.Pools[0].SyncReplication; got != tt.sync {
			t.Errorf("%s: sync is %v", tt.name, got)
		}
	}
}

func TestPromoteAnyWaitsForEveryProxy(t *testing.T) {
	running := parse(t, minimal)
	running.Cluster = "c"
	if config.Inherit(new(parse(t, minimal+"    promote: any")), running) == nil {
		t.Error("it was accepted by a cluster that would drop it")
	}
	running.Format = router.FormatStamps
	equal(t, config.Inherit(new(parse(t, minimal+"    promote: any")), running), nil)
}

func TestCheckAppliesTheRulesOfAFile(t *testing.T) {
	topology := parse(t, minimal)
	for _, d := range []ring.Distribution{ring.Slots, ring.Ketama, ring.VirtualNodes} {
		p := &topology.Pools[0]
		p.Placement = config.WithDistribution(p.Placement, d, "")
		p.Placement = config.WithNodes(p.Placement, append(p.Nodes, router.Node{Name: string(d), Addr: string(d) + ":1"}))
		equal(t, config.Check(topology), nil)
	}
	topology.Pools[0].Nodes[1].Name = "ring"
	equal(t, fmt.Sprint(config.Check(topology)), `pool "cache": two nodes are named "ring"; remove or rename one`)
}

func examples(t testing.TB) []string {
	t.Helper()
	files, _ := filepath.Glob("../../configs/*.y*ml")
	if len(files) == 0 {
		t.Fatal("no examples")
	}
	return files
}

func TestExamplesLoadWithoutWarnings(t *testing.T) {
	for _, file := range examples(t) {
		if _, warnings, err := config.Load(file); err != nil || len(warnings) > 0 {
			t.Errorf("error %v, warnings %v", err, warnings)
		}
	}
}

// Whatever loads must compile, and survive being exported.
func FuzzParse(f *testing.F) {
	f.Add([]byte(everything(f)))
	for _, file := range examples(f) {
		data, _ := os.ReadFile(file)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		topology, _, err := config.Parse("f", data)
		if err != nil {
			return
		}
		if _, err := router.Compile(topology, router.Options{}); err != nil {
			t.Fatal(err)
		}
		file, err := config.Export(topology)
		if err != nil {
			t.Fatal(err)
		}
		again := parse(t, string(file))
		config.InheritUnstated(&again, router.Topology{})
		config.InheritUnstated(&topology, router.Topology{})
		equal(t, again, config.Masked(topology))
	})
}
