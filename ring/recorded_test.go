package ring_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"

	"ringproxy/internal/config"
	"ringproxy/ring"
	"ringproxy/router"
)

func load(t *testing.T, file string, into any) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + file)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Each case goes through the reader of nutcracker.yml, since Twemproxy's
// defaults and its naming of servers decide placement too.
func TestKeysGoWhereTwemproxyPutThem(t *testing.T) {
	var recorded struct {
		Keys  []string
		Cases []struct {
			Name, Owners  string
			Pool          map[string]any
			EmptyKeyOwner string `json:"empty_key_owner"`
		}
	}
	load(t, "twemproxy.json", &recorded)
	if len(recorded.Cases) == 0 {
		t.Fatal("no cases")
	}
	for _, c := range recorded.Cases {
		t.Run(c.Name, func(t *testing.T) {
			c.Pool["listen"] = "127.0.0.1:1"
			file, _ := json.Marshal(map[string]any{"pool": c.Pool})
			topology, _, err := config.Parse("nutcracker.yml", file)
			if err != nil {
				t.Fatal(err)
			}
			locator, err := router.NewLocator(topology.Pools[0].Placement)
			if err != nil {
				t.Fatal(err)
			}
			keys := append(recorded.Keys, "")
			for i, want := range c.Owners + c.EmptyKeyOwner {
				if got := strconv.FormatInt(int64(locator.Owner([]byte(keys[i]))), 36); got != string(want) {
					t.Errorf("key %q is on server %s, want %c", keys[i], got, want)
				}
			}
		})
	}
}

func TestSlotsAreRedisClusters(t *testing.T) {
	var recorded struct {
		Keys  []string
		Slots []int `json:"redis_cluster"`
	}
	load(t, "slots.json", &recorded)
	r := build(t, ring.Config{Distribution: ring.Slots, Nodes: equalNodes(4)})
	for i, key := range recorded.Keys {
		want := recorded.Slots[i]
		if got := ring.Slot([]byte(key)); got != want {
			t.Errorf("Slot(%q) = %d, want %d", key, got, want)
		}
		if got := r.Owner([]byte(key)); got != want/4096 {
			t.Errorf("key %q of slot %d is on node %d", key, want, got)
		}
	}
}

// gomemcache's own sharding is modulo with crc32a, over nodes whose names sort
// in the order of its list.
func TestSelectorCanMatchGomemcache(t *testing.T) {
	var recorded struct {
		Keys       []string
		Gomemcache []struct {
			Servers []string
			Owners  string
		}
	}
	load(t, "slots.json", &recorded)
	for _, c := range recorded.Gomemcache {
		var addrs, visited []net.Addr
		for _, server := range c.Servers {
			addr, err := net.ResolveTCPAddr("tcp", server)
			if err != nil {
				t.Fatal(err)
			}
			addrs = append(addrs, addr)
		}
		config := ring.Config{Distribution: ring.Modulo, Hash: "crc32a", Nodes: equalNodes(len(addrs))}
		if _, err := ring.NewSelector(config, addrs[1:]); err == nil {
			t.Error("a node without an address was accepted")
		}
		var selector memcache.ServerSelector
		selector, err := ring.NewSelector(config, addrs)
		if err != nil {
			t.Fatal(err)
		}
		for i, key := range recorded.Keys {
			if got, _ := selector.PickServer(key); got != addrs[c.Owners[i]-'0'] {
				t.Errorf("key %q is on %v, want server %c", key, got, c.Owners[i])
			}
		}
		err = selector.Each(func(addr net.Addr) error { visited = append(visited, addr); return nil })
		if err != nil || fmt.Sprint(visited) != fmt.Sprint(addrs) {
			t.Errorf("Each visited %v with error %v, want %v", visited, err, addrs)
		}
	}
}
