package clients_test

import (
	"flag"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

var everyMode = flag.Bool("every-mode", false, "also adopt fleets of the clients' modes other than their defaults")

// A sharder stores keys on some servers, or with "count" reads them, and returns for
// how many that worked. The programs called shards do so in other languages, as
//
//	shards store|count OPTIONS FILE-OF-KEYS SERVER...
//
// and their values are objects, which come back only if their flags do.
type sharder func(t *testing.T, action string, keys, servers []string) int

// unpacked returns the path of a library that scripts/install-deps.sh has unpacked.
func unpacked(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs("../../.tools/debian/usr/" + path)
	testbed.Must(t, err)
	return path
}

func program(host testbed.Host, command []string, options string) sharder {
	return func(t *testing.T, action string, keys, servers []string) int {
		t.Helper()
		count, err := strconv.Atoi(strings.TrimSpace(host.Exec(t, slices.Concat(command, []string{action, options, keyFile(t, keys)}, servers)...).Must(t)))
		testbed.Must(t, err)
		return count
	}
}

func compileJava(t *testing.T) []string {
	t.Helper()
	const quickStart = "-XX:TieredStopAtLevel=1"
	classes, jar := t.TempDir(), unpacked(t, "share/java/spymemcached.jar")
	compile := locate(t, []string{"javac", "java/Shards.java", "-J" + quickStart, "-J-XX:+UseSerialGC", "-cp", jar, "-d", classes})
	testbed.Host{}.Exec(t, compile...).Must(t)
	return []string{testbed.Program(t, "java"), quickStart, "-XX:+UseSerialGC", "-cp", jar + ":" + classes, "Shards"}
}

func gomemcache(t *testing.T, action string, keys, servers []string) (count int) {
	t.Helper()
	client := memcache.New(servers...)
	defer client.Close()
	client.Timeout = testbed.Patience
	if action == "store" {
		for _, key := range keys {
			testbed.Must(t, client.Set(&memcache.Item{Key: key, Value: []byte(key), Flags: 1 << 31}))
		}
	}
	items, err := client.GetMulti(keys)
	testbed.Must(t, err)
	for key, item := range items {
		if string(item.Value) == key && item.Flags == 1<<31 {
			count++
		}
	}
	return count
}

// plainClient is a sharder that sends each key to the server that pick chooses.
func plainClient(protocol router.Protocol, pick func(key string, servers int) int) sharder {
	return func(t *testing.T, action string, keys, servers []string) (count int) {
		t.Helper()
		shares := make([][]string, len(servers))
		for _, key := range keys {
			i := pick(key, len(servers))
			shares[i] = append(shares[i], key)
		}
		for i, share := range shares {
			client := testbed.Dial(t, servers[i]).Speaking(protocol)
			if action == "store" {
				client.SetAll(share, strings.ToUpper)
			}
			client.ExpectAll(share, strings.ToUpper)
			count += len(share)
		}
		return count
	}
}

// twemproxy stores keys through a real Twemproxy, and reads them as its client would.
func twemproxy(protocol router.Protocol, settings string) sharder {
	return func(t *testing.T, action string, keys, servers []string) int {
		t.Helper()
		if action == "store" {
			listen := testbed.FreeAddr(t)
			testbed.Host{}.StartTwemproxy(t, fmt.Sprintf("old:\n  listen: %s\n  redis: %t\n  %s\n  servers:\n    - %s\n",
				listen, protocol == router.Redis, settings, strings.Join(servers, "\n    - ")))
			servers = []string{listen}
		}
		return plainClient(protocol, func(string, int) int { return 0 })(t, action, keys, servers)
	}
}

var codisTag = regexp.MustCompile(`^[^{]*\{([^}]*)\}`)

// codisServer is Codis's slot function, with a table of several ranges for each server.
func codisServer(key string, servers int) int {
	if tag := codisTag.FindStringSubmatch(key); tag != nil {
		key = tag[1]
	}
	return int(crc32.ChecksumIEEE([]byte(key))%1024) / 200 % servers
}

// fleetKeys returns keys that are awkward for some hash or other, as far as the client takes them.
func fleetKeys(n int, onlyASCII bool) (keys []string) {
	formats := []string{"user:%d", "page/%d/body", "{cart%d}items", "a{}%d", `it's:%d`, `'both"\%d`}
	if !onlyASCII {
		formats = append(formats, "clé%d€", "%d😀")
	}
	for i := range n {
		keys = append(keys, fmt.Sprintf(formats[i%len(formats)], i))
	}
	return keys
}

// Each client fills a fleet by itself. The fleets are adopted, one proxy serves them all, and
// each client must find all its keys through it.
func TestAdoptedFleetsKeepEveryHit(t *testing.T) {
	t.Parallel()
	python := testbed.Host{Env: []string{"PYTHONPATH=" + unpacked(t, "lib/python3/dist-packages")}}
	ruby, php, java := locate(t, []string{"ruby", "ruby/shards.rb"}), locate(t, []string{"php", "php/shards.php"}), compileJava(t)
	pythonShards := locate(t, []string{"python", "python/shards.py"})
	var none testbed.Host
	weights, ones := []string{":1", ":3", ":2"}, []string{":1", ":1", ":1"}
	// So few keys do not always show a ring's weights, and the ring depends on the servers' ports.
	stated := []string{"--weights", "2,1,3"}
	type fleet struct {
		// A name with a + is of a mode other than the client's default.
		name, origin string
		protocol     router.Protocol
		client       sharder
		// suffixes follow the servers' addresses in the client's list.
		suffixes  []string
		flags     []string
		onlyASCII bool
		keys      []string
	}
	fleets := []fleet{
		{name: "dalli", origin: "Dalli", client: program(none, ruby, "default"), suffixes: weights, flags: stated},
		{name: "pymemcache", origin: "pymemcache", client: program(python, pythonShards, "default")},
		{name: "pymemcache+bytes", origin: "given as bytes", client: program(python, pythonShards, "bytes")},
		{name: "python-memcached", origin: "python-memcached", client: program(python, pythonShards, "python-memcached"), suffixes: weights},
		{name: "spymemcached", origin: "spymemcached", client: program(none, java, "default")},
		{name: "spymemcached+ketama", origin: "libketama", client: program(none, java, "ketama")},
		{name: "php", origin: "php-memcached", client: program(none, php, "default"), suffixes: weights, onlyASCII: true},
		{name: "php+binary", origin: "php-memcached", client: program(none, php, "binary")},
		{name: "php+consistent", origin: "DISTRIBUTION_CONSISTENT", client: program(none, php, "consistent"), onlyASCII: true},
		{name: "php+ketama", origin: "libketama", client: program(none, php, "ketama"), suffixes: weights, flags: stated, onlyASCII: true},
		{name: "gomemcache", origin: "gomemcache", client: gomemcache},
		{name: "twemproxy", origin: "Twemproxy", protocol: router.Redis, client: twemproxy(router.Redis, `hash_tag: "{}"`), suffixes: ones},
		{name: "twemproxy-modula", origin: "Twemproxy", client: twemproxy(router.Memcached, "distribution: modula\n  hash: murmur"), suffixes: weights},
		{name: "codis", origin: "Codis", protocol: router.Redis, client: plainClient(router.Redis, codisServer)},
	}
	if !*everyMode {
		fleets = slices.DeleteFunc(fleets, func(f fleet) bool { return strings.Contains(f.name, "+") })
	}
	topology := "pools:\n"
	for i := range fleets {
		f := &fleets[i]
		if f.protocol == "" {
			f.protocol = router.Memcached
		}
		addrs := testbed.Addrs(testbed.StartServers(t, f.protocol, 3))
		listed := slices.Clone(addrs)
		for i, suffix := range f.suffixes {
			listed[i] += suffix
		}
		f.keys = fleetKeys(map[bool]int{false: 480, true: 1200}[f.name == "codis"], f.onlyASCII)
		if stored := f.client(t, "store", f.keys, listed); stored != len(f.keys) {
			t.Fatalf("%s stored %d of %d keys", f.name, stored, len(f.keys))
		}
		result := testbed.Ctl(t, append([]string{
			"adopt", "--pool", f.name, "--protocol", string(f.protocol), "--listen", testbed.FreeAddr(t), addrs[2], addrs[0], addrs[1],
		}, f.flags...)...)
		topology += strings.TrimPrefix(result.Must(t), "pools:\n")
		testbed.ExpectText(t, result.Stderr, f.origin)
	}
	proxy := testbed.StartProxy(t, strings.ReplaceAll(topology, "    nodes:\n", "    "+patient+"\n    nodes:\n"))
	for _, f := range fleets {
		t.Run(f.name, func(t *testing.T) {
			addr := proxy.Addr(f.name)
			if f.name == "python-memcached" {
				addr += ":1"
			}
			if hits := f.client(t, "count", f.keys, []string{addr}); hits != len(f.keys) {
				t.Errorf("%d of %d keys were hits", hits, len(f.keys))
			}
		})
	}
}
