package ring_test

import (
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
	"strings"
	"testing"

	"ringproxy/ring"
)

func TestKeysGoWhereClientsStoredThem(t *testing.T) {
	var recorded struct {
		Servers, Keys []string
		Cases         []struct {
			Client, Owners string
			Weights        []int
		}
	}
	load(t, "clients.json", &recorded)
	byAddress := func(i int) string { return recorded.Servers[i] }
	withoutUsualPort := func(i int) string { return strings.TrimSuffix(recorded.Servers[i], ":11211") }
	byNumber := func(i int) string { return strconv.Itoa(i + 1) }
	placements := map[string]struct {
		distribution ring.Distribution
		hash         string
		name         func(server int) string
	}{
		"Dalli":                     {ring.Dalli, "", byAddress},
		"Dalli with weights":        {ring.Dalli, "", byAddress},
		"pymemcache":                {ring.Rendezvous, "", byAddress},
		"pymemcache with bytes":     {ring.Rendezvous, "murmur3_bytes", byAddress},
		"python-memcached":          {ring.Modulo, "cmemcache", byNumber},
		"spymemcached":              {ring.Modulo, "java", byNumber},
		"spymemcached with ketama":  {ring.Ketama, "md5", byAddress},
		"php-memcached":             {ring.Modulo, "one_at_a_time", byNumber},
		"php-memcached, consistent": {ring.Libmemcached, "", withoutUsualPort},
		"php-memcached, libketama":  {ring.Ketama, "md5", withoutUsualPort},
	}
	if len(recorded.Cases) != len(placements) {
		t.Fatalf("%d cases for %d placements", len(recorded.Cases), len(placements))
	}
	for _, c := range recorded.Cases {
		t.Run(c.Client, func(t *testing.T) {
			p := placements[c.Client]
			config := ring.Config{Distribution: p.distribution, Hash: p.hash}
			for i := range recorded.Servers {
				config.Nodes = append(config.Nodes, ring.Node{Name: p.name(i)})
			}
			for i, weight := range c.Weights {
				config.Nodes[i].Weight = weight
			}
			r := build(t, config)
			for i, want := range c.Owners {
				if got := r.Owner([]byte(recorded.Keys[i])); got != int(want-'0') {
					t.Errorf("key %q is on server %d, want %c", recorded.Keys[i], got, want)
				}
			}
		})
	}
}

// python-memcached never has the hash 0, which is all that sets it apart from Twemproxy's crc32.
func TestCmemcacheTurnsZeroIntoOne(t *testing.T) {
	key := []byte("k0")
	for n := int64(1); crc32.ChecksumIEEE(key)>>16&0x7FFF != 0; n++ {
		key = strconv.AppendInt(key[:1], n, 10)
	}
	if python, twemproxy := ring.HashFunc("cmemcache")(key), ring.HashFunc("crc32")(key); python != 1 || twemproxy != 0 {
		t.Errorf("key %q has the hashes %d and %d, want 1 and 0", key, python, twemproxy)
	}
}

func TestCodisSlots(t *testing.T) {
	r := build(t, ring.Config{Distribution: ring.Codis, Nodes: equalNodes(4)})
	for key, hashed := range map[string]string{"user:1": "user:1", "a{b}{c}": "b", "{{a}}": "{a", "a{b": "a{b", "}a{": "}a{", "a{}b": "", "{}{a}": ""} {
		want := int(crc32.ChecksumIEEE([]byte(hashed)) % 1024)
		if slot, node := ring.Codis.Slot([]byte(key)), r.Owner([]byte(key)); slot != want || node != want/256 {
			t.Errorf("key %q is in slot %d on node %d, want slot %d", key, slot, node, want)
		}
	}
}

func TestMarginsAreEvenUnlessAFurtherNodeTookKeys(t *testing.T) {
	for _, d := range []ring.Distribution{ring.VirtualNodes, ring.Dalli, ring.Rendezvous} {
		three, four := build(t, ring.Config{Distribution: d, Nodes: equalNodes(3)}), build(t, ring.Config{Distribution: d, Nodes: equalNodes(4)})
		const keys = 8000
		var all, left, leftCount float64
		for i := range keys {
			key := fmt.Append(nil, "key:", i)
			margin, _ := three.Margin(key)
			if all += margin; four.Owner(key) != 3 {
				left, leftCount = left+margin, leftCount+1
			}
		}
		if math.Abs(all/keys-0.5) > 0.015 || left/leftCount > 0.47 {
			t.Errorf("%s: the mean margin is %.3f, and %.3f without a fourth node's keys", d, all/keys, left/leftCount)
		}
	}
	if _, ok := build(t, ring.Config{Distribution: ring.Modulo, Nodes: equalNodes(1)}).Margin(nil); ok {
		t.Error("modulo has a margin")
	}
}
